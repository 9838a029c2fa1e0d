"""The files of a test's proof residues, wherever they lie.

New ones go to `M<p>.residues` in the `ProofFolder`, which is their *home*. Older ones may lie in an earlier
`ProofFolder`, or among PRPLL's files. They are read from there until `move_home` has brought them home.

Several working folders may share a `ProofFolder`, and test the same exponent. So `M<p>.residues` names its owner, and a
test that finds it taken uses `pylucas-2/M<p>.residues`, and so on. A *place* is a folder that holds an `M<p>.residues`.
"""

import errno
import itertools
import os
import platform
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from pylucas import system
from pylucas.disk import atomic
from pylucas.residues import Residue, residue_size
from pylucas.saves import container, prpll_format

_OWNER_FILE = "owner"


class ResidueHeader(msgspec.Struct):
    iteration: int


class PlacesHeader(msgspec.Struct):
    folders: list[str]


class OwnerHeader(msgspec.Struct):
    host: str
    folder: str


class ResidueFiles:
    """Every call may block, and raises OSError when a disk fails."""

    def __init__(self, folder: Path, exponent: int) -> None:
        self.record = Path(f"M{exponent}.proof-folders")
        """It lists each place that may hold residues, so that a later run finds them."""
        self.proof_folder = Path()
        self.foreign: list[Path] = []
        """Another program's folders, which are only read."""
        self._folder = folder
        self._exponent = exponent
        self._name = f"M{exponent}.residues"
        self._place = Path()
        self._recorded: list[Path] = []
        self._taken: set[Path] = set()
        """Places on our record whose residues belong to another test, as when the working folder is a copy."""
        self._is_new = False
        self._place_stat: os.stat_result | None = None
        self._writing = threading.RLock()

    @property
    def home(self) -> Path:
        return self._folder / self._place / self._name

    @property
    def own_folders(self) -> list[Path]:
        """Relative to the working folder, the home first."""
        places = dict.fromkeys([self._place, *self._recorded[::-1], Path()])
        return [place / self._name for place in places if place not in self._taken]

    @property
    def _read_only_folders(self) -> list[Path]:
        return [*(self._folder / place / self._name for place in self._recorded if place in self._taken), *self.foreign]

    def read_record(self, path: Path) -> None:
        with container.unpacked(path, "proof-folders", self._exponent, PlacesHeader) as (header, _):
            self._recorded = list(map(Path, header.folders))

    def open(self, is_new: bool) -> None:
        """Call this after `read_record`. `is_new` is whether the test starts from nothing."""
        self._is_new = is_new
        self._taken = set(filter(self._is_taken, [*self._recorded, Path()]))

    def absent(self) -> list[Path]:
        """Return the folders that held residues and are not there now, as on a disk that is unplugged."""
        return [path for folder in self._recorded if not (path := self._folder / folder / self._name).is_dir()]

    def choose(self, proof_folder: Path) -> None:
        """Put new residues in this folder. Their place is on record before it gets any."""
        with self._writing:
            numbered = (proof_folder / f"pylucas-{number}" for number in itertools.count(2))
            earlier = [place for place in self._recorded if place.parent == proof_folder and "pylucas-" in place.name]
            place = next(filter(self._occupy, itertools.chain(earlier, [proof_folder], numbered)))
            if place != Path():
                self._record([*(other for other in self._recorded if other != place), place])
            self._place_stat = (self._folder / place).stat()
            self._taken.discard(place)
            self.proof_folder, self._place = proof_folder, place

    def _occupy(self, place: Path) -> bool:
        """Make the folder for the residues in this place ours, unless it is another's."""
        if place == Path():
            return place not in self._taken
        atomic.make_folder(self._folder / place)
        try:
            (self._folder / place / self._name).mkdir()  # of two tests that start at once, only one succeeds
            system.sync_folder(self._folder / place)
        except FileExistsError:
            if self._is_taken(place):
                return False
        if not os.access(self._folder / place / self._name, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        self._mark(place)
        return True

    def _mark(self, place: Path) -> None:
        owner = OwnerHeader(platform.node(), str(self._folder.resolve()))
        data = b"".join(container.pack("proof-owner", self._exponent, owner))
        path = self._folder / place / self._name / _OWNER_FILE
        if not path.exists() or path.read_bytes() != data:  # no needless write, which fails on a full disk
            atomic.write_atomically(path, data)

    def _is_taken(self, place: Path) -> bool:
        is_on_record = place in (*self._recorded, Path())
        if self._is_new and not is_on_record:
            return True
        try:
            path = self._folder / place / self._name / _OWNER_FILE
            with container.unpacked(path, "proof-owner", self._exponent, OwnerHeader) as (owner, _):
                folder = Path(owner.folder)
        except (FileNotFoundError, NotADirectoryError, container.DamagedError):
            return False
        if folder == self._folder.resolve():
            return not is_on_record and owner.host != platform.node()
        # If the owner's test is no longer there, then it is this one, whose folder has been renamed or moved.
        return not is_on_record or (os.path.lexists(folder / self.record) and not folder.samefile(self._folder))

    def is_reachable(self) -> bool:
        """Whether the home's disk is there. The empty folder that an absent mount leaves has another inode."""
        with suppress(OSError):
            is_same = self._place_stat is not None and os.path.samestat(self.home.parent.stat(), self._place_stat)
            return is_same or self.home.is_dir()
        return False

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.home.parent).free

    def shares_disk_with(self, folder: Path) -> bool:
        return folder.stat().st_dev == self.home.parent.stat().st_dev

    def iterations(self, foreign_up_to: int) -> set[int]:
        own = {iteration for folder in self.own_folders for iteration in iterations_in(self._folder / folder)}
        return own | {
            point for folder in self._read_only_folders for point in iterations_in(folder) if point <= foreign_up_to
        }

    def path_of(self, iteration: int) -> Path:
        folders = *(self._folder / folder for folder in self.own_folders), *self._read_only_folders
        return next(filter(Path.exists, (folder / str(iteration) for folder in folders)), self.home / str(iteration))

    def read(self, path: Path) -> Residue:
        """Raise `DamagedError` too."""
        if path.parent in self.foreign:
            return prpll_format.read_proof_residue(path, self._exponent)
        with container.unpacked(path, "proof-residue", self._exponent, ResidueHeader) as (header, (residue,)):
            container.require(str(header.iteration) == path.name, "belongs to another iteration")
            return residue

    def write(self, iteration: int, residue: Residue) -> None:
        chunks = container.pack("proof-residue", self._exponent, ResidueHeader(iteration), residue)
        with self._writing:
            self._make_home()
            atomic.write_atomically(self.home / str(iteration), chunks)

    def delete(self, iterations: Iterable[int]) -> None:
        with self._writing:
            for iteration in iterations:
                for folder in self.own_folders:
                    (self._folder / folder / str(iteration)).unlink(missing_ok=True)

    def move_home(self, points: list[int], fetch: Callable[[int], Residue | None], reserve: int) -> Iterator[None]:
        """Move our residues home, and copy those of others for these points. It yields before each file.

        The copies leave room for `reserve` more residues.
        """
        for folder in self.own_folders[1:]:
            if (old := self._folder / folder).is_dir():
                yield from self._move_out_of(old, reserve)
                self._record([other for other in self._recorded if other != folder.parent])
                if not self._is_home(old):
                    atomic.sweep(old)
                    atomic.delete(old / _OWNER_FILE)
                    with suppress(OSError):  # it may hold files that are not ours
                        system.rmdir(old)
        for point in points if self._read_only_folders else ():
            if self.path_of(point).parent in self._read_only_folders:
                yield
                self._require_room(reserve)
                residue = fetch(point)
                with self._writing:  # a redo may have written a newer one meanwhile
                    if residue is not None and self.path_of(point).parent in self._read_only_folders:
                        self.write(point, residue)

    def _move_out_of(self, old: Path, reserve: int) -> Iterator[None]:
        for iteration in () if self._is_home(old) else iterations_in(old):
            yield
            if not self.shares_disk_with(old):
                self._require_room(reserve)
            with self._writing:
                self._make_home()
                if (self.home / str(iteration)).exists():
                    atomic.delete(old / str(iteration))
                else:
                    atomic.move(old / str(iteration), self.home / str(iteration))

    def _is_home(self, folder: Path) -> bool:
        """Paths cannot be compared, since one folder may have several."""
        return self.home.exists() and folder.samefile(self.home)

    def _require_room(self, reserve: int) -> None:
        if self.free_bytes() < (reserve + 1) * residue_size(self._exponent):
            raise OSError(errno.ENOSPC, "Too little disk is free")

    def _make_home(self) -> None:
        if self.home.is_dir():
            return
        if self._place != Path() and not self.is_reachable():
            raise OSError(errno.ENOENT, os.strerror(errno.ENOENT), str(self.home))
        self.home.mkdir()  # not its parents, which would hide a mount that has vanished
        system.sync_folder(self.home.parent)
        if self._place != Path():
            self._mark(self._place)

    def _record(self, folders: list[Path]) -> None:
        if folders != self._recorded:
            chunks = container.pack("proof-folders", self._exponent, PlacesHeader(list(map(str, folders))))
            atomic.write_atomically(self._folder / self.record, chunks)
            self._recorded = folders


def iterations_in(folder: Path) -> list[int]:
    with suppress(FileNotFoundError, NotADirectoryError):
        return sorted(int(path.name) for path in folder.iterdir() if path.name.isascii() and path.name.isdecimal())
    return []
