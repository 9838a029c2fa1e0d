"""Roots and weights in double precision, each rounded once from extended precision."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pylucas.engine.words import Integers, powers_of_two, weight_numerators

_TURN = 8 * np.arctan(np.longdouble(1))
_UNIT_ROUNDER = 0x43380000


class Doubles:
    name = "fused"
    exact = False
    point_bytes = 16
    digit_type: type[np.signedinteger[Any]] = np.int32

    def is_unitary(self, order: int) -> bool:
        return True

    def factors(self, powers: Integers, order: int, divided: NDArray[np.bool_] | None = None) -> NDArray[Any]:
        angles = -_TURN * (powers % order) / order
        return np.stack([np.cos(angles), np.sin(angles)], axis=-1).astype(np.float64)

    def weights(self, exponent: int, length: int, words: Integers, divisor: int = 1) -> NDArray[Any]:
        numerators = weight_numerators(exponent, length, words)
        table = np.zeros(len(words), [("forward", "f8"), ("inverse", "f8"), ("numerator", "u4"), ("unused", "3u4")])
        table["forward"] = powers_of_two(numerators, length)
        table["inverse"] = powers_of_two(-numerators, length, divisor)
        table["numerator"] = numerators
        return table

    def word_weights(self, exponent: int, length: int, chunks: Integers, count: int) -> NDArray[Any]:
        # e(chunk) - p j = remainder - bits N, where `bits` is word j's first bit relative to the chunk's.
        numerators = weight_numerators(exponent, length, chunks)[:, None] - exponent * np.arange(count + 1)
        bits, remainders = -(numerators // length), numerators % length
        table = np.zeros(bits.shape, [("forward", "f8"), ("inverse", "f8"), ("threshold", "u4"), ("rounder", "i4")])
        table["forward"] = np.ldexp(powers_of_two(remainders, length), -bits)
        table["inverse"] = np.ldexp(powers_of_two(-remainders, length), bits)
        table["threshold"] = length - remainders
        table["rounder"] = _UNIT_ROUNDER + (bits << 20)
        return table
