"""Prometheus text for node_exporter's textfile collector."""

import time
from collections.abc import Sequence
from pathlib import Path

from pylucas.disk.atomic import write_atomically
from pylucas.monitor.status import Status
from pylucas.settings.values import printable


def write_metrics(path: Path, ours: Status, others: Sequence[Status]) -> None:
    """Write the metrics of this instance, and of every other that names the same file."""
    sharing = [other for other in others if other.metrics_file == ours.metrics_file]
    write_atomically(path, _exposition([ours, *sharing]), sync=False)


def _gauges(status: Status) -> list[tuple[str, str, float | None]]:
    """The name, the help and the value of each. One without a value is left out."""
    record, test = status.record(), status.progress
    checkpoint_age = status.checkpoint_time and max(time.time() - status.checkpoint_time, 0)
    queue_length = status.queue_length if status.running else None
    return [
        ("up", "1 while the instance runs, busy or idle", status.running),
        ("updated_timestamp_seconds", "When the instance last gave news", status.updated),
        ("exponent", "The exponent under test", record["exponent"]),
        ("iteration", "Iterations done in this test", record["iteration"]),
        ("progress_ratio", "The share of this test that is done", test.percent / 100 if test else None),
        ("iteration_seconds", "Recent wall time of an iteration", test.seconds_per_iteration if test else None),
        ("eta_seconds", "Time left in this test", record["eta_seconds"]),
        ("fft_length_words", "The transform's length", record["fft_length"]),
        ("roundoff_error", "The largest recent round-off; 0.5 is certain loss", record["roundoff"]),
        ("checkpoint_age_seconds", "Time since this test's last checkpoint", checkpoint_age),
        ("queue_length", "Usable lines in the work file, running ones included", queue_length),
        ("power_watts", "What the whole card draws", status.power_watts),
        ("temperature_celsius", "The temperature of the card's chip", status.temperature_celsius),
        ("test_energy_joules", "What the whole card has used during this test", status.test_joules),
        ("paused_until_timestamp_seconds", "When RunHours ends this pause", record["paused_until"]),
        ("iteration_energy_joules", "Energy of an iteration", record["joules_per_iteration"]),
        ("queue_eta_seconds", "Time until the work file is empty", status.queue_eta if status.running else None),
    ]


def _exposition(statuses: Sequence[Status]) -> bytes:
    from prometheus_client import CollectorRegistry, Gauge, generate_latest  # slow to import, and seldom wanted

    registry = CollectorRegistry()

    def gauge(name: str, text: str, *labels: str) -> Gauge:
        return Gauge(name, f"{text}.", ("device", "id", *labels), namespace="pylucas", registry=registry)

    gauges = {name: gauge(name, text) for name, text, _ in _gauges(statuses[0])}
    errors = gauge("errors", "Errors caught in this test", "check")
    paused = gauge("paused", "1 while the instance is paused for this reason", "reason")
    for status in statuses:
        labels = status.name, printable(status.instance)
        for name, _, value in _gauges(status):
            if value is not None:
                gauges[name].labels(*labels).set(value)
        for reason in ("command", "setting", "hours", "program") if status.running else ():
            paused.labels(*labels, reason).set(bool(status.pause and status.pause.reason == reason))
        for check, count in status.record()["errors"].items():
            errors.labels(*labels, check).set(count)
    return generate_latest(registry)
