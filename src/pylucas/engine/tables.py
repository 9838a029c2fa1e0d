"""The twiddle and weight tables of a plan, in the order that the kernels read them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pylucas.engine.arithmetic import Arithmetic
from pylucas.engine.plan import Plan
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
    points = length // 2
    directions = np.array([1] if arithmetic.is_unitary(points) else [1, -1])
    row_words = length // columns.length
    chunk_words = 2 * columns.lanes

    # Indexed by row, direction and input. The way up divides in its final stage, which is stage 0.
    inputs = np.concatenate([np.arange(radix) * _span(rows.radices, stage) for stage, radix in enumerate(rows.radices)])
    row_powers = np.arange(plan.row_tiles)[:, None, None] * directions[:, None] * inputs
    divided = (directions[:, None] < 0) & (np.arange(len(inputs)) < rows.radices[0])

    chunks = np.arange(columns.radices[-1]) * columns.cells * row_words
    return Tables(
        column_twiddles=arithmetic.factors(-_twiddle_powers(columns.radices), columns.length),
        layer_twiddles=arithmetic.factors(
            np.outer(np.arange(columns.length), np.arange(plan.layers)), columns.length * plan.layers
        ),
        row_twiddles=arithmetic.factors(np.outer(directions, _twiddle_powers(rows.radices)), rows.length),
        row_factors=arithmetic.factors(row_powers, points, np.broadcast_to(divided, row_powers.shape)),
        cell_weights=arithmetic.weights(exponent, length, _frequencies(columns.radices[:-1]) * row_words),
        strip_weights=arithmetic.weights(exponent, length, np.arange(plan.strips) * chunk_words, plan.radices),
        word_weights=arithmetic.word_weights(exponent, length, chunks, chunk_words),
    )


def _span(radices: tuple[int, ...], stage: int) -> int:
    return math.prod(radices[stage + 1 :])


def _frequencies(radices: tuple[int, ...]) -> Integers:
    """Return each group's frequency after these stages: its number with the digits reversed."""
    return np.arange(math.prod(radices)).reshape(radices[::-1]).transpose().ravel()


def _twiddle_powers(radices: tuple[int, ...]) -> Integers:
    return np.concatenate(
        [
            np.outer(np.arange(1, radices[stage]) * _span(radices, stage), _frequencies(radices[:stage])).ravel()
            for stage in range(1, len(radices))
        ]
    )
