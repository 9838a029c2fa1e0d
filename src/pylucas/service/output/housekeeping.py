"""Small things that the publisher does every few seconds, beside writing the status."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from pylucas.disk import atomic
from pylucas.monitor import primes
from pylucas.monitor.status import Status, read_statuses, status_path
from pylucas.monitor.trouble import low_disks, obstacle_text, slowdown_text
from pylucas.service.folder import HERE, Folder
from pylucas.service.output.events import Event, Events
from pylucas.service.output.slowdown import Slowdown, workload_of
from pylucas.service.reload import LiveSettings
from pylucas.terminal.console import Console

REMINDER_SECONDS = 600
_OUR_STALL_LOG = re.compile(rb"[0-9 :]{17} pylucas: [^\n]*\n")


class Housekeeping:
    def __init__(self, folder: Folder, settings: LiveSettings, console: Console, events: Events) -> None:
        self._folder = folder
        self._settings = settings
        self._console = console
        self._events = events
        self._reminded_at = time.monotonic()
        self._started_at = time.time()
        self._low_disks: set[int] = set()
        self._batches = 0
        self._is_held_up = False
        self._slowdown, self._is_slow = Slowdown(HERE), False
        with suppress(OSError):
            for text in primes.reminder(primes.not_dealt_with(folder.path)):
                console.info(text)

    def report_crash(self, instance: str) -> None:
        """Call it with the card claimed, and before its status is written: that is then still the last run's."""
        with suppress(OSError):
            for last in read_statuses(self._folder.path):
                if last.instance == instance and last.state != "stopped":
                    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(last.updated))
                    message = f"pylucas on {last.name} crashed or was killed at about {when}, and has started again."
                    self._events.post(Event("error", message))

    def run(self, status: Status, others: Sequence[Status]) -> None:
        with suppress(OSError):  # whoever has to write there says what is wrong
            self._remind_of_primes()
        with suppress(OSError):
            forget_earlier_machines(self._folder.path, status, others, self._started_at)
        if status.obstacle and not self._is_held_up:
            self._events.post(Event("error", obstacle_text(status.name, status.obstacle)))
        self._is_held_up = status.obstacle is not None
        self._refresh_stall_log(status)
        self._warn_of_low_disks()

    def watch_speed(self, status: Status) -> Status:
        """Add the workload and any slowdown to the status, and report the start of a slowdown."""
        status = replace(status, workload=workload_of(status, self._settings.current))
        share = self._slowdown.share(status) if status.running else None
        if share and not self._is_slow:
            self._console.warning(message := slowdown_text(status.name, share))
            self._events.post(Event("error", message))
        self._is_slow = share is not None
        return replace(status, slowdown=share)

    def _remind_of_primes(self) -> None:
        """A new prime is shown in the progress bar, and repeated now and then for those who read a log."""
        new = [prime for prime in primes.not_dealt_with(self._folder.path) if prime.sort == "new"]
        self._console.alert = f"NEW PRIME: read {new[0].file_name}" if new else ""
        if new and time.monotonic() - self._reminded_at >= REMINDER_SECONDS:
            self._reminded_at = time.monotonic()
            for prime in new:
                self._console.warning(f"{prime.headline} Read {self._folder.path / prime.file_name}.")

    def _warn_of_low_disks(self) -> None:
        """Warn of a disk once, and again only after it has had twice the room that it needs."""
        folder, settings = self._folder.path, self._settings.current
        self._low_disks &= low_disks(folder, settings, margin=2).keys()
        for disk, message in low_disks(folder, settings).items():
            if disk not in self._low_disks:
                self._low_disks.add(disk)
                self._console.warning(message)
                self._events.post(Event("disk", message))

    def _refresh_stall_log(self, status: Status) -> None:
        """AutoPrimeNet reports a stall when a certain log stays unchanged. A pause is no stall."""
        settings = self._settings.current
        name = settings.layout.stall_path(settings.work_path)
        if name and (status.pause or status.batches != self._batches):
            path = self._folder.path / name
            self._folder.disregard(path)
            if self._folder.retries.attempt(f"update {name}", partial(_refresh_log, path, status), path):
                self._batches = status.batches


def forget_earlier_machines(folder: Path, ours: Status, others: Sequence[Status], started_at: float) -> None:
    """Delete the status of another machine that had ended before we started, if we are carrying on its test.

    On Colab or Slurm each run has a new machine, and the last would be shown as lost for a week. A card of this
    machine, or a machine that ran beside us, is still missed when its test has gone to another.
    """
    if test := ours.progress:
        for other in others:
            is_earlier = not other.running and other.host != ours.host and other.updated < started_at
            if is_earlier and other.progress and other.progress.exponent == test.exponent:
                status_path(folder, other.instance).unlink()


def _refresh_log(path: Path, status: Status) -> None:
    """Ours has one line. Any other file of that name is a real log, of which only the time is changed."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        if not _OUR_STALL_LOG.fullmatch(file.read(4096)):
            return path.touch()
    line = f"{time.strftime('%Y%m%d %H:%M:%S')} pylucas: {status.summary()[:500]}"
    return atomic.write_atomically(path, f"{' '.join(line.split())}\n".encode(errors="replace"), sync=False)
