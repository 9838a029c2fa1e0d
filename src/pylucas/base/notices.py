"""The one way in which code below the terminal tells the user something."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial


@dataclass(frozen=True)
class Notices:
    """Where sentences for the user go. Both may be called from any thread."""

    info: Callable[[str], None] = lambda message: None
    warn: Callable[[str], None] = lambda message: None

    def without_repeats(self) -> "Notices":
        """Return notices that leave out a sentence if it is the same as their last."""
        last = ""

        def say_if_new(say: Callable[[str], None], message: str) -> None:
            nonlocal last
            if message != last:
                say(message)
            last = message

        return Notices(partial(say_if_new, self.info), partial(say_if_new, self.warn))
