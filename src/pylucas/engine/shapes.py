"""The ways to lay one pass on a card: radices, threads and blocks that fit its shared memory and registers."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache

from pylucas.device.gpu import Hardware
from pylucas.engine.plan import Pass

WARP = 32
DOUBLE_RADICES = (*range(2, 17), 18, 20, 21, 22, 24, 26, 28, 30, 32)
FIELD_RADICES = (2, 4, 8)
ODD_FIELD_STAGES = ((), (3,), (7,), (9,), (7, 3), (9, 7))
_STATIC_SHARED_BYTES = 64

# For each number of points in a cell, the fewest and the most points of the tiles in which it pays.
_FIELD_COLUMN_CELLS = {4: (0, 2048), 8: (0, math.inf)}
_FIELD_ROW_CELLS = {4: (0, 1024), 8: (0, math.inf), 16: (4096, math.inf)}


@cache
def column_shapes(hardware: Hardware, exact: bool, point_bytes: int, lanes: int) -> dict[int, list[Pass]]:
    """Return the shapes that fit, by their length."""
    if exact:
        shapes = _field_shapes(lanes, ODD_FIELD_STAGES, _FIELD_COLUMN_CELLS)
        return _fitting(hardware, point_bytes, shapes, _field_column_layouts)
    return _fitting(hardware, point_bytes, _double_shapes(lanes), _double_layouts)


@cache
def row_shapes(hardware: Hardware, exact: bool, point_bytes: int) -> dict[int, list[Pass]]:
    if exact:
        return _fitting(hardware, point_bytes, _field_shapes(2, [()], _FIELD_ROW_CELLS), _field_row_layouts)
    return column_shapes(hardware, exact, point_bytes, 2)


def _fitting(
    hardware: Hardware, point_bytes: int, shapes: Iterable[Pass], layouts: Callable[[Pass, int], list[Pass]]
) -> dict[int, list[Pass]]:
    fitting: dict[int, list[Pass]] = defaultdict(list)
    for shape in shapes:
        shared = shape.shared_bytes(point_bytes) + _STATIC_SHARED_BYTES
        if shared <= hardware.shared_per_block:
            reserved = 1024 if hardware.architecture >= 80 else 0
            fitting[shape.length] += layouts(shape, max(1, hardware.shared_per_multiprocessor // (shared + reserved)))
    return dict(fitting)


def _field_shapes(
    lanes: int, odd_choices: Iterable[tuple[int, ...]], cells: Mapping[int, tuple[float, float]]
) -> Iterator[Pass]:
    """A radix of 2 is worth a stage only as the first or the last."""
    for odd, first, stages in itertools.product(odd_choices, FIELD_RADICES, range(3)):
        for inner, (cell, (fewest, most)) in itertools.product(itertools.product((4, 8), repeat=stages), cells.items()):
            shape = Pass((*odd, first, *inner, cell // lanes), WARP, 1, lanes, len(odd))
            if cell > lanes and fewest <= lanes * shape.length <= most:
                yield shape


def _double_shapes(lanes: int) -> Iterator[Pass]:
    """A cell holds 4, 8 or 16 points. Small cells go with small radices, for short transforms."""
    for cell in (4, 8, 16):
        if cell >= 2 * lanes:
            early = [radix for radix in DOUBLE_RADICES if radix <= 2 * cell]
            late = [radix for radix in early if radix >= cell // 2]
            pairs = list(itertools.product(early, late))
            triples = [(*pair, third) for pair in pairs for third in (4, 8) if max(pair) <= 16 and third in late]
            shapes = (Pass((*stages, cell // lanes), WARP, 1, lanes) for stages in (*zip(early), *pairs, *triples))
            yield from filter(_is_sensible, shapes)


def _is_sensible(shape: Pass) -> bool:
    """Small cells pay only in small tiles, and a stage more than needed only in large ones."""
    radices = shape.radices
    cell, points = shape.lanes * radices[-1], shape.lanes * shape.length
    if cell < 16:
        return points <= 256 * cell
    if len(radices) == 3:  # a 16 in the middle saves two barriers; otherwise the larger radix goes first
        return radices[1] == 16 or 16 != radices[0] >= radices[1] >= radices[0] / 2
    return len(radices) == 2 or (points > 6144 and radices[0] <= radices[1])


def _double_layouts(shape: Pass, room: int) -> list[Pass]:
    """Give a block a thread for each butterfly of its widest stage, or for each cell, or all that fit."""
    points = max(*shape.radices, shape.lanes * shape.radices[-1])
    most_warps = 20 if points <= 8 else 16 if points <= 16 else 12 if points <= 28 else 8
    wanted = {-(-items // WARP) for items in (max(shape.stage_items), shape.cells)}
    if room >= 2 and max(wanted) > most_warps // 2 >= 0.85 * min(wanted):
        wanted.add(most_warps // 2)  # a few cells more than threads cost less than the second block gains
    return _layouts(shape, {min(warps, 16) for warps in wanted}, most_warps, room)


def _field_column_layouts(shape: Pass, room: int) -> list[Pass]:
    """Give a block a thread for each cell, or for each butterfly that meets memory, or for each two of those."""
    if shape.lanes == 2:
        most_warps = 20 if 8 in shape.radices[shape.odd_stages + 1 :] else 24  # that radix holds seven twiddles
    else:  # 20 spill a little, and pay only by saving a round
        most_warps = 20 if 16 * WARP < shape.cells <= 20 * WARP else 16
    wanted = {-(-items // WARP) for items in (shape.cells, shape.stage_items[0], shape.stage_items[0] // 2)}
    if shape.cells > most_warps * WARP:
        wanted = {16, 20}
    return _layouts(shape, {warps for warps in wanted if 0 < warps <= most_warps}, most_warps, room)


def _field_row_layouts(shape: Pass, room: int) -> list[Pass]:
    """Give a block a thread for each cell, or twice that where shared memory leaves room for few blocks."""
    warps = -(-shape.cells // WARP)
    return _layouts(shape, {warps, 2 * warps} if warps * room <= 8 else {warps}, 16, room)


def _layouts(shape: Pass, choices: set[int], most_warps: int, room: int) -> list[Pass]:
    """`most_warps` is how many a multiprocessor holds without spills, which cost more than the warps would gain.

    Each of its four schedulers has 512 registers for a lane: 24 warps get 80 each, 20 get 96, 16 get 128, 12 get 168
    and 8 get 255.
    """
    sizes = sorted({min(warps, most_warps) for warps in choices})
    return [replace(shape, threads=warps * WARP, blocks=min(room, most_warps // warps)) for warps in sizes]
