"""What the sieve asks of a processor, and the checks that the host makes of its answers."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol, TypeAlias

import gmpy2

from pylucas.gfn.candidates import MAX_BASE, PETA, Span

Factor: TypeAlias = tuple[int, int]
"""A pair (p, b) such that p divides b^(2^n) + 1."""


@dataclass(frozen=True)
class Findings:
    """What a search claims about a span."""

    factors: list[Factor]
    """In order."""
    primes: int
    fault: str | None = None
    """Why the search is known to be incomplete, if it is."""


class Searcher(Protocol):
    def prepare(self, span: Span) -> str:
        """Get ready for batches from this span, which lies within one width. Return the name of the method."""

    def start(self, batch: Span) -> None:
        """Begin a search, abandoning any other."""

    def finish(self) -> Findings:
        """Sleep until the search has ended."""


def find_fault(batch: Span, findings: Findings) -> str | None:
    """Return why the findings cannot be trusted, or None."""
    if findings.fault:
        return findings.fault
    low, high, degree = batch.low, batch.high, gmpy2.mpz(2**batch.n)
    for p, b in findings.factors:
        if not (low <= p < high and 2 <= b <= MAX_BASE and b % 2 == 0 and gmpy2.powmod(b, degree, p) == p - 1):
            return f"{p} was wrongly reported for the base {b}"
    if any(first >= second for first, second in pairwise(findings.factors)):
        return "a factor was reported twice"
    if _is_far_below(findings.primes, batch.expected_primes):
        return f"{findings.primes} primes were found where {batch.expected_primes:.0f} are expected"
    expected = findings.primes * 2**batch.n * (MAX_BASE / 2) / high
    if _is_far_below(len(findings.factors), 0.95 * expected):  # a small p's many bases are not quite independent
        return f"{len(findings.factors)} factors were found where {expected:.0f} are expected"
    return None


def _is_far_below(count: int, expected: float) -> bool:
    """Eight standard deviations of a Poisson count: chance gives this less than once in 10^14 batches."""
    return count < expected - 8 * math.sqrt(expected)


def without_composites(factors: list[Factor]) -> list[Factor]:
    """A composite that passes the search's one test still divides. Only below 1P are such common enough to matter."""
    small = {p for p, _ in factors if p < PETA}
    composites = {p for p in small if not gmpy2.is_prime(p)}
    return [factor for factor in factors if factor[0] not in composites]
