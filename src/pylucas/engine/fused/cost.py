"""Estimates the time of a `fused` plan, to choose a default and to pick the candidates that are worth timing.

A pass cannot beat three bounds: the multiprocessors' throughput, the latency of the tiles that one block does in turn,
and memory. They overlap imperfectly, so its time is a norm of the three.
"""

import math
from functools import cache
from typing import NamedTuple

from pylucas.device.gpu import Hardware
from pylucas.engine.fused.plan import POINT_BYTES, FusedPlan, cells, stage_items
from pylucas.engine.lengths import prime_powers
from pylucas.engine.two_pass import WARP, Pass


class Rates(NamedTuple):
    """Microseconds on an H100, or ratios, which `benchmarks/plans.py` fits. On other cards only the ranking matters."""

    launch: float = 2.16
    exchange: float = 0.0124
    """For a warp to pass one point of each thread through a stage."""
    operation: float = 2.23e-05
    """For a warp to do one real addition."""
    alone: float = 6.1
    """How many times longer a warp's work takes than its share of the multiprocessor."""
    handoff: float = 0.0847
    """Latency and traffic of the carries, for each chunk in a thread."""
    byte: float = 5.79e-07
    """For a byte of the array that L2 does not hold."""
    narrow_pieces: float = 1.07
    """What 64-byte pieces cost over longer ones."""
    norm: float = 1.39


RATES = Rates()
_FITTED_MULTIPROCESSORS = 132
_FULL_RATE_OPERATION = 0.0005
"""The time of an FP64 operation on a card that has the full rate, where it hides behind the exchanges."""
_OPERATIONS = {2: 2, 3: 4, 4: 4, 5: 7.2, 7: 9.4, 8: 6.5, 9: 9, 11: 13.6, 13: 15.7, 16: 9.3, 32: 12}
"""The real operations that a butterfly takes for each point."""
_TWIDDLE_OPERATIONS, _CELL_OPERATIONS = 5, 11


def _point_time(radix: int, more_operations: float, rates: Rates, fp64_slowdown: int) -> float:
    operations = sum(_OPERATIONS[part] for part in prime_powers(radix)) + _TWIDDLE_OPERATIONS * (radix - 1) / radix
    each = rates.operation + _FULL_RATE_OPERATION * (fp64_slowdown / 2 - 1)
    return rates.exchange + each * (operations + more_operations)


@cache
def tile_time(shape: Pass, rates: Rates, fp64_slowdown: int) -> tuple[float, float]:
    """Return a tile's use of its multiprocessor, and the time that it takes there alone."""
    use = latency = 0.0
    for stage, (radix, items) in enumerate(zip(shape.radices, stage_items(shape), strict=True), start=1):
        more = _CELL_OPERATIONS * (stage == len(shape.radices))
        butterfly = shape.lanes * shape.length // items * _point_time(radix, more, rates, fp64_slowdown)
        use += -(-items // WARP) * butterfly
        latency += -(-items // shape.threads) * butterfly * rates.alone
    return use, latency


def estimate(hardware: Hardware, plan: FusedPlan, rates: Rates = RATES) -> float:
    """Return microseconds an iteration."""
    columns, multiprocessors = plan.columns, hardware.multiprocessors
    uncached = max(0, plan.work_bytes - hardware.l2_bytes / 2)
    memory = uncached * rates.byte * _FITTED_MULTIPROCESSORS / multiprocessors

    def pass_time(shape: Pass, tiles: int, waiting: float) -> float:
        use, latency = tile_time(shape, rates, hardware.fp64_slowdown)
        each = -(-tiles // multiprocessors)
        turns = (each / shape.blocks + -(-each // shape.blocks)) / 2
        bounds = each * use, turns * (latency + waiting), memory * (rates.narrow_pieces if columns.lanes == 2 else 1)
        return float(rates.launch + sum(bound**rates.norm for bound in bounds) ** (1 / rates.norm))

    third = 0.0
    if plan.layers > 1:  # there and back, with the fewer warps that a large radix leaves
        work = plan.length / 2 / WARP / multiprocessors * _point_time(plan.layers, 0, rates, hardware.fp64_slowdown)
        third = (2 * rates.launch + math.hypot(2 * memory, work)) * (1 + plan.layers * POINT_BYTES / 2048)
    waiting = rates.handoff * columns.radices[-1] * -(-cells(columns) // columns.threads)
    return pass_time(columns, plan.strips + 1, waiting) + pass_time(plan.rows, plan.row_tiles, 0) + third
