"""Finds the plans of `fused` for a length that fit a card, best first."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from pylucas.device.gpu import Hardware
from pylucas.engine.fused import cost
from pylucas.engine.fused.plan import FusedPlan
from pylucas.engine.fused.shapes import RADICES, fitting_shapes
from pylucas.engine.two_pass import Pass

LAYERS = (*RADICES, 36, 40, 48)
_SHAPES_FOR_A_LENGTH = 4
_MOST_LOPSIDED = 8
_STAGGER_CYCLES = 2500
"""How late half of a multiprocessor's blocks start. Three do not halve evenly, and are faster starting together."""


@cache
def ranked_plans(hardware: Hardware, length: int) -> list[tuple[float, FusedPlan]]:
    """Return each plan with its estimated microseconds. There is a third pass only where two do not fit."""
    plans = list(_plans(hardware, length, (1,))) or list(_plans(hardware, length, LAYERS))
    timed = [(cost.estimate(hardware, plan), _with_settings(hardware, plan)) for plan in plans]
    return sorted(timed, key=lambda entry: entry[0])


def _with_settings(hardware: Hardware, plan: FusedPlan) -> FusedPlan:
    """An array that fits half of L2 is all kept. Of a larger one a quarter of L2 is kept, and a sixth prefetched."""
    size, l2_bytes = plan.work_bytes, hardware.l2_bytes
    more_tiles_than_blocks = plan.row_tiles > plan.rows.blocks * hardware.multiprocessors
    return replace(
        plan,
        kept=64 if size <= l2_bytes // 2 else round(64 * l2_bytes / 4 / size),
        lookahead=l2_bytes // 6 if size > 0.85 * l2_bytes else 0,
        lingers=size > 2 * l2_bytes,
        draws=more_tiles_than_blocks,
        stagger=_STAGGER_CYCLES if more_tiles_than_blocks and plan.rows.blocks % 2 == 0 else 0,
    )


def _plans(hardware: Hardware, length: int, layer_choices: tuple[int, ...]) -> Iterator[FusedPlan]:
    for lanes in (2, 4):
        for height in fitting_shapes(hardware, lanes):
            for layers in layer_choices:
                width, remainder = divmod(length, 2 * height * layers)
                if not remainder and max(height, width) <= _MOST_LOPSIDED * min(height, width):
                    yield from (
                        FusedPlan(columns, rows, layers)
                        for columns in _best_shapes(hardware, height, lanes)
                        for rows in _best_shapes(hardware, width, 2)
                        if width // rows.radices[0] % lanes == 0
                    )


@cache
def _best_shapes(hardware: Hardware, length: int, lanes: int) -> list[Pass]:
    """Return the best shapes for a busy card, and the best for an idle one."""

    def times(shape: Pass) -> tuple[float, float]:
        use, latency = cost.tile_time(shape, cost.RATES, hardware.fp64_slowdown)
        return use**cost.RATES.norm + (latency / shape.blocks) ** cost.RATES.norm, latency

    shapes = fitting_shapes(hardware, lanes).get(length, [])
    busy = sorted(shapes, key=times)[:_SHAPES_FOR_A_LENGTH]
    idle = sorted(shapes, key=lambda shape: times(shape)[1])[:1]
    return list(dict.fromkeys(busy + idle))
