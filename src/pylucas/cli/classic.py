"""`pylucas` without a subcommand: the service, or one of CUDALucas's other modes."""

import argparse
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from pylucas.cli.flags import parse_flags
from pylucas.service.options import Options


def run(arguments: list[str]) -> int:
    flags = parse_flags(arguments)
    if flags.selftest is not None or flags.threadbench or flags.cufftbench or flags.memtest:
        from pylucas.cli.modes import run_mode

        return run_mode(flags)
    _serve(flags)
    return 0


def _serve(flags: argparse.Namespace) -> None:
    with _stopping_at_once():
        from pylucas.service.daemon import serve

        serve(Options(flags.ini, flags.overrides, flags.exponent, flags.prp, flags.stop_at, flags.exit_when_idle))


@contextmanager
def _stopping_at_once() -> Iterator[None]:
    """Until the service takes over the signals there is nothing to save or reload, and a stop is a clean one."""
    previous = {number: signal.signal(number, lambda *_: os._exit(0)) for number in (signal.SIGINT, signal.SIGTERM)}
    previous[signal.SIGHUP] = signal.signal(signal.SIGHUP, lambda *_: None)
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
