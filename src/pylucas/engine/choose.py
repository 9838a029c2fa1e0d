"""Picks the engine and the length for a request."""

from pylucas.device import cards
from pylucas.engine import accuracy, lengths
from pylucas.engine.cpu import CpuEngine
from pylucas.engine.protocol import Engine
from pylucas.engine.request import EngineRequest, Listener


def uses_gpu(engine: str) -> bool:
    """Whether this value of the `Engine` setting means a GPU on this machine."""
    return cards.has_card() if engine == "auto" else engine != "cpu"


def open_engine(request: EngineRequest, listener: Listener) -> Engine:
    if uses_gpu(request.engine):
        cards.find_card(request.device)
    usable = [
        length
        for length in lengths.smooth_lengths()
        if length > request.longer_than and length % (16 if length < lengths.K else lengths.K) == 0
        if lengths.MIN_BITS * length <= request.exponent <= accuracy.max_exponent(length)
    ]
    length = request.length if request.length in usable else usable[0]
    if request.length not in (0, length):
        listener.notify(
            f"FFT length {lengths.format_length(request.length)} does not suit M{request.exponent}; "
            f"using {lengths.format_length(length)} instead."
        )
    return CpuEngine(request.exponent, length)


def neighbour_length(engine: Engine, step: int) -> int:
    """Return the next longer (+1) or shorter (-1) length for the running test, or its own if there is none."""
    usable = [n for n in lengths.smooth_lengths() if n % lengths.K == 0 and lengths.MIN_BITS * n <= engine.exponent <= accuracy.max_exponent(n)]
    return next((n for n in usable[::step] if (n - engine.length) * step > 0), engine.length)
