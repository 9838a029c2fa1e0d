"""The status files: each instance writes its own, and anyone may read them all."""

import json
import math
import os
import socket
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, get_origin
from urllib.parse import quote

from pylucas.device import cards
from pylucas.files.atomic import write_atomically
from pylucas.files.claims import name_is_claimed
from pylucas.service.snapshot import Progress, Snapshot

VERSION = 1
_PREFIX, _SUFFIX = ".pylucas-status-", ".json"
_SILENT_SECONDS = 120  # several times the longest pause between two writes
_FORGOTTEN_SECONDS = 7 * 86400


@dataclass(frozen=True)
class Status:
    """One instance, as its file and `pylucas status --json` give it. What does not apply or is unknown is None."""

    instance: str
    name: str
    state: str
    """starting, running, idle, stopped or killed."""
    host: str
    pid: int
    updated: float
    failure: str | None = None
    card: str | None = None
    uuid: str | None = None
    power_watts: float | None = None
    exponent: int | None = None
    kind: str | None = None
    engine: str | None = None
    fft_length: int | None = None
    iteration: int | None = None
    total_iterations: int | None = None
    percent: float | None = None
    task: str | None = None
    task_percent: float | None = None
    us_per_iteration: float | None = None
    joules_per_iteration: float | None = None
    eta_seconds: float | None = None
    roundoff: float | None = None
    errors: dict[str, int] = field(default_factory=dict)
    checkpoint_time: float | None = None
    work_file: str | None = None
    queue_length: int = 0
    queue_work: float = 0.0
    """Of whole tests, in the units of `_iteration_work`."""
    metrics_file: str | None = None

    @property
    def running(self) -> bool:
        return self.state not in ("stopped", "killed")


@dataclass(frozen=True)
class Queue:
    work_file: str
    length: int
    """Usable lines, those being tested included."""
    eta_seconds: float | None


def write_status(folder: Path, snapshot: Snapshot) -> None:
    record = {"version": VERSION, **asdict(status_of(snapshot))}
    path = folder / f"{_PREFIX}{quote(snapshot.instance, safe='')}{_SUFFIX}"
    write_atomically(path, json.dumps(record).encode(), sync=False)


def read_statuses(folder: Path) -> list[Status]:
    """Return the folder's instances, less those that ended a week before the latest news. Writes nothing."""
    statuses = []
    for path in sorted(folder.glob(f"{_PREFIX}*{_SUFFIX}")):
        # A power cut can leave anything in a file that is never synced.
        with suppress(FileNotFoundError, ValueError, TypeError):
            statuses.append(_as_of_now(folder, _parse(path.read_bytes())))
    latest = max((status.updated for status in statuses), default=0)
    recent = (status for status in statuses if status.running or latest - status.updated < _FORGOTTEN_SECONDS)
    return sorted(recent, key=lambda status: (not status.running, len(status.name), status.name))


def instance_label(folder: Path, snapshot: Snapshot) -> str:
    """Return what this instance's log lines start with: its card's name, or nothing while it is alone."""
    others = (status for status in read_statuses(folder) if status.instance != snapshot.instance)
    return _name(snapshot) if any(status.running for status in others) else ""


def queues(statuses: Sequence[Status]) -> list[Queue]:
    """Return each work file that is being worked on, with the time until its instances together have emptied it."""
    result = []
    for work_file in sorted({status.work_file for status in statuses if status.running and status.work_file}):
        workers = [status for status in statuses if status.running and status.work_file == work_file]
        latest = max(workers, key=lambda status: status.updated)
        eta = _queue_eta(latest.queue_work, workers) if latest.queue_length else 0.0
        result.append(Queue(work_file, latest.queue_length, eta))
    return result


def status_of(snapshot: Snapshot) -> Status:
    card = snapshot.card
    status = Status(
        instance=snapshot.instance,
        name=_name(snapshot),
        state=snapshot.state,
        host=socket.gethostname(),
        pid=os.getpid(),
        updated=time.time(),
        failure=snapshot.failure,
        card=card.name if card else None,
        uuid=card.uuid if card else None,
        power_watts=cards.power(card) if card else None,
        work_file=snapshot.work_file,
        queue_length=len(snapshot.queue),
        queue_work=_queue_work(snapshot.queue),
        metrics_file=snapshot.metrics_file,
    )
    if snapshot.progress:
        status = _with_test(status, snapshot.progress)
    return status if status.running else _without_rates(status)


def _with_test(status: Status, progress: Progress) -> Status:
    pace, watts = progress.seconds_per_iteration, status.power_watts
    return replace(
        status,
        exponent=progress.exponent,
        kind=progress.kind,
        engine=progress.engine,
        fft_length=progress.length,
        iteration=progress.iteration,
        total_iterations=progress.total,
        percent=progress.percent,
        task=progress.task[0] if progress.task else None,
        task_percent=100 * progress.task[1] if progress.task else None,
        us_per_iteration=pace * 1e6 if pace else None,
        joules_per_iteration=pace * watts if pace and watts else None,
        eta_seconds=progress.eta_seconds,
        roundoff=progress.roundoff if math.isfinite(progress.roundoff) else None,
        errors=dict(progress.errors),
        checkpoint_time=progress.checkpoint_time,
    )


def _without_rates(status: Status) -> Status:
    return replace(status, power_watts=None, us_per_iteration=None, joules_per_iteration=None, eta_seconds=None)


def _name(snapshot: Snapshot) -> str:
    return f"card {snapshot.card.number}" if snapshot.card else f"cpu {snapshot.device}"


def _parse(data: bytes) -> Status:
    """Later versions may add fields, but keep the meaning of these."""
    record: dict[str, Any] = dict(json.loads(data))
    known = [entry for entry in fields(Status) if entry.name in record]
    for entry in known:
        expected: Any = dict if get_origin(entry.type) is dict else entry.type
        value = record[entry.name]
        if not isinstance(value, expected) and not (isinstance(value, int) and isinstance(0.0, expected)):
            raise TypeError(entry.name)
    return Status(**{entry.name: record[entry.name] for entry in known})


def _as_of_now(folder: Path, status: Status) -> Status:
    """An instance that never said that it stopped, and has lost its claim, was killed."""
    if not status.running:
        return status
    try:
        is_alive = name_is_claimed(folder, status.instance)
    except OSError:  # a file system without locks
        is_gone = status.host == socket.gethostname() and not Path(f"/proc/{status.pid}").exists()
        is_alive = not is_gone and time.time() - status.updated < _SILENT_SECONDS
    return status if is_alive else replace(_without_rates(status), state="killed")


def _iteration_work(exponent: int) -> float:
    """A transform's time grows as p log p, which carries a measured speed over to the other exponents."""
    return exponent * math.log2(exponent)


@lru_cache(maxsize=1)
def _queue_work(queue: Iterable[tuple[int, int]]) -> float:
    return math.fsum(iterations * _iteration_work(exponent) for exponent, iterations in queue)


def _queue_eta(work: float, workers: Sequence[Status]) -> float | None:
    work_per_second = longest_test = 0.0
    for worker in workers:
        if worker.exponent and worker.us_per_iteration:
            work -= (worker.iteration or 0) * _iteration_work(worker.exponent)
            work_per_second += 1e6 * _iteration_work(worker.exponent) / worker.us_per_iteration
            longest_test = max(longest_test, worker.eta_seconds or 0)
    return max(work / work_per_second, longest_test) if work_per_second else None
