"""The two-pass kernels at shapes that between them take every branch of the templates."""

from dataclasses import replace

import numpy as np
import pytest

from pylucas.engine.plan import Pass, Plan
from pylucas.engine.recipe import ARITHMETICS
from pylucas.engine.two_pass import TwoPassEngine
from pylucas.errors import RunError
from tests.emulator import EmulatedGpu
from tests.engine.judge import assert_arithmetic_is_right, residue
from tests.engine.test_engines import SMALL
from tests.engine.variants import WithMacros

SHAPES = {
    "warp barrier, several rounds": ("fused", 19.1, Plan(Pass((3, 16, 8), 32, 1), Pass((5, 4, 2), 64, 2))),
    "four lanes, three passes, short words": ("fused", 7.1, Plan(Pass((7, 4), 32, 1, 4), Pass((6, 4), 32, 1), 3)),
    "exact, one sheet": ("ntt", 40.1, Plan(Pass((2, 8, 4), 32, 1), Pass((4, 4, 2), 64, 2))),
    "exact, nine sheets": ("ntt", 33.1, Plan(Pass((9, 2, 4, 4), 64, 1, odd_stages=1), Pass((2, 4), 32, 2))),
    "exact, two odd stages, four lanes, three passes, short words": (
        "ntt",
        10.1,
        Plan(Pass((7, 3, 2, 2), 32, 1, 4, odd_stages=2), Pass((4, 4), 32, 1), 4),
    ),
    "exact, seven sheets": ("ntt", 32.9, Plan(Pass((7, 4, 4), 32, 1, odd_stages=1), Pass((8, 4), 32, 1))),
}


@pytest.mark.parametrize("draws", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_arithmetic_matches_gmpy2(gpu, shape, draws):
    name, bits, plan = SHAPES[shape]
    plan = replace(plan, kept=20, lookahead=30_000, lingers=True, stagger=100, draws=draws)
    assert_arithmetic_is_right(TwoPassEngine(gpu, ARITHMETICS[name], plan, int(bits * plan.length) | 1))


@pytest.mark.parametrize("resident", [1, 2, 3, 9])
def test_carries_cross_whatever_the_number_and_order_of_resident_blocks(resident):
    gpu = EmulatedGpu(resident=resident)
    gpu.hardware = replace(gpu.hardware, multiprocessors=100)
    gpu.resident_blocks = lambda *_: 100  # more are launched than run at once
    assert_arithmetic_is_right(TwoPassEngine(gpu, ARITHMETICS["fused"], SMALL, 2203), 25)


@pytest.mark.parametrize(("launched", "resident"), [(2, 1), (5, 3), (100, 9)])
def test_drawn_rows_are_each_squared_once_whatever_the_number_of_blocks(launched, resident):
    name, bits, plan = SHAPES["exact, one sheet"]
    gpu = EmulatedGpu(resident=resident)
    gpu.hardware = replace(gpu.hardware, multiprocessors=100)
    gpu.resident_blocks = lambda *_: launched
    plan = replace(plan, draws=True)
    assert_arithmetic_is_right(TwoPassEngine(gpu, ARITHMETICS[name], plan, int(bits * plan.length) | 1))


def test_a_wait_for_carries_that_never_come_ends_in_an_error(gpu):
    engine = TwoPassEngine(WithMacros(gpu, MOST_POLLS=2000), ARITHMETICS["fused"], SMALL, 2203)
    engine.load(0, residue(3, 2203))
    engine._columns(engine._work, source=engine.digits(0))
    gpu.write(engine.control, np.array([0, 0, 2], np.uint32))  # tickets 0 and 1 count as drawn
    engine._launch_rows("square_rows", engine._work)
    gpu.launch(
        engine._kernels["carry_columns"], 1, 32, engine._matrix, engine.control, *engine._column_tables, engine._work,
        shared=SMALL.columns.shared_bytes(16),
    )  # fmt: skip
    with pytest.raises(RunError, match="stalled"):
        engine.roundoff()
