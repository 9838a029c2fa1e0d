"""The history's files, which hold a JSON object a line.

Each instance appends to files of its own, so there is no lock, and a network drive is as good as any.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar
from urllib.parse import quote, unquote

import msgspec

from pylucas import system
from pylucas.disk import atomic
from pylucas.disk.text import MB, read_end, read_limited
from pylucas.monitor.history.records import Card, Finish, Mark, Sample
from pylucas.monitor.history.samples import coarsen

HISTORY_FOLDER = ".pylucas-history"
MOST_BYTES = 16 * MB
"""What `tidy` leaves of the whole folder. The instances add far less than 4 MB before one of them calls it again."""
_UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)

Record = TypeVar("Record", Card, Sample, Mark, Finish)


@dataclass(frozen=True)
class Table(Generic[Record]):
    """One sort of record, with a file for each instance."""

    suffix: str
    """It holds the format's version."""
    record: type[Record]

    def path(self, folder: Path, instance: str) -> Path:
        return folder / HISTORY_FOLDER / f"{quote(instance, safe='', errors='replace')}{self.suffix}"

    def instances(self, folder: Path) -> list[str]:
        with suppress(OSError):
            names = (path.name for path in (folder / HISTORY_FOLDER).iterdir())
            return sorted(unquote(name.removesuffix(self.suffix)) for name in names if name.endswith(self.suffix))
        return []

    def read(self, folder: Path, instance: str) -> list[Record]:
        """A damaged line is left out, and a file that cannot be read has no records."""
        try:
            data = read_limited(self.path(folder, instance), 2 * MOST_BYTES)
        except OSError:
            return []
        decoder, records = msgspec.json.Decoder(self.record), []
        with suppress(*_UNREADABLE):
            return decoder.decode_lines(data)
        for line in data.split(b"\n"):
            with suppress(*_UNREADABLE):
                records.append(decoder.decode(line))
        return records

    def append(self, folder: Path, instance: str, records: Sequence[Record]) -> int:
        """Return the number of bytes. Raises OSError, as `replace` does."""
        path, data = self.path(folder, instance), _lines(records)
        is_new = not path.exists()
        atomic.make_shared_folder(folder / HISTORY_FOLDER)
        atomic.append(path, data, sync=False)
        if is_new:
            system.copy_access(folder, path)
        return len(data)

    def replace(self, folder: Path, instance: str, records: Sequence[Record], sync: bool = True) -> None:
        atomic.make_shared_folder(folder / HISTORY_FOLDER)
        atomic.write_atomically(self.path(folder, instance), _lines(records), sync=sync)
        system.copy_access(folder, self.path(folder, instance))


CARDS = Table(".card-1.jsonl", Card)
SAMPLES = Table(".samples-1.jsonl", Sample)
MARKS = Table(".marks-1.jsonl", Mark)
FINISHES = Table(".results-1.jsonl", Finish)


def read_card(folder: Path, instance: str) -> Card:
    return next(iter(CARDS.read(folder, instance)), Card(instance))


def read_finishes(folder: Path) -> dict[str, tuple[Card, Finish]]:
    """By `result_id`, for all the instances that have run in the folder. It never raises."""
    found: dict[str, tuple[Card, Finish]] = {}
    for instance in FINISHES.instances(folder):
        card = read_card(folder, instance)
        found |= {finish.result: (card, finish) for finish in FINISHES.read(folder, instance)}
    return found


def tidy(folder: Path, instance: str, now: float) -> None:
    """Join this instance's old samples, and keep the folder within `MOST_BYTES`.

    Only a full folder has other instances' files changed, which can lose a line that is being added just then.
    """
    _coarsen(folder, instance, now)
    atomic.sweep(folder / HISTORY_FOLDER)
    if sum(_sizes(folder).values()) <= MOST_BYTES:
        return
    for other in SAMPLES.instances(folder):  # a card that has gone has left its last days in full
        _coarsen(folder, other, now)
    sizes = _sizes(folder)
    while sum(sizes.values()) > MOST_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        size = sizes.pop(largest)
        with suppress(OSError):
            sizes[largest] = _keep_end(folder, largest, min(size * 3 // 4, MOST_BYTES // 2))


def _coarsen(folder: Path, instance: str, now: float) -> None:
    with suppress(OSError):
        samples = SAMPLES.read(folder, instance)
        if len(fewer := coarsen(samples, now)) < len(samples):
            SAMPLES.replace(folder, instance, fewer)


def _keep_end(folder: Path, path: Path, size: int) -> int:
    """Drop the oldest lines, so that at most this many bytes are left. Return how many are."""
    _, newline, rest = read_end(path, size)[1][-size:].partition(b"\n")
    atomic.write_atomically(path, newline + rest)
    system.copy_access(folder, path)
    return len(newline + rest)


def _sizes(folder: Path) -> dict[Path, int]:
    sizes = {}
    for table in (SAMPLES, MARKS, FINISHES):
        for path in (table.path(folder, instance) for instance in table.instances(folder)):
            with suppress(OSError):
                sizes[path] = path.stat().st_size
    return sizes


def _lines(records: Iterable[object]) -> bytes:
    """The newline comes first, so that a line which a power cut has torn does not spoil the next."""
    return b"".join(b"\n" + msgspec.json.encode(record) for record in records)
