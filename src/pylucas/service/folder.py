"""The folder that the service works in, and this instance's claims in it."""

import errno
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pylucas.errors import RunError, UsageError, explain
from pylucas.files.atomic import TEMPORARY_SUFFIX
from pylucas.files.claims import CLAIMS_FILE, Claim, claim_exponent, claim_name
from pylucas.service.instances import is_status_file
from pylucas.states import Notices


class Folder:
    """Known by its absolute path: the process's current directory goes stale when a mount comes back."""

    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self._claims: dict[int | str, Claim | None] = {}
        self._claims_file: tuple[int, int] | None = None
        self._lock = threading.RLock()
        self._are_enforced = True
        self._disregarded: frozenset[Path] = frozenset()
        with refusing_to_start():
            self.path = Path.cwd()
            self._identity = _identity(self.path)
        if not os.access(self.path, os.W_OK | os.X_OK):
            raise UsageError(f"Cannot write in {self.path}: start pylucas in a folder that this user may write in.")

    def check_present(self) -> None:
        """Raise OSError if the folder has gone. A lost mount can leave an empty one, where writes would be lost."""
        identity = _identity(self.path)
        if identity is None or (identity != self._identity and all(map(self._is_stray, self.path.iterdir()))):
            raise OSError(errno.ESTALE, f"the folder {self.path} has vanished")
        self._identity = identity

    def disregard(self, path: Path) -> None:
        """Name a file that is rewritten so often that finding it does not show the folder to be the real one."""
        self._disregarded |= {path}

    def claim(self, subject: int | str) -> bool:
        """Claim an exponent or a card, and return False if another instance has it."""
        with self._lock:
            if (claim := self._take(subject)) is None:
                return False
            self._claims[subject] = claim
            self._claims_file = self._claims_file or _identity(self.path / CLAIMS_FILE)
            if self._are_enforced and not claim.is_enforced:
                self._are_enforced = False
                self._notices.info(f"The file system of {self.path} has no locks, so run only one instance in it.")
            return True

    def release(self, subject: int | str) -> None:
        with self._lock:
            if claim := self._claims.pop(subject, None):
                claim.release()

    def renew_claims(self) -> None:
        """Claims do not outlive their file, which a returning mount or a user's tidying replaces."""
        if _identity(self.path / CLAIMS_FILE) == self._claims_file:
            return
        with self._lock:
            for subject, claim in self._claims.items():
                if claim:
                    claim.release()
                self._claims[subject] = self._take(subject)
                if self._claims[subject] is None:
                    what = f"M{subject}" if isinstance(subject, int) else "this card"
                    raise RunError(f"Another instance took over {what} while {self.path / CLAIMS_FILE} was away.")
            self._claims_file = _identity(self.path / CLAIMS_FILE)

    def close(self) -> None:
        for subject in list(self._claims):
            self.release(subject)

    def _is_stray(self, path: Path) -> bool:
        """Whether a write that was under way when a mount went can have left this in the empty folder."""
        return path in self._disregarded or is_status_file(path) or path.name.endswith(TEMPORARY_SUFFIX)

    def _take(self, subject: int | str) -> Claim | None:
        return claim_exponent(self.path, subject) if isinstance(subject, int) else claim_name(self.path, subject)


@contextmanager
def refusing_to_start() -> Iterator[None]:
    """Before there is any state to hold, a folder that does not work is a reason to stop."""
    try:
        yield
    except OSError as error:
        kind = UsageError if isinstance(error, PermissionError) else RunError
        raise kind(f"Cannot work in the current folder: {explain(error)}.") from None


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        stat = path.stat()
    except FileNotFoundError:
        return None
    return stat.st_dev, stat.st_ino
