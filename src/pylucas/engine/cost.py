"""Estimates a plan's time, to choose a default and to pick the candidates that are worth timing.

A pass cannot beat three bounds: the multiprocessors' throughput, the latency of the tiles that one block does in turn,
and memory. They overlap imperfectly, so its time is a norm of the three. The constants are microseconds, fitted to
timings on an H100; on other cards only the ranking matters.
"""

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


DOUBLE_RATES = Rates(1.46, 0.0138, 2.2e-5, 10, 7.4, 0.09, 0.55, 2e-8, 7e-7, 1.21, 1.77)
FIELD_RATES = Rates(1.5, 0.006, 0.004, 30, 4, 1.5, 0.1, 0.4e-6, 0.7e-6, 1.1, 2.5)

_FITTED_MULTIPROCESSORS = 132
_FP64_OPERATION = 0.0005
"""At the full rate, where it hides behind the exchanges."""

_DOUBLE_OPERATIONS = {2: 2, 3: 4, 4: 4, 5: 7.2, 7: 9.4, 8: 6.5, 9: 9, 11: 13.6, 13: 15.7, 16: 9.3, 32: 12}
_FIELD_OPERATIONS = {2: 2, 3: 7, 4: 4, 7: 17, 8: 7, 9: 17, 16: 11}


def _operations(radix: int, exact: bool) -> float:
    """Return a butterfly's real operations for each point: those of its coprime parts, and the twiddle."""
    parts = _FIELD_OPERATIONS if exact else _DOUBLE_OPERATIONS
    return sum(parts[part] for part in prime_powers(radix)) + (8 if exact else 5) * (radix - 1) / radix


@cache
def tile_time(shape: Pass, exact: bool, rates: Rates, slowdown: float) -> tuple[float, float]:
    """Return a tile's use of its multiprocessor, and the time that it takes there alone."""
    use, latency = 0.0, rates.tile_latency
    for stage, (radix, items) in enumerate(zip(shape.radices, shape.stage_items, strict=True)):
        operations = _operations(radix, exact) + (rates.cell if stage == len(shape.radices) - 1 else 0)
        points = shape.lanes * shape.length // items
        butterfly = points * (rates.exchange + (rates.operation + _FP64_OPERATION * (slowdown - 1)) * operations)
        use += -(-items // WARP) * butterfly
        latency += -(-items // shape.threads) * butterfly * rates.alone
    return use, latency


def estimate_cufft(hardware: Hardware, length: int) -> float:
    """Return microseconds an iteration: the launches, then the memory or, on most cards, the arithmetic."""
    return 20 + length * max(45e-6, 6e-6 * hardware.fp64_slowdown) * _FITTED_MULTIPROCESSORS / hardware.multiprocessors


def estimate(hardware: Hardware, exact: bool, point_bytes: int, plan: Plan, rates: Rates | None = None) -> float:
    """Return microseconds an iteration."""
    rates = rates or (FIELD_RATES if exact else DOUBLE_RATES)
    size = plan.length // 2 * point_bytes
    cached = min(1, hardware.l2_bytes / 2 / size)
    memory = (
        size
        * (cached * rates.cached_byte + (1 - cached) * rates.uncached_byte)
        * _FITTED_MULTIPROCESSORS
        / hardware.multiprocessors
    )

    def pass_time(shape: Pass, tiles: int, waiting: float, traffic: float) -> float:
        use, latency = tile_time(shape, exact, rates, 1 if exact else hardware.fp64_slowdown / 2)
        each = -(-tiles // hardware.multiprocessors)
        turns = (each / shape.blocks + -(-each // shape.blocks)) / 2
        bounds = each * use, turns * (latency + waiting), memory * traffic
        return float(rates.launch + sum(bound**rates.norm for bound in bounds) ** (1 / rates.norm))

    columns = plan.columns
    waiting = rates.handoff * columns.radices[-1] * -(-columns.cells // columns.threads)
    pieces = rates.narrow_pieces if columns.lanes == 2 else 1
    third = 2 * (rates.launch + memory) if plan.layers > 1 else 0
    return (
        pass_time(columns, plan.strips + 1, waiting, pieces) + pass_time(plan.rows, plan.row_tiles, 0, pieces) + third
    )
