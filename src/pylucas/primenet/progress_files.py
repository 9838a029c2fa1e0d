"""The files from which AutoPrimeNet reads how far a job is.

Each has the name and the header of another program's save file, and no residue. A file with more than that, or
for mfaktc one without our name in it, is the other program's own, and is never changed.
"""

import re
import struct
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pylucas import system
from pylucas.disk import atomic

_PRPLL_FOLDERS = {"LL": "ll-{}", "PRP": "{}"}
"""By the type in the header of PRPLL's save files."""
_PRPLL_HEADER = re.compile(rb"OWL [ -~]{1,200}\n")
_PRMERS_HEADER = struct.Struct("<iIId")
"""The version, which is 1, the exponent, the iteration and the seconds so far."""


@dataclass(frozen=True)
class SearchNote:
    """Trial factoring as if all of its line were one range, since the client takes it for that."""

    low: int
    high: int
    last_class: int
    factors: tuple[int, ...]


@dataclass(frozen=True)
class ProgressNote:
    """What AutoPrimeNet is told of a job at each checkpoint. It divides by the iteration, so 0 is never written."""

    exponent: int
    iteration: int
    seconds: float
    prpll_type: str = ""
    """Empty for work of which PRPLL has no save file."""
    prpll_details: str = ""
    search: SearchNote | None = None


class ProgressFiles:
    """This one writes none, for a mode in which the client reads our own checkpoint."""

    def write(self, folder: Path, note: ProgressNote) -> None: ...

    def clear(self, folder: Path, exponent: int) -> None: ...

    def is_progress_file(self, path: Path) -> bool:
        return False

    def mailed_save(self, exponent: int, worktype: str) -> Path:
        """Where the client looks for the save file that it attaches to its e-mail on a new prime."""
        return Path(f"c{exponent}")


class PrpllProgress(ProgressFiles):
    def write(self, folder: Path, note: ProgressNote) -> None:
        if not note.iteration or not note.prpll_type:
            return
        home = folder / _PRPLL_FOLDERS[note.prpll_type].format(note.exponent)
        newest = home / f"{note.exponent}-{note.iteration:09}.{note.prpll_type.lower()}"
        header = f"OWL {note.prpll_type} 13 N=1*2^{note.exponent}-1 k={note.iteration}{note.prpll_details}"
        atomic.make_folder(home)
        if not newest.exists() or self.is_progress_file(newest):
            atomic.write_atomically(newest, f"{header} time={note.seconds:.3f}\n".encode())
        self._delete_all(home, but=newest)

    def clear(self, folder: Path, exponent: int) -> None:
        for home in filter(Path.is_dir, (folder / name.format(exponent) for name in _PRPLL_FOLDERS.values())):
            self._delete_all(home, but=None)
            with suppress(OSError):  # it may hold files that are not ours
                system.rmdir(home)

    def mailed_save(self, exponent: int, worktype: str) -> Path:
        """The client takes the highest numbers. With a third one, neither PRPLL nor we take it for a save to resume."""
        kind = worktype.partition("-")[0]
        return Path(_PRPLL_FOLDERS[kind].format(exponent), f"{exponent}-{2 * exponent:09}-0.{kind.lower()}")

    def _delete_all(self, home: Path, but: Path | None) -> None:
        atomic.sweep(home)
        for path in list(home.iterdir()):
            if path != but and re.fullmatch(r"\d+-\d+\.(ll|prp)", path.name) and self.is_progress_file(path):
                system.unlink(path)

    def is_progress_file(self, path: Path) -> bool:
        with path.open("rb") as file:
            return _PRPLL_HEADER.fullmatch(file.read(256)) is not None


class PrmersProgress(ProgressFiles):
    def write(self, folder: Path, note: ProgressNote) -> None:
        if note.iteration and (path := self._path_unless_taken(folder, note.exponent)):
            iteration = min(note.iteration, 2**32 - 1)  # only a very long second stage of P-1 outgrows the field
            atomic.write_atomically(path, _PRMERS_HEADER.pack(1, note.exponent, iteration, note.seconds))

    def clear(self, folder: Path, exponent: int) -> None:
        if path := self._path_unless_taken(folder, exponent):
            atomic.delete(path)

    def is_progress_file(self, path: Path) -> bool:
        return path.stat().st_size == _PRMERS_HEADER.size

    def mailed_save(self, exponent: int, worktype: str) -> Path:
        return Path(f"m_{exponent}.ckpt")

    def _path_unless_taken(self, folder: Path, exponent: int) -> Path | None:
        path = folder / f"m_{exponent}.ckpt"
        return None if path.exists() and not self.is_progress_file(path) else path


class MfaktcProgress(ProgressFiles):
    def write(self, folder: Path, note: ProgressNote) -> None:
        if (search := note.search) is None:
            return
        newest = folder / f"M{note.exponent}_{search.low}-{search.high}_4620.ckp"
        found = f"{len(search.factors)} {','.join(map(str, search.factors)) or 0}"
        text = f"M{note.exponent} {search.low} {search.high} 4620 pylucas: {search.last_class} {found}"
        line = f"{text} {round(1000 * note.seconds)}".encode()
        if not newest.exists() or self._is_ours(newest):
            atomic.write_atomically(newest, b"%s %08X" % (line, zlib.crc32(line)))
        self.clear(folder, note.exponent, but=newest)

    def clear(self, folder: Path, exponent: int, but: Path | None = None) -> None:
        for path in list(folder.glob(f"M{exponent}_*.ckp")):
            if path != but and self._is_ours(path):
                atomic.delete(path)

    def _is_ours(self, path: Path) -> bool:
        with suppress(OSError), path.open("rb") as file:
            return b" pylucas: " in file.read(256)
        return False
