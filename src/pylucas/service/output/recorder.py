"""Writes the history, in the publisher's thread. What the disk refuses is dropped: no test depends on it."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pylucas.monitor.history import files
from pylucas.monitor.history.records import Card, Finish, Mark, Sample, result_id
from pylucas.monitor.history.samples import FINEST_SECONDS, HOUR, join
from pylucas.monitor.status import Status
from pylucas.terminal.console import visible_lines
from pylucas.work import results

_LONGEST_GAP_SECONDS = 60
"""Statuses that are further apart than this had a sleeping machine between them."""
_BYTES_BEFORE_TIDYING = 100_000
_LONGEST_TEXT = 500


class Recorder:
    def __init__(self, folder: Path, check_folder: Callable[[], None]) -> None:
        """`check_folder` raises OSError while nothing may be written."""
        self._folder, self._check_folder = folder, check_folder
        self._marks: deque[Mark] = deque(maxlen=1000)
        self._last_error: Mark | None = None
        self._results: deque[tuple[int, str, float, str]] = deque(maxlen=1000)
        self._pieces: list[Sample] = []
        """Of the sample that is still to be written."""
        self._last: Status | None = None
        self._stored_card: tuple[str, Card] | None = None
        self._tidy_at, self._bytes_since_tidying = 0.0, 0

    def note_error(self, message: str) -> None:
        """Any thread may call this and `note_result`."""
        mark = Mark(int(time.time()), "error", _storable(message))
        if mark != self._last_error:  # a failure can come both as an event and in the last status
            self._marks.append(mark)
        self._last_error = mark

    def note_result(self, line: str, seconds: float, checkpoint_file: str) -> None:
        self._results.append((int(time.time()), line, seconds, checkpoint_file))

    def record(self, status: Status, joules_of: Callable[[str], float | None]) -> None:
        """Call it with each status. `joules_of` gives the energy of the test that has this checkpoint file."""
        before, self._last = self._last, status
        if before and 0 < status.updated - before.updated < _LONGEST_GAP_SECONDS:
            self._pieces.append(_between(before, status))
        if before and self._pieces:
            is_full = self._pieces[0].time // FINEST_SECONDS != status.updated // FINEST_SECONDS
            if is_full or before.instance != status.instance or not status.running:
                self._append(files.SAMPLES, before, [join(self._pieces)])
                self._pieces = []
        if status.pause and not (before and before.pause):
            self._marks.append(Mark(int(status.updated), "pause", _storable(f"Paused {status.pause.text}.")))
        if status.failure and not (before and before.failure):
            self.note_error(f"pylucas has stopped: {status.failure}")
        self._append(files.MARKS, status, [self._marks.popleft() for _ in range(len(self._marks))])
        finishes = [
            Finish(moment, result_id(results.fields_of(line)), round(seconds, 2), _rounded(joules_of(checkpoint)))
            for moment, line, seconds, checkpoint in (self._results.popleft() for _ in range(len(self._results)))
        ]
        self._append(files.FINISHES, status, finishes)
        is_due = time.monotonic() >= self._tidy_at or self._bytes_since_tidying > _BYTES_BEFORE_TIDYING
        if is_due and self._bytes_since_tidying and status.running:
            self._tidy_at, self._bytes_since_tidying, self._stored_card = time.monotonic() + HOUR, 0, None
            files.tidy(self._folder, status.instance, status.updated)

    def _append(self, table: files.Table[files.Record], status: Status, records: list[files.Record]) -> None:
        if not records:
            return
        with suppress(OSError):
            self._check_folder()
            self._bytes_since_tidying += table.append(self._folder, status.instance, records)
            card = Card(_storable(status.name), status.card and _storable(status.card), _storable(status.host))
            if (
                self._stored_card != (status.instance, card)
                or not files.CARDS.path(self._folder, status.instance).exists()
            ):
                files.CARDS.replace(self._folder, status.instance, [card], sync=False)
                self._stored_card = status.instance, card


def _between(before: Status, after: Status) -> Sample:
    """The earlier status is taken to have held until the later."""
    seconds = round(after.updated - before.updated, 3)
    is_stalled = before.updated - (before.checked_in or before.updated) > _LONGEST_GAP_SECONDS
    test = before.progress if before.state == "running" and not is_stalled else None
    pace = test.seconds_per_iteration if test else None
    return Sample(
        time=int(before.updated),
        seconds=seconds,
        busy=seconds if pace else 0,
        paused=seconds if before.pause else 0,
        unit=test.unit if test and pace else None,
        pace=pace,
        speed=test.iteration_cost / pace if test and pace else None,
        workload=before.workload,
        celsius=before.temperature_celsius,
        watts=before.power_watts,
        roundoff=round(test.roundoff, 5) if test and test.roundoff else None,
        checks=max(after.checks_passed - before.checks_passed, 0),
    )


def _rounded(joules: float | None) -> float | None:
    return joules and round(joules, 1)


def _storable(text: str) -> str:
    """JSON cannot hold the surrogates that stand for a file name's odd bytes."""
    return " ".join(visible_lines(text))[:_LONGEST_TEXT]
