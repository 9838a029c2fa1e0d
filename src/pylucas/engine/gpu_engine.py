"""What the GPU engines share: registers of balanced digits, graphs of iterations, and the round-off record."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from pylucas.device.compiler import Program
from pylucas.device.gpu import Buffer, Gpu, OutOfGpuMemoryError, download
from pylucas.engine import words
from pylucas.engine.protocol import DoesNotFitError, Residue
from pylucas.errors import RunError

KERNELS = Path(__file__).parent / "kernels"
RUN = 16
"""Words that one thread joins. Every length is a multiple of it."""
THREADS = 256
NO_SHIFT = 2**32 - 1
GRAPH_ITERATIONS = 100
_CONTROL_BYTES = 64


def digits_program(digit_type: type[np.signedinteger[Any]]) -> Program:
    macros = {"DIGIT": "int" if digit_type is np.int32 else "i64", "RUN": RUN}
    return Program(KERNELS / "digits.cu", ("split_residue", "join_digits"), macros)


def blocks_for(items: int) -> int:
    return -(-items // THREADS)


class GpuEngine(ABC):
    """An `Engine`, less its transform."""

    name: str

    def __init__(
        self, gpu: Gpu, exponent: int, length: int, digit_type: type[np.signedinteger[Any]], chunk: int, strips: int
    ) -> None:
        """Chunks of `chunk` adjacent words are dealt out to `strips` equal parts of a register."""
        self.gpu = gpu
        self.exponent = exponent
        self.length = length
        self.check_interval = 100
        self._register_bytes = length * np.dtype(digit_type).itemsize
        self._layout = np.array([exponent, length, chunk, strips], np.uint32)
        self._conversions = gpu.load(digits_program(digit_type))
        self._limbs = self.allocate(4 * (exponent // 32 + 3))
        self._misses = self.allocate(4 * length // RUN)
        self._registers: dict[int, Buffer] = {}
        self._graphs: dict[tuple[int, int], Callable[[], None]] = {}
        self.control = self.allocate(_CONTROL_BYTES)
        """The kernels' `Control` record, which starts with the round-off and the mark of a stall."""

    @abstractmethod
    def square(self, register: int, count: int, shift: int | None = None) -> None: ...

    @abstractmethod
    def multiply(self, target: int, source: int) -> None: ...

    @abstractmethod
    def _iterate(self, measured: bool) -> None:
        """Launch one squaring of the work arrays."""

    @contextmanager
    def memory_needed(self) -> Iterator[None]:
        try:
            yield
        except OutOfGpuMemoryError:
            raise DoesNotFitError.on(self.gpu.hardware.name, self.exponent) from None

    def allocate(self, size: int) -> Buffer:
        with self.memory_needed():
            return self.gpu.allocate(size)

    def digits(self, register: int) -> Buffer:
        if register not in self._registers:
            self._registers[register] = self.allocate(self._register_bytes)
        return self._registers[register]

    def load(self, register: int, value: Residue) -> None:
        self.gpu.write(self._limbs, np.frombuffer(value, np.uint8))
        split = self._conversions["split_residue"]
        self.gpu.launch(split, blocks_for(self.length), THREADS, self._layout, self._limbs, self.digits(register))

    def read(self, register: int) -> Residue:
        self.gpu.clear(self._limbs)
        self.gpu.clear(self._misses)
        arguments = self._layout, self._registers[register], self._limbs, self._misses
        self.gpu.launch(self._conversions["join_digits"], blocks_for(self.length // RUN), THREADS, *arguments)
        value = download(self.gpu, self._limbs, np.uint8, words.residue_size(self.exponent)).tobytes()
        misses = download(self.gpu, self._misses, np.int32)
        if not misses.any() and not value.startswith(b"\xff" * 8):  # all ones would be M, which is 0
            return value
        runs = np.flatnonzero(misses)
        starts = -(runs * RUN * -self.exponent // self.length)
        correction = words.shifted_sum(misses[runs].astype(np.int64), starts)
        return words.to_residue(int.from_bytes(value, "little") + correction, self.exponent)

    def copy(self, target: int, source: int) -> None:
        self.gpu.copy(self.digits(target), self._registers[source])

    def roundoff(self) -> float:
        upper_half, stalled = download(self.gpu, self.control, np.uint32, 2)
        if stalled:
            raise RunError("The GPU stalled: a block waited seconds for its carries.")
        self.gpu.clear(Buffer(self.control.address, 4))
        return float(np.array([0, upper_half], "<u4").view("<f8")[0])

    def time_squaring(self, register: int, seconds: float) -> float:
        """Return the microseconds of an iteration, from squaring a register for about this long."""
        count, elapsed = 0, 0.0
        while elapsed < seconds / 2:
            count = max(count + 10, round(count * seconds / elapsed / 10) * 10 + 1) if count else 11
            self.square(register, min(count, GRAPH_ITERATIONS + count % GRAPH_ITERATIONS))  # records the same graphs
            self.gpu.wait()
            started = time.perf_counter()
            self.square(register, count)
            self.gpu.wait()
            elapsed = time.perf_counter() - started
        return 1e6 * elapsed / count

    def close(self) -> None:
        """Buffers and kernels are released with their last reference, and all of ours are attributes."""
        kept = {"name": self.name, "exponent": self.exponent, "length": self.length}
        vars(self).clear()
        vars(self).update(kept)

    def _repeat(self, count: int) -> None:
        """Whole graphs, then the tens, then the units: a few graphs serve every count."""
        whole, rest = divmod(count, GRAPH_ITERATIONS)
        for iterations in filter(None, [GRAPH_ITERATIONS] * whole + [rest - rest % 10, rest % 10]):
            self._graph(iterations)()

    def _graph(self, iterations: int) -> Callable[[], None]:
        """The first iteration is a measured one, since a value with a pattern in its bits rounds far worse."""
        interval = min(self.check_interval, GRAPH_ITERATIONS)

        def launches() -> None:
            for iteration in range(iterations):
                self._iterate(measured=iteration % interval == 0)

        if (iterations, interval) not in self._graphs:
            self._graphs[iterations, interval] = self.gpu.record(launches)
        return self._graphs[iterations, interval]
