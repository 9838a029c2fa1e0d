"""`pylucas service`: register the task and prepare its folder, or remove the task."""

import getpass
import os
import re
import subprocess
import sys
from pathlib import Path

from pylucas.base.errors import RunError, UsageError, explain
from pylucas.cli.control import stop
from pylucas.cli.init import prepare_for_service
from pylucas.cli.parsing import Parser, checked
from pylucas.cli.scheduler import installed, task
from pylucas.disk import atomic
from pylucas.disk.claims import name_is_claimed
from pylucas.monitor.request_files import SUPERVISOR
from pylucas.settings import values

assert sys.platform == "win32"

DEFAULT_FOLDER = "pylucas-work"
_OUR_TASK = re.compile(r'^"\\(pylucas(?:-[0-9]+|-(?:GPU|MIG)-[0-9a-f-]+)?)"', re.MULTILINE)


def run(arguments: list[str]) -> None:
    options = _parser().parse(arguments)
    try:
        if options.action == "uninstall":
            _uninstall()
        else:
            _install(Path(os.path.realpath(options.folder or Path.home() / DEFAULT_FOLDER)), options.devices)
    except OSError as error:
        raise RunError(f"Could not {options.action} the service: {explain(error)}.") from error


def _install(folder: Path, devices: list[str]) -> None:
    if len(devices) > 1 and any(map(values.names_several, devices)):
        raise UsageError("Name all the cards with one -d, as in `-d 0,1,2`.")
    flags = {"pylucas" if values.names_several(each) else f"pylucas-{each}": ["-d", each] for each in devices}
    flags = flags or {"pylucas": []}
    definitions = {name: task.definition(folder, _account(), words) for name, words in flags.items()}
    prepare_for_service(folder)
    for name, definition in definitions.items():
        _register(name, definition)
        print(f"Registered the task {name}, which starts whenever you log on.")
    if not folder.is_relative_to(os.path.realpath(Path.home())):
        print(f"{folder} is outside your own folder. Whoever may edit its ini can run commands as you, with OnEvent.")
    print("To start now:", *(f"  schtasks /Run /TN {name}" for name in flags), sep="\n")
    print("To save and stop:\n  pylucas stop")


def _parser() -> Parser:
    parser = Parser(
        "service",
        "install registers a task that runs pylucas while you are logged on. uninstall ends and removes it.\n"
        "Neither overwrites or deletes settings or work.",
    )
    parser.add_argument("action", choices=["install", "uninstall"])
    parser.add_argument(
        "--folder",
        type=checked(values.folder),
        help=f"where settings, work and results live (default: {DEFAULT_FOLDER} in your own folder)",
    )
    parser.add_argument(
        "-d",
        dest="devices",
        metavar="N",
        type=checked(values.devices),
        action="append",
        default=[],
        help="use this card, or 0,1, or all (default: as the ini says); each further -d N makes another task",
    )
    parser.add_argument("--user", action="store_true", help="accepted, and not needed: the task is always your own")
    return parser


def _account() -> str:
    user = os.environ.get("USERNAME") or getpass.getuser()
    return f"{domain}\\{user}" if (domain := os.environ.get("USERDOMAIN")) else user


def _register(name: str, definition: bytes) -> None:
    atomic.make_folder(installed.COPIES)
    (file := installed.copy_of(name).with_suffix(".new")).write_bytes(definition)
    try:
        _schtasks_or_fail(name, "/Create", "/F", "/TN", name, "/XML", str(file))
        atomic.rename(file, installed.copy_of(name))
    finally:
        atomic.delete(file)


def _uninstall() -> None:
    """Ending a task kills only the supervisor, and does not wait until pylucas has saved. So that is stopped first."""
    listing = _schtasks("/Query", "/FO", "CSV", "/NH").stdout.decode("oem", "replace")
    listed, known, folders = _OUR_TASK.findall(listing), installed.tasks(), installed.folders()
    for folder in folders:
        if name_is_claimed(folder, SUPERVISOR):
            stop.run([str(folder)])
    for name in sorted({*listed, *known}):
        _schtasks("/End", "/TN", name)
        if name in listed or _schtasks("/Query", "/TN", name).returncode == 0:  # or else the user has deleted it
            _schtasks_or_fail(name, "/Delete", "/F", "/TN", name)
        atomic.delete(installed.copy_of(name))
        print(f"Removed the task {name}.")
    for folder in dict.fromkeys(folders):
        print(f"Kept {folder}, with your settings, work and results.")
    if not listed and not known:
        print("No service is installed.")


def _schtasks_or_fail(name: str, *words: str) -> None:
    if (done := _schtasks(*words)).returncode:
        answer = " ".join((done.stderr or done.stdout).decode("oem", "replace").split()).rstrip(".")
        raise RunError(f"The Task Scheduler refused the task {name}: {answer or f'status {done.returncode}'}.")


def _schtasks(*words: str) -> subprocess.CompletedProcess[bytes]:
    # By its full name, or Windows would look in the current folder first.
    program = Path(os.environ["SYSTEMROOT"], "System32", "schtasks.exe")
    return subprocess.run([str(program), *words], stdin=subprocess.DEVNULL, capture_output=True)
