"""Estimates a plan's time, to choose a default and to pick the candidates that are worth timing.

A pass cannot beat three bounds: the multiprocessors' throughput, the latency of the tiles that one block does in turn,
and memory. They overlap imperfectly, so its time is a norm of the three. The constants are microseconds, fitted to
timings on an H100; on other cards only the ranking matters.
"""

import math
from dataclasses import dataclass
from functools import cache

from pylucas.device.gpu import Hardware
from pylucas.engine.lengths import prime_powers
from pylucas.engine.plan import Pass, Plan
from pylucas.engine.shapes import WARP


@dataclass(frozen=True)
class Rates:
    launch: float
    exchange: float
    """For a warp to pass one point of each thread through a stage."""
    operation: float
    """For a warp to do one real addition."""
    cell: float
    """The further work on a point in the last stage, as a number of additions."""
    alone: float
    """How many times longer a warp's work takes than its share of the multiprocessor."""
    tile_latency: float
    handoff: float
    """Latency and traffic of the carries, for each chunk in a thread."""
    cached_byte: float
    uncached_byte: float
    narrow_pieces: float
    """What 64-byte pieces cost over longer ones."""
    norm: float
    further_radix: float
    """What each further radix adds, as more code than the instruction cache holds."""


DOUBLE_RATES = Rates(1.65, 0.0124, 3e-5, 11, 6.1, 0.075, 0.35, 1.1e-8, 5e-7, 1.24, 1.39, 0)
FIELD_RATES = Rates(4.3, 0.003, 0.0038, 11, 10.5, 2.4, 0.11, 3.1e-7, 4.7e-7, 1.1, 5.2, 0.09)

_FITTED_MULTIPROCESSORS = 132
_FP64_OPERATION = 0.0005
"""At the full rate, where it hides behind the exchanges."""

_DOUBLE_OPERATIONS = {2: 2, 3: 4, 4: 4, 5: 7.2, 7: 9.4, 8: 6.5, 9: 9, 11: 13.6, 13: 15.7, 16: 9.3, 32: 12}
_FIELD_OPERATIONS = {2: 2, 3: 7, 4: 4, 7: 17, 8: 7, 9: 17, 16: 11, 32: 15}


def _operations(radix: int, exact: bool) -> float:
    """Return a butterfly's real operations for each point: those of its coprime parts, and the twiddle."""
    parts = _FIELD_OPERATIONS if exact else _DOUBLE_OPERATIONS
    return sum(parts[part] for part in prime_powers(radix)) + (8 if exact else 5) * (radix - 1) / radix


def _point_time(operations: float, rates: Rates, slowdown: float) -> float:
    return rates.exchange + (rates.operation + _FP64_OPERATION * (slowdown - 1)) * operations


@cache
def tile_time(shape: Pass, exact: bool, rates: Rates, slowdown: float) -> tuple[float, float]:
    """Return a tile's use of its multiprocessor, and the time that it takes there alone."""
    use, latency = 0.0, rates.tile_latency
    for stage, (radix, items) in enumerate(zip(shape.radices, shape.stage_items, strict=True)):
        operations = _operations(radix, exact) + (rates.cell if stage == len(shape.radices) - 1 else 0)
        points = shape.lanes * shape.length // items
        butterfly = points * _point_time(operations, rates, slowdown)
        use += -(-items // WARP) * butterfly
        latency += -(-items // shape.threads) * butterfly * rates.alone
    crowding = 1 + rates.further_radix * (len(set(shape.radices[1:-1])) - 1)
    return use * crowding, latency * crowding


def estimate_cufft(hardware: Hardware, length: int) -> float:
    """Return microseconds an iteration: the launches, then the memory or, on most cards, the arithmetic."""
    return 20 + length * max(45e-6, 6e-6 * hardware.fp64_slowdown) * _FITTED_MULTIPROCESSORS / hardware.multiprocessors


def estimate(hardware: Hardware, exact: bool, point_bytes: int, plan: Plan) -> float:
    """Return microseconds an iteration."""
    rates = FIELD_RATES if exact else DOUBLE_RATES
    size = plan.length // 2 * point_bytes
    cached = min(1, hardware.l2_bytes / 2 / size)
    memory = (
        size
        * (cached * rates.cached_byte + (1 - cached) * rates.uncached_byte)
        * _FITTED_MULTIPROCESSORS
        / hardware.multiprocessors
    )

    slowdown = 1 if exact else hardware.fp64_slowdown / 2

    def pass_time(shape: Pass, tiles: int, waiting: float, traffic: float) -> float:
        use, latency = tile_time(shape, exact, rates, slowdown)
        each = -(-tiles // hardware.multiprocessors)
        turns = (each / shape.blocks + -(-each // shape.blocks)) / 2
        bounds = each * use, turns * (latency + waiting), memory * traffic
        return float(rates.launch + sum(bound**rates.norm for bound in bounds) ** (1 / rates.norm))

    columns = plan.columns
    waiting = rates.handoff * columns.radices[-1] * -(-columns.cells // columns.threads)
    pieces = rates.narrow_pieces if columns.lanes == 2 else 1
    third = 0.0
    if plan.layers > 1:  # there and back, with the fewer warps that a large radix leaves
        warps = plan.length / 2 / WARP / hardware.multiprocessors
        work = warps * _point_time(_operations(plan.layers, exact), rates, slowdown)
        third = (2 * rates.launch + math.hypot(2 * memory, work)) * (1 + plan.layers * point_bytes / 2048)
    return (
        pass_time(columns, plan.strips + 1, waiting, pieces) + pass_time(plan.rows, plan.row_tiles, 0, pieces) + third
    )
