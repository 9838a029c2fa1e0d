"""Locks, renames, syncs and access rights, under Windows' rules for open files.

Whoever opens a file says what others may do with it meanwhile, and most programs forbid renaming and deleting it.
Nothing can be renamed over an open file at all. A virus scanner or a reader soon lets go, so each call here waits a
moment before it raises `BusyError`.
"""

import ctypes
import errno
import msvcrt
import os
import stat
import struct
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from ctypes.wintypes import DWORD
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from pylucas.base.errors import BusyError
from pylucas.system.windows import api

assert sys.platform == "win32"

REPLACES_OPEN_FILES = False

_PATIENCE_SECONDS = 0.25
_READ, _WRITE = 0x80000000, 0x40000000
_SHARE_ALL, _SHARE_ALL_BUT_WRITING = 7, 5
_OPEN_EXISTING, _OPEN_ALWAYS = 3, 4
_BACKUP_SEMANTICS, _NO_BUFFERING = 0x02000000, 0x20000000
_INVALID_FUNCTION, _ACCESS_DENIED, _SHARING_VIOLATION, _LOCK_VIOLATION, _NOT_SUPPORTED = 1, 5, 32, 33, 50
_FAIL_IMMEDIATELY, _EXCLUSIVE = 1, 2
_OVERLAPPED = struct.Struct("16xQ8x")  # of its fields, a lock needs only the position
_PAST_ANY_END = 2**62
_ACCESS_LIST = 4
_LARGEST_SECURITY_DESCRIPTOR = 2**17

Result = TypeVar("Result")


def open_shared(path: Path) -> BinaryIO:
    return _patiently(lambda: open(path, "rb", opener=lambda *_: _open(path, _READ, _SHARE_ALL)), path)


def open_temporary(path: Path, *, wait: bool = True) -> BinaryIO:
    """Refusing all other writers takes the place of a lock."""
    if path.is_symlink():
        raise OSError(errno.ELOOP, "It is a symbolic link", str(path))
    opening = partial(_open, path, _READ | _WRITE, _SHARE_ALL_BUT_WRITING, _OPEN_ALWAYS)
    return os.fdopen(_patiently(opening, path, _PATIENCE_SECONDS * wait), "r+b")


def replace(source: Path, target: Path, *, wait: bool = True) -> None:
    _clear_read_only(target)
    _patiently(lambda: source.replace(target), target, _PATIENCE_SECONDS * wait, may_be_open=True)


def rename_to_new(source: Path, target: Path) -> bool:
    _patiently(lambda: source.rename(target), source)
    return True


def exchange(first: Path, second: Path) -> bool:
    return False


def unlink(path: Path) -> None:
    _clear_read_only(path)
    _patiently(lambda: path.unlink(missing_ok=True), path)


def rmdir(folder: Path) -> None:
    _patiently(folder.rmdir, folder)


def sync_folder(folder: Path) -> None:
    """NTFS can do this, but only for someone who may create files in the folder."""
    folder.stat()
    try:
        descriptor = _open(folder, _WRITE, _SHARE_ALL, flags=_BACKUP_SEMANTICS)
    except OSError:
        return
    try:
        with suppress(OSError):
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def drop_from_cache(descriptor: int) -> None:
    """NTFS forgets a file's cached pages when the file is opened without buffering."""
    handle = api.ReOpenFile(msvcrt.get_osfhandle(descriptor), _READ, _SHARE_ALL, _NO_BUFFERING)
    if handle != api.INVALID_HANDLE:
        api.CloseHandle(handle)


def copy_access(source: Path, target: Path) -> None:
    """A new file has its folder's access list already."""
    rights = ctypes.create_string_buffer(_LARGEST_SECURITY_DESCRIPTOR)
    if source.is_file() and api.GetFileSecurity(str(source), _ACCESS_LIST, rights, len(rights), DWORD()):
        api.SetFileSecurity(str(target), _ACCESS_LIST, rights)


def restore_access(path: Path, before: os.stat_result | None) -> os.stat_result | None:
    """A new file has its folder's access list, whoever made it."""
    return None


def owner_rights(folder: Path) -> dict[str, Any]:
    return {}


def hand_over(folder: Path, patterns: Iterable[str]) -> None: ...


def lock_byte(descriptor: int, position: int = 0) -> bool:
    """Nobody else can read or write a byte that is locked here, so a lock on a file's start goes past its end."""
    position = position or _PAST_ANY_END
    try:
        while not _lock(descriptor, position, _EXCLUSIVE):  # perhaps only because another was looking
            if byte_is_locked(descriptor, position):
                raise BlockingIOError(errno.EAGAIN, "It is locked")
    except OSError as error:
        if error.winerror not in (_INVALID_FUNCTION, _NOT_SUPPORTED):
            raise
        return False
    return True


def byte_is_locked(descriptor: int, position: int) -> bool:
    """The only way to look is to take a shared lock for a moment."""
    position = position or _PAST_ANY_END
    if not _lock(descriptor, position):
        return True
    api.UnlockFileEx(msvcrt.get_osfhandle(descriptor), 0, 1, 0, _overlapped(position))
    return False


def hold_openers(descriptor: int) -> bool:
    """`open_temporary` has done so, though Windows refuses a writer where Linux would let it wait."""
    return True


def has_writer(path: Path) -> bool | None:
    try:
        os.close(_open(path, _READ, _SHARE_ALL_BUT_WRITING))
    except OSError as error:
        return True if error.winerror == _SHARING_VIOLATION else False if error.errno == errno.ENOENT else None
    return False


def _open(path: Path, access: int, sharing: int, creation: int = _OPEN_EXISTING, flags: int = 0) -> int:
    """Return a descriptor that translates no line endings, and writes at the end."""
    handle = api.CreateFile(str(path), access, sharing, None, creation, flags, None)
    if handle == api.INVALID_HANDLE:
        error = api.last_error(path)
        if error.winerror == _ACCESS_DENIED and not flags and path.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
        raise error
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT | os.O_APPEND)


def _clear_read_only(path: Path) -> None:
    """A checkpoint that was copied from a backup may be read-only, which on Linux keeps nobody from replacing it."""
    with suppress(OSError):
        if os.access(path, os.R_OK) and not os.access(path, os.W_OK):
            path.chmod(stat.S_IWRITE)


def _patiently(
    call: Callable[[], Result], path: Path, seconds: float = _PATIENCE_SECONDS, may_be_open: bool = False
) -> Result:
    """Access is denied not only for lack of rights, but also to a file that is being deleted or is in the way."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return call()
        except PermissionError as error:
            if error.winerror not in (_ACCESS_DENIED, _SHARING_VIOLATION):
                raise
            if time.monotonic() < deadline:
                time.sleep(0.005)
            elif error.winerror == _SHARING_VIOLATION or (may_be_open and path.is_file()):
                raise BusyError(errno.EBUSY, "Another program has the file open", str(path)) from error
            else:
                raise


def _lock(descriptor: int, position: int, flags: int = 0) -> bool:
    handle = msvcrt.get_osfhandle(descriptor)
    if api.LockFileEx(handle, flags | _FAIL_IMMEDIATELY, 0, 1, 0, _overlapped(position)):
        return True
    if (error := api.last_error()).winerror != _LOCK_VIOLATION:
        raise error
    return False


def _overlapped(position: int) -> "ctypes.Array[ctypes.c_char]":
    return ctypes.create_string_buffer(_OVERLAPPED.pack(position))
