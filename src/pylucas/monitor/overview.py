"""Several folders at a glance: what the page and `status --watch` both show, and the words for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pylucas.base.errors import explain
from pylucas.monitor import verdicts
from pylucas.monitor.document import Snapshot
from pylucas.monitor.folder_reader import FolderReader
from pylucas.monitor.past import PastResult, Totals
from pylucas.monitor.primes import Prime
from pylucas.monitor.skipped import short_path
from pylucas.monitor.status import Status
from pylucas.monitor.trouble import Trouble, count_text
from pylucas.terminal.durations import age_text
from pylucas.work.kinds.table import kind_named

_FARTHEST_SECONDS = 1e9


@dataclass(frozen=True)
class CardRow:
    folder: Path
    status: Status
    label: str
    """Its name, with as much of its place as tells it from the others."""

    @property
    def state(self) -> str:
        """As `Status.state`, or stalled or failed. Another machine's is silent, as it may only be out of reach."""
        if self.status.state == "killed" and self.status.is_remote:
            return "silent"
        return "stalled" if self.status.is_stalled else "failed" if self.status.failure else self.status.state

    @property
    def kind(self) -> str:
        label = self.status.progress.label if self.status.progress else ""
        return kind_named(label).long_label or label

    @property
    def note(self) -> str:
        """What it is doing, if that is not simply to go on with its test."""
        status, test = self.status, self.status.progress
        if status.pause:
            return f"Paused {status.pause.text}"
        if not status.running:
            return f"Last seen {age_text(status.updated)} ago"
        if test and test.phase:
            return f"{test.phase[0]}: {test.phase[1]:.0%}"
        return {"idle": "Waiting for work", "starting": "Starting"}.get(status.state, "")

    @property
    def speed(self) -> str | None:
        return self.status.progress.speed_text if self.status.progress and self.state == "running" else None

    @property
    def eta_seconds(self) -> float | None:
        test, pause = self.status.progress, self.status.pause
        has_end = self.state == "running" or (pause is not None and pause.until is not None)
        return _within_reach(test.eta_seconds) if test and has_end else None

    @property
    def verified_percent(self) -> float | None:
        """None for work that is checked in another way."""
        if (test := self.status.progress) and test.verified:
            return 100 * test.verified.iteration / max(test.total, 1)
        return 0 if test and kind_named(test.label).has_verified_iteration else None

    @property
    def verified_text(self) -> str:
        if (test := self.status.progress) and test.verified:
            return f"Verified to {self.verified_percent:.2f}% by the {test.verified.check} check"
        return "" if self.verified_percent is None else "Its first check is still to come"


@dataclass(frozen=True)
class QueueRow:
    exponent: int
    worktype: str
    percent: float
    place: str
    """The card that has it, or else its folder if there are several."""
    is_running: bool
    eta_seconds: float | None


@dataclass(frozen=True)
class Overview:
    folders: Sequence[Path]
    snapshots: list[Snapshot]
    """Of the folders that can be read."""
    troubles: list[Trouble]
    cards: list[CardRow]
    results: list[PastResult]
    """Newest first."""
    totals: Totals
    checks_passed: int
    secrets: set[int]
    """The exponents of new primes."""

    @property
    def primes(self) -> list[Prime]:
        found = dict.fromkeys(prime for snapshot in self.snapshots for prime in snapshot.primes)
        return sorted(found, key=lambda prime: prime.sort != "new")

    @property
    def headline(self) -> str:
        states = [card.state for card in self.cards]
        noun = "card" if any(card.status.card for card in self.cards) else "CPU core"
        if working := states.count("running"):
            some = f"{working} of " * (working < len(states))
            return f"{some}{count_text(len(states), noun)} at work"
        words = {"stalled": "Stalled", "starting": "Starting", "paused": "Paused", "idle": "Waiting for work"}
        return next((words[state] for state in words if state in states), "Not running" if states else "Nothing yet")

    @property
    def next_result_seconds(self) -> float | None:
        return min((eta for card in self.cards if (eta := card.eta_seconds) is not None), default=None)

    @property
    def is_going_on(self) -> bool:
        """Whether the queue's ETAs hold as they are, and not only if work began now."""
        return any(card.eta_seconds is not None for card in self.cards)

    @property
    def queue_length(self) -> int:
        return sum(queue["length"] for _, queue in self._queues)

    @property
    def queue_eta_seconds(self) -> float | None:
        etas = [queue["eta_seconds"] for _, queue in self._queues]
        return None if None in etas else _within_reach(max(etas, default=None))

    @property
    def queue_failures(self) -> list[str]:
        """Why the lines of a work file that has some cannot be listed."""
        return [queue["failure"] for _, queue in self._queues if queue["failure"] and queue["length"]]

    @property
    def queue(self) -> list[QueueRow]:
        """In the order in which they will be done."""
        labels = {(card.folder, card.status.name): card.label for card in self.cards}
        rows = [
            QueueRow(
                line["exponent"],
                line["worktype"],
                line["percent"],
                labels.get((folder, line["running_on"]), self.place_of(folder)),
                line["running_on"] is not None,
                _within_reach(line["eta_seconds"]),
            )
            for folder, queue in self._queues
            for line in queue["lines"]
        ]
        return sorted(rows, key=lambda row: _FARTHEST_SECONDS if row.eta_seconds is None else row.eta_seconds)

    @property
    def skipped(self) -> list[dict[str, Any]]:
        """As in the status document, but each `file` is as short as it can be."""
        return [
            line | {"file": str(Path(self.place_of(snapshot.folder), short_path(line["file"], snapshot.folder)))}
            for snapshot in self.snapshots
            for line in snapshot.document["skipped"]
        ]

    def label_of(self, result: PastResult) -> str:
        """Of the card that gave it. Without one it is the folder's place."""
        key = result.folder, result.card and result.card.host, result.card and result.card.name
        labels = (card.label for card in self.cards if (card.folder, card.status.host, card.status.name) == key)
        return next(labels, f"{self.place_of(result.folder)} {result.card.name if result.card else ''}".strip())

    def place_of(self, folder: Path) -> str:
        return _place_of(folder, self.folders)

    @property
    def _queues(self) -> list[tuple[Path, dict[str, Any]]]:
        return [(snapshot.folder, queue) for snapshot in self.snapshots for queue in snapshot.document["queues"]]


class OverviewReader:
    """Reads the folders again and again, and changes nothing."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders
        self._readers = [FolderReader(folder) for folder in folders]

    def read(self, keep_results: bool = False) -> Overview:
        snapshots, readers, troubles = [], [], []
        for reader in self._readers:
            try:
                snapshots.append(snapshot := reader.read(keep_results))
            except OSError as error:
                troubles.append(Trouble("error", f"The folder {reader.folder} cannot be read. {explain(error)}."))
                continue
            readers.append(reader)
            start = f"{place}: " if (place := _place_of(reader.folder, self._folders)) else ""
            troubles += [replace(trouble, text=start + trouble.text) for trouble in snapshot.troubles]
        results = sorted((each for reader in readers for each in reader.results), key=lambda each: each.time or 0)
        announced = {prime.exponent for snapshot in snapshots for prime in snapshot.primes if prime.sort == "new"}
        found = (each.delivery.fields for each in results if each.is_find)
        return Overview(
            self._folders,
            snapshots,
            sorted(troubles, key=lambda trouble: trouble.level != "error"),
            _card_rows(snapshots, self._folders),
            results[::-1],
            Totals.of(results),
            sum(reader.checks_passed for reader in readers),
            announced | {fields["exponent"] for fields in found if verdicts.sort_of_prime(fields) == "new"},
        )


def _card_rows(snapshots: Sequence[Snapshot], folders: Sequence[Path]) -> list[CardRow]:
    """Their order does not change when one stops."""
    cards = [
        (snapshot.folder, status)
        for snapshot in snapshots
        for status in sorted(snapshot.statuses, key=lambda each: (each.host, len(each.name), each.name, each.instance))
    ]
    namings: list[Callable[[Path, Status], str]] = [
        lambda folder, status: status.name,
        lambda folder, status: f"{status.host} {status.name}",
        lambda folder, status: f"{_place_of(folder, folders)} {status.name}".lstrip(),
        lambda folder, status: f"{_place_of(folder, folders)} {status.host} {status.name}".lstrip(),
    ]
    naming = max(namings, key=lambda naming: len({naming(*card) for card in cards}))
    return [CardRow(folder, status, naming(folder, status)) for folder, status in cards]


def _place_of(folder: Path, folders: Sequence[Path]) -> str:
    """The end of a folder's path that tells it from the others. It is empty if there are no others."""
    for parts in range(1, len(folder.parts)) if len(folders) > 1 else ():
        if sum(other.parts[-parts:] == folder.parts[-parts:] for other in folders) == 1:
            return str(Path(*folder.parts[-parts:]))
    return str(folder) if len(folders) > 1 else ""


def _within_reach(seconds: float | None) -> float | None:
    """Some calendars end in the year 3000."""
    return seconds if seconds is not None and seconds < _FARTHEST_SECONDS else None
