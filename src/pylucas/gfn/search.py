"""What the sieve asks of a processor."""

from dataclasses import dataclass
from typing import Protocol

from pylucas.gfn.candidates import Span


@dataclass(frozen=True)
class Findings:
    """What a search claims about a span, before the host has checked it."""

    hits: list[tuple[int, int]]
    """Pairs (k, b), in order."""
    primes: int
    fault: str | None = None
    """Why the search is known to be incomplete, if it is."""


class Searcher(Protocol):
    def prepare(self, span: Span) -> str:
        """Get ready to search from the start of this span, and return the name of the method."""

    def start(self, span: Span) -> None:
        """Begin a search, abandoning any other. The span must not cross a multiple of `width`'s bounds."""

    def finish(self) -> Findings:
        """Sleep until the search has ended."""
