"""`pylucas version`."""

from pylucas import __version__
from pylucas.cli.parsing import Parser


def run(arguments: list[str]) -> None:
    Parser("version", "Prints the version of pylucas.").parse(arguments)
    print(f"pylucas v{__version__}")
