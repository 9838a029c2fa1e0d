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
    further_radix: float = 0
    """What each further radix adds, as more code than the instruction cache holds."""
    idle_scheduler: float = 0
    """How much of the time is lost that a scheduler with a warp less than the others would idle."""
    lone_block: float = 0
    """The part of its memory's time that a block with no neighbour does not hide."""
    short_chunks: float = 0
    """What columns of 2 lanes add to their pass."""
    more_strips: float = 0
    """What twice the blocks add to the column pass, by waiting for each other's carries."""
    large_cells: float = 0
    """What a last radix of 8 adds."""


DOUBLE_RATES = Rates(1.65, 0.0124, 3e-5, 11, 6.1, 0.075, 0.35, 1.1e-8, 5e-7, 1.24, 1.39)
FIELD_RATES = Rates(
    0.94, 3e-4, 0.00221, 5.7, 7.6, 0.18, 0.42, 6.1e-7, 5.7e-7, 0.93, 2.45, 0.071, 0.13, 0.92, 0.13, 0.13, 0.11
)

_FITTED_MULTIPROCESSORS = 132
_SCHEDULERS = 4
_FP64_OPERATION = 0.0005
"""At the full rate, where it hides behind the exchanges."""

_DOUBLE_OPERATIONS = {2: 2, 3: 4, 4: 4, 5: 7.2, 7: 9.4, 8: 6.5, 9: 9, 11: 13.6, 13: 15.7, 16: 9.3, 32: 12}
_FIELD_OPERATIONS = {2: 2, 3: 6, 4: 4, 7: 15, 8: 7.5, 9: 16, 16: 13, 32: 18}


def _operations(radix: int, exact: bool, twiddled: bool = True) -> float:
    """Return a butterfly's real operations for each point: those of its coprime parts, and the twiddle."""
    parts = _FIELD_OPERATIONS if exact else _DOUBLE_OPERATIONS
    return sum(parts[part] for part in prime_powers(radix)) + twiddled * (13 if exact else 5) * (radix - 1) / radix


def _point_time(operations: float, rates: Rates, slowdown: float) -> float:
    return rates.exchange + (rates.operation + _FP64_OPERATION * (slowdown - 1)) * operations


@cache
def tile_time(shape: Pass, exact: bool, rates: Rates, slowdown: float, is_column: bool) -> tuple[float, float]:
    """Return a tile's use of its multiprocessor, and the time that it takes there alone."""
    use, latency = 0.0, rates.tile_latency
    for stage, (radix, items) in enumerate(zip(shape.radices, shape.stage_items, strict=True)):
        twiddled = not (exact and is_column and stage <= shape.odd_stages)
        operations = _operations(radix, exact, twiddled) + (rates.cell if stage == len(shape.radices) - 1 else 0)
        points = shape.lanes * shape.length // items
        butterfly = points * _point_time(operations, rates, slowdown)
        warps = -(-items // WARP)
        use += (warps + rates.idle_scheduler * (-warps * shape.blocks % _SCHEDULERS) / shape.blocks) * butterfly
        latency += -(-items // shape.threads) * butterfly * rates.alone
    crowding = 1 + rates.further_radix * (len(set(shape.radices[shape.odd_stages + 1 : -1])) + shape.odd_stages - 1)
    if is_column:
        crowding *= 1 + rates.short_chunks * (shape.lanes == 2) + rates.more_strips * math.log2(shape.blocks)
    crowding *= 1 + rates.large_cells * (shape.radices[-1] == 8)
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

    def pass_time(shape: Pass, tiles: int, waiting: float, traffic: float, is_column: bool) -> float:
        use, latency = tile_time(shape, exact, rates, slowdown, is_column)
        each = -(-tiles // hardware.multiprocessors)
        turns = (each / shape.blocks + -(-each // shape.blocks)) / 2
        bounds = each * use, turns * (latency + waiting), memory * traffic
        exposed = rates.lone_block * memory * traffic / shape.blocks
        return float(rates.launch + exposed + sum(bound**rates.norm for bound in bounds) ** (1 / rates.norm))

    columns = plan.columns
    waiting = rates.handoff * columns.radices[-1] * -(-columns.cells // columns.threads)
    pieces = rates.narrow_pieces if columns.lanes == 2 else 1
    third = 0.0
    if plan.layers > 1:  # there and back, with the fewer warps that a large radix leaves
        warps = plan.length / 2 / WARP / hardware.multiprocessors
        work = warps * _point_time(_operations(plan.layers, exact), rates, slowdown)
        third = (2 * rates.launch + math.hypot(2 * memory, work)) * (1 + plan.layers * point_bytes / 2048)
    column_time = pass_time(columns, plan.strips + 1, waiting, pieces, is_column=True)
    return column_time + pass_time(plan.rows, plan.row_tiles, 0, pieces, is_column=False) + third
