"""`pylucas selftest` and `-r`: known residues and known factors, computed afresh.

Nothing is retried that could hide a fault, and no file is written.
"""

import csv
import secrets
from contextlib import closing
from dataclasses import dataclass, replace
from importlib.resources import files

from pylucas.base.errors import RunError, UsageError
from pylucas.cli.card.checking import parse_with_settings
from pylucas.cli.card.selftest_tf import check_range, known_ranges
from pylucas.cli.parsing import Parser
from pylucas.compute.driver import Driver
from pylucas.compute.squaring import Calculation
from pylucas.compute.steps import VALUE, Registers, Steps
from pylucas.engine.choose import open_engine, uses_gpu
from pylucas.engine.lengths import format_length
from pylucas.engine.protocol import DoesNotFitError
from pylucas.engine.request import EngineRequest
from pylucas.residues import to_residue
from pylucas.residues.modular import res64, shift_after
from pylucas.settings.table import Settings
from pylucas.terminal.console import Console
from pylucas.work.reports import Report, timing_line

_SHORT_ROWS = 20
_CPU_LIMITS = {False: 250_000, True: 1_000_000}  # short and long: some seconds, and some minutes
_CARD_WINDOW, _CPU_WINDOW = 5 * 10**9, 10**5
"""How many values of k trial factoring tries at a stretch. On a card that covers every complete range, and takes
the sieve to its large primes."""
_ROUNDOFF_LIMIT = 0.4
_LENGTHS_TRIED = 3


@dataclass(frozen=True)
class Case:
    exponent: int
    iterations: int
    res64: int


def run(arguments: list[str]) -> None:
    parser = Parser("selftest", "Computes known residues of 20 exponents, and looks for known factors.")
    parser.add_argument("--long", action="store_true", help="take 92 other exponents, up to 149,447,533")
    flags, settings = parse_with_settings(parser, arguments)
    run_selftest(settings, flags.long)


def known_cases(long: bool) -> list[Case]:
    lines = (files("pylucas.cli.card") / "selftest.csv").read_text().splitlines()
    rows = csv.DictReader(line for line in lines if not line.startswith("#"))
    cases = [Case(int(row["exponent"]), int(row["iterations"]), int(row["res64"], 16)) for row in rows]
    return cases[_SHORT_ROWS:] if long else cases[:_SHORT_ROWS]


def run_brief_selftest(settings: Settings) -> None:
    """Some seconds' worth, with an exponent of the size that GIMPS gives out if there is a card."""
    cases = known_cases(long=False)
    _run(settings, [cases[0], cases[-1]] if uses_gpu(settings.engine) else cases[:1], ranges=1)


def run_selftest(settings: Settings, long: bool) -> None:
    _run(settings, known_cases(long), long=long)


def _run(settings: Settings, cases: list[Case], ranges: int | None = None, long: bool = False) -> None:
    """Raises RunError if a residue or a list of factors is wrong. `ranges` limits how many of those are tried."""
    passed = []
    with Console() as console:
        quick = [case for case in cases if case.exponent < _CPU_LIMITS[long]]
        if not uses_gpu(settings.engine) and quick != cases:
            console.info(f"On the CPU only {len(quick)} of the {len(cases)} exponents are tested; the rest need a GPU.")
            cases = quick
        for case in cases:
            try:
                passed.append(_check(case, settings, console))
            except DoesNotFitError as error:
                console.warning(f"Skipping M{case.exponent}: {error}")
        if not passed:
            raise UsageError("No exponent of the self-test fits this card.")
        width = _CARD_WINDOW if uses_gpu(settings.engine) else _CPU_WINDOW
        stock = Settings(engine=settings.engine, device_number=settings.device_number)
        factored = [check_range(known, width, stock, console) for known in known_ranges()[:ranges]]
        if all(passed + factored):
            checked = f"{len(passed)} of {len(cases)} residues and {len(factored)} ranges of factors checked"
            console.info(f"Self-test passed: {checked}, all correct.")
    if bad := (passed + factored).count(False):
        raise RunError("There was a bad selftest!" if bad == 1 else f"There were {bad} bad selftests!")


def _check(case: Case, settings: Settings, console: Console) -> bool:
    request = EngineRequest(case.exponent, settings.engine, settings.device_number)
    for _ in range(_LENGTHS_TRIED):
        report = _iterate(request, case.iterations, console)
        if (report.progress.roundoff or 0) <= _ROUNDOFF_LIMIT:
            console.info(timing_line(report))
            if report.res64 == case.res64:
                console.info("This residue is correct.\n")
                return True
            console.info(f"Expected residue [{case.res64:016x}] does not match actual residue [{report.res64:016x}]\n")
            return False
        console.warning(f"Round-off of {report.progress.roundoff:.5f} by iteration {report.progress.iteration}.")
        request = replace(request, longer_than=report.progress.length)
    console.info("Longer lengths do not cure the round-off: this test has failed.\n")
    return False


def _iterate(request: EngineRequest, iterations: int, console: Console) -> Report:
    """Run from 4 with a random shift, measuring every iteration; stop early at too much round-off."""
    exponent, shift = request.exponent, secrets.randbelow(request.exponent)

    def steps(registers: Registers) -> Steps[int]:
        registers.engine.load(VALUE, to_residue(4 << shift, exponent))
        yield from registers.square(VALUE, iterations, shift)
        return res64(registers.engine.read(VALUE), exponent, shift_after(shift, iterations, exponent))

    test = Calculation("self-test", exponent, iterations, steps)
    with closing(test):
        test.attach(open_engine(request, console.notices))
        console.info(f"Starting self test M{exponent} fft length = {format_length(test.history.length)}")
        for progress in Driver(test).run(Settings(error_iterations=1)):
            console.show(progress)
            if test.roundoff > _ROUNDOFF_LIMIT:
                break
        console.show(None)
    return Report(progress, test.outcome or 0, shift, progress.iteration, test.history.seconds, exponent)
