"""Locks, renames, syncs and access rights. The kernel frees these locks when their owner dies, however it dies."""

import ctypes
import errno
import fcntl
import os
import pwd
import re
import shutil
import signal
import stat
import struct
import sys
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO

assert sys.platform != "win32"

REPLACES_OPEN_FILES = True
"""Whether a file can be renamed over one that somebody has open."""

_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_NO_GROUP = 65534
_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL)


def open_shared(path: Path) -> BinaryIO:
    """Open a file for reading, in a way that lets anyone write, rename or delete it meanwhile."""
    return path.open("rb")


def open_temporary(path: Path, *, wait: bool = True) -> BinaryIO:
    """Open or create a file for appending, in a way that lets us rename it meanwhile. A symbolic link is refused.

    Only one at a time has a file open in this way. Another waits, or gets an OSError.
    """
    with ExitStack() as undo:
        descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        file = undo.enter_context(os.fdopen(descriptor, "r+b"))
        _lock(descriptor, 0, fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK)
        undo.pop_all()
    return file


def replace(source: Path, target: Path, *, wait: bool = True) -> None:
    """Rename in one step, over any target.

    A system that refuses while a file is open raises `BusyError`, after a moment if it is to `wait`.
    """
    source.replace(target)


def rename_to_new(source: Path, target: Path) -> bool:
    """Rename, or raise FileExistsError. Return False, having done nothing, where a rename would replace the target."""
    return False


def exchange(first: Path, second: Path) -> bool:
    """Give each of two files the other's name, in one step. Return False, having done nothing, if that fails."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return rename is not None and not rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE)


def unlink(path: Path) -> None:
    """Delete a file, if it is there. A system that refuses while it is open raises `BusyError`."""
    path.unlink(missing_ok=True)


def rmdir(folder: Path) -> None:
    """Delete a folder that is empty. A system that refuses while it is open raises `BusyError`."""
    folder.rmdir()


def sync_folder(folder: Path) -> None:
    """Put a folder's renames and deletions on the disk. Some network mounts cannot."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
    finally:
        os.close(descriptor)


def drop_from_cache(descriptor: int) -> None:
    """Make the next read of a synced file come from the disk."""
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def copy_access(source: Path, target: Path) -> None:
    """Let whoever may write a file or folder write the target file, as far as we and the file system are able."""
    status = source.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):
            os.chown(target, owner, group)
    with suppress(OSError):
        if stat.S_ISDIR(status.st_mode):
            target.chmod(status.st_mode & 0o666)
            return
        shutil.copystat(source, target)  # with the access control list
        os.utime(target)
    with suppress(OSError):
        if target.stat().st_uid != status.st_uid:  # the source's owner must still be able to append
            target.chmod(status.st_mode | stat.S_IRGRP | stat.S_IWGRP)


def restore_access(path: Path, before: os.stat_result | None) -> os.stat_result | None:
    """If a program has put a private temporary file in this one's place, give it the mode that it had `before`.

    Return the `before` of the next call. A mode that the user sets is kept. Never raises.
    """
    with suppress(OSError):
        now = path.stat()
        if before and now.st_mtime_ns != before.st_mtime_ns and now.st_mode == stat.S_IFREG | 0o600 != before.st_mode:
            with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW)) as file:
                os.fchmod(file.fileno(), before.st_mode & 0o666)
                return os.fstat(file.fileno())
        return now
    return before


def owner_rights(folder: Path) -> dict[str, Any]:
    """For root in another account's folder, `Popen`'s options for a child with just that account's rights."""
    if os.geteuid() != 0 or not folder.exists() or (owner := folder.stat()).st_uid == 0:
        return {}
    groups = {"group": owner.st_gid or _NO_GROUP, "extra_groups": []}
    with suppress(KeyError):
        account = pwd.getpwuid(owner.st_uid)
        groups = {"group": account.pw_gid, "extra_groups": os.getgrouplist(account.pw_name, account.pw_gid)}
    return {"user": owner.st_uid, **groups, "start_new_session": True}  # so that it cannot type into root's terminal


def hand_over(folder: Path, patterns: Iterable[str]) -> None:
    """As root, give those of root's files in the folder that match to the folder's owner."""
    owner = folder.stat()
    if not owner_rights(folder):
        return
    for path in (path for pattern in patterns for path in folder.glob(pattern)):
        with suppress(OSError):
            if path.lstat().st_uid == 0:
                os.lchown(path, owner.st_uid, owner.st_gid)


def lock_byte(descriptor: int, position: int = 0) -> bool:
    """Lock one byte until the descriptor is closed. Return False if this file system has no locks.

    Raises BlockingIOError if another holds the byte. These are open-file-description locks: unlike flock()
    they reach across the hosts of a cluster, and unlike lockf() they also keep our own threads apart.
    """
    return _lock(descriptor, position, fcntl.F_OFD_SETLK)


def byte_is_locked(descriptor: int, position: int) -> bool:
    """Look without taking the lock. The descriptor may be read-only."""
    request = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, position, 1, 0)
    return bool(_FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, request))[0] != fcntl.F_UNLCK)


def hold_openers(descriptor: int) -> bool:
    """Keep other writers from opening a temporary file until we close it. Return False if that cannot be done here."""
    try:
        _set_lease(descriptor, fcntl.F_WRLCK)
    except OSError:
        return False
    return True


def has_writer(path: Path) -> bool | None:
    """Whether any process has this file open for writing; None if unknown. A file that has gone has no writer."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            _set_lease(file.fileno(), fcntl.F_RDLCK)
    except BlockingIOError:
        return None if _is_on_network(path) else True
    except OSError as error:
        return False if isinstance(error, FileNotFoundError) else None
    return False


def _lock(descriptor: int, position: int, command: int) -> bool:
    try:
        fcntl.fcntl(descriptor, command, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, position, 1, 0))
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        return False
    return True


def _set_lease(descriptor: int, lease: int) -> None:
    """Only a file's owner may take a lease, and only on a local disk. Closing the file ends it."""
    # The holder is told of a waiting process by a signal. The usual one, SIGIO, would kill us; SIGURG is ignored.
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, lease)


def _is_on_network(path: Path) -> bool:
    """NFS and SMB refuse a lease with the same error as a disk on which the file has a writer."""
    with suppress(OSError):
        device = path.stat().st_dev
        pattern = rf" {os.major(device)}:{os.minor(device)} .* - (nfs|cifs|smb)"
        return re.search(pattern.encode(), Path("/proc/self/mountinfo").read_bytes()) is not None
    return False
