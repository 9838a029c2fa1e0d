"""`pylucas bench`: the speed of the production loop."""

import json
import sys
import time
from contextlib import closing
from functools import partial
from typing import Any

import gmpy2

from pylucas import __version__
from pylucas.base.errors import RunError
from pylucas.base.notices import Notices
from pylucas.cli.card import bench_pm1, bench_tf
from pylucas.cli.parsing import Parser, checked
from pylucas.compute.computation import Placement
from pylucas.compute.driver import Driver
from pylucas.device import cards, posing
from pylucas.engine.choose import open_engine, uses_gpu
from pylucas.engine.lengths import format_length
from pylucas.engine.protocol import MAX_EXPONENT, MIN_EXPONENT, DoesNotFitError
from pylucas.engine.request import EngineRequest
from pylucas.factoring.trial.candidates import EXPONENTS, MOST_BITS
from pylucas.primality.gerbicz import CHECK_SHARE
from pylucas.primality.lucas import LucasTest
from pylucas.primality.prp import PrpTest
from pylucas.settings import values
from pylucas.settings.table import Settings

DESCRIPTION = """\
Time 10000 iterations of each exponent as a real test runs them: tuned, with the checks on.

examples:
  pylucas bench                    a table to post
  pylucas bench --prp 136279841    one exponent, as a PRP test
  pylucas bench --pm1 136279841    both stages of P-1, compared with that
  pylucas bench --tf               trial factoring, in GHz-days a day"""

ITERATIONS = 10000
GPU_EXPONENTS = (2976221, 13466917, 43112609, 57885161, 82589933, 120218741, 136279841, 332192831)
CPU_EXPONENTS = (21701, 86243, 216091)
_WARM_UP = 3000
"""Iterations before the clock starts, in which batches reach their size and all is loaded, also for a product."""
_METERED_SECONDS = 1.5
"""A card's energy counter needs this long, so a quick test runs on for it."""
_NOTICES = Notices(lambda text: print(text, file=sys.stderr), lambda text: print(text, file=sys.stderr))


def run(arguments: list[str]) -> None:
    parser = Parser("bench", DESCRIPTION)
    exponent_type = checked(partial(_exponent, EXPONENTS[-1] if "--tf" in arguments else MAX_EXPONENT))
    parser.add_argument("exponents", metavar="EXPONENT", nargs="*", type=exponent_type, help="default: a range")
    parser.add_argument("--json", action="store_true", help="one object a line")
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--prp", action="store_true", help="time PRP with its Gerbicz check, in place of LL")
    kinds.add_argument("--pm1", action="store_true", help="time both stages of P-1, and PRP to compare them with")
    kinds.add_argument("--tf", action="store_true", help="time trial factoring for two seconds")
    level = checked(values.integer_in(60, MOST_BITS))
    parser.add_argument("--bits", metavar="N", type=level, help="with --tf, the level (the last that GIMPS asks for)")
    parser.add_card_flags()
    parser.add_argument("-f", dest="length", metavar="LEN", type=checked(values.fft_length), default=0, help="a length")
    interval = checked(values.positive)
    parser.add_argument("--error-iterations", metavar="N", type=interval, default=100, help="as the ini's key (100)")
    memory = checked(values.memory_limit)
    parser.add_argument("--stage-2-memory", metavar="SIZE", type=memory, help="as the ini's Stage2Memory (auto)")
    options = parser.parse(arguments)
    settings = Settings(error_iterations=options.error_iterations, stage_2_memory=options.stage_2_memory)
    if options.bits and not options.tf:
        parser.error("--bits is only for --tf")
    card = cards.find_card(options.device) if uses_gpu(options.engine) else None
    if not options.json:
        kind = "trial factoring" if options.tf else "P-1" if options.pm1 else "PRP" if options.prp else "LL"
        print(f"pylucas {__version__}, {kind} on the {posing.title(card.name) if card else 'CPU'}\n")
        print(bench_tf.HEADING if options.tf else bench_pm1.HEADING if options.pm1 else _HEADING)
    if options.tf:
        placement = Placement(options.engine, options.device, notices=_NOTICES)
        for exponent in options.exponents or bench_tf.EXPONENTS:
            measurement = bench_tf.measure(exponent, options.bits, placement, card)
            print(json.dumps(measurement) if options.json else bench_tf.row(measurement), flush=True)
        return
    for exponent in options.exponents or (GPU_EXPONENTS if card else CPU_EXPONENTS):
        request = EngineRequest(
            exponent, options.engine, options.device, options.length, iterations=exponent, tune_first=True
        )
        try:
            measurement = measure(request, card, options.prp or options.pm1, settings)
            if options.pm1:
                measurement = bench_pm1.measure(request, settings, measurement, _NOTICES)
        except DoesNotFitError as error:
            if options.exponents:
                raise
            _NOTICES.info(str(error))
        else:
            row = json.dumps if options.json else bench_pm1.row if options.pm1 else _row
            print(row(measurement), flush=True)


def measure(request: EngineRequest, card: cards.Card | None, prp: bool, settings: Settings) -> dict[str, Any]:
    """Return the fields of a JSON line."""
    exponent = request.exponent
    test = PrpTest(exponent, (), _NOTICES, None) if prp else LucasTest(exponent, None, _NOTICES)
    last = min(ITERATIONS, exponent - 3)  # a short test stops just before its end
    with closing(test):
        test.attach(open_engine(request, _NOTICES))
        driver = Driver(test)
        _run(driver, settings, last * _WARM_UP // ITERATIONS)
        meter = cards.EnergyMeter(card) if card else None
        first, started = test.iteration, time.perf_counter()
        _run(driver, settings, last)
        seconds = (time.perf_counter() - started) / (last - first)
        if prp:  # the products are in the time; the checks come too seldom to be met, and are plain squarings
            seconds *= 1 + CHECK_SHARE
        res64, progress = test.res64(), driver.progress
        if res64 is None:
            raise RunError(f"The residue of M{exponent} is illegal: the hardware is suspect.")
        for _ in driver.run(settings, exponent - 3) if meter else ():
            if time.perf_counter() - started >= _METERED_SECONDS:
                break
        watts = meter.watts() if meter else None
    return {
        "exponent": exponent,
        "engine": progress.engine,
        "fft_length": progress.length,
        "us_per_iteration": round(1e6 * seconds, 3),
        "res64": f"{res64:016x}",
        "max_error": round(progress.roundoff or 0, 5),
        "device": posing.title(card.name) if card else "cpu",
        "watts": watts and round(watts, 1),
        "joules_per_iteration": watts and round(watts * seconds, 7),
    }


def _run(driver: Driver, settings: Settings, until: int) -> None:
    *_, progress = driver.run(settings, until)
    if progress.iteration < until:
        raise RunError(f"M{progress.exponent} keeps failing its checks at this FFT length, so it has no speed.")


def _exponent(largest: int, text: str) -> int:
    """Unlike in real work, any exponent near the one typed will do, so the message offers one."""
    exponent = values.integer_in(MIN_EXPONENT, largest)(text)
    if not gmpy2.is_prime(exponent):
        raise ValueError(f"it is not prime; the next prime is {gmpy2.next_prime(exponent)}")
    return exponent


_ROW = "{:>10}  {:<6}  {:>7}  {:>9}  {:<16}  {:>5}  {:>4}  {:>7}"
_HEADING = _ROW.format("Exponent", "Engine", "Length", "us/iter", f"Res64 at {ITERATIONS}", "Error", "W", "mJ/iter")


def _row(measured: dict[str, Any]) -> str:
    watts, joules = measured["watts"], measured["joules_per_iteration"]
    power = (f"{watts:.0f}", f"{1e3 * joules:.2f}") if watts and joules else ("-", "-")
    length, microseconds = format_length(measured["fft_length"]), f"{measured['us_per_iteration']:.1f}"
    error = f"{measured['max_error']:.3f}"
    return _ROW.format(measured["exponent"], measured["engine"], length, microseconds, measured["res64"], error, *power)
