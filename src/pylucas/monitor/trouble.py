"""What is wrong in a folder, in the words that the service, the terminal and the page all use."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pylucas.monitor.delivery import WAITING_SECONDS, Delivery, Outbox
from pylucas.monitor.status import Status
from pylucas.settings.table import Settings
from pylucas.terminal.durations import age_text, eta_text

_NEWS_SECONDS = 7 * 86400
"""A rejection cannot be mended, so it is shown only for this long."""
_CHECKS = {"roundoff": "round-off", "jacobi": "Jacobi", "gerbicz": "Gerbicz", "nan": "NaN"}


@dataclass(frozen=True)
class Trouble:
    """The names of the fields are those of `status --json`."""

    level: Literal["error", "warning"]
    """With an error, work is not being done or does not arrive."""
    text: str
    """Whole sentences. The first says what is wrong, and the others what to do."""


def find_trouble(
    folder: Path, settings: Settings, statuses: Sequence[Status], outbox: Outbox, document: Mapping[str, Any]
) -> list[Trouble]:
    """Errors come first."""
    found = [trouble for status in statuses for trouble in _of_instance(status)]
    found += [Trouble("warning", text) for text in low_disks(folder, settings).values()]
    found += [*_of_delivery(outbox, document["primenet"]), *_of_queue(document)]
    return sorted(found, key=lambda trouble: trouble.level != "error")


def low_disks(folder: Path, settings: Settings, margin: int = 1) -> dict[int, str]:
    """By device, a sentence on each disk that takes large files and has under `margin` times the room that it needs."""
    places = [folder, folder / settings.proof_folder, *[folder / settings.save_folder] * settings.save_all_checkpoints]
    texts: dict[int, str] = {}
    for place in places:
        with suppress(OSError):
            usage = shutil.disk_usage(place)
            if usage.free < margin * min(10**9, usage.total / 10):
                text = f"The disk of {place} is nearly full: {usage.free // 10**6} MB are free."
                texts.setdefault(place.stat().st_dev, text)
    return texts


def slowdown_text(name: str, share: float) -> str:
    return (
        f"For an hour or more, {name} has been {share:.0%} slower than its own record at this work. "
        "Check its cooling and its power limit, and whether another program uses it."
    )


def obstacle_text(name: str, obstacle: str) -> str:
    return (
        f"pylucas on {name} is held up. {obstacle} Mend that before you stop it, since work may be waiting in memory."
    )


def count_text(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _of_instance(status: Status) -> Iterator[Trouble]:
    name, silence = status.title, age_text(status.updated)
    if status.state == "killed" and status.is_remote:
        causes = "It has crashed, its computer is off, or its folder is no longer being synced."
        yield Trouble("error", f"Nothing has been heard from {name} for {silence}. {causes}")
    elif status.state == "killed":
        advice = "Start it again, and it goes on from its last checkpoint."
        yield Trouble("error", f"pylucas on {name} crashed or was killed {silence} ago. {advice}")
    elif status.failure:
        yield Trouble("error", f"pylucas on {name} stopped with an error {silence} ago. {status.failure}")
    elif status.is_stalled:
        advice = "The card or its driver may hang, or the disk may have failed. If the disk works, start pylucas again."
        stall = age_text(status.checked_in or status.updated)
        yield Trouble("error", f"pylucas on {name} has been stalled for {stall}. {advice}")
    if status.obstacle:
        yield Trouble("error", obstacle_text(name, status.obstacle))
    if status.slowdown:
        yield Trouble("warning", slowdown_text(name, status.slowdown))
    if status.running and (test := status.progress) and (errors := sum(test.errors.values())):
        checks = ", ".join(f"{count} {_CHECKS.get(check, check)}" for check, count in test.errors.items() if count)
        caught = f"The checks have caught {count_text(errors, 'error')} in M{test.exponent} on {name} ({checks})."
        yield Trouble("warning", f"{caught} That work was done again. If more come, check the clocks and the cooling.")


def _of_delivery(outbox: Outbox, client: Mapping[str, Any] | None) -> Iterator[Trouble]:
    if client and client["client"] == "died":
        last_words = f" It said: {client['failure']}" if client["failure"] else ""
        yield Trouble("error", f"AutoPrimeNet is not running, so nothing reaches PrimeNet.{last_words}")
    if rejected := [result for result in outbox.having("rejected") if _age(result) < _NEWS_SECONDS]:
        reason = str(rejected[-1].reason).rstrip(".")
        yield Trouble("error", f"PrimeNet has rejected {_results_text(rejected)}. It said: {reason}.")
    if unsent := outbox.having("by hand"):
        advice = f"Paste each line from {unsent[-1].results_file.name} into mersenne.org/manual_result, then delete it."
        yield Trouble("warning", f"AutoPrimeNet will not send {_results_text(unsent)}. {advice}")
    if late := [result for result in outbox.having("waiting") if _age(result) > WAITING_SECONDS]:
        wait = f"AutoPrimeNet has not sent {_results_text(late)}, after {eta_text(max(map(_age, late)))}."
        yield Trouble("warning", f"{wait} Check that it runs, and that it reaches the server.")


def _of_queue(document: Mapping[str, Any]) -> Iterator[Trouble]:
    if count := len(document["skipped"]):
        lines = f"{count_text(count, 'line')} of work {'is' if count == 1 else 'are'} not being done."
        yield Trouble("warning", f"{lines} The reason is given with the queue.")


def _results_text(results: Sequence[Delivery]) -> str:
    last = f"M{results[-1].fields['exponent']}"
    return f"the result of {last}" if len(results) == 1 else f"{len(results):,} results, the last of them for {last}"


def _age(result: Delivery) -> float:
    with suppress(OSError):
        return result.age()
    return 0
