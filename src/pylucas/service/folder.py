"""The folder that the service works in, which may be renamed or unmounted meanwhile, and our claims in it."""

import errno
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pylucas.base.errors import RunError, UsageError, explain
from pylucas.base.notices import Notices
from pylucas.disk.atomic import TEMPORARY_SUFFIX
from pylucas.disk.claims import CLAIMS_FILE, Claim, claim
from pylucas.monitor.history.files import HISTORY_FOLDER
from pylucas.monitor.status import is_status_file
from pylucas.service.retry import Retries

HERE = Path()
"""The folder as the process's current directory. Unlike `Folder.path`, a path made from it survives a renaming."""


class Folder:
    """`path` is absolute, and changes when the folder is renamed. A path that is kept for long starts from `HERE`."""

    def __init__(self, notices: Notices) -> None:
        self.notices = notices
        self._claims: dict[int | str, Claim | None] = {}
        self._claims_file: tuple[int, int] | None = None
        self._lock = threading.RLock()
        self._has_locks = True
        self._was_missing = False
        self._disregarded: frozenset[Path] = frozenset()
        with refusing_to_start():
            self.path = Path.cwd()
            self._identity = _identity(self.path)
        self.retries = Retries(notices, self.path, self.check_present)
        if not os.access(self.path, os.W_OK | os.X_OK):
            raise UsageError(f"Cannot write in {self.path}: start pylucas in a folder that this user may write in.")

    def check_present(self) -> None:
        """Follow the folder if it has been renamed or mounted anew, and raise OSError if it has gone."""
        was_missing, path = self._was_missing, self.path
        try:
            identity = _identity(path)
            if identity != self._identity and self._follow_renaming():
                return
            # A lost mount can leave an empty folder of the same name, in which writes would be lost.
            if identity is None or (identity != self._identity and all(map(self._is_stray, path.iterdir()))):
                raise OSError(errno.ESTALE, f"the folder {path} has vanished")
            if was_missing or identity != self._identity or _current_directory() is None:
                os.chdir(path)  # the current directory is still that of the old mount
                self._identity, self._was_missing = identity, False
        except OSError:
            self._was_missing = True
            raise

    def disregard(self, path: Path) -> None:
        """Do not take this file for a sign that the folder is there.

        A lost mount leaves an empty folder of the same name, and a file that is written every second may land in it.
        """
        self._disregarded |= {path}

    def claim(self, subject: int | str) -> bool:
        """Claim an exponent or a card, and return False if another instance has it."""
        with self._lock:
            if (taken := claim(HERE, subject)) is None:
                return False
            self._claims[subject] = taken
            self._claims_file = self._claims_file or _identity(HERE / CLAIMS_FILE)
            if self._has_locks and not taken.is_enforced:
                self._has_locks = False
                self.notices.info(f"The file system of {self.path} has no locks, so run only one instance in it.")
            return True

    def release(self, subject: int | str) -> None:
        with self._lock:
            if taken := self._claims.pop(subject, None):
                taken.file.close()

    def renew_claims(self) -> None:
        """Take the claims again if their file has been replaced, as by a new mount or by a user who deleted it."""
        if _identity(HERE / CLAIMS_FILE) == self._claims_file:
            return
        with self._lock:
            for subject, taken in self._claims.items():
                if taken:
                    taken.file.close()
                self._claims[subject] = claim(HERE, subject)
                if self._claims[subject] is None:
                    what = f"M{subject}" if isinstance(subject, int) else "this card"
                    raise RunError(f"Another instance took over {what} while {self.path / CLAIMS_FILE} was away.")
            self._claims_file = _identity(HERE / CLAIMS_FILE)

    def close(self) -> None:
        for subject in list(self._claims):
            self.release(subject)

    def _follow_renaming(self) -> bool:
        """The current directory goes with the folder, so it has the new name. Return whether the folder is there."""
        current = _current_directory()
        if current is None or _identity(current) != self._identity:
            return False
        with self._lock:
            if current != self.path:
                self.notices.info(f"The folder {self.path} is now {current}, and the work goes on there.")
                self.path = current
        return True

    def _is_stray(self, path: Path) -> bool:
        """Whether a write that was under way when a mount went can have left this in the empty folder."""
        is_written_often = path in self._disregarded or is_status_file(path) or path.name == HISTORY_FOLDER
        return is_written_often or path.name.endswith(TEMPORARY_SUFFIX)


@contextmanager
def refusing_to_start() -> Iterator[None]:
    """Before there is any state to hold, a folder that does not work is a reason to stop."""
    try:
        yield
    except OSError as error:
        kind = UsageError if isinstance(error, PermissionError) else RunError
        raise kind(f"Cannot work in the current folder: {explain(error)}.") from None


def _current_directory() -> Path | None:
    with suppress(OSError):  # it has been deleted or unmounted
        return Path.cwd()
    return None


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        stat = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return stat.st_dev, stat.st_ino
