"""The thread that tells `pylucas status`, Prometheus and systemd where the service stands."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from pylucas import system
from pylucas.base.worker import Worker
from pylucas.device import cards
from pylucas.monitor.metrics import write_metrics
from pylucas.monitor.status import Status, other_statuses, save_status
from pylucas.service.folder import HERE, Folder
from pylucas.service.output.housekeeping import Housekeeping
from pylucas.service.output.readings import Readings
from pylucas.service.output.recorder import Recorder
from pylucas.terminal.console import Console
from pylucas.work.kind import Assignment

_BUSY_SECONDS = 1
_IDLE_SECONDS = 10
_SHORTEST_SECONDS = 0.1
_HOUSEKEEPING_SECONDS = 2
_METRICS = "write the metrics file"


class Publisher(Worker):
    def __init__(
        self,
        folder: Folder,
        console: Console,
        notifier: system.Notifier,
        housekeeping: Housekeeping,
        recorder: Recorder,
        first: Status,
    ) -> None:
        super().__init__()
        self._folder = folder
        self._console = console
        self._notifier = notifier
        self._housekeeping, self._housekeeping_due = housekeeping, 0.0
        self._recorder = recorder
        self._readings = Readings(HERE, first.instance)
        self._status = self._saved = first
        self._card: cards.Card | None = None
        self._lines: Collection[Assignment] = ()
        self._others: Sequence[Status] = ()
        """The folder's other instances. They are read once after each status that we write."""
        self._metrics_file: Path | None = None
        """The one that was written last."""
        housekeeping.report_crash(first.instance)
        self._write()

    def publish(self, status: Status, card: cards.Card | None, lines: Collection[Assignment]) -> None:
        before, self._status, self._card, self._lines = self._status, status, card, lines
        self._console.show(status.progress if status.running and not status.pause else None)
        if _urgent_fields(status) != _urgent_fields(before):
            self.wakeup.set()

    def _step(self) -> float:
        self._write()
        if is_due := time.monotonic() >= self._housekeeping_due:
            self._housekeeping_due = time.monotonic() + _HOUSEKEEPING_SECONDS
            self._housekeeping.run(self._status, self._others)
        if not self._closing:
            time.sleep(_SHORTEST_SECONDS)
        is_busy = self._status.state == "running" or _METRICS in self._folder.retries or not is_due
        return _BUSY_SECONDS if is_busy else _IDLE_SECONDS

    def _finish(self) -> None:
        self._folder.retries.retry_now()
        self._write()
        self._housekeeping.run(self._status, self._others)

    def _write(self) -> None:
        status = self._status
        status = replace(status, updated=time.time(), checked_in=status.updated)
        status = self._readings.add_to(status, self._card, self._lines, self._others)
        status = self._housekeeping.watch_speed(status)
        self._notifier.status(". ".join(filter(None, [self._console.alert, status.summary()])))
        is_saved = self._folder.retries.attempt("write the status file", partial(self._save, status))
        others = other_statuses(self._folder.path, status)
        self._others = others or ()
        if is_saved:
            self._console.label = log_label(status, others)
        self._write_metrics(status)
        self._recorder.record(status, self._readings.take_joules)

    def _save(self, status: Status) -> None:
        if self._saved.instance != status.instance:  # or else the card that we left would look killed
            save_status(self._folder.path, replace(self._saved.ended("stopped"), progress=None, checkpoint_time=None))
        save_status(self._folder.path, status)
        self._saved = status

    def _write_metrics(self, status: Status) -> None:
        path = Path(status.metrics_file) if status.metrics_file else None
        if self._metrics_file and self._metrics_file != path:
            with suppress(OSError):  # a collector would go on serving it; an instance that shares it writes it again
                self._metrics_file.unlink()
        self._metrics_file = None
        if path is not None:
            self._folder.disregard(path)
            write = partial(write_metrics, path, status, self._others)
            if self._folder.retries.attempt(_METRICS, write, path, needs_folder=path.is_relative_to(self._folder.path)):
                self._metrics_file = path


def log_label(ours: Status, others: Sequence[Status] | None) -> str:
    """Return what this instance's log lines start with: its card's name, or nothing while it is known to be alone."""
    return ours.name if others is None or any(other.running for other in others) else ""


def _urgent_fields(status: Status) -> tuple[object, ...]:
    """The things whose change is published at once."""
    progress = status.progress
    test = progress and (progress.exponent, progress.engine, progress.length, progress.seconds_per_iteration is None)
    files = status.work_file, status.metrics_file, status.results_file
    pause = status.pause and (status.pause, status.checkpoint_time)
    queue = status.queue_length, status.skipped
    return status.instance, status.state, status.obstacle, pause, status.run_hours, test, queue, files
