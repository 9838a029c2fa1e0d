"""The command line. Only this package picks an exit status."""

import sys
from collections.abc import Sequence

from pylucas.cli import early_signals

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the `pylucas` command with these arguments, or the process's own, and return its exit status."""
    early_signals.hold()
    try:
        from pylucas.cli.entry import run_command  # not before the signals are held, since imports take time

        return run_command(sys.argv[1:] if arguments is None else arguments)
    finally:
        early_signals.release()
