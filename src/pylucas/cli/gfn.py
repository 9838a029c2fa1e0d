"""`pylucas gfn`: the Generalized Fermat sieve, with the arguments of gfnsieve_ocl."""

import argparse
import os
import re
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from pathlib import Path

from pylucas import __version__, system
from pylucas.base.background import in_background
from pylucas.base.errors import RunError, UsageError
from pylucas.cli.parsing import Parser
from pylucas.device import cards
from pylucas.device.cuda import open_gpu
from pylucas.device.gpu import OutOfGpuMemoryError
from pylucas.disk.text import stamp_of
from pylucas.gfn.candidates import EXPONENTS, MAX_P, MIN_P, PETA, Span
from pylucas.gfn.cpu import CpuSearcher
from pylucas.gfn.fastest import CardSearcher
from pylucas.gfn.gpu import METHODS
from pylucas.gfn.ledger import Ledger
from pylucas.gfn.runs import Run, run_bench, run_range, run_window
from pylucas.gfn.screen import ERASE_DOWN, Screen
from pylucas.gfn.search import Searcher
from pylucas.terminal.console import STDERR, STDOUT, Console

USAGE = """\
pylucas gfn N START END [B..] [D..] [W..] [--method NAME]
       pylucas gfn N --p-range FROM TO [B..] [D..] [--method NAME]
       pylucas gfn N --bench [B..] [D..] [--method NAME]"""

DESCRIPTION = """\
Find the factors p of b^(2^N) + 1 for even b up to 2,000,000,000, as gfnsieve_ocl does.

  N           15 to 24
  START END   the range of p, in whole P (10^15); the factors go to f<N>_<START>P_<END>P.txt
  B5 to B13   the length of a batch, from 0.1 seconds to 0.4 at B9 and above (default: B7)
  D0, D1 ...  the card (default: D0)
  W0 to W2    accepted, and not needed: waiting never spins

example:
  pylucas gfn 22 2000 2010"""

EXIT_FLAG = Path("exitgfn.now")
"""This file stops the sieve. One that was there before the run counts only once it is touched."""
LONGEST_BATCH = 0.4
"""In seconds. A batch may be a single launch, and Windows resets a card whose launch takes two."""
MAX_PETA = MAX_P // PETA
LETTER_RANGES = {"B": range(5, 14), "D": range(2**16), "W": range(3)}


def run(arguments: list[str]) -> None:
    old_flag = stamp_of(EXIT_FLAG)
    options = _parse(arguments)
    stream = STDOUT if options.window is None else STDERR
    stops: list[str] = []
    with system.on_signals(stops.append), Console(lambda: bool(stops)) as console:
        screen = Screen(partial(console.post, stream), console.warning, os.isatty(stream))

        def stop_reason() -> str | None:
            if stops:
                return "Termination requested"
            return "Found exit flag file" if stamp_of(EXIT_FLAG) not in (None, old_flag) else None

        opener = _choose_processor(options, screen)
        sieving = Run(opener, min(0.1 * 2 ** ((options.letters["B"] - 5) / 2), LONGEST_BATCH), screen, stop_reason)
        if old_flag:
            screen.warn(f"Ignoring {EXIT_FLAG}, which is older than this run; touch it to stop.")
        try:
            if options.bench:
                run_bench(sieving, options.n)
            elif options.window is not None:
                run_window(sieving, options.window, partial(_print_factors, stop_reason))
            else:
                run_range(sieving, Ledger(Path(), options.n, *options.range))
        except OutOfGpuMemoryError:
            raise RunError("The card has too little free memory for the sieve.") from None
        finally:
            screen.clear()


def _print_factors(stop_reason: Callable[[], str | None], lines: str) -> bool:
    """These lines are the only record of a window's factors, so the sieve waits for their reader and drops none."""
    has_status = bool(lines) and os.isatty(STDOUT) and os.isatty(STDERR)

    def write() -> None:
        data = memoryview((ERASE_DOWN * has_status + lines).encode())
        while data:
            data = data[system.write_stream(STDOUT, data) :]

    writing = in_background(write)
    while not wait([writing], timeout=0.2).done:
        if stop_reason():
            return False
    writing.result()
    return True


def _choose_processor(options: argparse.Namespace, screen: Screen) -> Callable[[], Searcher]:
    device, method = options.letters["D"], options.method
    banner = f"pylucas {__version__}: Generalized Fermat sieve"
    if method == "cpu":
        screen.line(banner)
        return CpuSearcher
    if not cards.has_card():
        if device or method != "auto":
            wanted = f"D value {device}" if device else f"method {method}"
            raise UsageError(f"Bad {wanted}: there is no NVIDIA card in this machine.")
        screen.line(f"{banner}\nNo NVIDIA card was found: using the CPU, which is hundreds of times slower or more.")
        return CpuSearcher
    card = _find_card(device)
    screen.line(f'{banner}\n  D{device}: "{card.name}"')
    return partial(
        CardSearcher, open_gpu(card.pci_bus_id), options.n, None if method == "auto" else method, screen.warn
    )


def _find_card(device: int) -> cards.Card:
    visible = cards.visible_cards(way_to_cpu="add `--method cpu`")  # the sieve reads no ini
    if device >= len(visible):
        choices = ", ".join(f'D{number}: "{card.name}"' for number, card in enumerate(visible))
        raise UsageError(f"Bad D value {device}: the cards are {choices}.")
    return visible[device]


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = Parser("gfn", DESCRIPTION, usage=USAGE)
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--p-range", nargs=2, metavar=("FROM", "TO"), help="print the factors with FROM <= p < TO")
    modes.add_argument("--bench", action="store_true", help="report P/day for each core")
    parser.add_argument(
        "--method", choices=["auto", *METHODS, "cpu"], default="auto", help="(default: the fastest on the card)"
    )
    options, later_words = parser.parse_known_args(arguments)
    words = options.words + later_words
    names = ["n"] if options.bench or options.p_range else ["n", "start", "end"]
    if stray := [word for word in words if re.match(r"-\D", word)]:
        parser.parse(stray)  # refuses it, and suggests the flag that was meant
    if len(words) < len(names):
        parser.error(f"the {names[len(words)]} value is missing")
    options.n = _number("n", words[0], EXPONENTS)
    options.letters = _letters(words[len(names) :])
    options.window = None
    if options.p_range:
        low = _number("FROM", options.p_range[0], range(MIN_P, MAX_P))
        options.window = Span.between(options.n, low, _number("TO", options.p_range[1], range(low + 1, MAX_P + 1)))
    elif not options.bench:
        start = _number("start", words[1], range(1, MAX_PETA))
        options.range = start, _number("end", words[2], range(start + 1, MAX_PETA + 1))
    return options


def _letters(words: list[str]) -> dict[str, int]:
    values = {"B": 7, "D": 0}
    for word in words:
        letter = word[:1].upper()
        if letter not in LETTER_RANGES:
            raise UsageError(f"Bad option {_shown(word)}: the options are B5 to B13, D0 upward, and W0 to W2.")
        values[letter] = _number(letter, word[1:], LETTER_RANGES[letter], option=word)
    return values


def _number(name: str, text: str, allowed: range, option: str = "") -> int:
    bad = f"Bad {name} value {_shown(text)}" + (f" in {_shown(option)}" if option else "")
    if not re.fullmatch(r"0|[1-9][0-9]*", text):
        raise UsageError(f"{bad}: it must be plain digits, with no sign and no leading zero.")
    if len(text) > len(str(allowed.stop)) or int(text) not in allowed:
        raise UsageError(f"{bad}: it must be from {allowed.start} to {allowed.stop - 1}.")
    return int(text)


def _shown(word: str) -> str:
    """Return the word in a form that is visible and keeps a message on one short line."""
    short = word if len(word) <= 40 else f"{word[:40]}..."
    return short if re.fullmatch(r"[!-~]+", short) else repr(short)
