"""Writes patterns to a card's memory and counts the words that come back wrong."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pylucas.device.compiler import Program
from pylucas.device.gpu import Buffer, Gpu, OutOfGpuMemoryError, download

PROGRAM = Program(Path(__file__).with_suffix(".cu"), ("check_and_invert",))
PATTERNS = ("zeros and ones", "checkerboard", "walking bit", "own address", "noise")
BLOCK_BYTES = 25 << 20

_SPARE_BLOCKS = 4  # left free for the driver and a desktop
_THREADS = 256
_LAUNCHES_PER_WAIT = 200


@dataclass(frozen=True)
class Tally:
    pattern: str
    checks: int
    """How many times a block has been compared, since the start."""
    wrong_words: int


class MemoryTest:
    """A pass visits every block in turn, so that it reaches the memory chips and not only the card's cache."""

    def __init__(self, gpu: Gpu, wanted_blocks: int, block_bytes: int) -> None:
        """Takes as many of the wanted blocks as fit."""
        self._gpu = gpu
        self._kernel = gpu.load(PROGRAM)["check_and_invert"]
        self._grid = gpu.resident_blocks(self._kernel, _THREADS)
        self._wrong_words = gpu.allocate(8)
        self.blocks: list[Buffer] = []
        with suppress(OutOfGpuMemoryError):
            for _ in range(min(wanted_blocks, gpu.free_memory() // block_bytes - _SPARE_BLOCKS)):
                self.blocks.append(gpu.allocate(block_bytes))

    def run(self, passes: int) -> Iterator[Tally]:
        """Compare every block this many times with each pattern; yield now and then, and as each pattern ends."""
        checks = 0
        for pattern, name in enumerate(PATTERNS):
            for number in range(passes + 1):
                for position in range(len(self.blocks)):
                    self._launch(position, pattern, number)
                    if number:
                        checks += 1
                        is_last = number == passes and position == len(self.blocks) - 1
                        if is_last or checks % _LAUNCHES_PER_WAIT == 0:
                            yield Tally(name, checks, int(download(self._gpu, self._wrong_words, np.uint64)[0]))

    def _launch(self, position: int, pattern: int, number: int) -> None:
        block = self.blocks[position]
        words = block.size // 8
        arguments = (np.uint32(words), np.uint64(position * words), np.uint32(pattern), np.uint64(number))
        self._gpu.launch(self._kernel, self._grid, _THREADS, block, *arguments, self._wrong_words)
