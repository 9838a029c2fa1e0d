"""Noticing that a card has become slower than it was at the same work."""

from collections.abc import Iterable
from pathlib import Path

from pylucas.monitor.history.files import SAMPLES
from pylucas.monitor.history.records import Sample
from pylucas.monitor.history.samples import HOUR, join_by
from pylucas.monitor.status import Status
from pylucas.settings.table import Settings
from pylucas.work.kinds.table import kind_named

SLOW_SHARE = 0.2
SLOW_SECONDS = HOUR
_RECORD_SECONDS = 1800
"""A record is the mean over a stretch this long, of which the card has worked a third, so that no fluke sets one."""
_LONGEST_GAP_SECONDS = 60


def workload_of(status: Status, settings: Settings) -> str | None:
    """Name what decides the time of an iteration, apart from the card, or return None if that time varies."""
    test = status.progress
    if test is None or test.phase or not kind_named(test.label).has_steady_speed:
        return None
    size = test.length or f"2^{test.exponent.bit_length()} 2^{test.total.bit_length()}"
    return f"{test.label} {test.engine} {size}" + (f" polite {settings.polite_value}" if settings.polite else "")


class Slowdown:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._records: dict[str, float] = {}
        """The shortest time of an iteration, by workload."""
        self._instance, self._read_at, self._seen_at, self._slow_seconds = "", 0.0, 0.0, 0.0
        self._share: float | None = None

    def share(self, status: Status) -> float | None:
        """Return by what share the speed is below the record, once it has been a fifth below for an hour of work."""
        now, pace = status.updated, status.progress and status.progress.seconds_per_iteration
        seconds, self._seen_at = min(max(now - self._seen_at, 0), _LONGEST_GAP_SECONDS), now
        if status.state != "running" or not pace or not status.workload:
            return self._share
        if status.instance != self._instance:
            self._slow_seconds = 0
        if status.instance != self._instance or abs(now - self._read_at) >= _RECORD_SECONDS:
            self._instance, self._read_at = status.instance, now
            self._records = _records(SAMPLES.read(self._folder, status.instance))
        share = 1 - self._records.get(status.workload, pace) / pace
        self._slow_seconds = self._slow_seconds + seconds if share >= SLOW_SHARE else 0
        self._share = share if self._slow_seconds >= SLOW_SECONDS else None
        return self._share


def _records(samples: Iterable[Sample]) -> dict[str, float]:
    records: dict[str, float] = {}
    for each in join_by(samples, lambda moment: _RECORD_SECONDS).values():
        if each.workload and each.pace and each.busy >= _RECORD_SECONDS / 3:
            records[each.workload] = min(records.get(each.workload, each.pace), each.pace)
    return records
