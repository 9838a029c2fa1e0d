"""`pylucas service`: write the systemd units and prepare their folder, or remove them. No edit of a user is lost."""

import os
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import platformdirs

from pylucas.base.errors import RunError, UsageError, explain
from pylucas.cli.init import prepare_for_service
from pylucas.cli.parsing import Parser, checked
from pylucas.cli.systemd import accounts, installed, units
from pylucas.disk import atomic
from pylucas.primenet.layouts import LAYOUTS
from pylucas.settings import values
from pylucas.settings.table import DEFAULT_INI, Settings

assert sys.platform != "win32"

SYSTEM_FOLDER = Path("/var/lib/pylucas")
_EDITED_FILES = (DEFAULT_INI, *dict.fromkeys(Settings(layout=layout).work_path for layout in LAYOUTS))


def run(arguments: list[str]) -> None:
    options = _parser().parse(arguments)
    try:
        if options.action == "uninstall":
            _uninstall(options.user)
        elif options.user:
            _install_for_user(options.folder or platformdirs.user_state_path("pylucas"))
        else:
            _install_for_system(options.folder or SYSTEM_FOLDER, options.account)
    except OSError as error:
        raise RunError(f"Could not {options.action} the service: {explain(error)}.") from error


def _parser() -> Parser:
    parser = Parser(
        "service",
        "install writes the systemd units and prepares their folder. uninstall stops and removes the units.\n"
        "Neither overwrites or deletes settings or work.",
    )
    parser.add_argument("action", choices=["install", "uninstall"])
    parser.add_argument(
        "--folder",
        type=checked(lambda text: Path(os.path.realpath(values.folder(text)))),
        help=f"where settings, work and results live (default: {SYSTEM_FOLDER}; with --user, ~/.local/state/pylucas)",
    )
    owner = parser.add_mutually_exclusive_group()
    owner.add_argument("--user", action="store_true", help="for your own account, without root")
    owner.add_argument(
        "--account",
        metavar="NAME",
        help="who runs the service (default: the folder's owner, else whoever called sudo, else a new account pylucas)",
    )
    return parser


def _install_for_user(folder: Path) -> None:
    namespaces = _succeeds("unshare", "--user", "--map-root-user", "--mount", "true")
    texts = {name: units.user_unit(name, folder, namespaces) for name in units.NAMES}
    prepare_for_service(folder)
    _guard_ini(folder / DEFAULT_INI, os.geteuid())
    _write_units(installed.user_units(), texts)
    if not namespaces:
        print("This account may not create user namespaces, so the units leave out the file-system sandbox.")
    _announce("systemctl --user", _reload("systemctl", "--user"))
    print("To keep it running while you are logged out:\n  loginctl enable-linger")


def _install_for_system(folder: Path, name: str | None) -> None:
    if os.geteuid() != 0:
        raise UsageError("Installing for the system takes root: use sudo, or add --user to install for yourself.")
    name = name or accounts.default_account(folder)
    texts = {unit: units.system_unit(unit, folder, name) for unit in units.NAMES}
    edited = [folder / file for file in _EDITED_FILES]
    if folder.is_dir() and folder.stat().st_uid == 0 and any(folder.iterdir()) and not any(map(Path.exists, edited)):
        raise UsageError(f"{folder} belongs to root and holds other files: give --folder an empty or a pylucas folder.")
    account = accounts.ensure_account(name, folder)
    prepare_for_service(folder)
    accounts.hand_over([folder, *filter(Path.exists, edited)], account)
    _guard_ini(folder / DEFAULT_INI, account.pw_uid)
    _write_units(installed.SYSTEM_UNITS, texts)

    print(f"The service runs as {name}.")
    if any(path.lstat().st_uid != account.pw_uid for path in folder.iterdir()):
        print("Some files in the folder belong to another account. Hand them over:")
        print(f"  sudo chown -R {name}: {shlex.quote(str(folder))}")
    if name == accounts.SERVICE_ACCOUNT:
        print(f"To let a user add work, from their next login:\n  sudo usermod -aG {name} USER")
    _announce("sudo systemctl", _reload("systemctl"))


def _guard_ini(ini: Path, owner: int) -> None:
    with suppress(PermissionError):  # the files are another account's, which the warning below says
        if accounts.keep_to_owner(ini):
            print(f"Only its owner and root may now change {ini}, since its key OnEvent runs a command.")
    for path in accounts.open_to_others(ini, owner):
        print(f"Warning: another account can change {path}, and so make the service run a command through OnEvent.")


def _write_units(destination: Path, texts: dict[str, str]) -> None:
    destination.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        path = destination / name
        if path.is_file():
            if path.read_bytes() == text.encode():
                print(f"Kept {path}")
                continue
            print(f"Moved the previous {name} to {installed.set_aside(path)}")
        atomic.write_atomically(path, text.encode())
        print(f"Wrote {path}")


def _reload(*systemctl: str) -> bool:
    """The client's unit runs on while pylucas restarts, and so would keep the old program and the old folder."""
    return _succeeds(*systemctl, "daemon-reload") and _succeeds(*systemctl, "try-restart", units.CLIENT)


def _announce(systemctl: str, reloaded: bool) -> None:
    if not reloaded:
        print(f"systemd did not answer. Once it runs:\n  {systemctl} daemon-reload")
    print(f"To start it now and at every boot:\n  {systemctl} enable --now pylucas")
    print(f"To use every card, set DeviceNumber=all in its {DEFAULT_INI}.")


def _uninstall(for_user: bool) -> None:
    """Without `for_user` it is the system's service, or the user's if there is only that."""
    for_user = for_user or not _units_in(installed.SYSTEM_UNITS)
    place = installed.user_units() if for_user else installed.SYSTEM_UNITS
    if not (paths := _units_in(place)):
        print(f"No service is installed in {place}{' or in the system' * (not _units_in(installed.SYSTEM_UNITS))}.")
        return
    if not for_user and os.geteuid() != 0:
        raise UsageError("Removing the system's service takes root: use sudo, or add --user to remove your own.")
    systemctl = ("systemctl", "--user") if for_user else ("systemctl",)
    patterns = [path.name.replace("@", "@*") for path in paths]
    is_stopped = _succeeds(*systemctl, "stop", *patterns)  # it returns once they have saved
    folder, account = (installed.value_in(place, key) for key in ("WorkingDirectory", "User"))
    for link in [link for pattern in patterns for link in place.glob(f"*.wants/{pattern}")]:
        link.unlink()  # as `systemctl disable` does, and also where systemd does not answer
    for path in paths:
        if folder and _is_as_written(path, Path(folder), account):
            path.unlink()
            print(f"Removed {path}")
        else:
            print(f"Moved {path.name}, which may hold your changes, to {installed.set_aside(path)}")
    _succeeds(*systemctl, "daemon-reload")
    if not is_stopped:
        print("systemd did not answer. If pylucas still runs, end it with `pylucas stop` in its folder.")
    if folder:
        print(f"Kept {folder}, with your settings, work and results.")


def _units_in(place: Path) -> list[Path]:
    """A unit for AutoPrimeNet that is there by itself is not ours."""
    paths = [place / name for name in units.NAMES if os.path.lexists(place / name)]
    return paths if any(path.name.startswith("pylucas") for path in paths) else []


def _is_as_written(path: Path, folder: Path, account: str | None) -> bool:
    with suppress(OSError, UsageError):
        texts = [units.user_unit(path.name, folder, namespaces) for namespaces in (False, True)]
        return path.read_bytes() in map(str.encode, [*texts, units.system_unit(path.name, folder, account or "")])
    return False


def _succeeds(*command: str) -> bool:
    """The program need not be installed."""
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False
