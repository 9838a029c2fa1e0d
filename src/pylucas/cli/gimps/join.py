"""`pylucas join`: a folder that gets its work from GIMPS."""

import argparse
import shutil
import sysconfig
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pylucas import __version__, system
from pylucas.base.errors import RunError, UsageError
from pylucas.cli.card.selftest import run_brief_selftest
from pylucas.cli.folders import has_service
from pylucas.cli.gimps import choices, moving
from pylucas.cli.gimps.choices import WORK, Work
from pylucas.cli.init import prepare_folder
from pylucas.cli.parsing import Parser, checked
from pylucas.device import cards
from pylucas.disk import atomic
from pylucas.engine.choose import uses_gpu
from pylucas.monitor.document import read_settings
from pylucas.monitor.status import running_statuses
from pylucas.primenet import turns
from pylucas.primenet.config import MODES, ClientConfig
from pylucas.primenet.layouts import PRPLL
from pylucas.primenet.program import WHERE_TO_GET, Client, Options, find_client
from pylucas.primenet.supply import options_for_cards
from pylucas.settings import values
from pylucas.settings.ini_edit import change_ini
from pylucas.settings.table import DEFAULT_INI, Settings
from pylucas.work.work_file import listed_work

_UNCONFIRMED = (
    "Nobody has confirmed that PrimeNet accepts or trusts results from pylucas.\n"
    "Ask PrimeNet's maintainers, and begin with double checks, whose results are\n"
    "compared with known ones."
)
_STOCK_LIMITS = (15, 1000)
"""What the client itself writes for MaxExponents: for tests, and for trial factoring."""
_ONCE = {"--timeout": 0}


def run(arguments: list[str]) -> None:
    flags = _parser().parse(arguments)
    folder = flags.folder.absolute()
    before, config = read_settings(folder), ClientConfig(folder)
    path = _client_path(flags, folder, before)
    print(f"Using AutoPrimeNet at {path}")
    user, work = _user(flags, config), _work(flags, config)
    after = replace(before, layout=work.layout)
    _check_names(folder, after)
    _check_set_up(folder, before)
    moving.check_work_files(folder, before, after)
    options = {work.layout.client_flag: True, "--username": user, "--workpref": work.preference, **_ONCE}
    _first_client(path, folder, before).require(options)
    if before.primenet_client is None:
        print(_UNCONFIRMED)
        if not flags.yes and not choices.ask("Join all the same? (yes or no)", choices.yes_or_no, "no", "--yes"):
            raise RunError("Nothing was changed.")

    found = _cards(before)
    for settings in [replace(before, device_number=card.uuid) for card in found] or [before]:
        run_brief_selftest(settings)
    prepare_folder(folder)
    with turns.own_turn(folder):
        if others := turns.running_clients(folder, path):
            raise RunError(
                f"Your own AutoPrimeNet is running in {folder} (process {others[0].pid}), and would undo the new "
                "settings. Stop it, and join again. Afterwards you may start it again, or leave that to pylucas."
            )
        turns.clear_locks(folder)
        client = Client(_within_reach(path, folder), folder, system.owner_rights(folder))
        unsent = moving.keep_back(folder, after)
        _prepare_client(client, work)
        atomic.append(folder / after.work_path, b"")  # a running pylucas looks for it as soon as the ini changes
        change_ini(folder / DEFAULT_INI, _ini_values(client, work, before, len(found)))
        moving.carry_over(folder, before, after, unsent)
        _register(client, {**options, **_description(client, found), **options_for_cards(client, len(found))})
    _announce(folder, after)


def _parser() -> Parser:
    parser = Parser(
        "join",
        "Sets a folder up to get its work from GIMPS, and asks for what the flags do not give.\n"
        f"Run it again to change your choices.\n\nkinds of work:\n{_work_table()}",
    )
    path = checked(values.folder)
    parser.add_argument("folder", nargs="?", type=path, default=Path(), metavar="FOLDER", help="default: this one")
    parser.add_argument("--user", type=checked(choices.user_id), metavar="ID", help="at mersenne.org, or ANONYMOUS")
    parser.add_argument("--work", type=checked(choices.work_named), metavar="KIND", help=f"default: {WORK[0].name}")
    parser.add_argument("--client", type=path, metavar="FILE", help="your autoprimenet.py or autoprimenet.exe")
    parser.add_argument("--yes", action="store_true", help="ask nothing, and accept that PrimeNet may refuse results")
    return parser


def _work_table() -> str:
    return "\n".join(f"  {work.name:<17}{work.meaning}" for work in WORK)


def _client_path(flags: argparse.Namespace, folder: Path, settings: Settings) -> Path:
    if flags.client:
        return Path(flags.client).absolute()
    if settings.primenet_client and (folder / settings.primenet_client).is_file():
        return folder / settings.primenet_client
    if path := find_client(folder):
        return path
    advice = f"AutoPrimeNet, the program that talks to PrimeNet, was not found. Get it from\n{WHERE_TO_GET}"
    if flags.yes:
        raise UsageError(f"{advice}, and name it with --client.")
    print(f"{advice}.")
    return choices.ask("The path of your copy", _existing, None, "--client with your copy of AutoPrimeNet")


def _first_client(path: Path, folder: Path, settings: Settings) -> Client:
    """For a look at its options, before there need be a folder. Root runs as root only a client of its own choice."""
    is_in_folder = any(each.resolve().is_relative_to(folder.resolve()) for each in (path, path.parent))
    rights = system.owner_rights(folder) if is_in_folder or path == folder / (settings.primenet_client or "") else {}
    return Client(path, folder if rights else Path(), rights)


def _existing(text: str) -> Path:
    """A path that is dragged into a terminal comes with quotes."""
    path = values.folder(text.strip("\"'"))
    if not path.is_file():
        raise ValueError("there is no such file")
    return path.absolute()


def _user(flags: argparse.Namespace, config: ClientConfig) -> str:
    known = config.get("username")
    if flags.user or (flags.yes and known):
        return str(flags.user or known)
    if flags.yes:
        raise UsageError("Give --user with your user ID at mersenne.org, or ANONYMOUS.")
    return choices.ask("Your user ID at mersenne.org, or ANONYMOUS", choices.user_id, known, "--user")


def _work(flags: argparse.Namespace, config: ClientConfig) -> Work:
    known = next((work for work in WORK if work.preference == config.number("WorkPreference")), WORK[0])
    if flags.work or flags.yes:
        return flags.work or known
    print(_work_table())
    return choices.ask("Which kind of work?", choices.work_named, known.name, "--work")


def _check_names(folder: Path, settings: Settings) -> None:
    stock = Settings(layout=settings.layout)
    if (settings.work_path, settings.results_path) != (stock.work_path, stock.results_path):
        raise UsageError(
            f"AutoPrimeNet will use {stock.work_path} and {stock.results_path}. Give your files those names, take "
            f"WorkFile and ResultsFile out of {folder / DEFAULT_INI}, and join again."
        )


def _check_set_up(folder: Path, settings: Settings) -> None:
    """Refuse where one client with one work file cannot take the place of what the user has."""
    if (config := ClientConfig.serving(folder)) is None:
        return
    if config.folders - {folder.resolve()} or config.path.parent != folder:
        raise UsageError(
            f"{config.path} has AutoPrimeNet serve folders that are named with --dir. Go on running that client "
            "yourself, which needs no `pylucas join`, or join in a new folder."
        )
    if others := moving.on_other_work_file(folder, settings):
        raise UsageError(
            f"{others[0].name} is working on {others[0].work_file}, and after joining all cards share one work file. "
            "Run `pylucas stop`, and join again."
        )


def _cards(settings: Settings) -> list[cards.Card]:
    """All of them, unless the ini has chosen."""
    if not uses_gpu(settings.engine):
        print("No card is in use, and the CPU is too slow for most work of GIMPS.")
        return []
    found = cards.visible_cards()
    if settings.device_number not in (Settings.device_number, "all"):
        found = [cards.find_card(device) for device in settings.device_number.split(",")]
    print(f"Found {', '.join(map(str, found))}")
    return found


def _within_reach(path: Path, folder: Path) -> Path:
    """Another account, or systemd's service, is sure to see only its folder. The latter has a /tmp of its own."""
    if not system.owner_rights(folder) and (system.SERVICE_MANAGER != "systemd" or not has_service(folder)):
        return path
    if path.resolve().is_relative_to(folder.resolve()):
        return path
    atomic.write_atomically(copy := folder / path.name, path.read_bytes())
    copy.chmod(0o755)
    print(f"Copied AutoPrimeNet to {copy}, where the folder's owner can read it")
    return copy


def _ini_values(client: Client, work: Work, before: Settings, count: int) -> dict[str, str]:
    """A client in the folder gets a relative name, so that the folder may move."""
    path = client.path.relative_to(client.folder) if client.path.is_relative_to(client.folder) else client.path
    ini = {"Layout": work.layout.name, "PrimeNetClient": str(path)}
    if count > 1 and before.device_number == Settings.device_number:
        ini["DeviceNumber"] = "all"
    return ini


def _prepare_client(client: Client, work: Work) -> None:
    """Set the client's mode. The old work preference is removed, so that the client sends the server the new one."""
    if ClientConfig(client.folder).is_leaving:
        client.run({"--resume-work": True})
    config = ClientConfig(client.folder)
    config.change({"program": f"pylucas {__version__}"}, "Internals")
    mode = work.layout.client_flag.removeprefix("--")
    if config.is_on("mfaktc") != (mode == "mfaktc"):  # its speed and its limit of lines are in other units there
        config.change(dict.fromkeys(["msec_per_iter", "exponent"]), "Internals")
        if config.number("MaxExponents") in _STOCK_LIMITS:
            config.change({"MaxExponents": None})
    certs = [] if work.layout is PRPLL else ["CertWork"]  # in other modes the client refuses to run with it
    config.change(dict.fromkeys([*MODES, *certs, "WorkPreference", "workfile", "resultsfile"]) | {mode: "True"})


def _description(client: Client, found: list[cards.Card]) -> Options:
    """PrimeNet has one field for the processor, in which a machine with a GPU names that."""
    return {"--cpu-model": found[0].name[:64]} if found and client.offers("--cpu-model") else {}


def _register(client: Client, options: Options) -> None:
    """On its first run the client only registers the machine."""
    is_new = not ClientConfig(client.folder).is_registered
    print("Registering with PrimeNet, and asking for work")
    try:
        client.run(options)
        if is_new:
            client.run(_ONCE)
    except RunError as error:
        log = ClientConfig(client.folder).log_path
        raise RunError(f"{error} Its log is {log}. Try `pylucas join` again.") from None


def _own_command() -> str:
    """After `make run` or `run.cmd`, pylucas is in a virtual environment that is not on the PATH."""
    path = None if shutil.which("pylucas") else shutil.which("pylucas", path=sysconfig.get_path("scripts"))
    return system.shell_word(path) if path else "pylucas"


def _announce(folder: Path, settings: Settings) -> None:
    queued = []
    with suppress(OSError):
        queued = [f"M{line.exponent}" for line in listed_work(folder / settings.work_path)]
    print(f"{folder} has joined GIMPS as {ClientConfig(folder).get('username')}.")
    if queued:
        print(f"Its queue has {', '.join(queued[:5])}{' and more' * (len(queued) > 5)}.")
    else:
        print(f"PrimeNet has given no work yet, and will be asked again. {ClientConfig(folder).log_path} says why.")
    if running_statuses(folder):
        return
    if has_service(folder):
        print("Now start the service, which runs AutoPrimeNet too.")
    else:
        change = [] if folder == Path.cwd() else [f"cd {system.shell_word(str(folder))}"]
        commands = system.COMMAND_SEPARATOR.join([*change, _own_command()])
        print(f"Now start pylucas, which runs AutoPrimeNet too:\n  {commands}")
