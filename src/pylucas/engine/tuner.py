"""Times the candidate recipes for a long test, and remembers the winner for each card and version."""

import hashlib
import json
import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace

from pylucas import __version__
from pylucas.device import cache
from pylucas.device.gpu import Gpu
from pylucas.engine.plan import Plan
from pylucas.engine.protocol import DoesNotFitError
from pylucas.engine.recipe import Recipe, by_speed
from pylucas.engine.request import EngineRequest, Listener
from pylucas.engine.words import to_residue
from pylucas.errors import RunError

LONG_TEST_SECONDS = 600
TUNING_SECONDS = 30.0
FORMAT = 1

_COMPILING_SHARE = 0.6
_CANDIDATES = 12
_FINALISTS = 3
_TIMING_SECONDS = 0.05
_CHECKED_ITERATIONS = 11
_CACHE_VARIANTS = ((0.6, 1), (1.4, 1), (1, 0), (1, 0.6), (1, 1.5))
"""Factors on the part of the array that is kept in L2, and on the prefetching distance."""
_VARIED = ("kept", "lookahead", "lingers", "draws")


def fastest(gpu: Gpu, request: EngineRequest, recipes: list[Recipe], listener: Listener) -> Recipe:
    """Return the remembered winner among these recipes, or a new one if the test is long, or else the first."""
    candidates = _shortlist(recipes)
    name = _file_name(gpu, candidates)
    if remembered := _recall(name, gpu, candidates):
        return remembered
    if len(candidates) == 1 or request.iterations * recipes[0].microseconds < 1e6 * LONG_TEST_SECONDS:
        return recipes[0]
    listener.notify(f"Tuning for M{request.exponent} on the {gpu.hardware.name}, once, for at most 30 seconds.")
    timed = _race(gpu, request.exponent, candidates, listener)
    winner = timed[0]
    listener.notify(f"Chose {winner}: {winner.microseconds:.1f} microseconds an iteration, the best of {len(timed)}.")
    cache.store(name, json.dumps(_record(gpu, winner), indent=1).encode())
    return winner


def _shortlist(recipes: list[Recipe]) -> list[Recipe]:
    """Spend the trials where estimates are least sure: between engines, between matrices, and within one."""
    leaders = list({recipe.engine: recipe for recipe in reversed(recipes)}.values())
    by_matrix: dict[tuple[str, int, int, int], list[Plan]] = defaultdict(list)
    recipe_of = {}
    for recipe in recipes:
        if plan := recipe.plan:
            by_matrix[recipe.engine, plan.columns.length, plan.columns.lanes, plan.strips].append(plan)
            recipe_of[plan] = recipe
    matrices = list(by_matrix.values())[: 3 * _CANDIDATES]
    squarest = sorted(matrices, key=lambda plans: _lopsidedness(plans[0]))[:2]
    varied = (
        recipe_of[plan]
        for plans in matrices[:2] + squarest + matrices
        for plan in (plans[0], _second(recipe_of[plans[0]].engine, plans))
    )
    return list(dict.fromkeys([*by_speed(leaders), *varied, *recipes]))[:_CANDIDATES]


def _lopsidedness(plan: Plan) -> float:
    return plan.columns.lanes * max(plan.columns.length / plan.rows.length, plan.rows.length / plan.columns.length)


def _second(engine: str, plans: list[Plan]) -> Plan:
    """Return the first plan's likeliest rival: with the fewest threads, or for `ntt`, with other row blocks."""
    if engine == "ntt":
        return next((plan for plan in plans if plan.rows.threads != plans[0].rows.threads), plans[0])
    alike = (plan for plan in plans if plan.radices == plans[0].radices)
    return min(alike, key=lambda plan: plan.columns.threads + plan.rows.threads)


def _race(gpu: Gpu, exponent: int, candidates: list[Recipe], listener: Listener) -> list[Recipe]:
    """Return the recipes that were timed and agree on the residue, fastest first."""
    deadline = time.monotonic() + TUNING_SECONDS
    trials = _Trials(gpu, exponent, listener, deadline)
    for recipe in _compiled(gpu, exponent, candidates, listener):
        trials.run(recipe)
    for recipe in _other_drawing(trials.agreeing()[:_FINALISTS]):
        trials.run(recipe)
    for recipe in _cache_variants(trials.agreeing()[0]):
        trials.run(recipe)
    agreeing = trials.agreeing()
    for recipe in trials.residues.keys() - agreeing:
        listener.warn(f"Tuning dropped {recipe}, whose residue differs from the others': the card may be unstable.")
    return agreeing


def _compiled(gpu: Gpu, exponent: int, candidates: list[Recipe], listener: Listener) -> Iterator[Recipe]:
    """Yield the candidates that compile in time, and the first in any case."""
    needs = [recipe.programs(exponent, multiplying=False) for recipe in candidates]
    ready = gpu.compile(
        [program for each in needs for program in each], listener.pulse, _COMPILING_SHARE * TUNING_SECONDS
    )
    ready = max(ready, gpu.compile(needs[0], listener.pulse))
    for recipe, programs in zip(candidates, needs, strict=True):
        ready -= len(programs)
        if ready >= 0:
            yield recipe


def _other_drawing(recipes: list[Recipe]) -> list[Recipe]:
    """Whether drawing tiles pays depends on where the card puts the blocks, which no estimate knows."""
    return [replace(each, plan=replace(each.plan, draws=not each.plan.draws)) for each in recipes if each.plan]


def _cache_variants(recipe: Recipe) -> list[Recipe]:
    plan = recipe.plan
    if plan is None:
        return []
    plans = {
        replace(plan, kept=min(64, round(plan.kept * kept)), lookahead=round(plan.lookahead * ahead))
        for kept, ahead in _CACHE_VARIANTS
    } | {replace(plan, lingers=not plan.lingers)}
    return [replace(recipe, plan=variant) for variant in plans - {plan}]


class _Trials:
    def __init__(self, gpu: Gpu, exponent: int, listener: Listener, deadline: float) -> None:
        self._gpu, self._exponent, self._listener, self._deadline = gpu, exponent, listener, deadline
        self._start = to_residue(int.from_bytes(random.Random(exponent).randbytes(exponent // 8), "little"), exponent)
        self._longest = 0.0
        self.residues: dict[Recipe, bytes] = {}
        """A digest for each recipe, which carries its measured time."""

    def run(self, recipe: Recipe) -> None:
        started = time.monotonic()
        if self.residues and started + 2 * self._longest > self._deadline:
            return
        self._listener.pulse()
        with suppress(DoesNotFitError), closing(recipe.start(self._gpu, self._exponent)) as engine:
            engine.load(0, self._start)
            engine.square(0, _CHECKED_ITERATIONS, self._exponent // 3)
            digest = hashlib.sha256(engine.read(0)).digest()
            self._listener.pulse()
            self.residues[replace(recipe, microseconds=engine.time_squaring(0, _TIMING_SECONDS))] = digest
        self._longest = max(self._longest, time.monotonic() - started)

    def agreeing(self) -> list[Recipe]:
        if not self.residues:
            raise DoesNotFitError.on(self._gpu.hardware.name, self._exponent)
        [(digest, votes)] = Counter(self.residues.values()).most_common(1)
        if 2 * votes <= len(self.residues):
            raise RunError("The tuner's plans do not agree on a residue: the hardware is suspect. Run -memtest.")
        return by_speed([recipe for recipe, own in self.residues.items() if own == digest])


def _file_name(gpu: Gpu, candidates: list[Recipe]) -> str:
    """Exponents of one size have the same candidates, and share a file."""
    key = "\n".join([gpu.hardware.name, __version__, *map(str, candidates)])
    return f"tuning/{candidates[0].length}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"


def _record(gpu: Gpu, winner: Recipe) -> dict[str, object]:
    varied = {key: getattr(winner.plan, key) for key in _VARIED} if winner.plan else {}
    header = {"format": FORMAT, "card": gpu.hardware.name, "version": __version__}
    return header | {"recipe": str(winner), **varied, "microseconds": round(winner.microseconds, 3)}


def _recall(name: str, gpu: Gpu, candidates: list[Recipe]) -> Recipe | None:
    """A file only ever selects among the candidates, so that no damage to it can give an unsound plan."""
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        stored = {"draws": False} | json.loads(cache.recall(name))  # a file may leave that key out
        for recipe in candidates + _other_drawing(candidates):
            for variant in (recipe, *_cache_variants(recipe)):
                timed = replace(variant, microseconds=float(stored["microseconds"]))
                if _record(gpu, timed) == stored and 0 < timed.microseconds < 1e9:
                    return timed
    return None
