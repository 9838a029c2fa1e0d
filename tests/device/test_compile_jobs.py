import subprocess

import pytest

from pylucas.device import compile_jobs
from pylucas.device.cache import cache_folder
from pylucas.device.compile_jobs import Images
from pylucas.device.compiler import Program
from pylucas.errors import UsageError

pytest.importorskip("cupy")


@pytest.fixture
def programs(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    source = tmp_path / "store.cu"
    source.write_text('extern "C" __global__ void store(int *to) { *to = VALUE; }')
    return [Program(source, ("store",), {"VALUE": value}) for value in (1, 2)]


def forbid_compiling_here(monkeypatch):
    monkeypatch.setattr(compile_jobs, "compile_program", lambda *_: pytest.fail("compiled in this process"))


def test_other_processes_compile_and_the_cache_keeps_their_images(programs, monkeypatch):
    forbid_compiling_here(monkeypatch)
    assert Images(75).prepare(programs, lambda: None, 200) == 2
    first, second = (Images(75).get(program) for program in programs)
    assert first.startswith(b"\x7fELF")
    assert first != second


def test_a_damaged_image_is_compiled_again(programs):
    image = Images(75).get(programs[0])
    [path] = (cache_folder() / "kernels").iterdir()
    path.write_bytes(path.read_bytes()[:-100])
    assert Images(75).get(programs[0]) == image


def test_a_cache_that_cannot_be_written_costs_no_second_compilation(programs, tmp_path, monkeypatch):
    (tmp_path / "cache").write_text("a file in the folder's place")
    images = Images(75)
    image = images.get(programs[0])
    forbid_compiling_here(monkeypatch)
    assert images.get(programs[0]) == image


def test_a_pulse_that_raises_leaves_no_process(programs, monkeypatch):
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *words, **more: started.append(popen(*words, **more)) or started[-1]
    )

    def pulse():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Images(75).prepare(programs, pulse, 200)
    assert started
    assert all(process.returncode is not None for process in started)


def test_with_no_time_only_what_is_cached_is_ready(programs):
    Images(75).get(programs[0])
    assert Images(75).prepare(programs, lambda: None, 0) == 1


def test_a_compiler_error_is_a_message(programs):
    with pytest.raises(UsageError, match=r"(?s)store\.cu does not compile.*VALUE"):
        Images(75).prepare([Program(programs[0].source, ("store",))], lambda: None, 200)
