"""Finds the plans for a length that fit a card, best first."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from pylucas.device.gpu import Hardware
from pylucas.engine import cost
from pylucas.engine.arithmetic import Arithmetic
from pylucas.engine.lengths import is_whole
from pylucas.engine.plan import Pass, Plan
from pylucas.engine.shapes import DOUBLE_RADICES, column_shapes, row_shapes

DOUBLE_LAYERS = (*DOUBLE_RADICES, 36, 40, 48)
FIELD_LAYERS = (2, 4, 8, 16, 32)
_SHAPES_FOR_A_LENGTH = 3
_MOST_PLANS = 100
_MOST_LOPSIDED = 8
_STAGGER_CYCLES = 2500
_FULL_ROUND = 0.85
"""With a few rounds of short row tiles and the last this full, taking turns is as even as drawing, and cheaper."""


@cache
def ranked_plans(hardware: Hardware, arithmetic: Arithmetic, length: int) -> list[tuple[float, Plan]]:
    """Return each plan with its estimated microseconds. There is a third pass only where two do not fit."""
    if not (is_whole(length) and arithmetic.has_roots(length // 2)):
        return []
    plans = list(_plans(hardware, arithmetic, length, (1,)))
    plans = plans or list(_plans(hardware, arithmetic, length, FIELD_LAYERS if arithmetic.exact else DOUBLE_LAYERS))
    timed = [(cost.estimate(hardware, arithmetic.exact, arithmetic.point_bytes, plan), plan) for plan in plans]
    timed.sort(key=lambda entry: entry[0])
    return [(time, _with_timing(hardware, arithmetic, plan)) for time, plan in timed[:_MOST_PLANS]]


def _with_timing(hardware: Hardware, arithmetic: Arithmetic, plan: Plan) -> Plan:
    """An array that fits half of L2 is all kept. Of a larger one a third of L2 is kept, and a sixth prefetched."""
    size, l2_bytes = plan.points * arithmetic.point_bytes, hardware.l2_bytes
    rounds = plan.row_tiles / (plan.rows.blocks * hardware.multiprocessors)
    return replace(
        plan,
        kept=64 if size <= l2_bytes // 2 else round(64 * l2_bytes / 3 / size),
        lookahead=l2_bytes // 6 if size > 0.8 * l2_bytes else 0,
        lingers=size > 2 * l2_bytes,
        draws=rounds > 1 and (arithmetic.exact or rounds > 4 or rounds % 1 < _FULL_ROUND),
        stagger=_STAGGER_CYCLES if rounds > 1 and not arithmetic.exact else 0,
    )


def _plans(hardware: Hardware, arithmetic: Arithmetic, length: int, layer_choices: tuple[int, ...]) -> Iterator[Plan]:
    for lanes in (2, 4):
        for height in column_shapes(hardware, arithmetic.exact, arithmetic.point_bytes, lanes):
            for layers in layer_choices:
                width, remainder = divmod(length, 2 * height * layers)
                if not remainder and max(height, width) <= _MOST_LOPSIDED * min(height, width):
                    yield from (
                        Plan(columns, rows, layers)
                        for columns in _best_shapes(hardware, arithmetic, height, lanes, is_column=True)
                        for rows in _best_shapes(hardware, arithmetic, width, 2, is_column=False)
                        if width // rows.radices[0] % lanes == 0
                    )


@cache
def _best_shapes(hardware: Hardware, arithmetic: Arithmetic, length: int, lanes: int, is_column: bool) -> list[Pass]:
    """Return the best shapes for a busy card, and the best for an idle one."""
    exact = arithmetic.exact
    rates = cost.FIELD_RATES if exact else cost.DOUBLE_RATES

    def times(shape: Pass) -> tuple[float, float]:
        use, latency = cost.tile_time(shape, exact, rates, 1, is_column)
        return use**rates.norm + (latency / shape.blocks) ** rates.norm, latency

    sizes = hardware, exact, arithmetic.point_bytes
    shapes = (column_shapes(*sizes, lanes) if is_column else row_shapes(*sizes)).get(length, [])
    busy = sorted(shapes, key=times)[:_SHAPES_FOR_A_LENGTH]
    idle = sorted(shapes, key=lambda shape: times(shape)[1])[:1]
    return list(dict.fromkeys(busy + idle))
