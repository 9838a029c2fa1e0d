"""`OnEvent`: the thread that runs the user's command. The facts go in its environment, never in its command line."""

import re
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Literal, Self

from pylucas.base.errors import RunError, UsageError
from pylucas.base.worker import Worker
from pylucas.disk.claims import claim
from pylucas.monitor import verdicts
from pylucas.service.folder import Folder
from pylucas.service.output.event_command import Command
from pylucas.service.output.event_files import DeliveredErrors, UndeliveredFinds
from pylucas.service.reload import LiveSettings
from pylucas.work import results

RETRY_SECONDS = 3600
"""How often the command is run again for a prime or a factor for which it has not yet succeeded."""
_TURN_SECONDS = 2
"""A command waits this long for the one before it, so quick ones run in order and a slow one holds up no other."""
_MOST_AT_ONCE = 8
_POLL_SECONDS = 0.02
_EXIT_SECONDS = 60
"""How long an exit waits for the commands. systemd kills those that outlive us, and allows a stop 90 seconds."""
_EXIT_ON_SIGNAL_SECONDS = 0.3
_UNSAFE_IN_MESSAGE = re.compile('["\x00-\x1f\ud800-\udfff]')
"""Windows puts a variable's value into the line before it reads the quotes."""


@dataclass(frozen=True)
class Event:
    kind: Literal["prime", "factor", "result", "error", "disk", "idle"]
    message: str
    exponent: int | None = None
    result: str = ""

    @classmethod
    def of_result(cls, line: str) -> "Event":
        """The message of a new prime leaves out the exponent, since it may pass through other people's servers."""
        fields = results.fields_of(line)
        exponent, message = fields.get("exponent"), f"{verdicts.describe(fields)}."
        if verdicts.sort_of_prime(fields) == "new":
            message = "pylucas may have found a new Mersenne prime. Run pylucas status, and tell only GIMPS."
        if fields.get("status") == "P":
            return cls("prime", message, exponent, line)
        return cls("factor" if fields.get("status") == "F" else "result", message, exponent, line)

    @classmethod
    def of_failure(cls, error: Exception) -> "Event":
        cause = str(error) if isinstance(error, RunError | UsageError) else f"{error!r}."
        return cls("error", f"pylucas has stopped: {cause}")

    @property
    def is_find(self) -> bool:
        return self.kind in ("prime", "factor")

    @property
    def subject(self) -> str:
        """Two errors with one subject are the same error, whatever counts and times they give."""
        return f"M{self.exponent}: " + re.sub("[0-9]+", "", _UNSAFE_IN_MESSAGE.sub(" ", self.message))

    def variables(self) -> dict[str, str]:
        return {
            "PYLUCAS_EVENT": self.kind,
            "PYLUCAS_EXPONENT": str(self.exponent or ""),
            "PYLUCAS_MESSAGE": _UNSAFE_IN_MESSAGE.sub(" ", self.message),
            "PYLUCAS_RESULT": self.result,
        }


@dataclass(frozen=True)
class _Delivery:
    event: Event
    command: Command
    claims: ExitStack


class Events(Worker):
    """As a context, it also reports the failure that ends the run."""

    def __init__(self, folder: Folder, settings: LiveSettings, is_hurried: Callable[[], bool]) -> None:
        super().__init__()
        self.on_trouble: Callable[[str], None] = lambda message: None
        """Called for each event that is bad news, whether or not there is a command. It must not wait."""
        self._folder = folder
        self._settings = settings
        self._is_hurried = is_hurried
        self._finds, self._errors = UndeliveredFinds(folder), DeliveredErrors(folder)
        self._retry_at = 0.0
        self._waiting: deque[tuple[Event, str]] = deque()
        self._running: list[_Delivery] = []
        self._once = folder.notices.without_repeats()

    def __enter__(self) -> Self:
        self._retry_finds()
        self.start()
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, UsageError):
            self.post(Event.of_failure(error))
        self.close(2 * _EXIT_ON_SIGNAL_SECONDS if self._is_hurried() else _EXIT_SECONDS + 1)

    def post_result(self, line: str) -> None:
        """A prime or a factor is stored first, so that its event survives a kill. Raises OSError."""
        if (event := Event.of_result(line)).is_find and self._settings.current.on_event:
            self._finds.add(line)
        self.post(event)

    def post(self, event: Event) -> None:
        """For any thread, and it never waits."""
        if event.kind in ("error", "disk"):
            self.on_trouble(event.message)
        if command := self._settings.current.on_event:
            (self._waiting.appendleft if event.kind == "prime" else self._waiting.append)((event, command))
            self.wakeup.set()

    def _step(self) -> float:
        self._collect_ended()
        if time.monotonic() >= self._retry_at:
            self._retry_finds()
        while self._waiting and self._has_turn(self._waiting[0][0]):
            self._start(*self._waiting.popleft())
        if self._waiting or self._running:
            return _POLL_SECONDS if self._waiting else 10 * _POLL_SECONDS
        return min(60, RETRY_SECONDS)

    def _finish(self) -> None:
        """Commands that outlast the wait are left running, and their events do not count as delivered."""
        started = time.monotonic()
        while self._waiting or self._running:
            if time.monotonic() - started > (_EXIT_ON_SIGNAL_SECONDS if self._is_hurried() else _EXIT_SECONDS):
                break
            self._step()
            time.sleep(_POLL_SECONDS)
        for _ in range(min(len(self._waiting), _MOST_AT_ONCE)):
            self._start(*self._waiting.popleft())
        for delivery in self._running:
            delivery.claims.close()
        if self._waiting:
            self._folder.notices.warn(f"OnEvent was too slow for the last {len(self._waiting)} events.")

    def _retry_finds(self) -> None:
        self._retry_at = time.monotonic() + RETRY_SECONDS
        for line in self._finds.lines():
            if (event := Event.of_result(line)).is_find:
                self.post(event)

    def _has_turn(self, event: Event) -> bool:
        if self._running and self._running[-1].command.age < _TURN_SECONDS:
            return False
        return len(self._running) < _MOST_AT_ONCE or event.kind == "prime"

    def _start(self, event: Event, line: str) -> None:
        with ExitStack() as claims:
            if self._is_repeat(event, claims):
                return
            try:
                command = Command(line, event.variables(), self._folder.path)
            except (OSError, ValueError) as error:
                self._warn(event, f"could not be started: {error}")
            else:
                self._running.append(_Delivery(event, command, claims.pop_all()))

    def _is_repeat(self, event: Event, claims: ExitStack) -> bool:
        """Whether it has been delivered, or is on its way. A find is claimed, as every instance sees its file."""
        if event.kind == "error":
            return event.subject in self._errors or any(event.subject == run.event.subject for run in self._running)
        if event.is_find:
            with suppress(OSError):  # better twice than never
                self._folder.check_present()
                if (taken := claim(self._folder.path, self._finds.path(event.result).name)) is None:
                    return True
                claims.enter_context(taken.file)
                return not self._finds.path(event.result).exists()
        return False

    def _collect_ended(self) -> None:
        for delivery in [delivery for delivery in self._running if delivery.command.is_over]:
            self._running.remove(delivery)
            event, trouble = delivery.event, delivery.command.end()
            with delivery.claims:
                if event.is_find:
                    self._finds.note_attempt(event.result, has_succeeded=not trouble)
            if trouble:
                self._warn(event, trouble)
                continue
            self._once = self._folder.notices.without_repeats()  # a failure after this success is news again
            if event.kind == "error":
                self._errors.add(event.subject)

    def _warn(self, event: Event, trouble: str) -> None:
        self._once.warn(f"The OnEvent command for the event {event.kind} {trouble}.")
