"""`pylucas init`: a folder that is ready for work."""

import os
from pathlib import Path

from pylucas import system
from pylucas.base.errors import UsageError
from pylucas.cli.parsing import Parser, checked
from pylucas.disk.atomic import make_folder, write_atomically
from pylucas.settings import values
from pylucas.settings.other_programs import recognise
from pylucas.settings.table import DEFAULT_INI, SETTINGS, Settings, shipped_ini
from pylucas.work.inbox import note_old_lines


def run(arguments: list[str]) -> None:
    parser = Parser("init", "Writes a commented CUDALucas.ini and an empty worktodo.txt. Overwrites nothing.")
    parser.add_argument(
        "folder", nargs="?", type=checked(values.folder), default=Path(), metavar="FOLDER", help="default: this one"
    )
    folder = parser.parse(arguments).folder
    files = prepare_folder(folder)
    for path, is_new in files.items():
        print(f"Wrote {path}" if is_new else f"Kept {path}, which was already there")
    change = [] if folder == Path() else [f"cd {system.shell_word(str(folder))}"]
    commands = [*change, f"echo Test=86243 >> {list(files)[-1].name}", "pylucas"]
    print(f"Next, queue a test and start:\n  {system.COMMAND_SEPARATOR.join(commands)}")


def prepare_for_service(folder: Path) -> None:
    for path, is_new in prepare_folder(folder).items():
        print(f"{'Wrote' if is_new else 'Kept'} {path}")


def prepare_folder(folder: Path) -> dict[Path, bool]:
    """Write the ini and the work file where they are missing. Return their full paths, and whether each is new."""
    contents = {folder.absolute() / name: content for name, content in _contents(folder).items()}
    is_new = {path: not os.path.lexists(path) for path in contents}
    try:
        make_folder(folder)
        for path, content in contents.items():
            if is_new[path]:
                write_atomically(path, content)
        if (stock := folder.absolute() / Settings.work_file) not in contents:
            note_old_lines(stock)  # so that a line which is appended before the first start counts as new
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise UsageError(f"Cannot write in {folder.absolute()}: {cause}.") from error
    return is_new


def _contents(folder: Path) -> dict[Path, bytes]:
    """In another program's folder the ini says what pylucas assumes there, so that writing it changes nothing."""
    ini = shipped_ini()
    if (other := recognise(folder, os.path.lexists(folder / DEFAULT_INI))) is None:
        return {DEFAULT_INI: ini, Settings().work_file: b""}
    settings = Settings(**other.defaults())
    for each in (each for each in SETTINGS if each.field in other.defaults()):
        old, new = (f"\n{each.name}={each.show(chosen)}".encode() for chosen in (Settings(), settings))
        ini = ini.replace(old, new)
    return {DEFAULT_INI: ini, settings.work_path: b""}
