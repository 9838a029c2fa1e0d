"""The twiddle and weight tables of the `ntt` engine, in the order that the kernels read them."""

import math

import numpy as np
from numpy.typing import NDArray

from pylucas.engine.lengths import odd_part
from pylucas.engine.ntt.fields import FIELD_BITS, factors
from pylucas.engine.words import Integers, digit_reversal, weight_numerators, word_bits

Words = NDArray[np.uint32]
_COLUMN_POWERS, _ROW_POWERS = 7, 5
"""How many powers of its root a group of butterflies has in a table."""


def has_long_words(exponent: int, length: int) -> bool:
    return exponent // length > 32


def column_twiddles(radices: tuple[int, ...]) -> Words:
    """Return the twiddles of a sheet's stages but the first, which has none."""
    roots = np.concatenate([-_stage_roots(radices, stage, 0, 1) for stage in reversed(range(1, len(radices)))])
    return factors(_powers(roots, _COLUMN_POWERS), math.prod(radices))


def row_twiddles(radices: tuple[int, ...], rows: int, sheets: int) -> Words:
    """Return the table of each k, as `kernels/ntt/rows.cu` lists it. A sheet has this many rows."""
    k = np.arange(rows // 2 + 1)[:, None]
    stages = [_stage_roots(radices, stage, k, rows) for stage in reversed(range(len(radices) - 1))]
    up_group = sum(stage.shape[1] for stage in stages)
    powers = _powers(np.concatenate([*stages, stages[-1], k], axis=1), _ROW_POWERS)
    powers[:, -1, up_group] = 0
    divisors = np.where(np.arange(powers.shape[-1]) == up_group, sheets, 1)
    return factors(powers, rows * math.prod(radices), divisors)


def row_roots(radices: tuple[int, ...], odd_radices: tuple[int, ...]) -> Words:
    """Return the root of each cell, and then that of each sheet."""
    length, sheets = math.prod(radices), math.prod(odd_radices)
    digits = np.indices(odd_radices).reshape(len(odd_radices), sheets)
    of_sheets = (sheets // np.array(odd_radices, np.int64)) @ digits
    return factors(np.concatenate([digit_reversal(radices[:-1]) * sheets, of_sheets * length]), length * sheets)


def layer_twiddles(rows: int, radix: int) -> Words:
    return factors(np.outer(range(1, radix), range(rows)), rows * radix)


def row_weights(exponent: int, length: int, radices: tuple[int, ...], sheets: int) -> Words:
    """Return a `RowWeight` for each row, in the order of `ChunkSlots` in `kernels/ntt/columns.cu`."""
    sheet_rows = math.prod(radices)
    row_words = length // sheets // sheet_rows
    rows = np.arange(sheets * sheet_rows)
    by_remainders = np.empty((sheets, sheet_rows), np.int64)
    by_remainders[rows * (row_words // 2) % sheets, rows % sheet_rows] = rows
    rows = by_remainders[:, digit_reversal(radices)].ravel()
    numerators = weight_numerators(exponent, length, rows * row_words)
    wide, narrow = _rotations(numerators, length, 0)
    return np.stack([numerators, wide | narrow << 8 | rows << 16], axis=-1).astype(np.uint32)


def strip_weights(exponent: int, length: int, strips: int) -> Words:
    """Return the `StripWeights`. A rotation divides only by the scale's power of two; the rows divide by the rest."""
    first_bits, numerators = word_bits(exponent, length, 4 * np.arange(strips), 4)
    scale = length // odd_part(length) // 2
    rotations = _rotations(numerators, length, halvings=scale.bit_length() - 1)
    bits = np.diff(first_bits, append=0) - 32 * has_long_words(exponent, length)
    return np.stack([length - numerators, bits, *rotations], axis=-1).astype(np.uint32)


def _rotations(numerators: Integers, length: int, halvings: int) -> list[Integers]:
    """2 has the order `bits` modulo 2^bits - 1, so dividing by 2^(e / N) is a rotation by -e / N modulo `bits`."""
    return [(halvings - numerators * pow(length, -1, bits)) % bits for bits in FIELD_BITS]


def _stage_roots(radices: tuple[int, ...], stage: int, k: Integers | int, rows: int) -> Integers:
    """Return, for each group in row k, the power of a sheet's root whose own powers are its twiddles."""
    return (k + rows * digit_reversal(radices[:stage])) * math.prod(radices[stage + 1 :])


def _powers(roots: Integers, count: int) -> Integers:
    """Lay out the last axis, the groups, as `Twiddles` in `kernels/ntt/butterflies.cuh` reads it, padded to eights."""
    padded = np.pad(roots, [*[(0, 0)] * (roots.ndim - 1), (0, -roots.shape[-1] % 8)])
    return padded[..., None, :] * np.arange(1, count + 1)[:, None]
