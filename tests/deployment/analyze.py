"""systemd's own judgement of a unit file."""

import shutil
import subprocess

import pytest

needs_systemd_analyze = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")


def complaints(unit):
    """Everything that systemd finds wrong in the unit, and its exposure if that is above 3.0."""
    # Without --recursive-errors, a misspelt key does not change the exit status.
    commands = (["verify", "--recursive-errors=no"], ["security", "--offline=true", "--threshold=30"])
    runs = [subprocess.run(["systemd-analyze", *words, unit], capture_output=True, text=True) for words in commands]
    return [run.stdout + run.stderr for run in runs if run.returncode or unit.name in run.stderr]
