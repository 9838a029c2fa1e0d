"""The progress bar, as one line of text for a terminal.

Rich only renders it. Its `Live` display would write from the caller's thread, and hide the cursor past a kill.
"""

import io
import os

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from pylucas.service.outlet import Outlet
from pylucas.service.snapshot import Progress
from pylucas.service.units import eta_text, speed_text


def render_bar(progress: Progress, terminal: Outlet) -> str:
    if progress.task is not None:
        name, share = progress.task
        return _render(f"M{progress.exponent} {name}", 100 * share, "", terminal)
    pace = progress.seconds_per_iteration
    speed = "" if pace is None else f"  {speed_text(pace)}  ETA {eta_text(progress.eta_seconds)}"
    return _render(f"M{progress.exponent} {progress.kind}", progress.percent, speed, terminal)


def _render(title: str, percent: float, remark: str, terminal: Outlet) -> str:
    try:
        columns = os.get_terminal_size(terminal.descriptor).columns or 80
    except OSError:
        return ""
    # The last column stays free: a line that wraps cannot be erased with a carriage return.
    with io.TextIOWrapper(io.BytesIO(), encoding=terminal.encoding) as page:
        console = Console(file=page, force_terminal=True, width=max(columns - 1, 1), height=1)
        row = Table.grid(Column(no_wrap=True), Column(ratio=1), Column(no_wrap=True), padding=(0, 1), expand=True)
        row.add_row(Text(title, "bold"), ProgressBar(completed=percent), Text(f"{percent:6.2f}%{remark}"))
        with console.capture() as capture:
            console.print(row)
    return capture.get().partition("\n")[0]
