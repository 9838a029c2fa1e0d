"""Changes to files that are on the disk when the call returns, and that a kill leaves whole or undone.

Every function raises OSError on failure, and may then be called again.
"""

import errno
import filecmp
import itertools
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pylucas import system

TEMPORARY_SUFFIX = ".pylucas-tmp"
_NO_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EMLINK, errno.EXDEV, errno.EINVAL)


def write_atomically(
    path: Path, data: bytes | Iterable[bytes], *, sync: bool = True, keep_access: bool = False
) -> None:
    """Make `data` the content of `path`: a reader sees the old file or the new one, never a part.

    `sync=False` is for files that are worthless after a power cut, such as a status.
    `keep_access` is for a user's file, which may hold a secret, or belong to another account.
    """
    with file_beside(path) as file:
        if keep_access and path.exists():
            system.copy_access(path, temporary_name(path))
        for chunk in [data] if isinstance(data, bytes) else data:
            write_all(file.fileno(), chunk)
        if sync:
            os.fsync(file.fileno())
        system.replace(temporary_name(path), path)
    if sync:
        system.sync_folder(path.parent)


def temporary_name(path: Path) -> Path:
    """Always the same name, so that the next write takes over what a kill left. Clients' globs skip the dot."""
    return path.with_name(f".{path.name}{TEMPORARY_SUFFIX}")


@contextmanager
def file_beside(path: Path) -> Iterator[BinaryIO]:
    """Yield the empty file `temporary_name(path)`, which is ours alone. It is deleted unless it has been renamed."""
    path.parent.stat()  # so that an error names a missing folder, and not a file that the user never asked for
    temporary = temporary_name(path)
    while True:
        try:
            file = system.open_temporary(temporary)
        except PermissionError:
            if not temporary.exists():
                raise
            temporary.unlink(missing_ok=True)  # another user's run has left it
            continue
        with file:
            if not is_open_as(temporary, file.fileno()):
                continue  # the writer that we waited for has renamed it
            try:
                file.truncate(0)
                yield file
            finally:
                with suppress(OSError):  # sweep() gets it later
                    if is_open_as(temporary, file.fileno()):
                        temporary.unlink()
            return


def unused_name(path: Path, suffix: str) -> Path:
    """Return `<path>.<suffix>`, with a number after it if that is taken."""
    names = (path.with_name(f"{path.name}.{suffix}{'' if n == 1 else f'-{n}'}") for n in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def is_open_as(path: Path, descriptor: int) -> bool:
    """Whether the name still leads to this open file."""
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except FileNotFoundError:
        return False


def sweep(folder: Path) -> None:
    """Delete the temporary files that killed processes left in a folder. Never raises."""
    with suppress(OSError):
        for temporary in list(folder.glob(f".*{TEMPORARY_SUFFIX}")):
            with suppress(OSError), system.open_temporary(temporary, wait=False) as file:
                if is_open_as(temporary, file.fileno()):
                    temporary.unlink()


def append(path: Path, data: bytes, *, sync: bool = True) -> None:
    """Append in place, creating the file if need be. `sync=False` is for a log, whose end a power cut may take."""
    with path.open("ab") as file:
        write_all(file.fileno(), data)
        if sync:
            os.fsync(file.fileno())
            system.sync_folder(path.parent)


def write_all(descriptor: int, data: bytes) -> None:
    """Write at the end of a file, without syncing. A write that fails part of the way is taken back."""
    size, written = os.fstat(descriptor).st_size, 0
    try:
        while written < len(data):
            written += os.write(descriptor, memoryview(data)[written:])
    except OSError:
        with suppress(OSError):
            if os.fstat(descriptor).st_size == size + written:  # or else another has appended too
                os.ftruncate(descriptor, size)
        raise


def try_link(source: Path, target: Path) -> bool:
    """Give a file a second name, which must be new. Return False where there are no hard links."""
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        return False
    return True


def rename(source: Path, target: Path) -> None:
    """Rename, replacing any target."""
    system.replace(source, target)
    for folder in {target.parent, source.parent}:
        system.sync_folder(folder)


def move(source: Path, target: Path) -> None:
    """Rename, also to another disk or into a new folder. A source that has gone was moved by an earlier call.

    A target that holds something else is left alone, and the name gets a number instead.
    """
    if not source.exists():
        source.parent.stat()  # a mount that has vanished may still hold it
        return
    make_folder(target.parent)
    names = (target.with_stem(f"{target.stem}{'' if n == 1 else f'-{n}'}") for n in itertools.count(1))
    target = next(name for name in names if not name.exists() or filecmp.cmp(source, name, shallow=False))
    try:
        rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        write_atomically(target, source.read_bytes())
    delete(source)  # a rename onto a second name of the same file leaves both


def delete(path: Path) -> None:
    """Delete a file, or a folder with all that is in it. One that is already gone is no error."""
    with suppress(FileNotFoundError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            system.unlink(path)
        system.sync_folder(path.parent)


def make_folder(folder: Path) -> None:
    """Create a folder and its parents, unless it exists."""
    if not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        system.sync_folder(folder.parent)


def make_shared_folder(folder: Path) -> None:
    """Create a folder unless it exists. Whoever may write its parent may change its files, even if root makes it."""
    with suppress(FileExistsError):
        folder.mkdir()
        system.copy_access(folder.parent, folder)
        with suppress(OSError):  # some file systems have no modes
            folder.chmod(folder.parent.stat().st_mode & ~stat.S_ISVTX)
        system.sync_folder(folder.parent)
