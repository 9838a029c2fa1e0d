"""`pylucas tune`, `-cufftbench` and `-threadbench`: tune a range of lengths.

They write the files that CUDALucas's scripts look for, which pylucas never reads. What it learns is in its own cache.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import gmpy2

from pylucas.base.errors import RunError, UsageError
from pylucas.base.notices import Notices
from pylucas.cli.card.checking import parse_with_settings
from pylucas.cli.parsing import Parser, checked
from pylucas.device import cards
from pylucas.device.cuda import open_gpu
from pylucas.device.gpu import Gpu
from pylucas.disk.atomic import rename, write_atomically
from pylucas.engine import accuracy
from pylucas.engine.choose import choose_recipe
from pylucas.engine.lengths import K, fused_lengths, smooth_lengths
from pylucas.engine.protocol import MAX_EXPONENT, DoesNotFitError
from pylucas.engine.recipe import Recipe
from pylucas.engine.request import EngineRequest
from pylucas.settings import values
from pylucas.settings.table import Settings

_ENDLESS = 10**15
"""Iterations enough to make any size worth tuning."""
_USUAL_K = 4096, 8192
"""The lengths of PrimeNet's double checks and first tests."""


def run(arguments: list[str]) -> None:
    parser = Parser("tune", "Times the engines at a range of FFT lengths, and remembers the fastest for later tests.")
    for name, text in (("first", "such as 4096K or 4M (default: 4096K to 8192K)"), ("last", "default: FIRST")):
        parser.add_argument(name, nargs="?", type=checked(_length_in_k), metavar=name.upper(), help=text)
    flags, settings = parse_with_settings(parser, arguments)
    first_k, last_k = (flags.first, flags.last or flags.first) if flags.first else _USUAL_K
    tune_range(settings, first_k, last_k, write_threads=False)


def _length_in_k(text: str) -> int:
    """A bare number counts in K, as it does after -cufftbench."""
    if (length := values.fft_length(f"{text}K" if text.isdecimal() else text) // K) not in range(1, MAX_EXPONENT // K):
        raise ValueError("it must be an FFT length, such as 4096K or 4M")
    return length


def tune_range(settings: Settings, first_k: int, last_k: int, write_threads: bool) -> None:
    if not 0 < first_k <= last_k:
        raise UsageError(f"The lengths {first_k}K to {last_k}K are no range: give the shorter first, as in 1024 8192.")
    if settings.engine == "cpu" or not cards.has_card():
        raise UsageError("Tuning is for an NVIDIA GPU, and the cpu engine has nothing to tune.")
    card = cards.find_card(settings.device_number)
    rows = list(_tuned(open_gpu(card.pci_bus_id), settings.engine, first_k * K, last_k * K))
    if not rows:
        raise UsageError(f"No length from {first_k}K to {last_k}K can be tuned on this card: give a wider range.")
    name = card.name.replace("/", "-")
    path = Path(f"{name} threads.txt" if write_threads else f"{name} fft.txt")
    try:
        (_add_threads if write_threads else _write_lengths)(path, card, rows)
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}.") from None
    print(f"Wrote {path}.")


def _tuned(gpu: Gpu, engine: str, first: int, last: int) -> Iterator[tuple[int, Recipe]]:
    """Yield each double-precision length with the winner for its largest exponent, which may be on another."""
    notices = Notices(warn=lambda message: print(f"Warning: {message}", file=sys.stderr))
    for length in fused_lengths():
        if not first <= length <= last or length % K:
            continue
        exponent = _largest_exponent(length)
        try:
            recipe = choose_recipe(gpu, EngineRequest(exponent, engine, iterations=_ENDLESS, tune_first=True), notices)
        except DoesNotFitError as error:
            print(error)
            return
        print(f"fft size = {length // K}K, ave time = {recipe.microseconds / 1e3:6.4f} msec, with {recipe}", flush=True)
        yield length, recipe


def _largest_exponent(length: int) -> int:
    return int(gmpy2.prev_prime(min(accuracy.max_exponent("fused", length), MAX_EXPONENT) + 1))


def _write_lengths(path: Path, card: cards.Card, rows: list[tuple[int, Recipe]]) -> None:
    """Only lengths that CUDALucas has too are listed. An older file is kept, under a name with the time in it."""
    properties = {line[:26].strip(): line[26:] for line in cards.describe(card)} | {"Device": card.name}
    labels = "Device", "Compatibility", "clockRate (MHz)", "memClockRate (MHz)"
    lines = [*(f"{label:<20}{properties.get(label, 0)}" for label in labels), "", "  fft    max exp  ms/iter"]
    lines += [
        f"{length // K:5d} {_largest_exponent(length):10d} {recipe.microseconds / 1e3:8.4f}"
        for length, recipe in rows
        if length in smooth_lengths()
    ]
    if path.exists():
        rename(path, path.with_stem(path.stem + time.strftime("%d%H%M%S")))
    write_atomically(path, "\n".join([*lines, ""]).encode())


def _add_threads(path: Path, card: cards.Card, rows: list[tuple[int, Recipe]]) -> None:
    """The thread counts mean nothing to pylucas, so they are CUDALucas's defaults. Earlier rows stay."""
    earlier = path.read_bytes().splitlines() if path.exists() else []
    added = [f"{length // K:5d}  256  128 {recipe.microseconds / 1e3:10.5f}".encode() for length, recipe in rows]
    write_atomically(path, b"\n".join([*earlier, *added, b""]))
