"""SIGINT, SIGTERM and SIGHUP in the moments before a command is ready for them."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

_STOPS = (signal.SIGINT, signal.SIGTERM)
_ALL = (*_STOPS, signal.SIGHUP)


def hold() -> None:
    """Keep the signals waiting until it is known which command runs: status 0 from a self-test would mean a pass."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _ALL)


def release() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _ALL)


@contextmanager
def stopping_at_once() -> Iterator[None]:
    """Until the service takes over the signals there is nothing to save or reload, and a stop is a clean one."""
    previous = {number: signal.signal(number, lambda *_: os._exit(0)) for number in _STOPS}
    previous[signal.SIGHUP] = signal.signal(signal.SIGHUP, lambda *_: None)
    release()
    try:
        yield
    finally:
        for number, handler in previous.items():
            if signal.getsignal(number) != signal.SIG_IGN:  # as the service leaves them after a stop
                signal.signal(number, handler)
