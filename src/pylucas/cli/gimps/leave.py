"""`pylucas leave`: take no more work from GIMPS, and see that all which was done has arrived."""

import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from pylucas import system
from pylucas.base.errors import BusyError, RunError, UsageError, explain
from pylucas.cli.folders import FOLDER_HELP, default_folder
from pylucas.cli.parsing import Parser, checked
from pylucas.monitor import primes, verdicts
from pylucas.monitor.delivery import state_text
from pylucas.monitor.document import read_ini, read_settings, skipped_records, whole_outbox
from pylucas.monitor.skipped import other_layout_of_client
from pylucas.monitor.status import read_statuses, running_statuses
from pylucas.primenet import turns
from pylucas.primenet.config import ClientConfig
from pylucas.primenet.program import Client, find_client
from pylucas.service.ignored_work import is_in_use
from pylucas.service.output.journal import unfinished
from pylucas.settings import values
from pylucas.work.inbox import Inbox, new_work
from pylucas.work.kind import Assignment
from pylucas.work.work_file import SETTLE_SECONDS, WorkFile, listed_work

POLL_SECONDS = 0.5
_IDLE_SECONDS = 15
"""Instances that stay idle for this long cannot do the lines that are left."""
_KEY = re.compile(r"\b[0-9A-Fa-f]{32}\b")


def run(arguments: list[str]) -> None:
    parser = Parser(
        "leave",
        "Takes no more work from PrimeNet, finishes what is queued, and sends the results and proofs.\n"
        "It ends with status 0 only if nothing is left, so that the machine can be deleted. `pylucas join` undoes it.",
    )
    parser.add_argument("--now", action="store_true", help="give the assignments back, and do not finish them")
    parser.add_argument("folder", nargs="?", type=checked(values.folder), metavar="FOLDER", help=FOLDER_HELP)
    flags = parser.parse(arguments)
    folder = (flags.folder or default_folder()).absolute()
    if not ClientConfig(folder).is_registered:
        raise UsageError(f"{folder} has not joined GIMPS. For another folder, use `pylucas leave FOLDER`.")
    if (path := read_settings(folder).primenet_client or find_client(folder)) is None:
        raise UsageError(f"AutoPrimeNet was not found. Name it with PrimeNetClient in the ini of {folder}.")
    client = Client(path, folder, system.owner_rights(folder))
    with _turn(client):
        client.run({"--no-more-work": True})
        print("No more work will be taken from PrimeNet.")
        _gather_lines(folder)
        if flags.now:
            _give_back(client)
    if not flags.now:
        _finish_queue(folder)
    with _turn(client):
        print("Sending the results and proofs")
        client.run({"--upload-proofs": True})
    if left := list(_what_is_left(folder, flags.now)):
        listing = "".join(f"\n  {text}" for text in left)
        advice = f"Run this command again later. What PrimeNet has said is in {ClientConfig(folder).log_path}."
        raise RunError(f"Do not delete {folder} yet.{listing}\n{advice}")
    print("All results and proofs have been sent, and no assignment is left.")


@contextmanager
def _turn(client: Client) -> Iterator[None]:
    """A client that the user runs may go on meanwhile, as our commands do not disturb it. Its locks are left alone."""
    try:
        with turns.own_turn(client.folder):
            if not turns.running_clients(client.folder, client.path):
                turns.clear_locks(client.folder)
            yield
    except PermissionError as error:
        raise UsageError(f"{explain(error)}. Run `pylucas leave` as the folder's owner, or with sudo.") from None


def _gather_lines(folder: Path) -> None:
    """Bring in what was appended to worktodo.txt or left in an .add file, and is not yet in the work file."""
    settings, deadline = read_settings(folder), time.monotonic() + 2 * SETTLE_SECONDS
    typed, path = folder / settings.work_file, folder / settings.work_path
    has_inbox = settings.inbox_in(folder) and not (is_in_use(folder, typed) or other_layout_of_client(folder, settings))
    with closing(WorkFile(path, print)) as file, closing(Inbox(typed, print)) as inbox:
        while time.monotonic() < deadline:
            with suppress(BusyError):
                file.merge()
                if not ((has_inbox and inbox.move_new_lines(file)) or file.is_merging):
                    break
            time.sleep(POLL_SECONDS)


def _queued(folder: Path) -> list[Assignment]:
    """For any card. The lines that are on their way to a work file are read first, so that none slips past."""
    by_card = read_ini(folder).settings_of_all_cards
    inboxes = dict.fromkeys(filter(None, (each.inbox_in(folder) for each in by_card)))
    found = [line for inbox in inboxes for line in new_work(inbox)]
    in_use = [Path(status.work_file) for status in running_statuses(folder) if status.work_file]
    for path in dict.fromkeys([*(folder / each.work_path for each in by_card), *in_use]):
        found += _listed(path.with_suffix(".add")) + _listed(path)
    return list(dict.fromkeys(found))


def _listed(path: Path) -> list[Assignment]:
    with suppress(FileNotFoundError):
        return listed_work(path)
    return []


def _known_to_client(folder: Path) -> list[Assignment]:
    config = ClientConfig(folder)
    paths = config.worker_files if "prpll" in config.modes else [read_settings(folder).work_path]
    return [line for path in paths for line in _listed(folder / path)]


def _give_back(client: Client) -> None:
    """`--unreserve-all` is quicker, but would delete the user's own lines, and give up work that has its result."""
    lines, finishing = _known_to_client(client.folder), unfinished(client.folder)
    assigned = [line for line in lines if line.key and line.exponent not in finishing]
    if assigned:
        print(f"Giving back {len(assigned)} assignment{'s' * (len(assigned) > 1)}")
    if assigned and assigned == lines:
        client.run({"--unreserve-all": True})
    elif assigned:
        client.run({"--report-results": True})
        for line in assigned:
            client.run({"--unreserve": line.exponent})


def _finish_queue(folder: Path) -> None:
    """Wait for the instances that run, or else run one."""
    if not _queued(folder) and not unfinished(folder):
        return
    if not running_statuses(folder):
        if system.owner_rights(folder):  # it would run the programs that the ini names with root's rights
            raise UsageError(
                f"{folder} has work left, and pylucas is not running. Start it as the folder's owner or as the "
                "service, and run `pylucas leave` again; or give the work back with --now."
            )
        print("pylucas is not running, so it is started here to finish the queue.")
        with subprocess.Popen([sys.executable, "-P", "-m", "pylucas", "--exit-when-idle"], cwd=folder) as process:
            try:
                process.wait()
            finally:  # after Ctrl-C it is saving its test
                process.wait()
        return
    print("Waiting for the queue to be finished; `pylucas status` shows how far it is. Ctrl-C ends only the waiting.")
    for status in read_statuses(folder):
        if status.pause:
            print(f"Just now, {status.name} is paused {status.pause.text}.")
    busy_at = time.monotonic()
    while (_queued(folder) or unfinished(folder)) and time.monotonic() - busy_at < _IDLE_SECONDS:
        time.sleep(POLL_SECONDS)
        if any(status.state != "idle" for status in running_statuses(folder)):
            busy_at = time.monotonic()


def _what_is_left(folder: Path, is_giving_back: bool) -> Iterator[str]:
    """It looks at the queue, the journals and the results in that order, so work that moves on meanwhile is seen."""
    settings, known = read_settings(folder), _known_to_client(folder)
    for line in _queued(folder):
        if not is_giving_back:
            yield f"M{line.exponent} is not finished."
        elif line.key:
            advice = "" if line in known else f" The client sees its line only if that is in {settings.work_path}."
            yield f"M{line.exponent} is not given back.{advice}"
    for skipped in skipped_records(folder, settings, ()):
        if _KEY.search(skipped["line"]):
            place = f"{Path(skipped['file']).name}, line {skipped['line_number']}"
            yield f"{place} has an assignment that is not being done. {skipped['reason']}"
    for exponent in unfinished(folder):
        yield f"The result of M{exponent} is not yet complete. Run `pylucas leave` without --now."
    outbox = whole_outbox(folder)
    yield from (f"{verdicts.describe(result.fields)}: not sent." for result in outbox.having("waiting"))
    yield from (f"The proof {proof.name} is not uploaded." for proof in outbox.proofs)
    for result in (given_up := outbox.having("rejected", "by hand")):
        state = state_text(result.state, None, result.reason)
        yield f"{verdicts.describe(result.fields)}, in {result.results_file.name}: {state}."
    if given_up:
        yield (
            "The client does no more for such a result. Paste its line into mersenne.org/manual_result or keep a copy, "
            "and then delete the line."
        )
    for prime in primes.not_dealt_with(folder):
        if prime.sort == "new":
            yield f"You may have found a NEW PRIME, and its verifiers need this folder. Read {prime.file_name}."
