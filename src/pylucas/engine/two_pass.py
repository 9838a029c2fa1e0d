"""The `fused` and `ntt` engines, which cross memory twice a squaring: once by rows and once by columns."""

import math
from functools import cached_property

import numpy as np

from pylucas.device.compiler import Program
from pylucas.device.gpu import Argument, Buffer, Gpu, Kernel, upload
from pylucas.engine.arithmetic import Arithmetic
from pylucas.engine.gpu_engine import KERNELS, NO_SHIFT, THREADS, GpuEngine, blocks_for, digits_program
from pylucas.engine.plan import Pass, Plan
from pylucas.engine.tables import make_tables

_WORK_ARRAY = Buffer(0, 0)
"""As the source or target of a column pass, in place of a register."""


def _matrix_macros(arithmetic: Arithmetic, plan: Plan) -> dict[str, object]:
    return {"EXACT": int(arithmetic.exact), "SHEETS": plan.sheets}


def _pass_macros(arithmetic: Arithmetic, plan: Plan, shape: Pass) -> dict[str, object]:
    return _matrix_macros(arithmetic, plan) | {
        "RADICES": ", ".join(map(str, shape.radices)),
        "ODD_STAGES": shape.odd_stages,
        "LANES": shape.lanes,
        "THREADS": shape.threads,
        "BLOCKS": shape.blocks,
    }


def _row_program(arithmetic: Arithmetic, plan: Plan, kernel: str) -> Program:
    macros = {"MULTIPLY": int(kernel == "multiply_rows")}
    return Program(KERNELS / "rows.cu", (kernel,), _pass_macros(arithmetic, plan, plan.rows) | macros)


def _column_program(arithmetic: Arithmetic, plan: Plan, exponent: int, kernel: str) -> Program:
    # A carry that has passed one word is about sqrt(N) / 6, which must be small beside the next word's base.
    roomy = exponent // plan.length >= math.log2(plan.length) / 2 + 2.5
    macros = {
        "RIPPLE": 1 if roomy else 2 * plan.columns.lanes - 1,
        "LONG_WORDS": int(exponent // plan.length > 32),
        "KERNEL": kernel,
        "MEASURE_ROUNDOFF": int(kernel == "measure_columns"),
        "ENDS": int(kernel == "end_columns"),
    }
    return Program(KERNELS / "columns.cu", (kernel,), _pass_macros(arithmetic, plan, plan.columns) | macros)


def _layer_program(arithmetic: Arithmetic, plan: Plan) -> Program:
    macros = _matrix_macros(arithmetic, plan) | {"LAYERS": plan.layers, "THREADS": THREADS}
    return Program(KERNELS / "layers.cu", ("split_layers", "join_layers"), macros)


def programs(arithmetic: Arithmetic, plan: Plan, exponent: int) -> list[Program]:
    """Return what squaring needs."""
    return [
        *(_column_program(arithmetic, plan, exponent, f"{kind}_columns") for kind in ("end", "measure", "carry")),
        _row_program(arithmetic, plan, "square_rows"),
        digits_program(arithmetic.digit_type),
        *([_layer_program(arithmetic, plan)] if plan.layers > 1 else []),
    ]


def multiply_program(arithmetic: Arithmetic, plan: Plan) -> Program:
    return _row_program(arithmetic, plan, "multiply_rows")


class TwoPassEngine(GpuEngine):
    def __init__(self, gpu: Gpu, arithmetic: Arithmetic, plan: Plan, exponent: int) -> None:
        super().__init__(gpu, exponent, plan.length, arithmetic.digit_type, 2 * plan.columns.lanes, plan.strips)
        self.name = arithmetic.name
        self.plan = plan
        self._arithmetic = arithmetic
        self._work = self.allocate(plan.points * arithmetic.point_bytes)
        carries = self.allocate(8 * (plan.strips + 1) * plan.columns.length)
        self._kernels: dict[str, Kernel] = {}
        for program in programs(arithmetic, plan, exponent):
            self._kernels |= gpu.load(program)

        shape = plan.sheet_rows, plan.layers, plan.columns.cells
        strips = plan.columns.lanes, plan.strips, plan.strip_points, plan.points
        ahead = [plan.lookahead // tile.shared_bytes(arithmetic.point_bytes) for tile in (plan.columns, plan.rows)]
        timing = plan.kept, *ahead, plan.stagger, plan.lingers, plan.draws
        self._matrix = np.array([exponent, plan.length, *shape, *strips, *timing], np.uint32)
        tables = make_tables(arithmetic, plan, exponent)
        self._layer_twiddles = upload(gpu, tables.layer_twiddles)
        self._row_tables = [upload(gpu, table) for table in (tables.row_twiddles, tables.row_factors)]
        self._column_tables: list[Argument] = [
            *(upload(gpu, table) for table in (tables.column_twiddles, tables.cell_weights, tables.strip_weights)),
            carries,
            tables.word_weights,
        ]

    def square(self, register: int, count: int, shift: int | None = None) -> None:
        if not count:
            return
        self._columns(self._work, source=self.digits(register), shift=NO_SHIFT if shift is None else shift)
        self._repeat(count - 1)
        self._square_rows()
        self._columns(self._work, target=self.digits(register))

    def multiply(self, target: int, source: int) -> None:
        other, scratch = self._multiply_buffers
        for register, work in ((source, other), (target, self._work)):
            self._columns(work, source=self.digits(register))
            self._layers("split_layers", work)
        self._launch_rows("multiply_rows", self._work, other, scratch)
        self._layers("join_layers", self._work)
        self._columns(self._work, target=self.digits(target))

    @cached_property
    def _multiply_buffers(self) -> tuple[Buffer, Buffer]:
        """A second work array, and room for a tile of it for each block."""
        self._kernels |= self.gpu.load(multiply_program(self._arithmetic, self.plan))
        blocks, _ = self._grid("multiply_rows", self.plan.rows, self.plan.row_tiles + 1)
        tile_bytes = 2 * self.plan.rows.length * self._arithmetic.point_bytes
        return self.allocate(self._work.size), self.allocate(blocks * tile_bytes)

    def _iterate(self, measured: bool) -> None:
        self._square_rows()
        self._launch_columns("measure_columns" if measured else "carry_columns", self._work, overlap=True)

    def _square_rows(self) -> None:
        self._layers("split_layers", self._work)
        self._launch_rows("square_rows", self._work)
        self._layers("join_layers", self._work)

    def _layers(self, name: str, work: Buffer) -> None:
        if self.plan.layers > 1:
            blocks = blocks_for(self.plan.points // self.plan.layers)
            self.gpu.launch(self._kernels[name], blocks, THREADS, self._matrix, self._layer_twiddles, work)

    def _columns(
        self, work: Buffer, source: Buffer = _WORK_ARRAY, target: Buffer = _WORK_ARRAY, shift: int = NO_SHIFT
    ) -> None:
        # A pass from a register may follow another column pass, whose tickets it must not disturb.
        self._launch_columns("end_columns", work, source, target, np.uint32(shift), overlap=source is _WORK_ARRAY)

    def _launch_columns(self, name: str, *arguments: Argument, overlap: bool) -> None:
        self._launch(name, self.plan.columns, self.plan.strips + 1, (*self._column_tables, *arguments), overlap)

    def _launch_rows(self, name: str, *arguments: Argument) -> None:
        self._launch(name, self.plan.rows, self.plan.row_tiles + 1, (*self._row_tables, *arguments), overlap=True)

    def _launch(self, name: str, shape: Pass, tickets: int, arguments: tuple[Argument, ...], overlap: bool) -> None:
        blocks, shared = self._grid(name, shape, tickets)
        self.gpu.launch(
            self._kernels[name], blocks, shape.threads, self._matrix, self.control, *arguments,
            shared=shared, overlap=overlap,
        )  # fmt: skip

    def _grid(self, name: str, shape: Pass, tickets: int) -> tuple[int, int]:
        """Return the blocks to launch, which take tiles until none is left, and the shared memory of each."""
        hardware, shared = self.gpu.hardware, shape.shared_bytes(self._arithmetic.point_bytes)
        each = min(shape.blocks, -(-tickets // hardware.multiprocessors))
        if each < shape.blocks and hardware.overlaps_kernels:
            # Blocks that start early crowd onto the first multiprocessors to fall idle, unless they have no room there.
            shared = max(shared, hardware.shared_per_multiprocessor // (each + 1))
        resident = self.gpu.resident_blocks(self._kernels[name], shape.threads, shared)
        return min(tickets, resident, shape.blocks * hardware.multiprocessors), shared
