"""The one-line files from which AutoPrimeNet's `--prpll` mode reads a test's progress. They hold no residue."""

import re
from contextlib import suppress
from pathlib import Path

from pylucas.files import atomic
from pylucas.files.assignment import Assignment

_LONGEST_HEADER = 256


def write_progress(
    folder: Path,
    assignment: Assignment,
    iteration: int,
    seconds: float,
    res64: int = 0,
    errors: int = 0,
    block: int = 1000,
) -> None:
    """Replace the assignment's progress file. `seconds` is the time of all its iterations; the rest is for PRP."""
    if assignment.kind == "Cert" or iteration == 0:  # AutoPrimeNet divides by the iteration
        return
    exponent = assignment.exponent
    details = f" block={block} res64={res64:016x} err={errors}" if assignment.kind == "PRP" else ""
    header = f"OWL {assignment.kind} 13 N=1*2^{exponent}-1 k={iteration}{details} time={seconds:.3f}\n"
    home = _home(folder, assignment)
    newest = home / f"{exponent}-{iteration:09}.{assignment.kind.lower()}"
    atomic.make_folder(home)
    atomic.write_atomically(newest, header.encode())
    _delete_all_but(home, newest)


def clear_progress(folder: Path, assignment: Assignment) -> None:
    home = _home(folder, assignment)
    if assignment.kind != "Cert" and home.is_dir():
        _delete_all_but(home, None)
        with suppress(OSError):  # it may hold files that are not ours
            home.rmdir()


def _home(folder: Path, assignment: Assignment) -> Path:
    return folder / f"{'ll-' if assignment.kind == 'LL' else ''}{assignment.exponent}"


def _delete_all_but(home: Path, newest: Path | None) -> None:
    atomic.sweep(home)
    for path in list(home.iterdir()):
        # PRPLL's own checkpoints have the same names, and a residue after the header.
        if path != newest and re.fullmatch(r"\d+-\d+\.(ll|prp)", path.name) and path.stat().st_size <= _LONGEST_HEADER:
            path.unlink()
