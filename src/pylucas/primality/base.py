"""What all tests share: advancing an engine by batches, judging round-off, and going back after a fault."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from pylucas.engine.lengths import format_length
from pylucas.engine.protocol import Engine
from pylucas.errors import RunError
from pylucas.primality.jobs import PAUSE, Arithmetic, Job
from pylucas.primality.roundoff import Trial
from pylucas.states import ErrorKind, History, Notices, Outcome, State

MOST_STRIKES = 5
"""The first failure of a stretch is retried, the next three take longer lengths, and this one is the last."""


class SuspectHardwareError(RunError):
    """The same stretch keeps failing. The test has gone back to a good state, which can be saved."""


class FaultError(RunError):
    """The engine's registers cannot be trusted. A test catches this itself, and goes back."""

    def __init__(self, kind: ErrorKind, message: str) -> None:
        super().__init__(message)
        self.kind: ErrorKind = kind


@dataclass(frozen=True)
class Checks:
    """The settings of these names."""

    error_limit: int = 40
    error_iterations: int = 100
    jacobi_minutes: float = 60
    roundoff_test: bool = False


@dataclass(frozen=True)
class Task:
    """Work that does not move the iteration, measured in squarings."""

    name: str
    total: int
    done: int = 0


class PrimalityTest(ABC):
    """The caller attaches an engine, which it owns, and calls `advance` until there is an `outcome`.

    Whenever `needs_engine` is true, or at any other time, it may detach the engine and attach another.
    While `waiting` is true an engine has nothing to do, and the caller calls `poll` instead.
    """

    kind: ClassVar[Literal["LL", "PRP", "Cert"]]

    def __init__(self, exponent: int, total: int, iteration: int, history: History, notices: Notices) -> None:
        self.exponent = exponent
        self.total = total
        self.iteration = iteration
        self.shift = 0
        self.history = history
        self.roundoff = 0.0
        """The running maximum that reports show."""
        self.task: Task | None = None
        self.outcome: Outcome | None = None
        self.save_due = False
        """Whether something has happened that the next regular checkpoint would record too late."""
        self._notices = notices
        self._attached: Arithmetic | None = None
        self._job: Job[None] | None = None
        self._trial = Trial() if iteration == 0 else None
        self._strikes: Counter[int] = Counter()
        """How often the test has gone back to each iteration."""
        self._last_excess = 0.0
        self._longer_than_before_strikes = history.longer_than
        self._suspicion: str | None = None

    @property
    def waiting(self) -> bool:
        return False

    @property
    def needs_engine(self) -> bool:
        if self.waiting or self.outcome is not None:
            return False
        return self._attached is None or self._engine.length <= self.history.longer_than

    def attach(self, engine: Engine) -> None:
        self._attached = Arithmetic(engine)
        if self.iteration < self.total or not self.history.length:
            self.history = replace(self.history, length=engine.length)
        self._rewind()

    def detach(self) -> None:
        """Take the state out of the engine. A check or a proof under way will begin again."""
        with self._recovering():
            self._capture()
        self._attached = self._job = self.task = None

    def advance(self, until: int, budget: int, checks: Checks) -> int:
        """Do about `budget` squarings, not past iteration `until`, and return how many their work was worth.

        The iteration stands still during a check or a proof, and goes back after a fault.
        """
        self._arithmetic.batch = budget
        self._engine.check_interval = checks.error_iterations
        work = 1
        with self._recovering():
            self._job = self._job or self._next_job()
            count = min(budget, min(until, self._next_stop()) - self.iteration)
            if self._job is not None:
                work = self._run(self._job, budget)
            elif count > 0 and self._trial is not None and checks.roundoff_test:
                work = self._try_length(self._trial, count, checks)
            elif count > 0:
                work, self._trial = count, None
                self._iterate(count)
            if self.outcome is None:
                self._judge(self._engine.roundoff(), checks)
                self._arrive(checks)
        self.poll()
        return work

    def poll(self) -> None:
        """Act on whatever has finished in the background. Never blocks."""
        if self._suspicion is not None:
            raise SuspectHardwareError(self._suspicion)

    def res64(self) -> int | None:
        """Return the residue for a report, or None if it showed a fault and the test has gone back."""
        with self._recovering():
            return self._res64()
        return None

    def snapshot(self) -> State:
        with self._recovering():
            self._capture()
        self.save_due = False
        return self._state()

    def age_roundoff(self, percent: float) -> None:
        self.roundoff *= percent / 100

    def add_time(self, seconds: float) -> None:
        self.history = replace(self.history, seconds=self.history.seconds + seconds)

    def close(self) -> None:
        self._attached = self._job = None

    @abstractmethod
    def _next_stop(self) -> int:
        """Return the next iteration at which `_arrive` or a job has something to do."""

    @abstractmethod
    def _next_job(self) -> Job[None] | None:
        """Return what must be done before any further iteration."""

    @abstractmethod
    def _iterate(self, count: int) -> None: ...

    @abstractmethod
    def _arrive(self, checks: Checks) -> None:
        """Called after each batch whose round-off was acceptable."""

    @abstractmethod
    def _limit(self, checks: Checks) -> float: ...

    @abstractmethod
    def _res64(self) -> int: ...

    @abstractmethod
    def _capture(self) -> None:
        """Make the engine's state the good one, which is held on the host, or raise `FaultError`."""

    @abstractmethod
    def _restore(self) -> None:
        """Make the good state the current one, also in the engine if there is one."""

    @abstractmethod
    def _retreat(self, kind: ErrorKind) -> None:
        """Choose the good state to go on from after a fault."""

    @abstractmethod
    def _state(self) -> State:
        """Return the good state."""

    @property
    def _arithmetic(self) -> Arithmetic:
        assert self._attached is not None, "no engine is attached"
        return self._attached

    @property
    def _engine(self) -> Engine:
        return self._arithmetic.engine

    def _run(self, job: Job[None], budget: int) -> int:
        work = 0
        for cost in job:
            work += cost
            if self.task is not None:
                self.task = replace(self.task, done=min(self.task.done + cost, self.task.total))
            if work >= budget or cost == PAUSE:
                break
        else:
            self._job = self.task = None
        return max(work, 1)

    def _try_length(self, trial: Trial, count: int, checks: Checks) -> int:
        count = min(count, 100 - len(trial.errors) % 100)
        for _ in range(count):
            self._iterate(1)
            trial.errors.append(self._engine.roundoff())
        length = format_length(self._engine.length)
        if trial.failed:
            self._trial = Trial()
            self._rewind()
            self._strike(f"{trial}. {length} fails the round-off test.", lengthen=True)
            return count
        self._judge(max(trial.errors[-count:]), checks)
        if len(trial.errors) % 100 == 0:
            self._notices.info(f"{trial}. {length} passes the round-off test." if trial.complete else str(trial))
        if trial.complete:
            self._trial = None
        return count

    def _judge(self, error: float, checks: Checks) -> None:
        limit = self._limit(checks)
        if error <= limit:
            self.roundoff = max(self.roundoff, error)
            return
        length = format_length(self._engine.length)
        if not math.isfinite(error):
            raise FaultError("nan", f"The transform gave a NaN or an infinity by iteration {self.iteration}.")
        # Round-off that longer lengths are bringing down, towards a strict ErrorLimit, is not the hardware's fault.
        if error < 0.75 * self._last_excess:
            self._strikes &= Counter(self._strikes.keys())
        self._last_excess = error
        raise FaultError(
            "roundoff",
            f"Round off error at iteration = {self.iteration}, err = {error:.5g} > {limit:.5g}, fft = {length}.",
        )

    @contextmanager
    def _recovering(self) -> Iterator[None]:
        try:
            yield
        except FaultError as fault:
            self.history = replace(self.history, errors=self.history.errors.plus(fault.kind))
            self._retreat(fault.kind)
            self._rewind()
            self._strike(str(fault))

    def _rewind(self) -> None:
        self._job = self.task = None
        if self._attached is not None:
            self._engine.roundoff()  # what has been measured so far belongs to work that is now discarded
        self._restore()

    def _strike(self, cause: str, lengthen: bool = False) -> None:
        """Count a return to the current iteration, and escalate if it is not the first."""
        self.save_due = True
        self._strikes[self.iteration] += 1
        strikes = self._strikes[self.iteration]
        if strikes == 1:
            self._longer_than_before_strikes = self.history.longer_than
        if strikes >= MOST_STRIKES:
            self.history = replace(self.history, longer_than=self._longer_than_before_strikes)
            self._notices.warn(f"M{self.exponent}: {cause}")
            self._suspicion = (
                f"M{self.exponent} keeps failing after iteration {self.iteration}, also with longer FFT lengths: the "
                "hardware is suspect. Check the card's clocks and cooling, and run -memtest. The checkpoints are kept."
            )
        elif strikes > 1 or lengthen:
            length = self.history.length if self._attached is None else self._engine.length
            self.history = replace(self.history, longer_than=max(length, self.history.longer_than))
            self._notices.warn(
                f"M{self.exponent}: {cause} Going back to iteration {self.iteration} "
                f"with a longer FFT length than {format_length(length)}."
            )
        else:
            self._notices.warn(f"M{self.exponent}: {cause} Going back to iteration {self.iteration} to try again.")
