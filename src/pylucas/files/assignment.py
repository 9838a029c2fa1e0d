"""One piece of work."""

import math
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, TypeAlias

import gmpy2

from pylucas.engine.protocol import MAX_EXPONENT, MIN_EXPONENT

Kind: TypeAlias = Literal["LL", "PRP", "Cert"]


@dataclass(frozen=True, slots=True)
class Assignment:
    """Two are equal when one is a repeat of the other, whatever length they name."""

    kind: Kind
    exponent: int
    key: str | None = None
    """PrimeNet's assignment key: 32 upper-case hex digits."""
    factors: tuple[int, ...] = ()
    """PRP: known factors, whose product divides 2^p - 1."""
    residue_type: int = 1
    """PRP: 1 to 4 without factors, 5 with them."""
    squarings: int = 0
    """Cert: how often to square the start value."""
    length: int = field(default=0, compare=False)
    """The FFT length in words that the line names; 0 is none."""
    wants_p_minus_1: bool = field(default=False, compare=False)
    """The line says that P-1 factoring is still to be done."""

    def is_same_work(self, other: "Assignment") -> bool:
        """Whether one computation answers both, whatever their keys."""
        mine = (self.exponent, self.kind, self.factors, self.residue_type, self.squarings)
        return mine == (other.exponent, other.kind, other.factors, other.residue_type, other.squarings)


def check_exponent(exponent: int) -> None:
    """Raise ValueError, with the reason, unless 2^exponent - 1 can be tested."""
    if exponent > MAX_EXPONENT:
        raise ValueError(f"the exponent is too large: the limit is 2^31 - 1 = {MAX_EXPONENT}")
    if exponent < MIN_EXPONENT:
        raise ValueError(f"the exponent {exponent} is too small: it must be at least {MIN_EXPONENT}")
    if not gmpy2.is_prime(exponent):
        factor = next(prime for prime in _small_primes() if exponent % prime == 0)
        raise ValueError(f"{exponent} is not prime ({factor} x {exponent // factor})")


@cache
def _small_primes() -> list[int]:
    return list(filter(gmpy2.is_prime, range(math.isqrt(MAX_EXPONENT) + 1)))
