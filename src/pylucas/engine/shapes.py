"""The ways to lay one pass on a card: radices, threads and blocks that fit its shared memory and registers."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from pylucas.device.gpu import Hardware
from pylucas.engine.plan import Pass

WARP = 32
DOUBLE_RADICES = (*range(2, 17), 18, 20, 21, 22, 24, 26, 28, 30, 32)
FIELD_RADICES = (2, 3, 4, 6, 7, 8, 9)
_STATIC_SHARED_BYTES = 64
_MOST_THREADS = 512


@cache
def pass_shapes(hardware: Hardware, exact: bool, point_bytes: int, lanes: int) -> dict[int, list[Pass]]:
    """Return the shapes that fit, by their length."""
    shapes: dict[int, list[Pass]] = defaultdict(list)
    for radices in _radix_choices(exact, lanes):
        shared = Pass(radices, WARP, 1, lanes).shared_bytes(point_bytes) + _STATIC_SHARED_BYTES
        if shared <= hardware.shared_per_block and _is_sensible(radices, lanes, exact):
            reserved = 1024 if hardware.architecture >= 80 else 0
            room = max(1, hardware.shared_per_multiprocessor // (shared + reserved))
            shapes[math.prod(radices)] += _layouts(radices, lanes, _most_warps(radices, lanes, point_bytes), room)
    return dict(shapes)


def _radix_choices(exact: bool, lanes: int) -> Iterator[tuple[int, ...]]:
    """A cell holds 4, 8 or 16 points. Small cells go with small radices, for short transforms and wide points."""
    radices = FIELD_RADICES if exact else DOUBLE_RADICES
    for cell in (4, 8) if exact else (4, 8, 16):
        if cell >= 2 * lanes:
            last = cell // lanes
            early = [radix for radix in radices if exact or radix <= 2 * cell]
            late = [radix for radix in early if radix >= cell // 2]
            yield from ((first, last) for first in early)
            yield from ((first, second, last) for first, second in itertools.product(early, late))
            yield from (
                (first, second, third, last)
                for first, second in itertools.product(early, late)
                for third in (4, 8)
                if max(first, second) <= 16 and third in late
            )


def _is_sensible(radices: tuple[int, ...], lanes: int, exact: bool) -> bool:
    """Small cells pay only in small tiles, and a stage more than needed only where points are wide."""
    cell, points = lanes * radices[-1], lanes * math.prod(radices)
    if exact:
        return cell > 4 or points <= 1024
    if cell < 16:
        return points <= 256 * cell
    if len(radices) == 3:  # a 16 in the middle saves two barriers; otherwise the larger radix goes first
        return radices[1] == 16 or 16 != radices[0] >= radices[1] >= radices[0] / 2
    return len(radices) == 2 or (points > 6144 and radices[0] <= radices[1])


def _most_warps(radices: tuple[int, ...], lanes: int, point_bytes: int) -> int:
    """Return how many warps a multiprocessor holds without spills, which cost more than the warps would gain.

    Each of its four schedulers has 512 registers for a lane: 20 warps get 96 each, 16 get 128, 12 get 168, 8 get 255.
    """
    data_registers = max(*radices, lanes * radices[-1]) * point_bytes // 4
    return 20 if data_registers <= 32 else 16 if data_registers <= 64 else 12 if data_registers <= 112 else 8


def _layouts(radices: tuple[int, ...], lanes: int, most_warps: int, room: int) -> list[Pass]:
    """Give a block a thread for each butterfly of its widest stage, or for each cell, or all that fit."""
    shape = Pass(radices, WARP, 1, lanes)
    wanted = {-(-items // WARP) for items in (max(shape.stage_items), shape.cells)}
    if room >= 2 and max(wanted) > most_warps // 2 >= 0.85 * min(wanted):
        wanted.add(most_warps // 2)  # a few cells more than threads cost less than the second block gains
    choices = {min(warps, most_warps, _MOST_THREADS // WARP) for warps in wanted}
    return [Pass(radices, warps * WARP, min(room, most_warps // warps), lanes) for warps in sorted(choices)]
