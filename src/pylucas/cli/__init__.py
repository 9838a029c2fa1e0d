"""The command line. Only this package picks an exit status."""

from pylucas.cli.entry import main

__all__ = ["main"]
