"""The twiddle and weight tables of a plan, in the order that the kernels read them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pylucas.engine.arithmetic import Arithmetic
from pylucas.engine.plan import Pass, Plan
from pylucas.engine.words import Integers


@dataclass(frozen=True)
class Tables:
    column_twiddles: NDArray[Any]
    layer_twiddles: NDArray[Any]
    row_twiddles: NDArray[Any]
    row_factors: NDArray[Any]
    cell_weights: NDArray[Any]
    strip_weights: NDArray[Any]
    word_weights: NDArray[Any]


def make_tables(arithmetic: Arithmetic, plan: Plan, exponent: int) -> Tables:
    length, columns, rows = plan.length, plan.columns, plan.rows
    row_words = length // columns.length
    chunk_words = 2 * columns.lanes
    chunks = np.arange(columns.radices[-1]) * columns.cells * row_words
    return Tables(
        column_twiddles=arithmetic.factors(-_twiddle_powers(columns), plan.sheet_rows),
        layer_twiddles=arithmetic.factors(
            np.outer(np.arange(plan.sheet_rows), np.arange(plan.layers)), plan.sheet_rows * plan.layers
        ),
        row_twiddles=arithmetic.factors(_twiddle_powers(rows), rows.length),
        row_factors=_row_factors(arithmetic, plan),
        cell_weights=arithmetic.weights(exponent, length, _cell_frequencies(columns) * row_words),
        strip_weights=arithmetic.weights(exponent, length, np.arange(plan.strips) * chunk_words, plan.radices),
        word_weights=arithmetic.word_weights(exponent, length, chunks, chunk_words),
    )


def _row_factors(arithmetic: Arithmetic, plan: Plan) -> NDArray[Any]:
    """Return each tile's factors, as `kernels/rows.cu` lists them."""
    radices, sheets, points = plan.rows.radices, plan.sheets, plan.length // 2
    k, sheet = np.divmod(np.arange(plan.row_tiles), sheets)
    inputs = np.concatenate([np.arange(radix) * _span(radices, stage) for stage, radix in enumerate(radices)])
    powers = np.outer(k * sheets, inputs)
    if sheets == 1:
        return arithmetic.factors(powers, points)
    odd_radices = plan.columns.radices[: plan.columns.odd_stages]
    digits = np.unravel_index(sheet, odd_radices)
    odd_root = sum(digit * (points // radix) for digit, radix in zip(digits, odd_radices, strict=True))
    divisors = np.repeat([1, sheets, 4], [len(inputs), radices[0], 1])
    return arithmetic.factors(np.column_stack([powers, powers[:, : radices[0]], odd_root]), points, divisors)


def _span(radices: tuple[int, ...], stage: int) -> int:
    return math.prod(radices[stage + 1 :])


def _frequencies(radices: tuple[int, ...]) -> Integers:
    """Return each group's frequency after these stages: its number with the digits reversed."""
    return np.arange(math.prod(radices)).reshape(radices[::-1]).transpose().ravel()


def _cell_frequencies(shape: Pass) -> Integers:
    in_sheet = _frequencies(shape.radices[shape.odd_stages : -1])
    return np.add.outer(np.arange(shape.sheets) * len(in_sheet), in_sheet).ravel()


def _twiddle_powers(shape: Pass) -> Integers:
    radices = shape.radices[shape.odd_stages :]
    staged = (
        np.outer(_frequencies(radices[:stage]), np.arange(1, radices[stage]) * _span(radices, stage))
        for stage in range(1, len(radices) - 1)
    )
    last = np.outer(np.arange(1, radices[-1]), _cell_frequencies(shape))
    return np.concatenate([powers.ravel() for powers in (*staged, last)])
