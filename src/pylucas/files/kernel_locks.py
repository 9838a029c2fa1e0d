"""Locks that the kernel holds for an open file, and so frees when the owner dies, however it dies."""

import errno
import fcntl
import os
import re
import signal
import struct
from contextlib import suppress
from pathlib import Path

_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid
_NO_LOCKS_HERE = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL)


def lock_byte(descriptor: int, position: int = 0, *, wait: bool = False) -> bool:
    """Lock one byte until the descriptor is closed. Return False if this file system has no locks.

    Raises BlockingIOError if another holds the byte. These are open-file-description locks: unlike flock()
    they reach across the hosts of a cluster, and unlike lockf() they also keep our own threads apart.
    """
    request = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, position, 1, 0)
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK, request)
    except OSError as error:
        if error.errno not in _NO_LOCKS_HERE:
            raise
        return False
    return True


def byte_is_locked(descriptor: int, position: int) -> bool:
    """Look without taking the lock. The descriptor may be read-only."""
    request = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, position, 1, 0)
    return bool(_FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, request))[0] != fcntl.F_UNLCK)


def set_lease(descriptor: int, kind: int) -> None:
    """Take or drop a lease, which makes another process's open() wait. Only a file's owner may, on a local disk."""
    # The holder is told of a waiting process by a signal. The usual one, SIGIO, would kill us; SIGURG is ignored.
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, kind)


def has_writer(descriptor: int) -> bool | None:
    """Whether any process has this file open for writing; None if unknown. The descriptor must be read-only."""
    try:
        set_lease(descriptor, fcntl.F_RDLCK)
        set_lease(descriptor, fcntl.F_UNLCK)
    except BlockingIOError:
        return None if _is_on_network(descriptor) else True
    except OSError:
        return None
    return False


def path_has_writer(path: Path) -> bool | None:
    """As `has_writer`. A file that has gone has none."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        return has_writer(file.fileno())
    return False


def _is_on_network(descriptor: int) -> bool:
    """NFS and SMB refuse a lease in the same words as a disk on which the file has a writer."""
    device = os.fstat(descriptor).st_dev
    pattern = rf" {os.major(device)}:{os.minor(device)} .* - (nfs|cifs|smb)"
    return re.search(pattern.encode(), Path("/proc/self/mountinfo").read_bytes()) is not None
