"""Carrying a folder's work and results over to the layout in which it joins GIMPS, and keeping its trials back."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pylucas.base.errors import UsageError
from pylucas.disk import atomic
from pylucas.disk.gimps_lock import locked
from pylucas.disk.rewrite import rewrite
from pylucas.disk.text import BLANKS, decode, last_lines, lines, quote, recode
from pylucas.monitor.delivery import NOT_SENT, READ_BYTES, Delivery
from pylucas.monitor.document import whole_outbox
from pylucas.monitor.status import Status, running_statuses
from pylucas.primenet.config import ClientConfig
from pylucas.primenet.layouts import TRIAL_PROOF_FOLDER, of_worker
from pylucas.settings.table import Settings
from pylucas.work import inbox, results
from pylucas.work.kind import Assignment
from pylucas.work.kinds.table import meaning_of
from pylucas.work.known_primes import is_trial
from pylucas.work.plain_lines import garbled_lines, made_plain
from pylucas.work.work_file import listed_work

_WAIT_SECONDS = 10


def check_work_files(folder: Path, before: Settings, after: Settings) -> None:
    """Refuse a file that could not be turned into the client's UTF-8 without loss."""
    for name in after.work_path, *_sources(folder, before):
        for path in filter(Path.is_file, [folder / name, (folder / name).with_suffix(".add")]):
            if numbers := garbled_lines(path.read_bytes()):
                raise UsageError(
                    f"{path}, line {numbers[0]}: the file is UTF-16, but this line seems to have been added as plain "
                    "text. Type it again, save the file as UTF-8, and join again."
                )


def _sources(folder: Path, before: Settings) -> list[Path]:
    """The work file until now, and those of the client's workers."""
    config = ClientConfig(folder)
    return [before.work_path, *(config.worker_files if config.is_registered else ())]


def keep_back(folder: Path, after: Settings) -> list[Delivery]:
    """Before the client changes its mode, hide the possible trials that it would then find. Return what it owes."""
    outbox, path = whole_outbox(folder), folder / after.results_path
    unsent = (each for each in outbox.having(None, "by hand") if each.results_file == path)
    _list_as_done(folder, after, [each.line for each in unsent if _may_be_trial(each)], is_sent=False)
    return outbox.having("waiting")


def carry_over(folder: Path, before: Settings, after: Settings, unsent: list[Delivery]) -> None:
    """The ini has the new layout by now, and no client runs. `unsent` is what the client had yet to send before.

    All cards share one work file, so a client that had several workers is left with one.
    """
    deadline = time.monotonic() + _WAIT_SECONDS
    # An instance that still had the old layout could move lines back, or write a result to the old file.
    while time.monotonic() < deadline and on_other_work_file(folder, after):
        time.sleep(0.1)
    _carry_lines(folder, _sources(folder, before), after)
    _carry_results(folder, after, unsent)
    ClientConfig(folder).change({"NumWorkers": None})


def on_other_work_file(folder: Path, settings: Settings) -> list[Status]:
    """The running instances whose work file is not that of these settings."""
    name = settings.work_path.name
    return [each for each in running_statuses(folder) if each.work_file and Path(each.work_file).name != name]


def _carry_lines(folder: Path, sources: list[Path], settings: Settings) -> None:
    """The first of `sources` was the work file until now."""
    new, stock = folder / settings.work_path, folder / settings.work_file
    _edit(new, _as_utf_8)
    if folder / sources[0] != new == stock and (old_lines := inbox.old_lines(stock)):
        _edit(new, lambda data: _commented_out(data, lambda work: work.line.strip(BLANKS) in old_lines))
    for source in sources:
        for old in folder / source, (folder / source).with_suffix(".add"):
            with suppress(FileNotFoundError):
                _move_lines(old, new)
    for work in filter(_is_trial, listed_work(new)):
        print(f"{quote(work.line)} is a trial, so it becomes a comment in {new.name}")
    _edit(new, lambda data: made_plain(_commented_out(_as_utf_8(data), _is_trial)))
    if new != stock:
        inbox.note_old_lines(stock)


def _move_lines(old: Path, new: Path) -> None:
    """Each line is in the new file before it leaves the old one."""
    if old != new and (moved := old.read_bytes()):
        _edit(new, lambda data: _as_utf_8(data) + _as_utf_8(moved))
        _edit(old, lambda data: data.removeprefix(moved))
        print(f"Moved the lines of {old.name} to {new.name}")


def _edit(path: Path, edit: Callable[[bytes], bytes]) -> None:
    if edit(data := path.read_bytes()) != data:
        with locked(path, wait=_WAIT_SECONDS):
            rewrite(path, edit)


def _as_utf_8(data: bytes) -> bytes:
    """With an ending to the last line."""
    data = recode(data, like=b"")
    return data + b"\n" * bool(lines(decode(data))[-1])


def _is_trial(work: Assignment) -> bool:
    """The client would count it as a week's work, and so ask for none."""
    return is_trial(work.exponent, work.key)


def _commented_out(data: bytes, is_meant: Callable[[Assignment], bool]) -> bytes:
    texts = lines(decode(data, "surrogateescape"))
    marked = [
        f"# {text}" if isinstance(work := meaning_of(text), Assignment) and is_meant(work) else text for text in texts
    ]
    return data if marked == texts else "\n".join(marked).encode(errors="surrogateescape")


def _may_be_trial(result: Delivery) -> bool:
    """CUDALucas's line of text does not tell, unless it has a key. So the user decides whether to send it."""
    return not result.fields.get("aid") and not result.line.startswith("{")


def _list_as_done(folder: Path, settings: Settings, done: list[str], is_sent: bool = True) -> None:
    """The client takes a line in its list of sent results for done, and has a list of its own in some modes."""
    sent = folder / of_worker(settings.layout.sent_file, settings.work_path)
    listed = set(last_lines(sent, 2 * READ_BYTES))
    if new := [line for line in done if line not in listed and results.will_be_sent(line)]:
        text = "".join(f"{line}\n" if is_sent else f"{NOT_SENT}{line}\n{line}\n" for line in new)
        atomic.append(sent, b"")
        _edit(sent, lambda data: _as_utf_8(data) + text.encode())


def _carry_results(folder: Path, settings: Settings, unsent: list[Delivery]) -> None:
    outbox, path = whole_outbox(folder), folder / settings.results_path
    present = {result.line: result.state for result in outbox.results if result.results_file == path}
    real = [each for each in outbox.having("by hand") if not _may_be_trial(each)]
    for line in dict.fromkeys(result.line for result in (*unsent, *outbox.having("waiting"), *real)):
        if results.will_be_sent(line) and line not in present:
            with locked(path, wait=_WAIT_SECONDS):
                results.append_once(path, line, results.end_of_results(path), ())
    _list_as_done(folder, settings, [line for line, state in present.items() if state != "waiting"])
    wanted = {result.fields["exponent"] for result in outbox.results if result.state != "trial"}
    trials = {str(result.fields["exponent"]) for result in outbox.results if result.fields["exponent"] not in wanted}
    for proof in outbox.proofs:
        if proof.name.partition("-")[0] in trials:
            atomic.move(proof, folder / TRIAL_PROOF_FOLDER / proof.name)
            print(f"Moved {proof.name}, the proof of a trial, to {TRIAL_PROOF_FOLDER}")
