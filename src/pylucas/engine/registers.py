"""A GPU engine's registers: arrays of balanced digits, and their conversion to and from residues."""

from pathlib import Path
from typing import Any

import numpy as np

from pylucas.device.compiler import Program
from pylucas.device.gpu import Buffer, Gpu, OutOfGpuMemoryError, download
from pylucas.engine import words
from pylucas.engine.protocol import DoesNotFitError, Residue

KERNELS = Path(__file__).parent / "kernels"
RUN = 16
"""Words that one thread joins. Every length is a multiple of it."""
THREADS = 256


def digits_program(digit_type: type[np.signedinteger[Any]]) -> Program:
    macros = {"DIGIT": "int" if digit_type is np.int32 else "i64", "RUN": RUN, "POLICY": 0}
    return Program(KERNELS / "digits.cu", ("split_residue", "join_digits"), macros)


def blocks_for(items: int) -> int:
    return -(-items // THREADS)


class Registers:
    """The part of the `Engine` protocol that needs no transform."""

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

    def allocate(self, size: int) -> Buffer:
        try:
            return self.gpu.allocate(size)
        except OutOfGpuMemoryError:
            raise DoesNotFitError(
                f"M{self.exponent} does not fit the free memory of the {self.gpu.hardware.name}: "
                "close other programs that use the card, or test a smaller exponent."
            ) from None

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

    def close(self) -> None:
        """Buffers and kernels are released with their last reference, and all of ours are attributes."""
        kept = {name: vars(self)[name] for name in ("gpu", "name", "exponent", "length")}
        vars(self).clear()
        vars(self).update(kept)
