"""This instance's status, from a snapshot of the service."""

import math
import os
import socket
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pylucas.device import cards
from pylucas.service.instances import Status, queue_work, read_statuses, save_status, without_rates
from pylucas.service.snapshot import Progress, Snapshot


def write_status(folder: Path, snapshot: Snapshot) -> None:
    save_status(folder, status_of(snapshot))


def instance_label(folder: Path, snapshot: Snapshot) -> str:
    """Return what this instance's log lines start with: its card's name, or nothing while it is alone."""
    with suppress(PermissionError):  # another user's instance, which may be running
        if not any(status.running and status.instance != snapshot.instance for status in read_statuses(folder)):
            return ""
    return _name(snapshot)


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
        queue_work=queue_work(snapshot.queue),
        metrics_file=snapshot.metrics_file,
    )
    if snapshot.progress:
        status = _with_test(status, snapshot.progress)
    return status if status.running else without_rates(status)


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


def _name(snapshot: Snapshot) -> str:
    return f"card {snapshot.card.number}" if snapshot.card else f"cpu {snapshot.device}"
