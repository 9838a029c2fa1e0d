"""The shape of a two-pass transform, and how it is laid on a card. `kernels/tile.cuh` explains the terms."""

import math
from dataclasses import dataclass

STRIP_PADDING = 8
"""Slots beyond the rows come in these many: a sheet uses two, and the rest keep strips aligned and their stride off a
power of two."""


@dataclass(frozen=True)
class Pass:
    radices: tuple[int, ...]
    threads: int
    blocks: int
    """How many should fit a multiprocessor; the compiler limits its registers to suit."""
    lanes: int = 2
    odd_stages: int = 0
    """How many radices, from the first, cut the tile into sheets. Only exact columns have any."""

    @property
    def length(self) -> int:
        return math.prod(self.radices)

    @property
    def sheets(self) -> int:
        return math.prod(self.radices[: self.odd_stages])

    @property
    def cells(self) -> int:
        return self.length // self.radices[-1]

    @property
    def stage_items(self) -> tuple[int, ...]:
        """What the threads share out in each stage: butterflies, and in the last, cells."""
        return (*(self.lanes * self.length // radix for radix in self.radices[:-1]), self.cells)

    def shared_bytes(self, point_bytes: int) -> int:
        """The tile's padded cells, the staged twiddles, and two tiles' factors (twice as many, if exact)."""
        twiddles = self.cells // self.sheets - self.radices[self.odd_stages]
        slots = self.cells * (self.lanes * self.radices[-1] | 1) + twiddles
        return (slots + (2 if point_bytes == 16 else 4) * sum(self.radices)) * point_bytes

    def __str__(self) -> str:
        lanes = f", {self.lanes} lanes" if self.lanes != 2 else ""
        return f"{'.'.join(map(str, self.radices))}/{self.threads}{lanes}"


@dataclass(frozen=True)
class Plan:
    columns: Pass
    rows: Pass
    layers: int = 1
    """The radix of the third pass; 1 for none."""
    kept: int = 64
    """How many 64ths of the array L2 is asked to keep from one pass to the next."""
    lookahead: int = 0
    """How many bytes ahead a block prefetches into L2."""
    lingers: bool = False
    """Whether L2 is asked to hold what was read until it is rewritten."""
    stagger: int = 0
    """By how many cycles half of the row pass's blocks start late."""
    draws: bool = False
    """Whether the row pass's blocks draw their tiles as they need them, instead of taking turns."""

    @property
    def length(self) -> int:
        return 2 * self.columns.length * self.layers * self.rows.length

    @property
    def radices(self) -> tuple[int, ...]:
        return (*self.columns.radices, self.layers, *self.rows.radices)

    @property
    def sheets(self) -> int:
        return self.columns.sheets

    @property
    def sheet_rows(self) -> int:
        return self.columns.length // self.sheets

    @property
    def strips(self) -> int:
        return self.layers * self.rows.length // self.columns.lanes

    @property
    def strip_points(self) -> int:
        return (self.columns.length + STRIP_PADDING * -(-2 * self.sheets // STRIP_PADDING)) * self.columns.lanes

    @property
    def points(self) -> int:
        """The size of the work array, with its padding."""
        return self.strips * self.strip_points

    @property
    def row_tiles(self) -> int:
        return (self.sheet_rows * self.layers // 2 + 1) * self.sheets

    def __str__(self) -> str:
        return " x ".join([str(self.columns), *([str(self.layers)] if self.layers > 1 else []), str(self.rows)])
