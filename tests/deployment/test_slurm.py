"""The job script, with the test in Slurm's place."""

import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.deployment.stubs import stub_program
from tests.service.process import PATIENCE, append, results, wait_until, write_ini
from tests.support import REPOSITORY


@pytest.fixture
def task(tmp_path, monkeypatch):
    write_ini(tmp_path, ReportIterations=100)
    stub_program("scontrol", 'echo "$*" $(ls c[0-9]*[0-9]) >> scontrol.log', tmp_path, monkeypatch)
    stub_program("pylucas", f'exec "{sys.executable}" -m pylucas "$@"', tmp_path, monkeypatch)
    for name in ("PYLUCAS", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"SLURM_JOB_ID": "12", "SLURM_ARRAY_JOB_ID": "12", "SLURM_ARRAY_TASK_ID": "3"}.items():
        monkeypatch.setenv(name, value)

    @contextmanager
    def start(*flags):
        command = ["bash", REPOSITORY / "docs/examples/pylucas.sbatch", *flags]
        with (tmp_path / "task.out").open("w") as log, subprocess.Popen(command, cwd=tmp_path, stdout=log) as script:
            try:
                yield script
            finally:
                script.terminate()

    return start


@pytest.mark.parametrize(("number", "calls"), [(signal.SIGUSR1, "requeue 12_3 c756839\n"), (signal.SIGTERM, "")])
def test_a_signal_checkpoints_and_only_the_time_limit_requeues(number, calls, task, tmp_path):
    append(tmp_path / "worktodo.txt", "Test=756839\n")
    (tmp_path / "scontrol.log").touch()
    with task() as script:
        wait_until(lambda: " 0x" in (tmp_path / "task.out").read_text(), "a report")
        script.send_signal(number)
        assert script.wait(PATIENCE) == 0
    assert (tmp_path / "c756839").exists()
    assert (tmp_path / "scontrol.log").read_text() == calls


def test_a_task_cancelled_during_its_last_checkpoint_stays_cancelled(task, tmp_path, monkeypatch):
    slow = "trap 'touch saving' TERM; touch started; until [ -e saved ]; do sleep 0.02; done"
    stub_program("pylucas", slow, tmp_path, monkeypatch)
    with task() as script:
        wait_until((tmp_path / "started").exists)
        for number in (signal.SIGUSR1, signal.SIGTERM):
            script.send_signal(number)
            wait_until((tmp_path / "saving").exists)
            (tmp_path / "saving").unlink()
        (tmp_path / "saved").touch()
        assert script.wait(PATIENCE) == 0
    assert not (tmp_path / "scontrol.log").exists()


def test_a_task_that_runs_out_of_work_ends_without_requeueing(task, tmp_path):
    append(tmp_path / "worktodo.txt", "Test=1279\n")
    with task() as script:
        assert script.wait(PATIENCE) == 0
    assert results(tmp_path) == [(1279, 0, None)]
    assert not (tmp_path / "scontrol.log").exists()


def test_a_failure_is_the_tasks_status(task):
    with task("--no-such-flag") as script:
        assert script.wait(PATIENCE) == 2
