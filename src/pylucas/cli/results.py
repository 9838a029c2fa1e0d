"""`pylucas results`: all that a folder has finished, and whether it has reached PrimeNet."""

import json
import time
from pathlib import Path
from typing import Any

from pylucas.cli.folders import FOLDER_HELP, default_folder
from pylucas.cli.parsing import Parser
from pylucas.monitor.delivery import state_text
from pylucas.monitor.document import all_results
from pylucas.terminal.console import say
from pylucas.terminal.durations import eta_text

_VERSION = 1
_HEADINGS = ("Date", "Card", "Took", "Result", "PrimeNet")


def run(arguments: list[str]) -> None:
    parser = Parser("results", "Lists a folder's results, with the date, card and time of each, and if it was sent.")
    parser.add_argument("--json", action="store_true", help="print one JSON object, for scripts")
    parser.add_argument("folder", nargs="?", type=Path, metavar="FOLDER", help=FOLDER_HELP)
    flags = parser.parse(arguments)
    folder = (flags.folder or default_folder()).absolute()
    if not folder.is_dir():
        parser.error(f"there is no folder {folder}")
    records = all_results(folder)
    if flags.json:
        print(json.dumps({"version": _VERSION, "folder": str(folder), "results": records}))
    else:
        say(_table(records) if records else f"There are no results in {folder}.")


def _table(records: list[dict[str, Any]]) -> str:
    rows = [_HEADINGS, *map(_row, records)]
    widths = [min(max(map(len, column)), 60) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _row(record: dict[str, Any]) -> tuple[str, ...]:
    return (
        time.strftime("%Y-%m-%d %H:%M", time.localtime(record["time"])) if record["time"] else "-",
        record["card"] or "-",
        "-" if record["seconds"] is None else eta_text(record["seconds"]),
        record["summary"],
        state_text(record["delivery"], record["credit"], record["reason"]) or "-",
    )
