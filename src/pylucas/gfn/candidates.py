"""The candidates p = k 2^(n+1) + 1, and what theory expects of them."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import gmpy2
import numpy as np
from numpy.typing import NDArray

PETA = 10**15
"""The unit P of ranges and speeds."""
EXPONENTS = range(15, 25)
MAX_BASE = 2_000_000_000
MIN_P = 2**32
"""From here on p > 2 MAX_BASE, so that a pair of roots x and p - x holds at most one base."""
MAX_P = 2**79
WIDTHS = (63, 64, 68, 79)
"""Kernels are compiled for the p below 2 to each of these powers. The last two make up the 79-bit core."""


@dataclass(frozen=True)
class Span:
    """The candidates with first <= k < stop, as factors of b^(2^n) + 1."""

    n: int
    first: int
    stop: int

    @classmethod
    def between(cls, n: int, low: int, high: int) -> "Span":
        """Return exactly the candidates with low <= p < high."""
        return cls(n, first_k_from(n, low), first_k_from(n, high))

    def __bool__(self) -> bool:
        return self.first < self.stop

    @property
    def count(self) -> int:
        return max(self.stop - self.first, 0)

    @property
    def low(self) -> int:
        return self.p(self.first)

    @property
    def high(self) -> int:
        return self.p(self.stop)

    @property
    def width(self) -> int:
        return next(bits for bits in WIDTHS if self.low < 2**bits)

    @property
    def core(self) -> int:
        return self.width if self.width <= 64 else WIDTHS[-1]

    @property
    def expected_primes(self) -> float:
        """By the prime number theorem, doubled as every candidate is odd. Good while high / low is near 1."""
        return 2 * self.count / math.log((self.low + self.high) / 2)

    @property
    def expected_factors(self) -> float:
        """(MAX_BASE / 2) ln(ln high / ln low), in a form that stays accurate for a narrow span."""
        log_ratio = math.log1p((self.count << (self.n + 1)) / self.low)
        return MAX_BASE / 2 * math.log1p(log_ratio / math.log(self.low))

    def p(self, k: int) -> int:
        return (k << (self.n + 1)) + 1

    def head(self, count: int) -> "Span":
        return Span(self.n, self.first, min(self.stop, self.first + count))

    def from_k(self, first: int) -> "Span":
        return Span(self.n, min(max(first, self.first), self.stop), self.stop)

    def by_width(self) -> list["Span"]:
        """Cut the span where the width changes."""
        cuts = [0, *(first_k_from(self.n, 2**bits) for bits in WIDTHS)]
        parts = (Span(self.n, max(first, self.first), min(stop, self.stop)) for first, stop in pairwise(cuts))
        return [part for part in parts if part]


def first_k_from(n: int, p: int) -> int:
    """Return the least k whose candidate is at least p."""
    return -((1 - p) >> (n + 1))


@cache
def sieving_primes(n: int, limit: int) -> NDArray[np.uint32]:
    """Return a row (q, k) for each odd prime q < limit, such that q divides the candidate of k."""
    return np.array([(q, -pow(2, -(n + 1), q) % q) for q in range(3, limit, 2) if gmpy2.is_prime(q)], np.uint32)
