"""Signals, and the bell that wakes the loop."""

import signal
from contextlib import suppress
from queue import Empty, SimpleQueue
from types import FrameType
from typing import Self


class Bell:
    """Wakes one sleeper. Unlike `threading.Event`, it may be rung from a signal handler."""

    def __init__(self) -> None:
        self._rings: SimpleQueue[None] = SimpleQueue()

    def ring(self) -> None:
        if self._rings.empty():
            self._rings.put(None)

    def wait(self, seconds: float) -> bool:
        """Sleep until the bell rings, or has rung since the last wait, and return whether it did."""
        with suppress(Empty):
            self._rings.get(timeout=max(seconds, 0))
            return True
        return False


class Signals:
    """Only takes note, since a handler can interrupt the main thread while that holds any lock."""

    def __init__(self, bell: Bell) -> None:
        self.stop: str | None = None
        """The name of the first SIGINT or SIGTERM."""
        self.hangups = 0
        self._bell = bell

    def __enter__(self) -> Self:
        handled = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        self._previous = {number: signal.signal(number, self._note) for number in handled}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            # A second Ctrl-C must not turn a clean stop into a failure.
            signal.signal(number, signal.SIG_IGN if self.stop else handler)

    def _note(self, number: int, _frame: FrameType | None) -> None:
        if number == signal.SIGHUP:
            self.hangups += 1
        else:
            self.stop = self.stop or signal.Signals(number).name
        self._bell.ring()
