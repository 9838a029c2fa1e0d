"""`pylucas stop`."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from pylucas.base.errors import RunError
from pylucas.cli.control.instances import Target
from pylucas.cli.entry import SUBCOMMANDS
from pylucas.cli.folders import has_service
from pylucas.disk.claims import name_is_claimed
from pylucas.monitor.request_files import SUPERVISOR, ask_stop
from pylucas.monitor.status import Status, read_statuses
from pylucas.terminal.console import say

_START_SECONDS = 25
"""An idle instance writes its status every 10 seconds, and systemd waits as long before it starts one again."""
_POLL_SECONDS = 0.1
_PROGRAMS = ("pylucas", "pylucas.exe", "CUDALucas")


def run(arguments: list[str]) -> None:
    description = "Saves the work and stops pylucas, and returns once that is done. A service then stays stopped."
    target = Target.parse("stop", description, arguments)
    folder, deadline = target.folder, time.monotonic() + _START_SECONDS
    while True:
        # This is asked first, since an instance that finished starting between the two questions would be missed.
        is_coming = time.monotonic() < deadline and _is_about_to_run(folder)
        if (running := target.running()) or name_is_claimed(folder, SUPERVISOR):
            break
        if not is_coming:
            say(f"{target.not_running()}.")
            return
        time.sleep(_POLL_SECONDS)
    target.ask(ask_stop)
    target.wait_for(lambda: list(_lagging(target, running)))
    for status in _latest(folder, running):
        if status.state == "killed" or status.failure:
            raise RunError(f"On {status.title}, pylucas did not stop cleanly. {status.failure or 'It was killed.'}")
    stopped = " and ".join(each.title for each in running) or ("" if target.instances else "pylucas")
    say(f"Saved and stopped {stopped} in {folder}." if stopped else f"{target.not_running()}.")


def _is_about_to_run(folder: Path) -> bool:
    """An instance cannot be asked in its first moments, nor while systemd waits to start it again after a failure."""
    now, statuses = time.time(), read_statuses(folder)
    failed = (each for each in statuses if each.state == "killed" or each.failure)
    if any(now - each.updated < _START_SECONDS for each in failed) and has_service(folder):
        return True
    known = {status.pid for status in statuses}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            is_new = now - process.create_time() < _START_SECONDS and process.pid not in known
            if is_new and _is_service(process.cmdline()) and folder.samefile(process.cwd()):
                return True
    return False


def _is_service(words: list[str]) -> bool:
    """Whether this command line is pylucas with no subcommand."""
    return any(Path(word).name in _PROGRAMS for word in words) and SUBCOMMANDS.keys().isdisjoint(words)


def _lagging(target: Target, asked: list[Status]) -> Iterator[str]:
    """An instance gives up its card a moment after it has said that it stopped. Only then could it be started again."""
    for status in _latest(target.folder, asked):
        if status.running or name_is_claimed(target.folder, status.instance):
            yield status.title
    if target.instances is None and name_is_claimed(target.folder, SUPERVISOR):
        yield "the supervisor"


def _latest(folder: Path, asked: list[Status]) -> list[Status]:
    """The statuses of the same processes, and not of any that have been started since."""
    runs = {(status.instance, status.host, status.pid) for status in asked}
    return [status for status in read_statuses(folder) if (status.instance, status.host, status.pid) in runs]
