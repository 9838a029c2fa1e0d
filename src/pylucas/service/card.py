"""The card and engine that this instance runs on, and changing them without losing the test."""

import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from pylucas.base.errors import RunError, UsageError, explain
from pylucas.device import cards
from pylucas.engine.choose import uses_gpu
from pylucas.engine.protocol import DoesNotFitError
from pylucas.service.folder import Folder, refusing_to_start
from pylucas.service.reload import LiveSettings
from pylucas.settings.values import EVERY_CARD, first_device, names_several
from pylucas.work.kind import Assignment

_CPU_NOTICE = (
    "There is no NVIDIA card, so pylucas uses the CPU. That is hundreds of times slower than a GPU: "
    "small exponents take seconds, and work that would take over a day waits for a card."
)
_MOST_CPU_SECONDS = 86400
_LOOK_SECONDS = 10
"""How often we look for a card while there is none. Its driver may be late at boot."""
_LOOK_AFTER_FAILURE_SECONDS = 600


@dataclass(frozen=True)
class Device:
    """The settings Engine and DeviceNumber, and the card that they name. On the CPU, the number is only a name."""

    engine: str
    number: str
    card: cards.Card | None

    @classmethod
    def find(cls, engine: str, number: str) -> "Device":
        """Of several cards, this is the first."""
        number = first_device(number)
        return cls(engine, number, cards.find_card(number) if uses_gpu(engine) else None)

    @property
    def resolved_engine(self) -> str:
        """`auto` is settled once, so that a card which then goes missing is a failure, and not a move to the CPU."""
        return self.engine if self.engine != "auto" else "gpu" if self.card else "cpu"

    @property
    def instance(self) -> str:
        """Under Slurm every task sees its card as number 0, so only the UUID tells them apart."""
        return self.card.uuid if self.card else f"{socket.gethostname()}-cpu-{self.number}"

    @property
    def name(self) -> str:
        return f"card {self.card.number}" if self.card else f"cpu {self.number}"

    def __str__(self) -> str:
        return f"Engine={self.engine} on {self.card or 'the CPU'}"


@dataclass(frozen=True)
class NamedCard:
    """One of several that `DeviceNumber` names. The first two fields are as in `Device`."""

    instance: str
    name: str
    number: str = field(compare=False)
    """What to give for `-d`."""
    is_found: bool = field(compare=False)


def named_cards(engine: str, numbers: str) -> list[NamedCard]:
    """Each card once, also one that is missing. But if all are, raise the reason."""
    every = cards.visible_cards() if numbers == EVERY_CARD and uses_gpu(engine) else []
    named, errors = [], []
    for number in [card.uuid for card in every] or numbers.split(","):
        try:
            device = Device.find(engine, number)
        except (RunError, UsageError) as error:
            errors.append(error)
            named.append(NamedCard(number, f"card {number}", number, is_found=False))
        else:
            named.append(NamedCard(device.instance, device.name, number, bool(device.card) or engine == "cpu"))
    if len(errors) == len(named):
        raise errors[0]
    return list(dict.fromkeys(named))


class ClaimedCard:
    """At most one instance in a folder has each card."""

    def __init__(self, folder: Folder, settings: LiveSettings, stop_at: int | None, may_hand_over: bool) -> None:
        self.needs_supervisor = False
        """Whether the settings have come to name several cards. Without `may_hand_over`, we just use the first."""
        self._may_hand_over = may_hand_over
        self._folder = folder
        self._notices = folder.notices
        self._settings = settings
        self._stop_at = stop_at
        self._asked = (settings.current.engine, settings.current.device_number)
        self._look_at = time.monotonic() + _LOOK_SECONDS
        self._once = self._notices.without_repeats()
        self._prints_device_info = False
        self.device = Device.find(*self._asked)
        with refusing_to_start():
            self._claim(self.device)
        settings.use_card(self.device.number)
        self.last_working = self.device
        """Where a computation last opened, or else where the service started."""
        self._announce()

    @property
    def is_missing(self) -> bool:
        """Whether we are on the CPU although the settings do not ask for that."""
        return self.device.card is None and self._asked[0] != "cpu"

    def why_not(self, line: Assignment) -> str | None:
        """Return the reason if this line has to wait for a card. Any thread may call it."""
        if not self.is_missing:
            return None
        share = min((self._stop_at or line.exponent) / line.exponent, 1)
        if self._is_card_chosen() and self.device.engine != "cpu":  # after a failed move, Engine=cpu carries on
            cause = f"-d or DeviceNumber asks for card {self._asked[1]}"
        elif share * line.cost_under(self._settings.current) / line.cpu_speed > _MOST_CPU_SECONDS:
            cause = "this work would take the CPU over a day"
        else:
            return None
        return f"There is no NVIDIA card in use, and {cause}. See what nvidia-smi says, or set Engine=cpu."

    def follow(self, retry: bool) -> None:
        """Move if the settings have changed or a card has appeared. A move that cannot work is reported."""
        wanted = self._settings.wanted
        asked = (wanted.engine, wanted.device_number)
        if asked != self._asked or (retry and (self.is_missing or asked != (self.device.engine, self.device.number))):
            self._once = self._notices.without_repeats()
            self._try_to_move(asked)
        elif self.is_missing and time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + _LOOK_SECONDS
            if cards.has_card():
                self._try_to_move(asked)
        if self._settings.current.print_device_info != self._prints_device_info:
            self._describe()

    def open(self, open_on: Callable[[Device], None], is_under_way: bool) -> None:
        """If a new device does not work, go back to the last that did.

        If it only lacks memory, a test that is under way goes back, and a new test is refused.
        """
        device = self.device  # the settings may name another during a slow opening
        try:
            open_on(device)
        except (UsageError, RunError) as error:
            if device == self.last_working or (isinstance(error, DoesNotFitError) and not is_under_way):
                raise
            self._notices.warn(f"{error} Carrying on with {self.last_working}.")
        else:
            self.last_working = device
            return
        self._look_at = time.monotonic() + _LOOK_AFTER_FAILURE_SECONDS
        self._move(self.last_working)
        open_on(self.device)

    def _try_to_move(self, asked: tuple[str, str]) -> None:
        try:
            if self._may_hand_over and names_several(asked[1]):
                self.needs_supervisor = bool(named_cards(*asked))
            else:
                self._move(Device.find(*asked))
        except (UsageError, RunError) as error:
            self._asked = asked
            self._once.warn(f"{error} Carrying on with {self.device}.")
        else:
            self._asked = asked
            self._announce()

    def _move(self, device: Device) -> None:
        if device.instance != self.device.instance:
            try:
                self._claim(device)
            except OSError as error:
                raise RunError(f"Cannot move to {device}: {explain(error)}.") from None
            self._folder.release(self.device.instance)
        self.device = device
        self._settings.use_card(device.number)

    def _claim(self, device: Device) -> None:
        if not self._folder.claim(device.instance):
            raise UsageError(
                f"Another pylucas is already running on {device.card or device.name} in "
                f"{self._folder.path}: stop it, or choose another device with -d or DeviceNumber."
            )

    def _is_card_chosen(self) -> bool:
        return self._settings.is_chosen("device_number") and self._asked[1] != EVERY_CARD

    def _announce(self) -> None:
        if self.is_missing and not self._is_card_chosen():
            self._notices.info(_CPU_NOTICE)
        self._describe()

    def _describe(self) -> None:
        self._prints_device_info = self._settings.current.print_device_info
        if self._prints_device_info:
            on_cpu = [f"---------------- DEVICE {self.device.number} ----------------", f"{'Device Name':<26}CPU"]
            self._notices.info("\n".join(cards.describe(self.device.card) if self.device.card else on_cpu))
