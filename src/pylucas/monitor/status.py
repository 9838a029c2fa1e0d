"""The status of an instance, and its file: each instance writes its own, and anyone may read them all.

`pylucas status` must answer at once, so nothing here imports NVML or the rest of the service.
"""

import errno
import json
import os
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Annotated, Any
from urllib.parse import quote

import msgspec
import psutil

from pylucas.compute.progress import SQUARING, Amount, Count, Progress, squaring_cost
from pylucas.disk.atomic import write_atomically
from pylucas.disk.claims import name_is_claimed
from pylucas.disk.text import read_shared
from pylucas.settings.run_hours import ALWAYS, RunHours
from pylucas.settings.values import printable
from pylucas.terminal.durations import eta_text

VERSION = 1
_PREFIX, _SUFFIX = ".pylucas-status-", ".json"
_SILENT_SECONDS = 120  # several times the longest pause between two writes
_FORGOTTEN_SECONDS = 7 * 86400

# The stored names, each with its attribute. Later versions may add some, but keep the meaning of these.
# fmt: off
_OF_STATUS = {
    "instance": "instance", "name": "name", "state": "state", "host": "host", "pid": "pid", "updated": "updated",
    "failure": "failure", "card": "card", "uuid": "uuid", "power_watts": "power_watts",
    "temperature_celsius": "temperature_celsius", "test_joules": "test_joules", "checkpoint_time": "checkpoint_time",
    "work_file": "work_file", "queue_length": "queue_length", "metrics_file": "metrics_file",
    "results_file": "results_file", "slowdown": "slowdown", "checked_in": "checked_in", "obstacle": "obstacle",
}
_OF_PROGRESS = {
    "exponent": "exponent", "kind": "label", "engine": "engine", "fft_length": "length", "iteration": "iteration",
    "total_iterations": "total", "unit": "unit", "iteration_cost": "iteration_cost", "roundoff": "roundoff",
    "errors": "errors",
}
# fmt: on
_OF_VERIFIED = {"verified_by": "check", "verified_iteration": "iteration", "verified_res64": "res64"}
_OF_PAUSE = {"pause_reason": "reason", "pause_text": "text", "paused_until": "until"}
_FOR_FORECASTS = {"queue_eta_seconds": "queue_eta", "speeds": "speeds", "begun": "begun", "skipped": "skipped"}
"""These are in the file, and not in `status --json`."""


@dataclass(frozen=True)
class Pause:
    reason: str
    """command, setting, hours or program."""
    text: str
    """Completes "Paused"."""
    until: Amount | None = None


class BegunTest(msgspec.Struct, frozen=True):
    """How far a test had come when it last had the card."""

    exponent: Count = msgspec.field(name="exponent")
    label: str = msgspec.field(name="kind")
    iteration: Count = msgspec.field(name="iteration")
    total: Count = msgspec.field(name="total_iterations")
    joules: Amount | None = msgspec.field(name="joules")


@dataclass(frozen=True)
class Status:
    """What does not apply or is unknown is None."""

    instance: str
    """The name that it has claimed in its folder. It counts as alive while it holds that claim."""
    name: str
    state: str
    """starting, running, idle, paused, stopped or killed."""
    host: str = field(default_factory=socket.gethostname)
    pid: Count = field(default_factory=os.getpid)
    updated: Amount = field(default_factory=time.time)
    checked_in: Amount | None = None
    """When the thread that computes was last between two pieces of work. Another thread writes the status."""
    failure: str | None = None
    card: str | None = None
    uuid: str | None = None
    power_watts: Amount | None = None
    progress: Progress | None = None
    checkpoint_time: Amount | None = None
    work_file: str | None = None
    queue_length: Count = 0
    """Usable lines, those being tested included."""
    queue_eta: Amount | None = None
    """Its own forecast, for the metrics and for a reader that cannot open the work file."""
    metrics_file: str | None = None
    results_file: str | None = None
    pause: Pause | None = None
    run_hours: RunHours = ALWAYS
    temperature_celsius: Amount | None = None
    test_joules: Amount | None = None
    speeds: Mapping[str, Annotated[float, msgspec.Meta(gt=1e-12, lt=1e30)]] = field(default_factory=dict)
    """For each `speed_name`, the last cost a second that was measured, in this run or an earlier one."""
    begun: Mapping[str, BegunTest] = field(default_factory=dict)
    """By the name of its checkpoint. A test counts for as long as that file is there."""
    skipped: Mapping[str, str] = field(default_factory=dict)
    """Why it passes over lines that it can read, by each line as a warning quotes it."""
    slowdown: Amount | None = None
    """By what share the card is slower than its own record, once that has lasted."""
    obstacle: str | None = None
    """A sentence on a file that it has long been unable to read or write."""
    checkpoint_file: str | None = None
    """Of the test. This and those below are for the publisher, and are not in the file."""
    workload: str | None = None
    """What decides the time of an iteration, apart from the card."""
    batches: Count = 0
    checks_passed: Count = 0

    @property
    def running(self) -> bool:
        return self.state not in ("stopped", "killed")

    @property
    def is_remote(self) -> bool:
        return self.host != socket.gethostname()

    @property
    def title(self) -> str:
        return f"{self.name} of {self.host}" if self.is_remote else self.name

    @property
    def is_stalled(self) -> bool:
        return self.running and time.time() - (self.checked_in or self.updated) > _SILENT_SECONDS

    def ended(self, state: str) -> "Status":
        """An instance that has ended keeps its place in its test, and has no speed."""
        progress = self.progress and replace(self.progress, seconds_per_iteration=None)
        ended = replace(self, state=state, pause=None, progress=progress)
        return replace(ended, power_watts=None, temperature_celsius=None, slowdown=None, obstacle=None)

    def summary(self) -> str:
        """One line, for systemd and AutoPrimeNet to show."""
        test = self.progress
        if self.pause:
            return f"Paused {self.pause.text}"
        if self.state == "idle":
            return f"Idle: waiting for work in {self.work_file}" if self.work_file else "Idle"
        if self.state != "running" or test is None:
            return self.failure or self.state.capitalize()
        where = f"M{test.exponent} {test.label}: iteration {test.iteration}, {test.percent:.2f}%"
        if test.phase:
            return f"{where}, {test.phase[0].lower()} {test.phase[1]:.0%}"
        if test.seconds_per_iteration is None:
            return where
        return f"{where}, {test.speed_text}, ETA {eta_text(test.eta_seconds)}"

    def record(self) -> dict[str, Any]:
        """The fields of the file and of `status --json`."""
        test = self.progress
        pace, phase = test.seconds_per_iteration if test else None, test.phase if test else None
        return {
            **_stored(self, _OF_STATUS),
            **_stored(test, _OF_PROGRESS),
            **_stored(test and test.verified, _OF_VERIFIED),
            **_stored(self.pause, _OF_PAUSE),
            "run_hours": str(self.run_hours),
            "fft_length": (test and test.length) or None,
            "errors": test.errors if test else {},
            "percent": test and test.percent,
            "task": phase and phase[0],
            "task_percent": phase and 100 * phase[1],
            "us_per_iteration": pace and pace * 1e6,
            "joules_per_iteration": pace * self.power_watts if pace and self.power_watts and not self.pause else None,
            "eta_seconds": test and test.eta_seconds,
        }


def is_status_file(path: Path) -> bool:
    return path.name.startswith(_PREFIX)


def status_path(folder: Path, instance: str) -> Path:
    return folder / f"{_PREFIX}{quote(instance, safe='')}{_SUFFIX}"


def save_status(folder: Path, status: Status) -> None:
    record = {"version": VERSION, "folder": str(folder), **status.record(), **_stored(status, _FOR_FORECASTS)}
    path, data = status_path(folder, status.instance), json.dumps(record, default=msgspec.to_builtins).encode()
    try:
        write_atomically(path, data, sync=False)
    except OSError as error:
        # Where no new file can be made, the old one can often still be written. A stale status would look like a hang.
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EACCES):
            with suppress(OSError), path.open("r+b") as file:
                file.write(data.ljust(path.stat().st_size))
        raise


def read_statuses(folder: Path) -> list[Status]:
    """Return the folder's instances, less those that ended a week before the latest news. Writes nothing."""
    statuses = []
    for path in sorted(filter(Path.is_file, folder.glob(f"{_PREFIX}*{_SUFFIX}"))):
        # A power cut can leave anything in a file that is never synced.
        with suppress(FileNotFoundError, ValueError, TypeError, OverflowError, RecursionError, msgspec.ValidationError):
            statuses.append(_as_of_now(folder, _parse(_as_seen_in(folder, dict(json.loads(read_shared(path)))))))
    latest = max((status.updated for status in statuses), default=0)
    recent = (status for status in statuses if status.running or latest - status.updated < _FORGOTTEN_SECONDS)
    return sorted(recent, key=lambda status: (not status.running, len(status.name), status.name))


def running_statuses(folder: Path) -> list[Status]:
    return [status for status in read_statuses(folder) if status.running]


def other_statuses(folder: Path, ours: Status) -> list[Status] | None:
    """None if they cannot be read, as when one is another user's."""
    with suppress(OSError):
        return [status for status in read_statuses(folder) if status.instance != ours.instance]
    return None


def _stored(source: object, names: Mapping[str, str]) -> dict[str, Any]:
    return {name: source and getattr(source, attribute) for name, attribute in names.items()}


def _attributes(record: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {attribute: record[name] for name, attribute in names.items() if record.get(name) is not None}


def _as_seen_in(folder: Path, record: dict[str, Any]) -> dict[str, Any]:
    """A folder that is mounted or synced from another machine has another path here, and so have the files in it."""
    written_in = str(record.get("folder") or folder)
    flavour = PurePosixPath if written_in.startswith("/") else PureWindowsPath
    for name in ("work_file", "results_file") if written_in != str(folder) else ():
        if record.get(name) and (path := flavour(record[name])).is_relative_to(written_in):
            record[name] = str(folder.joinpath(*path.relative_to(written_in).parts))
    return record


def _parse(record: dict[str, Any]) -> Status:
    """The JSON is Python's, since msgspec's refuses the surrogates that stand for a file name's odd bytes."""
    fields = {"host": None, "pid": 0, "updated": 0} | _attributes(record, _OF_STATUS | _FOR_FORECASTS)
    if speed := record.get("work_per_second"):  # as 0.1.0 stored it
        fields.setdefault("speeds", {SQUARING: speed})
    status = msgspec.convert(fields | {"pause": _attributes(record, _OF_PAUSE) or None}, Status)
    if any(name and b"\0" in os.fsencode(name) for name in (status.work_file, status.results_file)):
        raise ValueError("no file can have this name")
    run_hours = RunHours.parse(msgspec.convert(record.get("run_hours") or "always", str))
    pause = status.pause and replace(status.pause, reason=printable(status.pause.reason))
    progress = _parse_progress(record, run_hours) if record.get("exponent") else None
    return replace(status, name=printable(status.name), pause=pause, progress=progress, run_hours=run_hours)


def _parse_progress(record: dict[str, Any], run_hours: RunHours) -> Progress:
    fields = {"iteration_cost": squaring_cost(record["exponent"])} | _attributes(record, _OF_PROGRESS)
    fields["seconds_per_iteration"] = (record.get("us_per_iteration") or 0) / 1e6 or None
    fields["phase"] = (record["task"], (record.get("task_percent") or 0) / 100) if record.get("task") else None
    test = msgspec.convert(fields | {"verified": _attributes(record, _OF_VERIFIED) or None}, Progress)
    return replace(test, errors={printable(name): count for name, count in test.errors.items()}, run_hours=run_hours)


def _as_of_now(folder: Path, status: Status) -> Status:
    """An instance that never said that it stopped, and has lost its claim, was killed.

    A synced folder does not show another machine's claims, so a recent status from there counts as well.
    """
    if not status.running:
        return status
    is_recent = time.time() - status.updated < _SILENT_SECONDS
    is_claimed = name_is_claimed(folder, status.instance)
    may_run = is_recent and (status.is_remote or (is_claimed is None and psutil.pid_exists(status.pid)))
    return status if is_claimed or may_run else status.ended("killed")
