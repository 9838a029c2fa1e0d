"""Changing the work file while editors save it and shells append to it, none of which takes a lock.

A file that has a writer is not replaced. Otherwise a new file takes its place in one step, so that a kill leaves one or
the other. A writer may still get in just before that step, or be slow to open the file that it has found. So the old
file stays behind as a *leftover*, and is compared with what was read: at once, and again for a while after.

- If it differs at once, the edit is done again on what it holds now.
- If it grows later, the new lines are appended to the work file. A `worktodo.add` is merged as such a leftover.
- If it changes later in any other way, it is kept beside the work file, and the user is told.

Windows cannot replace an open file, so there the old file is kept by a hard link. On a disk that has none, such as a
memory stick, it takes two renames. The new file waits between them as the leftover's *successor*.
"""

import errno
import os
import re
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from pylucas import system
from pylucas.base.errors import BusyError
from pylucas.disk import atomic
from pylucas.disk.gimps_lock import locked
from pylucas.disk.text import MB, read_limited, read_shared, recode, split_unterminated

MAX_WORK_FILE = 16 * MB
GRACE_SECONDS = 2.0
"""How long a leftover is kept. An open() that has found it, but has been descheduled, is not yet seen as a writer."""
_LONG_GRACE_SECONDS = 600.0
"""Used instead where the file system cannot tell whether a file is open for writing."""
_PATIENCE_SECONDS = 0.3


@dataclass(frozen=True)
class _Leftover:
    """An old work file. Its state is encoded in its name, so that each step is recorded by one atomic rename."""

    stem: Path
    size: int = 0
    checksum: str = ""
    """The size and, after a hyphen, the CRC-32 of those of its bytes that the work file has already."""
    is_moving: bool = False
    """Whether a merge is under way, so that after a kill the work file may have more of its bytes."""

    @classmethod
    def new(cls, folder: Path, work_file: Path) -> "_Leftover":
        return cls(folder / f".{_target(work_file).name}.{time.time_ns()}")

    @property
    def path(self) -> Path:
        return Path(f"{self.stem}-{self.size}{self.checksum}.pylucas-{'moving' if self.is_moving else 'old'}")

    @property
    def successor(self) -> Path:
        return Path(f"{self.path}-next")

    def with_merged(self, data: bytes, is_moving: bool = False) -> "_Leftover":
        return _Leftover(self.stem, len(data), f"-{zlib.crc32(data):08x}", is_moving)

    def is_start_of(self, data: bytes) -> bool:
        return len(data) >= self.size and self.checksum in ("", self.with_merged(data[: self.size]).checksum)

    def has_changed(self) -> bool:
        data = read_limited(self.path, self.size + MAX_WORK_FILE)
        return self.is_moving or len(data) > self.size or not self.is_start_of(data)


def rewrite(path: Path, edit: Callable[[bytes], bytes]) -> None:
    """Replace the work file's content with `edit`'s, or raise `BusyError`. The caller holds the file's lock."""
    path = _target(path)
    _require_no_writer(path)
    for earlier in _leftovers(path):
        with suppress(FileNotFoundError):
            if earlier.path.samefile(path):  # its swap failed, and Windows keeps all names of an open file
                atomic.delete(earlier.path)
    before = read_limited(path, MAX_WORK_FILE)
    if (after := edit(before)) == before:
        if not before and abs(time.time() - path.stat().st_mtime) < 1:
            raise BusyError(f"{path} is being saved")  # some editors empty the file, and open it again to write
        return
    leftover = _Leftover.new(path.parent, path).with_merged(before, is_moving=True)
    with system.open_shared(path) as old, atomic.file_beside(leftover.stem) as new:
        system.copy_access(path, atomic.temporary_name(leftover.stem))
        atomic.write_all(new.fileno(), after)
        os.fsync(new.fileno())
        is_ours_alone = system.hold_openers(new.fileno())
        _require_no_writer(path)
        if not old.read().startswith(before) or not atomic.is_open_as(path, old.fileno()):
            raise BusyError(f"{path} is being edited")
        is_kept = _swap(old, path, leftover)
        if not is_kept or _wait_for_writers(leftover.path) is None:
            time.sleep(0.02)
        now = read_shared(leftover.path) if is_kept else _reread(old)
        redone = after if now == before else edit(now)
        if redone.startswith(after):
            atomic.write_all(new.fileno(), redone[len(after) :])
        elif is_ours_alone or not is_kept:
            new.truncate(0)
            atomic.write_all(new.fileno(), redone)
        else:
            now = before  # another may have written to the new file too, so `collect` deals with it
        os.fsync(new.fileno())
    system.sync_folder(path.parent)
    if is_kept:
        atomic.rename(leftover.path, leftover.with_merged(now).path)


def adopt(path: Path, addition: Path) -> None:
    """Make a file a leftover, so that `collect` appends all of it to the work file. The caller holds its lock."""
    if path.stat().st_size + addition.stat().st_size > MAX_WORK_FILE:
        raise OSError(errno.EFBIG, f"The work file would pass its limit of {MAX_WORK_FILE // MB} MB", str(addition))
    atomic.rename(addition, _Leftover.new(addition.parent, path).path)


def collect(path: Path, warn: Callable[[str], None], grace: float) -> None:
    """Deal with what has been written to leftovers, and delete those that have been left alone for `grace` seconds."""
    if not (leftovers := _leftovers(path)):
        return
    for leftover in leftovers:
        with suppress(FileNotFoundError):  # another thread or instance is at it
            if leftover.successor.exists():  # a kill or a fault came between two renames
                with locked(path):
                    _install_successor(leftover, _target(path))
    for leftover in _leftovers(path):
        with suppress(FileNotFoundError):
            if leftover.has_changed() and not system.has_writer(leftover.path):
                with locked(path):
                    _merge(leftover, _target(path), warn)
    for leftover in _leftovers(path):
        with suppress(FileNotFoundError):
            writer, quiet = system.has_writer(leftover.path), abs(time.time() - leftover.path.stat().st_ctime)
            if (
                not writer
                and quiet >= (grace if writer is False else _LONG_GRACE_SECONDS)
                and not leftover.has_changed()
            ):
                system.unlink(leftover.path)


def _target(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises RuntimeError for a link that leads to itself


def _leftovers(path: Path) -> list[_Leftover]:
    """Oldest first. Those of a symbolic link's target lie beside the target."""
    target = _target(path)
    stem = rf"\.{re.escape(os.path.normcase(target.name))}\.[0-9]+"
    pattern = re.compile(rf"({stem})-([0-9]+)(-[0-9a-f]{{8}}|)\.pylucas-(moving|old)(-next)?")
    found = {
        _Leftover(folder / match[1], int(match[2]), match[3], match[4] == "moving")
        for folder in {_target(path.parent), target.parent}
        for name in os.listdir(folder)  # noqa: PTH208 (this runs at every poll, and only names are needed)
        if (match := pattern.fullmatch(os.path.normcase(name)))
    }
    return sorted(found, key=lambda leftover: leftover.stem.name)


def _swap(old: BinaryIO, path: Path, leftover: _Leftover) -> bool:
    """Put the new file in the place of `path`. Return whether the file system let the old one become the leftover."""
    new = atomic.temporary_name(leftover.stem)
    is_linked = atomic.try_link(path, leftover.path)
    if system.exchange(new, path):
        system.replace(new, leftover.path)  # not the file that was linked, if an editor has just saved by renaming
        new.unlink(missing_ok=True)  # a rename onto the same file leaves both names
    elif is_linked:
        old.close()
        _replace_linked(new, path, leftover.path)
    elif system.REPLACES_OPEN_FILES:
        system.replace(new, path)
        return False
    else:
        system.replace(new, leftover.successor)
        system.replace(path, leftover.path, wait=False)
        _install_successor(leftover, path)
    return True


def _replace_linked(new: Path, path: Path, link: Path) -> None:
    """On Windows any reader is in the way, our own queue too. Wait for it, unless an editor puts another file there."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return system.replace(new, path, wait=False)
        except BusyError:
            time.sleep(0.005)
            if time.monotonic() > deadline or not path.samefile(link):
                raise


def _install_successor(leftover: _Leftover, path: Path) -> None:
    """A work file that is there already was begun by an append while there was none, and is merged as an addition."""
    if not leftover.path.exists():  # the old file never left its place
        system.unlink(leftover.successor)
    while leftover.successor.exists():
        if os.path.lexists(path):
            atomic.rename(path, _Leftover.new(path.parent, path).path)
        with suppress(FileExistsError):
            leftover.successor.rename(path)


def _reread(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()


def _require_no_writer(path: Path) -> None:
    if _wait_for_writers(path):
        raise BusyError(f"{path} is open for writing in another program")


def _wait_for_writers(path: Path) -> bool | None:
    """Give writers a moment to close the file. Return whether one is left, or None if that cannot be known."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (writer := system.has_writer(path)) and time.monotonic() < deadline:
        time.sleep(0.001)
    return writer


def _merge(leftover: _Leftover, path: Path, warn: Callable[[str], None]) -> None:
    data = read_limited(leftover.path, leftover.size + MAX_WORK_FILE)
    if leftover.path.samefile(path):  # a kill came before the swap
        atomic.delete(leftover.path)
    elif leftover.is_start_of(data):
        moving = replace(leftover, is_moving=True)
        atomic.rename(leftover.path, moving.path)
        if len(data) > leftover.size:
            rewrite(path, lambda work: _with_late_lines(work, data, leftover))
        atomic.rename(moving.path, leftover.with_merged(data).path)
    else:
        atomic.rename(leftover.path, kept := atomic.unused_name(path, "unmerged"))
        warn(f"{path} was saved just as pylucas replaced it. That save is kept as {kept}: copy over what is missing.")


def _with_late_lines(work: bytes, data: bytes, leftover: _Leftover) -> bytes:
    late = data[leftover.size :] if leftover.size else recode(data, like=work)
    if leftover.is_moving and late in work:
        return work
    whole, unterminated = split_unterminated(work)
    if split_unterminated(data[: leftover.size])[1]:  # they begin with the end of the work file's last line
        return work + late
    was_torn = leftover.is_moving and late.startswith(unterminated)
    return whole + late + (b"" if was_torn else unterminated)  # a line that is half appended stays last
