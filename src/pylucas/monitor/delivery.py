"""What has become of a folder's results and proofs, as far as AutoPrimeNet's files tell."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pylucas.disk.claims import name_is_claimed
from pylucas.disk.text import MAX_LINE, MB, last_lines
from pylucas.monitor import verdicts
from pylucas.monitor.answers import read_answers
from pylucas.monitor.history.records import result_id
from pylucas.primenet import turns
from pylucas.primenet.config import ClientConfig
from pylucas.primenet.layouts import LAYOUTS, PROOF_FOLDER
from pylucas.primenet.log import Answer, ClientLog
from pylucas.primenet.program import last_words
from pylucas.settings.table import Settings
from pylucas.work import results
from pylucas.work.known_primes import is_trial

READ_BYTES = 16 * MB
"""Of the end of a results file. That is some 15,000 PRP results."""
WAITING_SECONDS = 3 * 3600
"""A result that has waited this long is trouble. The client sends once an hour."""
NOT_SENT = "# not sent: "
"""In the client's list of sent results, it marks a line that is there only so that the client leaves it alone."""
State = Literal["sent", "rejected", "waiting", "by hand", "trial"]
"""`by hand` is a real result that the client will never send, such as one in a file that it does not read."""


@dataclass(frozen=True)
class Delivery:
    """One result. Its state is None where no client serves the folder."""

    results_file: Path
    line: str
    fields: dict[str, Any]
    time: float | None
    """As the line gives it. CUDALucas's text gives none."""
    state: State | None = None
    credit: float | None = None
    """In GHz-days."""
    reason: str | None = None
    """PrimeNet's words for a rejection."""

    def age(self) -> float:
        """A line without a time is at least as old as its file. Raises OSError if that has gone."""
        return time.time() - (self.time or self.results_file.stat().st_mtime)


@dataclass(frozen=True)
class Outbox:
    """All of a folder's results, oldest first in each file, and the proofs that are still to be uploaded."""

    results: list[Delivery]
    proofs: list[Path]
    config: ClientConfig | None
    last_check_in: float | None = None

    def having(self, *states: State | None) -> list[Delivery]:
        return [result for result in self.results if result.state in states]

    @property
    def answers(self) -> dict[str, Answer]:
        return {result_id(each.fields): Answer(each.credit, each.reason) for each in self.having("sent", "rejected")}


def read_outbox(folder: Path, settings: Settings, in_use: Sequence[Path] = (), is_brief: bool = False) -> Outbox:
    """It reads the results files `in_use`, the settings' one, and those of every other layout and worker.

    With `is_brief`, only the last results are read where no client serves the folder, as there is nothing to count.
    """
    config = ClientConfig.serving(folder)
    log = config and ClientLog(config.log_path)
    sent = {line for path in folder.glob("results_sent*.txt") for line in last_lines(path, 2 * READ_BYTES)}
    withheld = {line.removeprefix(NOT_SENT) for line in sent if line.startswith(NOT_SENT)}
    sent -= withheld
    kept = read_answers(folder) if config else {}
    found: list[Delivery] = []
    ours = folder / settings.results_path
    theirs = [folder / path for path in config.results_files] if config else []
    patterns = (each.results_file.format("[0-9]" * digits) for each in LAYOUTS for digits in (1, 2))
    earlier = [path for pattern in dict.fromkeys(patterns) for path in sorted(folder.glob(pattern))]
    oldest_first = reversed(dict.fromkeys(reversed([*earlier, *theirs, *in_use, ours])))
    by_file = {path: last_lines(path, MAX_LINE if is_brief and not config else READ_BYTES) for path in oldest_first}
    last_file = {line: path for path, lines in by_file.items() for line in lines}  # some are copied for the client
    read_by_client = {line for path in theirs or [*in_use, ours] for line in by_file[path]} - withheld
    for path, lines in by_file.items():
        for line in lines:
            if path == last_file[line] and isinstance((fields := results.fields_of(line)).get("exponent"), int):
                answer = log.answer_to(fields, kept.get(result_id(fields))) if log and line in sent else None
                state = _state(line, fields, answer, line in sent, line in read_by_client) if log else {}
                found.append(Delivery(path, line, fields, _time_of(fields), **state))
    if not config or not log:
        return Outbox(found, [], None)
    # The client notes the time in its settings even when the server has not answered, so its log is the better witness.
    check_in = log.last_check_in if log.has_tried_check_in else config.number("LastEndDatesSent", "Internals")
    return Outbox(found, sorted((folder / PROOF_FOLDER).glob("*.proof")), config, check_in)


def is_client_running(folder: Path, settings: Settings, config: ClientConfig) -> bool:
    """The claim shows one on another machine too."""
    return name_is_claimed(folder, turns.RUNNING) or bool(
        turns.running_clients(config.path.parent, settings.primenet_client)
    )


def client_record(folder: Path, settings: Settings, outbox: Outbox, is_queue_served: bool) -> dict[str, Any] | None:
    """The field `primenet` of `status --json`. A client that pylucas should be running, and is not, has died."""
    if outbox.config is None:
        return None
    state = "running"
    if not is_client_running(folder, settings, outbox.config):
        state = "died" if is_queue_served and settings.primenet_client else "stopped"
    counts = Counter(result.state for result in outbox.results)
    return {
        "user": outbox.config.get("username"),
        "client": state,
        "failure": last_words(folder) if state == "died" else None,
        "last_check_in": outbox.last_check_in,
        "leaving": outbox.config.is_leaving,
        "sent": counts["sent"],
        "waiting": counts["waiting"],
        "rejected": counts["rejected"],
        "by_hand": counts["by hand"],
        "credit": math.fsum(result.credit or 0 for result in outbox.results),
        "proofs": [path.name for path in outbox.proofs],
    }


def state_text(state: State | None, credit: float | None, reason: str | None) -> str:
    match state:
        case "sent" if credit is not None:
            return f"sent, {credit:g} GHz-days"
        case "rejected":
            return f"REJECTED ({reason})"
        case "by hand":
            return "NOT SENT: send it by hand"
        case "trial":
            return "a trial, not for GIMPS"
    return state or ""


def _state(line: str, fields: dict[str, Any], answer: Answer | None, is_listed: bool, is_read: bool) -> dict[str, Any]:
    """The client lists the results that PrimeNet has refused among those that it has sent."""
    is_sendable = results.will_be_sent(line)
    if answer:
        return {"state": "rejected" if answer.refusal else "sent", "credit": answer.credit, "reason": answer.refusal}
    if is_trial(fields["exponent"], fields.get("aid")):
        return {"state": "trial"}
    if is_listed and verdicts.sort_of_prime(fields) == "new":  # the client can be set to list a huge one unsent
        return {"state": "by hand"}
    if is_listed or (is_sendable and is_read):
        return {"state": "sent" if is_listed else "waiting"}
    if "pylucas" not in line:  # it is from before a takeover
        return {}
    return {"state": "by hand" if fields.get("aid") or is_sendable else "trial"}


def _time_of(fields: dict[str, Any]) -> float | None:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(f"{fields.get('timestamp')}Z").timestamp()
    return None
