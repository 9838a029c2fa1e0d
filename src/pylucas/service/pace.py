"""The speed of a test over recent wall time, which is what an ETA needs after a resume on another card."""

import math

_MEMORY_SECONDS = 30.0


class Pace:
    """A mean in which each batch's weight falls by a factor e for every half minute of later work."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._iterations = 0.0
        self._seconds = 0.0

    def add(self, iterations: int, seconds: float) -> None:
        kept = math.exp(-seconds / _MEMORY_SECONDS)
        self._iterations = self._iterations * kept + iterations
        self._seconds = self._seconds * kept + seconds

    @property
    def seconds_per_iteration(self) -> float | None:
        return self._seconds / self._iterations if self._iterations else None
