"""`pylucas add`: check work lines, and append them to the work file."""

import errno
import os
from contextlib import suppress
from pathlib import Path

from pylucas import system
from pylucas.base.errors import BusyError, RunError, UsageError, explain
from pylucas.cli.folders import FOLDER_HELP, folder_to_change, refusal
from pylucas.cli.parsing import Parser, checked
from pylucas.disk import atomic
from pylucas.disk.gimps_lock import locked
from pylucas.disk.rewrite import MAX_WORK_FILE
from pylucas.disk.text import BLANKS, MB, decode, lines, quote, read_limited, recode
from pylucas.monitor.document import read_settings
from pylucas.monitor.status import running_statuses
from pylucas.primenet.config import ClientConfig
from pylucas.settings import values
from pylucas.terminal.console import say
from pylucas.work.kind import Assignment
from pylucas.work.kinds.table import meaning_of
from pylucas.work.plain_lines import made_plain
from pylucas.work.work_file import listed_work

LOCK_SECONDS = 5.0


def run(arguments: list[str]) -> None:
    parser = Parser("add", "Checks work lines and puts them at the end of the queue. If one is wrong, none is added.")
    parser.add_argument("lines", nargs="+", metavar="LINE", help="such as PRP=86243, or a line from PrimeNet")
    parser.add_argument("--folder", type=checked(values.folder), help=FOLDER_HELP)
    flags = parser.parse(arguments)
    typed = (line.strip(BLANKS) for word in flags.lines for line in lines(values.printable(word)))
    if not (work := {_checked(line): line for line in typed if line}):
        parser.error("the line is empty")
    folder = folder_to_change(flags.folder)
    path, queued = _work_file(folder), []
    with suppress(OSError):
        queued = listed_work(path)
    new = [line for assignment, line in work.items() if assignment not in queued]
    try:
        target = _queue(path, _as_written(new, folder)) if new else path
    except PermissionError as error:
        raise refusal(error, path.parent) from None
    except OSError as error:
        raise RunError(f"Nothing was added: {explain(error)}.") from None
    for line in work.values():
        say(f"Added {line} to {target}" if line in new else f"{line} is in {path} already.")
    if not running_statuses(folder):
        say("pylucas is not running there, so the work waits for its next start.")


def _checked(line: str) -> Assignment:
    if isinstance(meaning := meaning_of(line), Assignment):
        return meaning
    raise UsageError(f"{quote(line)}: {meaning or 'it names no work'}. Nothing was added.")


def _work_file(folder: Path) -> Path:
    """The ini's, unless only others are being read, as after `pylucas WORKFILE`."""
    named = folder / read_settings(folder).work_path
    in_use = [Path(status.work_file) for status in running_statuses(folder) if status.work_file]
    return named if named in in_use or not in_use else in_use[0]


def _as_written(new: list[str], folder: Path) -> list[str]:
    """AutoPrimeNet may read the lines before pylucas does, and would then ask for a key for a trial."""
    if not ClientConfig.serving(folder):
        return new
    return lines(made_plain("".join(f"{line}\n" for line in new).encode()).decode())[:-1]


def _queue(path: Path, new: list[str]) -> Path:
    """If the work file is locked or closed to us, the lines go to its .add file. Return the file that has them."""
    try:
        _append(path, new)
    except (BusyError, PermissionError):
        _append(path := path.with_suffix(".add"), new)
    return path


def _append(path: Path, new: list[str]) -> None:
    """With the lock held, neither pylucas nor AutoPrimeNet replaces the file meanwhile, even from another machine."""
    with locked(path, LOCK_SECONDS):
        if not os.path.lexists(path):
            atomic.append(path, b"")
            system.copy_access(path.parent, path)  # the service may run as another user
        text = decode(old := read_limited(path, MAX_WORK_FILE))
        ending = "\r\n" if "\r\n" in text else "\n"
        data = recode((ending * bool(lines(text)[-1]) + "".join(line + ending for line in new)).encode(), like=old)
        if len(old) + len(data) > MAX_WORK_FILE:
            raise OSError(errno.EFBIG, f"It would pass the limit of {MAX_WORK_FILE // MB} MB", str(path))
        atomic.append(path, data)
