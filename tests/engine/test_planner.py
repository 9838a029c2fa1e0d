import itertools

import pytest

from pylucas.engine import accuracy, lengths
from pylucas.engine.lengths import K
from pylucas.engine.planner import ranked_plans
from pylucas.engine.protocol import MAX_EXPONENT, MIN_EXPONENT
from pylucas.engine.recipe import ARITHMETICS, automatic_recipes, usable_lengths
from tests.engine.variants import CARDS


def test_from_1m_each_length_is_within_about_7_percent_of_the_last():
    ladder = [length for length in lengths.ladder(exact=False) if length >= K * K]
    assert max(longer / shorter for shorter, longer in itertools.pairwise(ladder)) < 1.072


@pytest.mark.parametrize("engine", ["fused", "ntt", "cufft", "cpu"])
def test_the_lengths_leave_no_exponent_out(engine):
    own = lengths.ladder(engine == "ntt") if engine in ARITHMETICS else lengths.smooth_lengths()
    assert all(length % K == 0 for length in own if length >= K)
    for shorter, longer in itertools.pairwise(own):
        assert accuracy.min_exponent(engine, longer) < accuracy.max_exponent(engine, shorter)
        assert accuracy.max_exponent(engine, shorter) < accuracy.max_exponent(engine, longer)
    assert usable_lengths(engine, MIN_EXPONENT)
    assert usable_lengths(engine, MAX_EXPONENT)


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("engine", ARITHMETICS)
def test_every_length_to_a_billion_bits_has_plans_that_fit_the_card(card, engine):
    hardware, arithmetic = CARDS[card], ARITHMETICS[engine]
    for length in lengths.ladder(arithmetic.exact):
        if accuracy.max_exponent(engine, length) > 10**9:
            break
        plans = [plan for _, plan in ranked_plans(hardware, arithmetic, length)]
        assert plans, length
        for plan in plans:
            assert plan.length == length
            for shape in plan.columns, plan.rows:
                assert shape.shared_bytes(arithmetic.point_bytes) + 48 <= hardware.shared_per_block
                assert shape.threads % 32 == 0 < shape.threads * shape.blocks <= 1024


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("odd", [1, 3, 5, 7, 9, 21, 27, 49, 63])
def test_the_integer_engine_takes_just_the_odd_factors_that_its_fields_have_roots_for(card, odd):
    plans = ranked_plans(CARDS[card], ARITHMETICS["ntt"], odd * 64 * K)
    assert {plan.sheets for _, plan in plans} == ({odd} if 63 % odd == 0 else set())


@pytest.mark.parametrize("engine", ARITHMETICS)
def test_a_plan_can_be_told_from_the_others_by_its_description(engine):
    """The tuner's files name their winner by it."""
    descriptions = [str(recipe) for recipe in automatic_recipes(CARDS["227 KB"], engine, 77232917)]
    assert len(set(descriptions)) == len(descriptions)


@pytest.mark.parametrize("card", CARDS)
def test_every_card_has_a_plan_for_the_largest_exponent(card):
    assert automatic_recipes(CARDS[card], "fused", MAX_EXPONENT)
