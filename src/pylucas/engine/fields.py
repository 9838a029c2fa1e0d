"""Roots and weights of the `ntt` engine, in GF(q^2) = GF(q)[i] for q = 2^61 - 1 and q = 2^31 - 1."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pylucas.engine.lengths import odd_part, prime_powers
from pylucas.engine.words import Integers, weight_numerators, word_bits

FIELD_BITS = (61, 31)
_PRIMITIVE_ROOTS = {61: 37, 31: 7}

Gaussian = tuple[Any, Any]
"""The real and imaginary parts, as integers or as arrays of Python integers."""


def _times(a: Gaussian, b: Gaussian, q: int) -> Gaussian:
    return (a[0] * b[0] - a[1] * b[1]) % q, (a[0] * b[1] + a[1] * b[0]) % q


def _power(base: Gaussian, exponent: int, q: int) -> Gaussian:
    result: Gaussian = 1, 0
    for bit in f"{exponent:b}":
        result = _times(result, result, q)
        result = _times(result, base, q) if bit == "1" else result
    return result


@cache
def root_of_unity(bits: int, order: int) -> Gaussian:
    """Return w_order, in a system where w_ab^b = w_a and w_4 = -i, as in the complex numbers.

    Roots whose order is a power of two have norm 1, and come from halving angles. The odd ones lie in GF(q).
    """
    q = 2**bits - 1
    parts = prime_powers(order)
    if len(parts) > 1:
        root: Gaussian = 1, 0
        for part in parts:
            root = _times(root, _power(root_of_unity(bits, part), pow(order // part, -1, part), q), q)
        return root
    if order % 2 or order == 2:
        return pow(_PRIMITIVE_ROOTS[bits], (q - 1) // order, q), 0
    if order == 4:
        return 0, q - 1
    cosine, sine = root_of_unity(bits, order // 2)
    half_cosine = pow((1 + cosine) * pow(2, -1, q), (q + 1) // 4, q)
    return half_cosine, sine * pow(2 * half_cosine, -1, q) % q


def _powers_below(base: Gaussian, count: int, q: int) -> Gaussian:
    powers: list[Gaussian] = [(1, 0)]
    while len(powers) < count:
        powers.append(_times(powers[-1], base, q))
    real, imaginary = np.array(powers, object).T
    return real, imaginary


def _powers(bits: int, powers: Integers, order: int) -> Gaussian:
    """Return w_order^power as the product of two entries of short tables."""
    q, root, step = 2**bits - 1, root_of_unity(bits, order), math.isqrt(order) + 1
    high, low = np.divmod(powers % order, step)
    small, large = _powers_below(root, step, q), _powers_below(_power(root, step, q), step, q)
    return _times((small[0][low], small[1][low]), (large[0][high], large[1][high]), q)


class Fields:
    name = "ntt"
    exact = True
    point_bytes = 24
    digit_type: type[np.signedinteger[Any]] = np.int64

    def has_roots(self, order: int) -> bool:
        return all((2**bits - 2) % odd_part(order) == 0 for bits in FIELD_BITS)

    def factors(self, powers: Integers, order: int, divisors: Integers | int = 1) -> NDArray[Any]:
        distinct, which = np.unique(np.broadcast_to(divisors, powers.shape).ravel(), return_inverse=True)
        planes = []
        for bits in FIELD_BITS:
            q = 2**bits - 1
            reciprocals = np.array([pow(int(divisor), -1, q) for divisor in distinct], object)[which, None]
            values = np.stack(_powers(bits, powers.ravel(), order), axis=-1)
            planes.append((values * reciprocals % q).astype(np.uint64))
        wide, narrow = planes
        limbs = np.stack([wide & (2**31 - 1), wide >> 31], axis=-1)
        return np.concatenate([limbs.ravel(), 2 * (narrow + (narrow >> 30)).ravel()]).astype(np.uint32)

    def weights(self, exponent: int, length: int, words: Integers, radices: tuple[int, ...] = ()) -> NDArray[Any]:
        """A rotation divides only by the scale's power of two; the rows divide by the rest."""
        numerators = weight_numerators(exponent, length, words)
        scale = math.prod(radices)
        rotations = _rotations(numerators, length, halvings=(scale // odd_part(scale)).bit_length() - 1)
        return np.stack([numerators, *rotations, np.zeros_like(numerators)], axis=-1).astype(np.uint32)

    def word_weights(self, exponent: int, length: int, chunks: Integers, count: int) -> NDArray[Any]:
        first_bits, numerators = word_bits(exponent, length, chunks, count)
        return np.stack([length - numerators, first_bits, *_rotations(numerators, length)], axis=-1).astype(np.uint32)


def _rotations(numerators: Integers, length: int, halvings: int = 0) -> list[Integers]:
    """2 has the order `bits` modulo 2^bits - 1, so 2^(e / N) is 2 to the power e / N modulo `bits`: 1 to `bits`."""
    return [(numerators * pow(length, -1, bits) - halvings - 1) % bits + 1 for bits in FIELD_BITS]
