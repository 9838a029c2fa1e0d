"""`pylucas status`: what runs in this folder. It imports nothing heavy, so as to answer at once."""

import json
import socket
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from pylucas.cli.parsing import Parser
from pylucas.engine.lengths import format_length
from pylucas.service.instances import VERSION, Queue, Status, queues, read_statuses
from pylucas.service.outlet import Outlet
from pylucas.service.units import eta_text, speed_text

_QUIET_SECONDS = 120


def run(arguments: list[str]) -> int:
    parser = Parser("status", "Shows every instance of pylucas in a folder: its card, test, speed and ETA.")
    parser.add_argument("--json", action="store_true", help="print one JSON object, for scripts")
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), metavar="FOLDER", help="default: this one")
    flags = parser.parse(arguments)
    folder = flags.folder.absolute()
    if not folder.is_dir():
        parser.error(f"there is no folder {folder}")
    statuses = read_statuses(folder)
    if flags.json:
        print(json.dumps(_document(folder, statuses)))
    else:
        sys.stdout.write(Outlet(1).format("\n".join(_lines(folder, statuses))))
    return 0


def _document(folder: Path, statuses: list[Status]) -> dict[str, object]:
    instances = [{"running": status.running, **asdict(status)} for status in statuses]
    for instance in instances:
        del instance["queue_work"]
    return {
        "version": VERSION,
        "folder": str(folder),
        "running": any(status.running for status in statuses),
        "instances": instances,
        "queues": [asdict(queue) for queue in queues(statuses)],
    }


def _lines(folder: Path, statuses: list[Status]) -> Iterator[str]:
    yield f"pylucas is {'' if any(status.running for status in statuses) else 'not '}running in {folder}"
    if not statuses:
        yield "It has never run there. For another folder, such as a service's, use `pylucas status FOLDER`."
    for status in statuses:
        yield f"\n{_heading(status)}"
        yield from (f"  {label:<12}{text}" for label, text in _details(status))
    for queue in queues(statuses):
        yield f"\n{_queue_line(queue)}"


def _heading(status: Status) -> str:
    title = f"{status.name} ({status.card})" if status.card else status.name
    if status.host != socket.gethostname():
        title += f" on {status.host}"
    if status.state == "killed":
        return f"{title}: killed, last heard from {_age(status.updated)} ago"
    if status.state == "stopped":
        return f"{title}: stopped {_age(status.updated)} ago"
    state = "idle, waiting for work" if status.state == "idle" else status.state
    silence = f", but silent for {_age(status.updated)}" if time.time() - status.updated > _QUIET_SECONDS else ""
    return f"{title}: {state} (process {status.pid}){silence}"


def _details(status: Status) -> Iterator[tuple[str, str]]:
    if status.failure:
        yield "failure", status.failure
    if status.exponent:
        yield from _test_details(status)
    if status.power_watts is not None:
        joules = status.joules_per_iteration
        yield "power", f"{status.power_watts:.0f} W" + (f", {1000 * joules:.2f} mJ an iteration" if joules else "")


def _test_details(status: Status) -> Iterator[tuple[str, str]]:
    engine = f", {status.engine} engine, FFT {format_length(status.fft_length)}" if status.fft_length else ""
    yield "test", f"M{status.exponent} {status.kind}{engine}"
    task = f"; {status.task} {status.task_percent or 0:.0f}%" if status.task else ""
    yield "progress", f"{status.iteration} / {status.total_iterations} ({status.percent or 0:.2f}%){task}"
    if status.us_per_iteration:
        yield "speed", speed_text(status.us_per_iteration / 1e6)
        yield "ETA", _eta(status.eta_seconds)
    caught = ", ".join(f"{count} {check}" for check, count in status.errors.items() if count)
    yield "errors", (caught or "none") + (f"; round-off {status.roundoff:.5f}" if status.roundoff is not None else "")
    if status.checkpoint_time:
        yield "checkpoint", f"{_age(status.checkpoint_time)} ago"


def _queue_line(queue: Queue) -> str:
    if not queue.length:
        return f"Queue: no work in {queue.work_file}"
    return f"Queue: {queue.length} test{'s' * (queue.length > 1)} in {queue.work_file}, ETA {_eta(queue.eta_seconds)}"


def _eta(seconds: float | None) -> str:
    if seconds is None or seconds > 1e9:
        return eta_text(seconds)
    return f"{eta_text(seconds)} ({time.strftime('%a %d %b %Y %H:%M', time.localtime(time.time() + seconds))})"


def _age(moment: float) -> str:
    return eta_text(max(time.time() - moment, 0))
