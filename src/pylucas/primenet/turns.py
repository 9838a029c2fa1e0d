"""Only one AutoPrimeNet may run for a folder, since two would send each result twice and undo each other's settings.

Whichever pylucas runs the client holds the claim `RUNNING`. A command that needs the client for itself first takes
the claim `WANTED`, at which the service stops its own. A client that the user runs is found among the processes.
"""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from pylucas import system
from pylucas.base.errors import RunError
from pylucas.disk import atomic
from pylucas.disk.claims import claim
from pylucas.primenet.config import SHARED_FILES

RUNNING, WANTED = "AutoPrimeNet", "AutoPrimeNet for a command"
LOCK_SECONDS = 2.0
"""No other program that shares the folder keeps a lock for this long."""
_TURN_SECONDS = 60
_CLIENT = re.compile(r"[\w ().-]*primenet[\w ().-]*")
_PYTHON = re.compile(r"py(thon)?[0-9.]*w?(\.exe)?", re.IGNORECASE)


@contextmanager
def own_turn(folder: Path) -> Iterator[None]:
    """Meanwhile no other pylucas runs the client in this folder."""
    deadline = time.monotonic() + _TURN_SECONDS
    with ExitStack() as held:
        for name in (WANTED, RUNNING):
            while (taken := claim(folder, name)) is None:
                if time.monotonic() > deadline:
                    raise RunError(f"Another pylucas is using AutoPrimeNet in {folder}. Try again when it has done.")
                time.sleep(0.05)
            held.enter_context(taken.file)
        held.callback(system.hand_over, folder, SHARED_FILES)
        yield


def running_clients(home: Path, program: Path | None) -> list[psutil.Process]:
    """The clients on this machine that work in `home`. `program` is one that may have an unusual name."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            words = process.cmdline()
            if _is_client(words, program) and _folder_of(process, words).samefile(home):
                found.append(process)
    return found


def clear_locks(folder: Path) -> None:
    """Call it only while no client runs. One that was killed leaves empty locks, on which the next waits for ever."""
    for lock in folder.glob("*.lck"):
        with suppress(FileNotFoundError):
            before = lock.stat()
            if lock.is_file() and not before.st_size:
                time.sleep(min(max(before.st_mtime + LOCK_SECONDS - time.time(), 0), LOCK_SECONDS))
                if lock.stat().st_mtime_ns == before.st_mtime_ns:
                    atomic.delete(lock)


def _is_client(words: Sequence[str], program: Path | None) -> bool:
    """Only the program or the script counts, so that an editor that has the client open is not taken for it."""
    names = [Path(word).name.lower() for word in words if not word.startswith("-")]
    if names and _PYTHON.fullmatch(names[0]):
        del names[0]
    return bool(names) and (
        bool(_CLIENT.fullmatch(names[0])) or (program is not None and names[0] == program.name.lower())
    )


def _folder_of(process: psutil.Process, words: Sequence[str]) -> Path:
    named = re.search(r"\0(?:-w\0?|--workdir[\0=])([^\0]+)", "\0".join(words))
    folder = Path(os.path.expanduser(named[1] if named else ""))  # noqa: PTH111 (Path's raises for an unknown user)
    return folder if folder.is_absolute() else process.cwd() / folder
