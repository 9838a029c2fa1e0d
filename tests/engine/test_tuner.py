"""The tuner's decisions, with engines that take the time and give the residue that a test sets."""

import json
from dataclasses import replace

import pytest

from pylucas.device.cache import cache_folder
from pylucas.engine import tuner
from pylucas.engine.choose import choose_recipe
from pylucas.engine.recipe import Recipe
from pylucas.engine.request import EngineRequest, Listener
from pylucas.errors import RunError
from tests.emulator import EmulatedGpu
from tests.engine.variants import CARDS
from tests.support import SAMPLES

EXPONENT = 57885161


class Bench:
    """Later trials are faster, up to the fifth."""

    def __init__(self):
        self.trials, self.said = [], []
        self.residue = lambda trial: b"right"
        self.gpu = EmulatedGpu(CARDS["227 KB"])

    def choose(self, exponent=EXPONENT, iterations=EXPONENT, pulse=lambda: None):
        request = EngineRequest(exponent, "gpu", iterations=iterations)
        return choose_recipe(self.gpu, request, Listener(self.said.append, pulse))

    def start(self, recipe):
        self.trials.append(recipe)
        return self

    def read(self, register):
        return self.residue(len(self.trials))

    def time_squaring(self, register, seconds):
        return 40.0 + abs(len(self.trials) - 5)

    load = square = close = lambda *arguments: None


@pytest.fixture
def bench(monkeypatch, tmp_path):
    bench = Bench()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(Recipe, "start", lambda recipe, gpu, exponent: bench.start(recipe))
    return bench


def tuning_file():
    [path] = (cache_folder() / "tuning").iterdir()
    return path


def test_a_short_test_is_not_tuned(bench):
    assert bench.choose(iterations=1_000_000).engine == "fused"
    assert (bench.trials, bench.said) == ([], [])


def test_a_long_test_times_both_engines_and_says_what_won(bench):
    assert bench.choose() == replace(bench.trials[4], microseconds=40)
    assert {recipe.engine for recipe in bench.trials} == {"fused", "ntt"}
    assert f"Chose {bench.trials[4]}: 40.0 microseconds" in bench.said[-1]


def test_the_winner_serves_every_exponent_of_its_size_without_a_word(bench):
    winner = bench.choose()
    bench.trials.clear()
    bench.said.clear()
    assert bench.choose(EXPONENT + 1000) == bench.choose(iterations=0) == winner
    assert (bench.trials, bench.said) == ([], [])


def test_a_runner_up_can_win_by_drawing_its_tiles_the_other_way_and_is_remembered(bench):
    bench.choose()
    runner_up = bench.trials[3].plan
    other_way = replace(runner_up, draws=not runner_up.draws)
    tuning_file().unlink()
    bench.trials.clear()
    usual = bench.time_squaring
    bench.time_squaring = lambda *arguments: 30.0 if bench.trials[-1].plan == other_way else usual(*arguments)
    assert bench.choose().plan == other_way
    bench.trials.clear()
    assert (bench.choose().plan, bench.trials) == (other_way, [])


def test_another_card_or_version_tunes_afresh(bench, monkeypatch):
    bench.choose()
    each = len(bench.trials)
    bench.gpu.hardware = replace(bench.gpu.hardware, name="H200")
    bench.choose()
    monkeypatch.setattr(tuner, "__version__", "99")
    bench.choose()
    assert len(bench.trials) > 2 * each + 2


@pytest.mark.parametrize(
    "damage",
    [
        b"",
        b"\xff\0",
        b"[1]",
        b"[" * 100_000,
        {"card": "T4"},
        {"recipe": "fused at 1K"},
        {"kept": -5},
        {"microseconds": 0},
    ],
    ids=lambda damage: str(damage)[:20],
)
def test_a_damaged_or_foreign_file_is_redone(bench, damage):
    bench.choose()
    good = tuning_file().read_bytes()
    tuning_file().write_bytes(damage if isinstance(damage, bytes) else json.dumps(json.loads(good) | damage).encode())
    bench.trials.clear()
    bench.choose()
    assert tuning_file().read_bytes() == good


def test_a_file_of_format_1_is_understood(bench, monkeypatch):
    sample = (SAMPLES / "tuning-1.json").read_bytes()
    monkeypatch.setattr(tuner, "__version__", "0.1.0")
    monkeypatch.setattr(tuner.cache, "recall", lambda name: sample)
    assert str(bench.choose()) == "fused at 3072K (16.16.4/256, 4 lanes x 12.16.8/256)"
    assert not bench.trials


def test_a_plan_with_another_residue_never_wins(bench):
    bench.residue = lambda trial: b"wrong" if trial == 5 else b"right"
    assert bench.choose().microseconds == 41
    assert any("residue differs" in line for line in bench.said)


def test_plans_that_all_disagree_blame_the_hardware(bench):
    bench.residue = lambda trial: bytes([trial])
    with pytest.raises(RunError, match="hardware is suspect"):
        bench.choose()


def test_tuning_stops_when_its_time_is_up(bench, monkeypatch):
    monkeypatch.setattr(tuner.time, "monotonic", lambda: 7.0 * len(bench.trials))
    bench.choose()
    assert 1 < len(bench.trials) <= 4


def test_a_signal_abandons_tuning_and_stores_nothing(bench):
    def pulse():
        if len(bench.trials) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bench.choose(pulse=pulse)
    assert not (cache_folder() / "tuning").exists()
