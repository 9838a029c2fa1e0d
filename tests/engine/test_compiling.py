"""NVRTC takes every kernel, for the oldest and the newest cards, with no card present."""

import re
from dataclasses import replace

import pytest

from pylucas.device.compiler import compile_program
from pylucas.engine import cufft
from pylucas.engine.plan import Pass, Plan
from pylucas.engine.planner import FIELD_LAYERS
from pylucas.engine.recipe import ARITHMETICS, Recipe, automatic_recipes
from pylucas.engine.two_pass import programs
from tests.engine.variants import CARDS
from tests.support import soak_count

pytest.importorskip("cupy")

THREE_PASSES = {
    "fused": Plan(Pass((2, 4, 2), 32, 2), Pass((3, 4, 2), 32, 2), 2),
    "ntt": Plan(Pass((3, 2, 4, 2), 32, 2, odd_stages=1), Pass((2, 4, 2), 32, 2), 2),
}


def oldest():
    from cupy.cuda import nvrtc

    return min(nvrtc.getSupportedArchs())


@pytest.mark.parametrize("engine", ["fused", "ntt", "cufft"])
@pytest.mark.parametrize("newest", [False, True])
def test_every_kernel_compiles(engine, newest):
    plan = THREE_PASSES.get(engine)
    recipe = Recipe(engine, plan.length if plan else 1024, plan, 0)
    for program in recipe.programs(17 * recipe.length + 1):
        compiled = compile_program(program, 120 if newest else oldest())
        assert compiled.image.startswith(b"\x7fELF")
        assert all(f"entry function '{name}'" in compiled.log for name in program.kernels)


def test_a_card_newer_than_the_compiler_gets_ptx():
    assert b".target sm_" in compile_program(cufft.PROGRAMS[1], 990).image


def loop_programs(card, engine):
    """Any third pass gets a small radix, which compiles far sooner."""
    plan = automatic_recipes(CARDS[card], engine, 136279841)[0].plan
    smaller = replace(plan, layers=min(plan.layers, 4))
    needed = programs(ARITHMETICS[engine], smaller, 136279841 * smaller.length // plan.length)
    return [program for program in needed if program.kernels != ("end_columns",)]


@pytest.mark.parametrize("card", ["64 KB", "99 KB"])
def test_the_integer_engine_has_no_double_precision_in_its_loop(card):
    for program in loop_programs(card, "ntt"):
        assert ".f64" not in compile_program(program, CARDS[card].architecture).ptx


@pytest.mark.soak
@pytest.mark.skipif(soak_count(True, False), reason="takes two minutes to compile; `make soak` runs it")
def test_the_largest_exact_butterfly_stays_in_registers():
    """Were it not all inlined, its points would take 3 KB of stack and its pass ten times as long."""
    plan = replace(THREE_PASSES["ntt"], layers=max(FIELD_LAYERS))
    [program] = [
        each for each in programs(ARITHMETICS["ntt"], plan, 37 * plan.length) if "split_layers" in each.kernels
    ]
    assert max(map(int, re.findall(r"(\d+) bytes stack frame", compile_program(program, 75).log))) < 500


def test_the_record_size_plan_for_an_h100_hardly_spills():
    for program in loop_programs("227 KB", "fused"):
        compiled = compile_program(program, 90)
        assert (".f64" in compiled.ptx) == (program.source.stem != "digits")
        assert max(map(int, re.findall(r"(\d+) bytes spill stores", compiled.log))) < 150
