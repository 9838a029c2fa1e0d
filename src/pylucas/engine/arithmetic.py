"""What the two-pass engine needs to know of the numbers that it transforms."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pylucas.engine.words import Integers


class Arithmetic(Protocol):
    """The host's side of `kernels/complex.cuh` and `rounding.cuh`, or of `fields.cuh` and `remainders.cuh`."""

    name: str
    exact: bool
    point_bytes: int
    digit_type: type[np.signedinteger[Any]]

    def __hash__(self) -> int: ...

    def has_roots(self, order: int) -> bool:
        """Whether there are roots of unity of this order."""

    def factors(self, powers: Integers, order: int, divisors: Integers | int = 1) -> NDArray[Any]:
        """Return w^power / divisor, for w of this order, as an `Array` of `Factor`s."""

    def weights(self, exponent: int, length: int, words: Integers, radices: tuple[int, ...] = ()) -> NDArray[Any]:
        """Return a `Weight` for each word number, which also undoes the scale of these radices."""

    def word_weights(self, exponent: int, length: int, chunks: Integers, count: int) -> NDArray[Any]:
        """Return `WordWeights` for chunks of `count` words that start at these word numbers."""
