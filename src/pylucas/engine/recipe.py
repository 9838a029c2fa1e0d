"""A recipe is one way to run a test: an engine, a length and, for the two-pass engines, a plan."""

from dataclasses import dataclass

from pylucas.device.compiler import Program
from pylucas.device.gpu import Gpu, Hardware
from pylucas.engine import accuracy, cost, cufft, lengths, two_pass
from pylucas.engine.arithmetic import Arithmetic
from pylucas.engine.doubles import Doubles
from pylucas.engine.fields import Fields
from pylucas.engine.gpu_engine import GpuEngine
from pylucas.engine.plan import Plan
from pylucas.engine.planner import ranked_plans

ARITHMETICS: dict[str, Arithmetic] = {"fused": Doubles(), "ntt": Fields()}
_LONGER_LENGTHS = 1.2
"""A length up to this much longer than the shortest can be faster, by having a better shape."""


@dataclass(frozen=True)
class Recipe:
    engine: str
    length: int
    plan: Plan | None
    microseconds: float
    """An iteration, as estimated or as timed."""

    def programs(self, exponent: int, multiplying: bool = True) -> list[Program]:
        if self.plan is None:
            return list(cufft.PROGRAMS)
        arithmetic = ARITHMETICS[self.engine]
        multiply = [two_pass.multiply_program(arithmetic, self.plan)] if multiplying else []
        return two_pass.programs(arithmetic, self.plan, exponent) + multiply

    def memory(self) -> int:
        """Return the least bytes of the card that a test takes, for refusing one before anything is compiled."""
        return self.length * {"fused": 16, "ntt": 28, "cufft": 36}[self.engine]

    def start(self, gpu: Gpu, exponent: int) -> GpuEngine:
        if self.plan is None:
            return cufft.CufftEngine(gpu, exponent, self.length)
        return two_pass.TwoPassEngine(gpu, ARITHMETICS[self.engine], self.plan, exponent)

    def __str__(self) -> str:
        return f"{self.engine} at {lengths.format_length(self.length)}" + (f" ({self.plan})" if self.plan else "")


def usable_lengths(engine: str, exponent: int, longer_than: int = 0) -> list[int]:
    """Return the lengths that an engine would choose among for this exponent, shortest first."""
    own = lengths.ladder(ARITHMETICS[engine].exact) if engine in ARITHMETICS else lengths.smooth_lengths()
    return [length for length in own if length > longer_than and accuracy.holds(engine, exponent, length)]


def recipes_at(hardware: Hardware, engine: str, exponent: int, length: int) -> list[Recipe]:
    """Return a GPU engine's recipes for one length, fastest first by estimate. There may be none."""
    if not accuracy.holds(engine, exponent, length):
        return []
    if engine in ARITHMETICS:
        plans = ranked_plans(hardware, ARITHMETICS[engine], length)
        return [Recipe(engine, length, plan, microseconds) for microseconds, plan in plans]
    return [Recipe(engine, length, None, cost.estimate_cufft(hardware, length))] * (length in lengths.smooth_lengths())


def automatic_recipes(hardware: Hardware, engine: str, exponent: int, longer_than: int = 0) -> list[Recipe]:
    """Return the recipes of the shortest usable length and of those a little longer, fastest first by estimate."""
    recipes: list[Recipe] = []
    for length in usable_lengths(engine, exponent, longer_than):
        if recipes and length > _LONGER_LENGTHS * recipes[0].length:
            break
        recipes += recipes_at(hardware, engine, exponent, length)
    return by_speed(recipes)


def by_speed(recipes: list[Recipe]) -> list[Recipe]:
    return sorted(recipes, key=lambda recipe: recipe.microseconds)
