"""What the publisher adds to a status: the card's readings, what is remembered from earlier runs, and the ETA."""

import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pylucas.device import cards
from pylucas.monitor.forecast import eta_seconds, forecasts
from pylucas.monitor.status import BegunTest, Status, read_statuses
from pylucas.work.kind import Assignment

_MOST_BEGUN = 20
_REST_SECONDS_PER_LINE = 0.001
"""Between two forecasts, so that those of a long queue take under 1% of a core."""


class Readings:
    def __init__(self, folder: Path, instance: str) -> None:
        self._folder = folder
        self._meter: cards.EnergyMeter | None = None
        self._begun: dict[str, BegunTest] = {}
        self._joules: dict[str, float | None] = {}
        """Of the latest tests, by checkpoint. Unlike `_begun`, it still has those that have just ended."""
        self._speeds: dict[str, dict[str, float]] = {}
        """By instance, and then by unit."""
        self._queue_eta: float | None = None
        self._forecast_due = 0.0
        with suppress(OSError):
            for earlier in sorted(read_statuses(folder), key=lambda status: status.updated):
                self._speeds[earlier.instance] = dict(earlier.speeds)
                if earlier.instance == instance or not earlier.running:
                    self._begun |= earlier.begun

    def add_to(
        self, status: Status, card: cards.Card | None, lines: Collection[Assignment], others: Sequence[Status]
    ) -> Status:
        joules = self._take_energy(card)
        test, name = status.progress, status.checkpoint_file
        if test and name:
            spent = self._begun.pop(name).joules if name in self._begun else None
            if joules is not None and not status.pause:
                spent = (spent or 0) + joules
            self._begun[name] = BegunTest(test.exponent, test.label, test.iteration, test.total, spent)
            status = replace(status, test_joules=spent)
            earlier = [(other, joules) for other, joules in self._joules.items() if other != name]
            self._joules = dict([*earlier[-_MOST_BEGUN:], (name, spent)])
        # os.path.exists never raises. A test that is done, or that the user has given up, has no checkpoint.
        kept = [each for each in self._begun if each == name or os.path.exists(self._folder / each)]  # noqa: PTH110
        self._begun = {each: self._begun[each] for each in kept[-_MOST_BEGUN:]}
        self._speeds[status.instance] = speeds = {**self._speeds.get(status.instance, {}), **status.speeds}
        status = replace(status, begun=dict(self._begun), speeds=speeds)
        if status.work_file and status.running:
            self._renew_eta(status, status.work_file, lines, others)
            status = replace(status, queue_eta=self._queue_eta if lines else 0.0)
        if card and status.running:
            status = replace(status, power_watts=cards.power(card), temperature_celsius=cards.temperature(card))
        return status

    def take_joules(self, checkpoint_file: str) -> float | None:
        """Return the energy of a test that has its result."""
        return self._joules.pop(checkpoint_file, None)

    def _renew_eta(self, ours: Status, work_file: str, lines: Collection[Assignment], others: Sequence[Status]) -> None:
        if lines and time.monotonic() >= self._forecast_due:
            found = list(forecasts(list(lines), work_file, self._folder, [ours, *others]))
            self._queue_eta = eta_seconds(found, ours.run_hours)
            self._forecast_due = time.monotonic() + _REST_SECONDS_PER_LINE * len(lines)

    def _take_energy(self, card: cards.Card | None) -> float | None:
        if self._meter and self._meter.card == card:
            return self._meter.joules()
        self._meter = cards.EnergyMeter(card) if card else None
        return None
