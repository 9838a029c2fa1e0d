"""Picks the engine, the length and the plan for a request, and says so when a named length cannot be had."""

from collections.abc import Callable

from pylucas.device import cards
from pylucas.device.cuda import open_gpu
from pylucas.device.gpu import Gpu, Hardware
from pylucas.engine import accuracy, tuner
from pylucas.engine.cpu import CpuEngine
from pylucas.engine.lengths import K, format_length, smooth_lengths
from pylucas.engine.protocol import DoesNotFitError, Engine
from pylucas.engine.recipe import ARITHMETICS, Recipe, automatic_recipes, by_speed, recipes_at, usable_lengths
from pylucas.engine.request import EngineRequest, Listener

_MUCH_SLOWER = 1.5
_NEARLY_AS_FAST = 1.2


def uses_gpu(engine: str) -> bool:
    """Whether this value of the `Engine` setting means a GPU on this machine."""
    return cards.has_card() if engine == "auto" else engine != "cpu"


def open_engine(request: EngineRequest, listener: Listener) -> Engine:
    if not uses_gpu(request.engine):
        return CpuEngine(request.exponent, _cpu_length(request, listener))
    return open_on(open_gpu(cards.find_card(request.device).pci_bus_id), request, listener)


def open_on(gpu: Gpu, request: EngineRequest, listener: Listener) -> Engine:
    recipe = choose_recipe(gpu, request, listener)
    gpu.compile(recipe.programs(request.exponent), listener.pulse)
    return recipe.start(gpu, request.exponent)


def choose_recipe(gpu: Gpu, request: EngineRequest, listener: Listener) -> Recipe:
    hardware, exponent = gpu.hardware, request.exponent
    automatic = _recipes(request, lambda name: automatic_recipes(hardware, name, exponent, request.longer_than))
    is_named = request.length > request.longer_than
    named = _recipes(request, lambda name: recipes_at(hardware, name, exponent, request.length)) if is_named else []
    if not (named or automatic):
        raise _no_length(request)
    if (named or automatic)[0].memory() > gpu.free_memory():
        raise DoesNotFitError.on(hardware.name, exponent)
    chosen = tuner.fastest(gpu, request, named or automatic, listener)
    if request.length and not named:
        _warn_of_length(request, listener, _refusal(request, chosen.engine, chosen.length))
    elif named and automatic and named[0].microseconds > _MUCH_SLOWER * automatic[0].microseconds:
        _warn_of_length(request, listener, _slowness(hardware, exponent, named[0], automatic[0]))
    return chosen


def neighbour_length(engine: Engine, step: int) -> int:
    """Return the next longer (+1) or shorter (-1) length for the running test, or its own if there is none."""
    nameable = [length for length in usable_lengths(engine.name, engine.exponent) if length >= K]
    return next((length for length in nameable[::step] if (length - engine.length) * step > 0), engine.length)


def _cpu_length(request: EngineRequest, listener: Listener) -> int:
    usable = usable_lengths("cpu", request.exponent, request.longer_than)
    if not usable:
        raise _no_length(request)
    if request.length in usable:
        return request.length
    if request.length:
        _warn_of_length(request, listener, _refusal(request, "cpu", usable[0]))
    return usable[0]


def _recipes(request: EngineRequest, offered_by: Callable[[str], list[Recipe]]) -> list[Recipe]:
    """Where the engine is ours to choose, cuFFT takes what no faster one can."""
    if request.engine not in ("auto", "gpu"):
        return offered_by(request.engine)
    return by_speed([recipe for name in ARITHMETICS for recipe in offered_by(name)]) or offered_by("cufft")


def _no_length(request: EngineRequest) -> DoesNotFitError:
    which = f" above {format_length(request.longer_than)}" if request.longer_than else ""
    return DoesNotFitError(f"Engine={request.engine} has no FFT length{which} for M{request.exponent} on this machine.")


def _warn_of_length(request: EngineRequest, listener: Listener, message: str) -> None:
    listener.warn(f"{request.length_source}: {message}" if request.length_source else message)


def _refusal(request: EngineRequest, engine: str, used: int) -> str:
    exponent, length = request.exponent, request.length
    if length <= request.longer_than:
        cause = f"has too much round-off for M{exponent}"
    elif exponent > accuracy.max_exponent(engine, length):
        cause = f"is too short for M{exponent}"
    elif exponent < accuracy.min_exponent(engine, length):
        cause = f"is too long for M{exponent}"
    else:
        nearest = _exactly(_nearest(engine, exponent, length))
        lack = (
            f"is not one that the {engine} engine has"
            if length in smooth_lengths()
            else "is not a 7-smooth multiple of 1K"
        )
        cause = f"{lack} (the nearest is {nearest})"
    return f"The FFT length {_exactly(length)} {cause}; using {_exactly(used)} instead."


def _exactly(length: int) -> str:
    return format_length(length) if length % K == 0 else f"{length} words"


def _nearest(engine: str, exponent: int, length: int) -> int:
    return min(usable_lengths(engine, exponent), key=lambda other: abs(other - length))


def _slowness(hardware: Hardware, exponent: int, named: Recipe, best: Recipe) -> str:
    fast = (
        length
        for length in usable_lengths(best.engine, exponent)
        if length < _MUCH_SLOWER * best.length
        for recipe in recipes_at(hardware, best.engine, exponent, length)[:1]
        if recipe.microseconds <= _NEARLY_AS_FAST * best.microseconds
    )
    nearest = min(fast, key=lambda length: abs(length - named.length))
    return (
        f"The FFT length {format_length(named.length)}, on the {named.engine} engine, is about "
        f"{named.microseconds / best.microseconds:.1f} times slower than the best: the nearest fast length is "
        f"{_exactly(nearest)}, on {best.engine}, and 0 chooses automatically."
    )
