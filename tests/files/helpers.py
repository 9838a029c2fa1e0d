from pathlib import Path

from pylucas.files.claims import CLAIMS_FILE
from pylucas.files.work_file import keys_in_file, remove_finished

INPUTS = Path(__file__).parent / "inputs"
KEY = "0123456789ABCDEF0123456789ABCDEF"
OTHER_KEY = "FEDCBA9876543210FEDCBA9876543210"


def names(folder):
    """All that is in a folder, but for the one file that pylucas keeps there for good."""
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.name != CLAIMS_FILE)


def remove(path, assignment):
    remove_finished(path, assignment, keys_in_file(path, assignment))


def append(path, data):
    with path.open("ab") as file:
        file.write(data)
