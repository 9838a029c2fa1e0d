"""What the checkpoints of all kinds of work share: a backup, setting damaged files aside, and copies."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Generic, Protocol, TypeVar

from pylucas import system
from pylucas.base.notices import Notices
from pylucas.disk import atomic
from pylucas.residues import Residue, modular
from pylucas.saves.container import DamagedError
from pylucas.saves.interim import InterimResidues


class SavedState(Protocol):
    @property
    def iteration(self) -> int: ...


Content = TypeVar("Content")
Saved = TypeVar("Saved", bound=SavedState)
Loaded = TypeVar("Loaded", bound=SavedState)


class Checkpoints(ABC, Generic[Saved]):
    """The files of one job. Every call blocks, raises OSError when the disk fails, and may then be repeated."""

    names: ClassVar[tuple[str, ...]]
    """The checkpoint, its backup and whatever goes with them, each with {} for the exponent, and any `name_parts`."""
    interim_name: ClassVar[str | None] = None
    """For a test that can find a prime: the file of its interim residues."""

    def __init__(self, folder: Path, exponent: int, notices: Notices, **name_parts: int) -> None:
        self._files = tuple(Path(name.format(exponent, **name_parts)) for name in self.names)
        self._newest, self._backup = folder / self._files[0], folder / self._files[1]
        self.interim_file = Path(self.interim_name.format(exponent)) if self.interim_name else None
        self._interim = self.interim_file and InterimResidues(folder / self.interim_file, exponent)
        self._folder = folder
        self._exponent = exponent
        self._notices = notices
        self._newest_iteration: int | None = None
        self._found_damage = False
        self._to_set_aside: dict[Path, Path] = {}
        self._copies_failed = False
        self._identity: dict[str, object] = {}
        """Stored in each header, to tell this assignment's files from others of the same exponent."""

    @property
    def files(self) -> tuple[Path, ...]:
        """All that the job leaves on the disk, relative to the folder."""
        return (*self._files, self.interim_file) if self.interim_file else self._files

    @abstractmethod
    def save(self, state: Saved, copies: Path | None = None) -> None:
        """Write a checkpoint, and a copy of it in that folder."""

    def kept_names(self) -> list[tuple[Path, Path]]:
        """Pair the checkpoint, its backup and the interim residues with the names that they keep for a prime."""
        return [(path, Path(f"{path}.prime")) for path in (*self.files[:2], self.interim_file) if path]

    def note_residue(self, iteration: int, res64: int, since_last: int) -> None:
        """Unlike the other methods it never blocks. The residue is written with the next checkpoint."""
        if self._interim:
            self._interim.note(iteration, res64, since_last)

    def saved_at(self) -> float | None:
        """When the latest checkpoint on the disk was written. Never raises."""
        for path in (self._newest, self._backup):
            with suppress(OSError):
                return path.stat().st_mtime
        return None

    def _read(self, path: Path, parse: Callable[[Path], Content]) -> Content | None:
        """Return None if the file is missing, or is damaged and so set aside."""
        try:
            return parse(path)
        except FileNotFoundError:
            self._folder.stat()  # a mount that has vanished is not a test that has yet to start
        except DamagedError as damage:
            self._found_damage = True
            if path not in self._to_set_aside:
                self._to_set_aside[path] = aside = atomic.unused_name(path, "damaged")
                self._notices.warn(f"{path} cannot be used: it {damage}. It is set aside as {aside.name}.")
            with suppress(OSError):  # the test can start without this, and the next save tries again
                self._set_aside()
        return None

    def _read_both(self, parse: Callable[[Path], Loaded | None]) -> list[Loaded]:
        """Return the good checkpoints, the newest first."""
        newest, backup = self._read(self._newest, parse), self._read(self._backup, parse)
        if newest is not None:
            self._newest_iteration = newest.iteration
        elif backup is not None:
            self._notices.warn(f"Using the older checkpoint {self._backup}, of iteration {backup.iteration}.")
        return [state for state in (newest, backup) if state is not None]

    def _read_all(self, parse: Callable[[Path], Loaded]) -> list[Loaded]:
        """As `_read_both`, but it warns if damage has left none. For work that has nothing else to go on from."""
        if not (found := self._read_both(parse)):
            self._warn_of_starting_over()
        return found

    def _read_newest(self, parse: Callable[[Path], Loaded]) -> Loaded | None:
        return next(iter(self._read_all(parse)), None)

    def _warn_of_starting_over(self) -> None:
        if self._found_damage:
            self._notices.warn(f"No good checkpoint of M{self._exponent} is left, so its test starts over.")

    def _set_aside(self) -> None:
        for path, aside in list(self._to_set_aside.items()):
            if os.path.lexists(path):
                atomic.rename(path, aside)
            self._folder.stat()
            del self._to_set_aside[path]

    def _write(self, chunks: Sequence[bytes], iteration: int) -> None:
        """Replace the checkpoint, which is never missing or partial. If it is older, it becomes the backup."""
        self._set_aside()
        if self._interim:
            self._interim.write()
        with atomic.file_beside(self._newest) as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
            if self._newest_iteration is not None and self._newest_iteration < iteration and self._newest.exists():
                self._back_up()
            system.replace(atomic.temporary_name(self._newest), self._newest)
        self._newest_iteration = iteration
        system.sync_folder(self._folder)

    def _back_up(self) -> None:
        link = atomic.temporary_name(self._backup)
        system.unlink(link)
        try:
            link.hardlink_to(self._newest)
        except OSError:  # some file systems have no links, and each says so in its own way
            atomic.write_atomically(self._backup, self._newest.read_bytes())
        else:
            system.replace(link, self._backup)
            system.unlink(link)  # a rename onto the same file leaves both names

    def _keep_copy(
        self, copies: Path | None, iteration: int, chunks: Sequence[bytes], shown: Residue, shift: int = 0
    ) -> None:
        """`SaveAllCheckpoints`. The checkpoint itself is safe by now, so a failure holds nothing up."""
        if copies is None:
            return
        name = f"s{self._exponent}.{iteration}.{modular.res64(shown, self._exponent, shift):016x}{self._newest.suffix}"
        try:
            atomic.make_folder(copies)
            (copies / ".empty.txt").touch()
            if not (copies / name).exists():  # it holds the same residue, and may be CUDALucas's
                atomic.write_atomically(copies / name, chunks)
            self._copies_failed = False
        except OSError as error:
            if not self._copies_failed:
                self._notices.warn(f"Cannot keep a copy of the checkpoint in {copies}: {error.strerror}.")
            self._copies_failed = True
