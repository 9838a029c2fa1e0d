"""The `cufft` engine: slower than `fused`, but it takes any 7-smooth length and shares no transform with it."""

from functools import cached_property

import numpy as np

from pylucas.device.compiler import Program
from pylucas.device.gpu import Argument, Buffer, Gpu, upload
from pylucas.engine import words
from pylucas.engine.gpu_engine import KERNELS, NO_SHIFT, THREADS, GpuEngine, blocks_for, digits_program

CHUNK = 8
"""A carry dies out within a chunk, even at two bits a word."""
_PROGRAM = Program(
    KERNELS / "cufft.cu", ("absorb_and_weigh", "set_shift", "multiply_spectra", "round_and_carry"), {"CHUNK": CHUNK}
)
PROGRAMS = (_PROGRAM, digits_program(np.int32))


class CufftEngine(GpuEngine):
    name = "cufft"

    def __init__(self, gpu: Gpu, exponent: int, length: int) -> None:
        super().__init__(gpu, exponent, length, np.int32, CHUNK, 1)
        self._kernels = gpu.load(_PROGRAM)
        self._sizes = np.uint32(exponent), np.uint32(length)
        self._digits = self.allocate(4 * length)
        self._carries = self.allocate(8 * length // CHUNK)
        self._signal = self.allocate(8 * length)
        self._spectrum = self.allocate(8 * (length + 2))
        with self.memory_needed():
            self._fourier = gpu.real_transform(length)
            self._weights = (
                self._weight_table(np.arange(0, length, CHUNK), length),
                self._weight_table(np.arange(CHUNK)),
            )

    def square(self, register: int, count: int, shift: int | None = None) -> None:
        self._take(register, shift)
        self._repeat(count)
        self._give(register)

    def multiply(self, target: int, source: int) -> None:
        self._take(source)
        self._transform(self._other_spectrum)
        self._take(target)
        self._multiply_by(self._other_spectrum)
        self._give(target)

    @cached_property
    def _other_spectrum(self) -> Buffer:
        return self.allocate(self._spectrum.size)

    def _weight_table(self, word_numbers: words.Integers, divisor: int = 1) -> Buffer:
        numerators = words.weight_numerators(self.exponent, self.length, word_numbers)
        both = words.powers_of_two(numerators, self.length), words.powers_of_two(-numerators, self.length, divisor)
        return upload(self.gpu, np.stack(both, axis=-1))

    def _take(self, register: int, shift: int | None = None) -> None:
        self.gpu.copy(self._digits, self.digits(register))
        self.gpu.clear(self._carries)
        self.gpu.launch(self._kernels["set_shift"], 1, 1, self.control, np.uint32(NO_SHIFT if shift is None else shift))

    def _give(self, register: int) -> None:
        self._by_chunks("absorb_and_weigh")
        self.gpu.copy(self.digits(register), self._digits)

    def _iterate(self, measured: bool) -> None:
        self._multiply_by(self._spectrum)

    def _transform(self, spectrum: Buffer) -> None:
        self._by_chunks("absorb_and_weigh")
        self._fourier.forward(self._signal, spectrum)

    def _multiply_by(self, other: Buffer) -> None:
        self._transform(self._spectrum)
        arguments = *self._sizes, self.control, self._spectrum, other
        self.gpu.launch(self._kernels["multiply_spectra"], blocks_for(self.length // 2 + 1), THREADS, *arguments)
        self._fourier.backward(self._spectrum, self._signal)
        self._by_chunks("round_and_carry", self.control)

    def _by_chunks(self, name: str, *more: Argument) -> None:
        arguments = *self._sizes, *self._weights, self._digits, self._carries, self._signal, *more
        self.gpu.launch(self._kernels[name], blocks_for(self.length // CHUNK), THREADS, *arguments)
