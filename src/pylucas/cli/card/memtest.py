"""`pylucas memtest` and `-memtest BLOCKS PASSES`."""

import math
import time

from pylucas.base.errors import RunError, UsageError
from pylucas.cli.card.checking import parse_with_settings
from pylucas.cli.parsing import Parser, checked
from pylucas.device import cards
from pylucas.device.cuda import open_gpu
from pylucas.device.memtest import BLOCK_BYTES, PATTERNS, MemoryTest
from pylucas.settings import values
from pylucas.settings.table import Settings
from pylucas.terminal.durations import duration_text

CHECKS_PER_PASS = 10_000
_USUAL_SHARE = 0.9
"""Of the free memory. A desktop needs the rest."""
_USUAL_BLOCK_PASSES = 20
"""Without PASSES, all the blocks together get as many comparisons as `-memtest 20 1` makes: minutes on most cards."""


def run(arguments: list[str]) -> None:
    parser = Parser("memtest", "Writes patterns to the card's free memory for a few minutes, and counts wrong words.")
    for name, text in (("blocks", "of 25 MiB (default: most of what is free)"), ("passes", "of 10,000 comparisons")):
        parser.add_argument(name, nargs="?", type=checked(values.positive), metavar=name.upper(), help=text)
    flags, settings = parse_with_settings(parser, arguments)
    run_memtest(settings, flags.blocks, flags.passes)


def run_memtest(settings: Settings, wanted_blocks: int | None, passes: int | None) -> None:
    """Raises RunError if any word came back wrong."""
    if not cards.has_card():
        raise UsageError("The memory test is for an NVIDIA GPU, and this machine has none.")
    gpu = open_gpu(cards.find_card(settings.device_number).pci_bus_id)
    wanted_blocks = wanted_blocks or int(_USUAL_SHARE * gpu.free_memory() / BLOCK_BYTES)
    test = MemoryTest(gpu, wanted_blocks, BLOCK_BYTES)
    blocks = len(test.blocks)
    if not blocks:
        raise RunError("The card has no free memory to test: stop what else is using it.")
    fewer = f" ({wanted_blocks} do not fit)" if blocks < wanted_blocks else ""
    print(f"Testing {blocks * BLOCK_BYTES >> 20} MiB of {gpu.hardware.name} in {blocks} blocks{fewer}.")
    if (enough := 2 * gpu.hardware.l2_bytes // BLOCK_BYTES + 1) > blocks:
        print(f"So little may stay in the card's cache; {enough} blocks or more reach its memory chips.")
    checks = passes * CHECKS_PER_PASS if passes else 2 * math.ceil(_USUAL_BLOCK_PASSES * CHECKS_PER_PASS / blocks / 2)
    total = len(PATTERNS) * blocks * checks
    started, lines = time.perf_counter(), 0
    for tally in test.run(checks):
        if tally.checks // CHECKS_PER_PASS > lines:
            lines = tally.checks // CHECKS_PER_PASS
            seconds = time.perf_counter() - started
            gigabytes = 2 * BLOCK_BYTES * tally.checks / 1e9  # a check reads a block and writes it
            print(
                f"Pattern {tally.pattern}, iteration {tally.checks}, errors: {tally.wrong_words}, "
                f"completed {100 * tally.checks / total:.2f}%, {gigabytes / seconds:.0f} GB/s, "
                f"ETA {duration_text(seconds * (total / tally.checks - 1))}"
            )
    print(f"Test complete. Total errors: {tally.wrong_words}.")
    if tally.wrong_words:
        raise RunError("The card's memory is faulty: lower its memory clock or cool it better, and test again.")
