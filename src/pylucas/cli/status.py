"""`pylucas status`: what runs in this folder, its queue and its results. It must answer at once."""

import json
import textwrap
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from pylucas.cli.folders import add_folders, chosen_folders
from pylucas.cli.parsing import Parser
from pylucas.compute.progress import Progress
from pylucas.disk.text import quote
from pylucas.engine.lengths import format_length
from pylucas.monitor import primes
from pylucas.monitor.delivery import state_text
from pylucas.monitor.document import Snapshot, read_snapshot
from pylucas.monitor.request_files import read_requests
from pylucas.monitor.skipped import short_path
from pylucas.monitor.status import Status
from pylucas.terminal.console import say
from pylucas.terminal.durations import age_text, eta_text, moment_text

_LINES_SHOWN = 50
_SKIPPED_SHOWN = 20
_CLIENT_STATES = {"running": "running", "stopped": "not running", "died": "DEAD; pylucas tries to start it again"}


def run(arguments: list[str]) -> None:
    parser = Parser(
        "status",
        "Shows every instance of pylucas in a folder: its test and speed, the queue and the last results.",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print a JSON object, or for several folders a list of them")
    form.add_argument("--watch", action="store_true", help="keep one screen up to date, until Ctrl-C")
    add_folders(parser)
    flags = parser.parse(arguments)
    folders = chosen_folders(parser, flags)
    if flags.watch:
        from pylucas.cli.watch import watch  # Rich takes a tenth of a second to import

        watch(folders)
        return
    snapshots = [read_snapshot(folder, is_brief=True) for folder in folders]
    if flags.json:
        documents = [snapshot.document for snapshot in snapshots]
        print(json.dumps(documents if len(folders) > 1 else documents[0]))
    else:
        # The primes come last, where a long queue cannot push them off the screen.
        texts = ["\n".join(_lines(snapshot)) for snapshot in snapshots]
        texts += [text for snapshot in snapshots for text in primes.reminder(snapshot.primes)]
        say("\n\n".join(texts))


def _lines(snapshot: Snapshot) -> Iterator[str]:
    document, statuses = snapshot.document, snapshot.statuses
    yield f"pylucas is {'' if document['running'] else 'not '}running in {document['folder']}"
    for trouble in snapshot.troubles:
        text = f"{trouble.level.capitalize()}: {trouble.text}"
        yield textwrap.fill(text, 79, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
    if not statuses:
        yield "It has never run there. For another folder, such as a service's, use `pylucas status FOLDER`."
    if not document["running"] and _will_start_paused(Path(document["folder"]), statuses):
        yield "It will start paused, until `pylucas resume`."
    for status in statuses:
        yield f"\n{_heading(status)}"
        yield from (f"  {label:<13}{text}" for label, text in _details(status))
    is_waiting = all(not status.running or (status.pause and not status.pause.until) for status in statuses)
    for queue in document["queues"]:
        yield from _queue_lines(queue, " if work began now" if is_waiting else "")
    yield from _skipped_lines(document["skipped"], Path(document["folder"]))
    if document["results"]:
        yield "\nLast results:"
        for result in document["results"]:
            state = state_text(result["delivery"], result["credit"], result["reason"])
            yield f"  {result['summary']}{state and f': {state}'}."
    if primenet := document["primenet"]:
        yield f"\nPrimeNet, as {primenet['user']}:" if primenet["user"] else "\nPrimeNet:"
        yield from (f"  {label:<13}{text}" for label, text in _primenet_details(primenet))


def _will_start_paused(folder: Path, statuses: Iterable[Status]) -> bool:
    with suppress(OSError):
        return any(map(read_requests(folder).pauses, [status.instance for status in statuses] or [""]))
    return False


def _queue_lines(queue: dict[str, Any], condition: str) -> Iterator[str]:
    path, length, eta = queue["work_file"], queue["length"], queue["eta_seconds"]
    if length:
        when = "unknown until a speed has been measured here" if eta is None else _eta(eta) + condition
        yield f"\nQueue: {length} test{'s' * (length > 1)} in {path}, ETA {when}"
    else:
        yield f"\nQueue: no work in {path}"
    if queue["failure"]:
        yield f"  Its lines cannot be listed: {queue['failure']}."
    for line in queue["lines"][:_LINES_SHOWN]:
        done = f"{line['percent']:.2f}%" if line["percent"] or line["running_on"] else ""
        place = f"  on {line['running_on']}" if line["running_on"] else ""
        yield f"  M{line['exponent']:<11}{line['worktype']:<6}{done:>7}  ETA {_eta(line['eta_seconds'])}{place}"
    if len(queue["lines"]) > _LINES_SHOWN:
        yield f"  and {length - _LINES_SHOWN} more"


def _skipped_lines(skipped: list[dict[str, Any]], folder: Path) -> Iterator[str]:
    """Lines that follow each other with one reason share it."""
    if skipped:
        yield "\nNot being done:"
    for reason, group in groupby(skipped[:_SKIPPED_SHOWN], key=lambda each: each["reason"]):
        for each in group:
            yield f"  {short_path(each['file'], folder)}, line {each['line_number']}: {quote(each['line'])}"
        yield f"    {reason}"
    if len(skipped) > _SKIPPED_SHOWN:
        yield "  and more, which `pylucas status --json` lists"


def _heading(status: Status) -> str:
    title = f"{status.name} ({status.card})" if status.card else status.name
    if status.is_remote:
        title += f" on {status.host}"
    if status.state == "killed":
        return f"{title}: killed, last heard from {age_text(status.updated)} ago"
    if status.state == "stopped":
        return f"{title}: stopped {age_text(status.updated)} ago"
    state = "idle, waiting for work" if status.state == "idle" else status.state
    return f"{title}: {state} (process {status.pid}){', but stalled' * status.is_stalled}"


def _details(status: Status) -> Iterator[tuple[str, str]]:
    if status.pause:
        yield "paused", status.pause.text
    if status.progress:
        yield from _test_details(status.progress, has_end=not status.pause or bool(status.pause.until))
    if status.checkpoint_time:
        yield "checkpoint", f"{age_text(status.checkpoint_time)} ago"
    if status.power_watts is not None:
        joules = status.record()["joules_per_iteration"]
        yield "power", f"{status.power_watts:.0f} W" + (f", {1000 * joules:.2f} mJ an iteration" if joules else "")
    if status.temperature_celsius is not None:
        yield "temperature", f"{status.temperature_celsius:.0f} C"
    if status.test_joules is not None:
        yield "energy", f"{status.test_joules / 3.6e6:.3f} kWh for this test so far"


def _test_details(test: Progress, has_end: bool) -> Iterator[tuple[str, str]]:
    engine = f", {test.engine} engine, FFT {format_length(test.length)}" if test.length else ""
    yield "test", f"M{test.exponent} {test.label}{engine}"
    phase = f"; {test.phase[0]} {test.phase[1]:.0%}" if test.phase else ""
    yield "progress", f"{test.iteration} / {test.total} ({test.percent:.2f}%){phase}"
    if last := test.verified:
        yield "verified", f"iteration {last.iteration}, residue {last.res64} ({last.check} check)"
    if test.speed_text:
        yield "speed", test.speed_text
        yield "ETA", _eta(test.eta_seconds) + ("" if has_end else " if work began now")
    caught = ", ".join(f"{count} {check}" for check, count in test.errors.items() if count)
    yield "errors", (caught or "none") + ("" if test.roundoff is None else f"; round-off {test.roundoff:.5f}")


def _primenet_details(record: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """`record` is the field `primenet` of the status document. Each text has a label."""
    yield "client", _CLIENT_STATES[record["client"]] + ", and takes no more work" * record["leaving"]
    if record["failure"]:
        yield "it said", record["failure"]
    moment = record["last_check_in"]
    yield "check-in", f"{moment_text(moment)}, {age_text(moment)} ago" if moment else "none yet"
    counts = {"sent": "sent", "waiting": "waiting", "rejected": "REJECTED", "by_hand": "to send by hand"}
    yield "results", ", ".join(f"{record[key]} {word}" for key, word in counts.items() if record[key]) or "none yet"
    if record["credit"]:
        yield "credit", f"{record['credit']:,.2f} GHz-days"
    if record["proofs"]:
        yield "to upload", ", ".join(record["proofs"])


def _eta(seconds: float | None) -> str:
    if seconds is None or seconds > 1e9:
        return eta_text(seconds)
    return f"{eta_text(seconds)} ({moment_text(time.time() + seconds)})"
