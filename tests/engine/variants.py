"""A GPU that poses as another, and the cards that the planner must serve."""

from dataclasses import replace

from pylucas.device.gpu import Hardware

CARDS = {
    "48 KB": Hardware("Tesla P100", 60, 56, 48 << 10, 64 << 10, 4 << 20, 2),
    "64 KB": Hardware("Tesla T4", 75, 40, 64 << 10, 64 << 10, 4 << 20, 32),
    "99 KB": Hardware("GeForce RTX 4090", 89, 128, 99 << 10, 100 << 10, 72 << 20, 64),
    "227 KB": Hardware("H100", 90, 132, 227 << 10, 228 << 10, 50 << 20, 2),
}


class WithMacros:
    """Passes everything to a GPU, but defines more macros in its programs."""

    def __init__(self, gpu, **macros):
        self._gpu, self._macros = gpu, macros

    def __getattr__(self, name):
        return getattr(self._gpu, name)

    def _changed(self, program):
        return replace(program, macros={**program.macros, **self._macros})

    def compile(self, programs, *rest):
        return self._gpu.compile([self._changed(program) for program in programs], *rest)

    def load(self, program):
        return self._gpu.load(self._changed(program))
