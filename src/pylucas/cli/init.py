"""`pylucas init`: a folder that is ready for work."""

import os
import shlex
from pathlib import Path

from pylucas.cli.parsing import Parser, checked
from pylucas.errors import UsageError
from pylucas.files import values
from pylucas.files.atomic import make_folder, write_atomically
from pylucas.files.settings import DEFAULT_INI, Settings, shipped_ini


def run(arguments: list[str]) -> int:
    parser = Parser("init", "Writes a commented CUDALucas.ini and an empty worktodo.txt. Overwrites nothing.")
    parser.add_argument(
        "folder", nargs="?", type=checked(values.folder), default=Path(), metavar="FOLDER", help="default: this one"
    )
    folder = parser.parse(arguments).folder
    for path, is_new in prepare_folder(folder).items():
        print(f"Wrote {path}" if is_new else f"Kept {path}, which was already there")
    change = "" if folder == Path() else f"cd {shlex.quote(str(folder))}; "
    print(f"Next, queue a test and start:\n  {change}echo Test=86243 >> worktodo.txt; pylucas")
    return 0


def prepare_folder(folder: Path) -> dict[Path, bool]:
    """Write the ini and the work file where they are missing. Return their full paths, and whether each is new."""
    contents = {folder.absolute() / DEFAULT_INI: shipped_ini(), folder.absolute() / Settings().work_file: b""}
    is_new = {path: not os.path.lexists(path) for path in contents}
    try:
        make_folder(folder)
        for path, content in contents.items():
            if is_new[path]:
                write_atomically(path, content)
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise UsageError(f"Cannot write in {folder.absolute()}: {cause}.") from error
    return is_new
