from contextlib import ExitStack

import pytest

from tests.service.process import Service, write_ini


@pytest.fixture
def folder(tmp_path):
    """A work folder with an empty queue, set to the cpu engine."""
    folder = tmp_path / "work"
    folder.mkdir()
    write_ini(folder)
    (folder / "worktodo.txt").touch()
    return folder


@pytest.fixture
def start(folder):
    """Starts the service in `folder`, and kills what is still running when the test ends."""
    with ExitStack() as started:
        yield lambda *arguments, **options: started.enter_context(Service(folder, *arguments, **options))
