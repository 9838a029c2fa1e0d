"""Roots and weights in double precision, each rounded once from extended precision."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pylucas.engine.lengths import prime_powers
from pylucas.engine.words import Integers, powers_of_two, weight_numerators, word_bits

_TURN = 8 * np.arctan(np.longdouble(1))
_UNIT_ROUNDER = 0x43380000
_WEIGHT = np.dtype(
    {
        "names": ["forward", "inverse", "forward_error", "inverse_error", "numerator"],
        "formats": ["f8", "f8", "f4", "f4", "u4"],
        "itemsize": 32,
    }
)
_GAINS = {3: -0.174, 5: -0.012, 7: -0.014, 8: 0.155, 9: -0.393, 11: -0.118, 13: -0.072, 16: 0.141, 32: 0.176}


def butterfly_gain(radix: int) -> float:
    """Return, in units of 2^-53, by how much a butterfly's rounded constants enlarge its outputs on average.

    Other errors add in quadrature, but this one adds up over all stages; left in, it would be a sixth of the variance.
    """
    return sum(_GAINS.get(part, 0) for part in prime_powers(radix))


class Doubles:
    name = "fused"
    exact = False
    point_bytes = 16
    digit_type: type[np.signedinteger[Any]] = np.int32

    def has_roots(self, order: int) -> bool:
        return True

    def factors(self, powers: Integers, order: int, divisors: Integers | int = 1) -> NDArray[Any]:
        angles = -_TURN * (powers % order) / order
        return np.stack([np.cos(angles) / divisors, np.sin(angles) / divisors], axis=-1).astype(np.float64)

    def weights(self, exponent: int, length: int, words: Integers, radices: tuple[int, ...] = ()) -> NDArray[Any]:
        numerators = weight_numerators(exponent, length, words)
        forward = np.exp2(numerators.astype(np.longdouble) / length)
        # A square passes through each butterfly three times: both factors on the way down, and itself on the way up.
        scale = math.prod(radices) * (1 + np.longdouble(2) ** -53 * 3 * sum(map(butterfly_gain, radices)))
        table = np.zeros(len(words), _WEIGHT)
        for name, precise in (("forward", forward), ("inverse", 1 / forward / scale)):
            table[name] = precise
            table[f"{name}_error"] = (precise - table[name]) / precise
        table["numerator"] = numerators
        return table

    def word_weights(self, exponent: int, length: int, chunks: Integers, count: int) -> NDArray[Any]:
        bits, remainders = word_bits(exponent, length, chunks, count)
        table = np.zeros(bits.shape, [("forward", "f8"), ("inverse", "f8"), ("threshold", "u4"), ("rounder", "i4")])
        table["forward"] = np.ldexp(powers_of_two(remainders, length), -bits)
        table["inverse"] = np.ldexp(powers_of_two(-remainders, length), bits)
        table["threshold"] = length - remainders
        table["rounder"] = _UNIT_ROUNDER + (bits << 20)
        return table
