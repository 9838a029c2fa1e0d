"""The shape of an `ntt` transform, and its kernels. `kernels/ntt/matrix.cuh` and `tile.cuh` explain the terms."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pylucas.device.compiler import Program
from pylucas.device.gpu import Gpu, upload
from pylucas.engine.gpu_engine import KERNELS, THREADS, DigitLayout
from pylucas.engine.ntt import tables
from pylucas.engine.two_pass import WARP, ColumnRole, Grid, Layering, Pass, Tables, TwoPassPlan

POINT_BYTES = {1: 16, 2: 24}
"""For each number of fields. A row tile holds one at a time."""
LARGEST_RADIX = 8
"""Of a stage that has twiddles."""
_WORKING_REGISTERS = 74
"""What a butterfly needs."""
_BLOCKS_THAT_HIDE_LOADS = 4
"""With this many on a multiprocessor, the others have work for the time that one waits for its strip."""


def registers(shape: Pass) -> int:
    """Return how many registers each thread may have. Each of four schedulers deals out 512 to its warps, in eights."""
    return min(255, 512 // math.ceil(shape.threads * shape.blocks / WARP / 4) // 8 * 8)


def fetching_registers(columns: Pass, fields: int) -> int:
    """Return how many registers a thread needs for its points of a strip in the first stage."""
    first = columns.radices[0]
    return -(-2 * columns.length // (first * columns.threads)) * first * POINT_BYTES[fields] // 4


@dataclass(frozen=True)
class NttPlan(TwoPassPlan):
    engine = "ntt"

    columns: Pass
    rows: Pass
    layers: int = 1
    """Into how many pieces the third pass cuts a row; 1 for none."""
    fields: int = 2
    """With 1, only the field modulo 2^61 - 1 is used, which holds fewer bits a word."""
    kept: int = 0
    """How many 16ths of the array L2 is asked to keep from one pass to the next."""

    @property
    def point_bytes(self) -> int:
        return POINT_BYTES[self.fields]

    @property
    def odd_radices(self) -> tuple[int, ...]:
        return tuple(radix for radix in self.columns.radices if radix % 2)

    @property
    def sheet_radices(self) -> tuple[int, ...]:
        return self.columns.radices[len(self.odd_radices) :]

    @property
    def sheets(self) -> int:
        return math.prod(self.odd_radices)

    @property
    def sheet_rows(self) -> int:
        return self.columns.length // self.sheets

    @property
    def points(self) -> int:
        """The size of the work array, with its padding."""
        return self.strips * (2 * self.columns.length + 16)

    @property
    def row_tiles(self) -> int:
        """In each field."""
        return (self.sheet_rows * self.layers // 2 + 1) * self.sheets

    @property
    def digit_layout(self) -> DigitLayout:
        return DigitLayout(np.int64 if self.fields == 2 else np.int32, 4, self.strips, self.columns.length)

    @property
    def work_bytes(self) -> int:
        return self.points * self.point_bytes

    @property
    def slot_bytes(self) -> int:
        return self.row_tiles * 2 * self.rows.length * self.point_bytes

    @property
    def row_grid(self) -> Grid:
        return Grid(self.rows, 2 * self.rows.length * POINT_BYTES[1], self.fields * self.row_tiles)

    @property
    def column_grid(self) -> Grid:
        return Grid(self.columns, 2 * self.columns.length * self.point_bytes, self.strips)

    def settings(self) -> dict[str, int]:
        return {"kept": self.kept}

    def variants(self) -> list[Self]:
        """How much L2 can keep depends on how it replaces lines, and a card with bandwidth to spare may need none."""
        return [replace(self, kept=min(16, round(self.kept * factor))) for factor in (1.4, 0.7, 0)]

    def row_program(self, multiplies: bool) -> Program:
        macros = self.rows.macros() | {"MULTIPLY": int(multiplies)}
        return self._program("rows.cu", macros, "multiply_rows" if multiplies else "square_rows")

    def column_program(self, exponent: int, triples: bool, role: ColumnRole) -> Program:
        """One kernel serves in every role, since measuring costs little here."""
        has_room = fetching_registers(self.columns, self.fields) + _WORKING_REGISTERS <= registers(self.columns)
        macros = {
            "ODD_STAGES": len(self.odd_radices),
            "LONG_WORDS": int(tables.has_long_words(exponent, self.length)),
            "TRIPLES": int(triples),
            "EARLY": int(has_room and self.columns.blocks < _BLOCKS_THAT_HIDE_LOADS),
            "IN_PARTS": int(self.fields == 1),  # with two fields it is slower
            "DIGIT": "i64" if self.fields == 2 else "int",
        }
        return self._program("columns.cu", self.columns.macros() | macros, "carry_columns")

    def layerings(self) -> list[Layering]:
        kernels = "split_layers", "join_layers"
        return [
            Layering(
                self._program("layers.cu", {"BEFORE": before, "CUTS": radix, "THREADS": THREADS}, *kernels),
                self.points // radix,
            )
            for before, radix in self._layer_radices()
        ]

    def upload_tables(self, gpu: Gpu, exponent: int) -> Tables:
        of_rows = (
            tables.row_twiddles(self.rows.radices, self.sheet_rows * self.layers, self.sheets),
            tables.row_roots(self.rows.radices, self.odd_radices),
        )
        of_columns = (
            tables.column_twiddles(self.sheet_radices),
            np.pad(
                tables.row_weights(exponent, self.length, self.sheet_radices, self.sheets),
                [(0, 2 * self.columns.threads), (0, 0)],
            ),
            tables.strip_weights(exponent, self.length, self.strips),
        )
        of_layers = [tables.layer_twiddles(self.sheet_rows * before, radix) for before, radix in self._layer_radices()]
        # For each block of the column pass: a carry for each row, and the state of its first strip.
        runs = min(self.strips, self.columns.blocks * gpu.hardware.multiprocessors)
        between_runs = gpu.allocate(8 * self.columns.length * runs), gpu.allocate(4 * runs)
        return Tables(
            rows=[upload(gpu, table) for table in of_rows],
            columns=[*(upload(gpu, table) for table in of_columns), *between_runs],
            layers=[[upload(gpu, table)] for table in of_layers],
        )

    def __str__(self) -> str:
        return super().__str__() + ", one field" * (self.fields == 1)

    def _layer_radices(self) -> list[tuple[int, int]]:
        """Return, for each launch of the third pass, how many layers it finds and into how many it cuts each."""
        first = min(self.layers, LARGEST_RADIX)
        return [(before, radix) for before, radix in ((1, first), (first, self.layers // first)) if radix > 1]

    def _program(self, name: str, macros: dict[str, object], *kernels: str) -> Program:
        matrix = {
            "SHEETS": self.sheets,
            "SHEET_ROWS": self.sheet_rows,
            "STRIPS": self.strips,
            "LAYERS": self.layers,
            "FIELDS": self.fields,
            "KEPT": min(self.kept, 16),
        }
        macros = {key: value for key, value in macros.items() if key != "LANES"}
        barriers = 16 if macros.get("BLOCKS") == 1 else 1  # see barrier_after() in tile.cuh
        return Program(KERNELS / "ntt" / name, kernels, matrix | macros, KERNELS, barriers)
