"""Where every command starts and ends: dispatch, and turning failures into a sentence and an exit status."""

import importlib
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pylucas import system
from pylucas.base.errors import RunError, UsageError, explain
from pylucas.terminal.console import STDERR, safe_lines

SUBCOMMANDS = {
    "add": "control.add",
    "bench": "card.bench",
    "client": "gimps.client",
    "gfn": "gfn",
    "init": "init",
    "join": "gimps.join",
    "leave": "gimps.leave",
    "memtest": "card.memtest",
    "pause": "control.pause",
    "results": "results",
    "resume": "control.resume",
    "selftest": "card.selftest",
    "service": f"{system.SERVICE_MANAGER}.install",
    "status": "status",
    "stop": "control.stop",
    "tune": "card.tune",
    "verify": "verify",
    "version": "version",
    "web": "web",
}
"""The module in this package of each, which offers `run(arguments)` and is imported only when used."""

_FAILURE, _WRONG_USAGE = 1, 2


def run_command(arguments: Sequence[str]) -> int:
    if Path(sys.argv[0]).name == "CUDALucas":  # cron lines look for the name, which env or sh would leave as `python`
        system.set_process_name("CUDALucas")
    _prepare_streams()
    system.stay_awake(True)
    try:
        _dispatch(list(arguments))
        return 0
    except SystemExit as request:  # from argparse, after --help
        return request.code if isinstance(request.code, int) else _FAILURE
    except UsageError as error:
        return _fail(str(error), _WRONG_USAGE)
    except RunError as error:
        return _fail(str(error), _FAILURE)
    except OSError as error:
        return _FAILURE if system.is_broken_pipe(error) else _fail(f"{explain(error)}.", _FAILURE)
    except MemoryError:
        return _fail("The machine has run out of memory.", _FAILURE)
    except KeyboardInterrupt:
        return _fail("Interrupted before the end.", _FAILURE)
    finally:
        system.stay_awake(False)
        _flush_streams()


def _dispatch(words: list[str]) -> None:
    module = "classic"
    if words and words[0] in SUBCOMMANDS:
        module = SUBCOMMANDS[words.pop(0)]
        system.release_signals()
    importlib.import_module(f"pylucas.cli.{module}").run(words)


def _fail(message: str, status: int) -> int:
    _flush_streams()
    with suppress(OSError):
        sys.stderr.write(safe_lines(f"Error: {message}", STDERR))
    return status


def _prepare_streams() -> None:
    """A closed stream would pass its number on to the next file opened, and our lines would land in that."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        stream = getattr(sys, name)
        if stream is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), "w" if descriptor else "r"))
        elif descriptor and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    system.prepare_terminal()


def _flush_streams() -> None:
    """Output that nobody takes is dropped here, or else Python would complain of it at exit."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
