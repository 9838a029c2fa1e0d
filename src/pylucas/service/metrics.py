"""Prometheus text for node_exporter's textfile collector."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from pylucas.files.atomic import write_atomically
from pylucas.service.instances import Status, queues, read_statuses
from pylucas.service.snapshot import Snapshot
from pylucas.service.status import status_of

_GAUGES: dict[str, tuple[str, Callable[[Status], float | None]]] = {
    "up": ("1 while the instance runs, busy or idle", lambda status: status.running),
    "updated_timestamp_seconds": ("When the instance last gave news", lambda status: status.updated),
    "exponent": ("The exponent under test", lambda status: status.exponent),
    "iteration": ("Iterations done in this test", lambda status: status.iteration),
    "progress_ratio": ("The share of this test that is done", lambda status: _scaled(status.percent, 0.01)),
    "iteration_seconds": ("Recent wall time of an iteration", lambda status: _scaled(status.us_per_iteration, 1e-6)),
    "eta_seconds": ("Time left in this test", lambda status: status.eta_seconds),
    "fft_length_words": ("The transform's length", lambda status: status.fft_length),
    "roundoff_error": ("The largest recent round-off; 0.5 is certain loss", lambda status: status.roundoff),
    "checkpoint_age_seconds": (
        "Time since this test's last checkpoint",
        lambda status: status.checkpoint_time and max(time.time() - status.checkpoint_time, 0),
    ),
    "queue_length": (
        "Usable lines in the work file, running ones included",
        lambda status: status.queue_length if status.running else None,
    ),
    "power_watts": ("What the whole card draws", lambda status: status.power_watts),
    "iteration_energy_joules": ("Energy of an iteration", lambda status: status.joules_per_iteration),
}


def write_metrics(folder: Path, snapshot: Snapshot) -> None:
    """Write the snapshot's metrics file, if it names one, with every instance in the folder that shares it."""
    if snapshot.metrics_file is None:
        return
    statuses = [status_of(snapshot)]
    with suppress(OSError):  # metrics matter most when the work folder has failed
        sharing = [status for status in read_statuses(folder) if status.metrics_file == snapshot.metrics_file]
        statuses += [status for status in sharing if status.instance != snapshot.instance]
    write_atomically(Path(snapshot.metrics_file), _exposition(statuses), sync=False)


def _exposition(statuses: Sequence[Status]) -> bytes:
    from prometheus_client import CollectorRegistry, Gauge, generate_latest  # slow to import, and seldom wanted

    registry = CollectorRegistry()

    def gauge(name: str, text: str, *labels: str) -> Gauge:
        return Gauge(name, f"{text}.", ("device", "id", *labels), namespace="pylucas", registry=registry)

    queue_etas = {queue.work_file: queue.eta_seconds for queue in queues(statuses)}
    queue_eta = (
        "Time until the work file is empty",
        lambda status: queue_etas.get(status.work_file or "") if status.running else None,
    )
    for name, (text, read) in (_GAUGES | {"queue_eta_seconds": queue_eta}).items():
        metric = gauge(name, text)
        for status in statuses:
            if (value := read(status)) is not None:
                metric.labels(status.name, status.instance).set(value)
    errors = gauge("errors", "Errors caught in this test", "check")
    for status in statuses:
        for check, count in status.errors.items():
            errors.labels(status.name, status.instance, check).set(count)
    return generate_latest(registry)


def _scaled(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor
