"""What the protocol promises, of every engine. GPU engines run their real kernels on the emulator and on a card."""

import math
import random
from contextlib import closing

import numpy as np
import pytest

from pylucas.engine import accuracy, gpu_engine
from pylucas.engine.cpu import CpuEngine
from pylucas.engine.cufft import CufftEngine
from pylucas.engine.fused.plan import FusedPlan
from pylucas.engine.lengths import smooth_lengths
from pylucas.engine.ntt.plan import NttPlan
from pylucas.engine.protocol import DoesNotFitError
from pylucas.engine.two_pass import Pass
from tests.emulator import EmulatedGpu
from tests.engine.judge import assert_arithmetic_is_right, assert_factoring_arithmetic_is_right, lucas_steps
from tests.exact_engine import to_bytes

SMALL = FusedPlan(Pass((2, 4), 32, 1), Pass((2, 4), 32, 1))
PLANS = {
    "fused": SMALL,
    "ntt": NttPlan(Pass((4, 2), 32, 1), Pass((2, 4), 32, 1)),
    accuracy.ONE_FIELD: NttPlan(Pass((4, 2), 32, 1), Pass((2, 4), 32, 1), fields=1),
}
EXPONENTS = {"cpu": 2203, "cufft": 2203, "fused": 2203, "ntt": 4423, accuracy.ONE_FIELD: 3217}


def start(gpu, name, exponent):
    if name == "cpu":
        return CpuEngine(exponent, SMALL.length)
    if name == "cufft":
        return CufftEngine(gpu, exponent, SMALL.length)
    return PLANS[name].start(gpu, exponent)


@pytest.fixture(params=EXPONENTS)
def engine(request, gpu):
    with closing(start(gpu, request.param, EXPONENTS[request.param])) as engine:
        yield engine


@pytest.mark.parametrize("count", [1, 2, 123])
def test_arithmetic_matches_gmpy2(engine, count):
    assert_arithmetic_is_right(engine, count)


def test_every_kind_of_value_is_read_as_it_was_loaded(engine):
    """Runs of ones become borrows that cross many words."""
    p = engine.exponent
    modulus = 2**p - 1
    runs = [2**high - 2**low for low in (0, 17, 700) for high in (701, p - 1, p) if (low, high) != (0, p)]
    for value in [0, 1, 4, modulus - 2, 2 ** (p - 1), modulus // 3, *runs]:
        engine.load(0, to_bytes(value, p))
        assert engine.read(0) == to_bytes(value, p)
    engine.load(0, to_bytes(modulus, p))
    assert engine.read(0) == to_bytes(0, p)


def test_the_subtraction_lands_in_every_word(engine):
    p, value = engine.exponent, 3**1000
    for doubled in [*range(0, p, p // engine.length), p - 2, p - 1]:
        shift = doubled * (p + 1) // 2 % p
        engine.load(0, to_bytes(value, p))
        engine.square(0, 1, shift)
        assert engine.read(0) == to_bytes(lucas_steps(value, p, shift, 1)[0], p)


@pytest.mark.parametrize("name", ["cpu", *PLANS])
def test_a_mersenne_prime_ends_at_zero(gpu, name):
    engine = start(gpu, name, 2203)
    value, shift = lucas_steps(4 << 1000, 2203, 1000, 2000)
    engine.load(0, to_bytes(value, 2203))
    engine.square(0, 201, shift)
    assert engine.read(0) == to_bytes(0, 2203)


def test_squaring_no_times_changes_nothing(engine):
    engine.load(0, to_bytes(12345, engine.exponent))
    engine.square(0, 0)
    assert engine.read(0) == to_bytes(12345, engine.exponent)


@pytest.mark.parametrize("name", EXPONENTS)
def test_round_off_is_small_at_the_limit_and_alarming_beyond_it(gpu, name):
    limit = accuracy.max_exponent(name, SMALL.length) | 1
    errors = []
    for exponent in limit, limit + 3 * SMALL.length:
        with closing(start(gpu, name, exponent)) as engine:
            engine.check_interval = 1
            engine.load(0, to_bytes(random.Random(1).getrandbits(exponent - 1), exponent))
            engine.square(0, 20)
            errors.append(engine.roundoff())
            assert engine.roundoff() == 0
    assert 0.02 < errors[0] < 0.3
    assert errors[1] > 0.45


@pytest.mark.parametrize("name", ["fused", "cufft"])
def test_a_nan_in_an_unmeasured_iteration_is_reported(gpu, name):
    engine = start(gpu, name, 2203)
    engine.load(0, to_bytes(3, 2203))
    spoilt = engine._work if name == "fused" else engine._weights[0]

    def spoil_then_repeat(operation, count):
        gpu.write(spoilt, np.array([math.nan]))
        for _ in range(count):
            engine._first_half(operation)
            engine._second_half(operation, measured=False)

    engine._repeat = spoil_then_repeat
    engine.square(0, 5)
    assert engine.roundoff() == math.inf


@pytest.mark.parametrize("length", [length for length in smooth_lengths() if 48 <= length <= 16 * 1024])
def test_the_cpu_engine_is_right_at_both_ends_of_each_length(length):
    for exponent in accuracy.min_exponent("cpu", length) + 1, accuracy.max_exponent("cpu", length):
        assert_arithmetic_is_right(CpuEngine(exponent, length), 20)


def test_cufft_keeps_its_carries_down_at_two_bits_a_word(gpu):
    assert_arithmetic_is_right(CufftEngine(gpu, 16411, 8192), 30)


def test_too_little_memory_names_the_exponent_and_the_card():
    with pytest.raises(DoesNotFitError, match=r"M2203 does not fit .* Emulator"):
        start(EmulatedGpu(memory=1000), "fused", 2203)


@pytest.mark.parametrize("name", ["fused", "cufft"])
def test_timing_a_squaring_agrees_with_the_clock(name, monkeypatch):
    """Here the clock counts launches, as a millisecond each."""
    gpu = EmulatedGpu()
    engine = start(gpu, name, 2203)
    engine.load(0, to_bytes(3, 2203))
    monkeypatch.setattr(gpu_engine.time, "perf_counter", lambda: gpu.launches / 1000)
    assert engine.time_squaring(0, 0.1) == pytest.approx({"fused": 2000, "cufft": 3000}[name], rel=0.05)


@pytest.mark.parametrize("count", [1, 13, 205])
def test_factoring_arithmetic_matches_gmpy2(engine, count):
    assert_factoring_arithmetic_is_right(engine, count)


def test_any_sequence_of_operations_matches_plain_integers(engine):
    """A GPU engine leaves a run unfinished for the next to carry on, and keeps its last factor transformed."""
    p, chance = engine.exponent, random.Random(5)
    modulus = 2**p - 1
    values = [0] * 3

    def load(register):
        values[register] = chance.randrange(modulus)
        engine.load(register, to_bytes(values[register], p))

    for register in range(3):
        load(register)
    for _ in range(300):
        target, source = chance.choices(range(3), [5, 2, 1], k=2)
        operation = chance.choices(
            ["square", "shifted", "triple", "multiply", "copy", "load", "read"], [3, 1, 2, 6, 1, 1, 2]
        )
        x, y = values[target], values[source]
        match operation:
            case ["square"]:
                engine.square(target, 2)
                values[target] = x**4 % modulus
            case ["shifted"]:
                engine.square(target, 1, 77)
                values[target], _ = lucas_steps(x, p, 77, 1)
            case ["triple"]:
                engine.square_and_triple(target, 1, 1)
                values[target] = 3 * x * x % modulus
            case ["multiply"]:
                engine.multiply(target, source)
                values[target] = x * y % modulus
            case ["copy"] if target != source:
                engine.copy(target, source)
                values[target] = y
            case ["load"]:
                load(target)
            case _:
                assert engine.read(target) == to_bytes(x, p)
    assert [engine.read(register) for register in range(3)] == [to_bytes(value, p) for value in values]


@pytest.mark.parametrize("name", EXPONENTS)
def test_tripling_is_right_at_the_largest_exponent(gpu, name):
    exponent = accuracy.max_exponent(name, SMALL.length) - SMALL.length // 4 - 1 | 1
    assert_factoring_arithmetic_is_right(start(gpu, name, exponent), 40)


def test_a_slot_that_does_not_fit_leaves_the_engine_usable():
    gpu = EmulatedGpu()
    engine = start(gpu, "fused", 2203)
    engine.load(0, to_bytes(3, 2203))
    engine.transform(0, 0)
    gpu.memory = engine.slot_bytes - 1
    with pytest.raises(DoesNotFitError):
        engine.transform(1, 0)
    engine.multiply_by_slots(0, [(0, None)])
    assert engine.read(0) == to_bytes(9, 2203)
