"""The three things that the sieve can be asked to do: a range with its files, an exact window, and a benchmark."""

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pylucas.gfn.candidates import PETA, Span
from pylucas.gfn.factor_file import factor_lines, header
from pylucas.gfn.ledger import Ledger
from pylucas.gfn.screen import Progress, Screen
from pylucas.gfn.search import Factor, Searcher
from pylucas.gfn.sieve import Batch, Listener, sieve

REPORT_SECONDS = 3.0
FACTORS_SHOWN = 4
BENCH_STARTS = (2000 * PETA, 10000 * PETA, 20000 * PETA)
"""One for each core."""
BENCH_SECONDS = 1.0


@dataclass(frozen=True)
class Job:
    """What every kind of run needs."""

    open_searcher: Callable[[], Searcher]
    batch_seconds: float
    screen: Screen
    stop_reason: Callable[[], str | None]

    def batches(self, span: Span) -> Iterator[Batch]:
        """Yield batches until the span ends or a stop is asked for."""

        def announce(core: int, method: str) -> None:
            self.screen.line(f"Using {core} bit core.\nUsing method '{method}'")

        for batch in sieve(self.open_searcher(), span, self.batch_seconds, Listener(announce, self.screen.warn)):
            yield batch
            if batch.span.stop < span.stop and (reason := self.stop_reason()):
                self.screen.line(reason)
                return


class ExitFlag:
    """The file exitgfn.now. One that was there before the run counts only once it is touched."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "exitgfn.now"
        self._stale = self._stamp()

    @property
    def is_stale(self) -> bool:
        return self._stale is not None

    def is_raised(self) -> bool:
        return self._stamp() not in (None, self._stale)

    def _stamp(self) -> int | None:
        try:
            return self.path.stat().st_ctime_ns
        except OSError:
            return None


def run_range(job: Job, ledger: Ledger) -> None:
    screen = job.screen
    screen.line(header(ledger.range.n).removesuffix("\n"))
    screen.line(f"Using factor file '{ledger.factor_path}'\nUsing checkpoint file '{ledger.checkpoint_path}'")
    with ledger.opened(screen.warn):
        if not ledger.remaining:
            screen.line("This range is already done")
            return
        if ledger.resumed:
            screen.line(f"Resuming from checkpoint value {ledger.remaining.low}")
        progress = Progress(ledger.range, ledger.remaining)
        try:
            _record(job, ledger, progress)
        finally:
            ledger.save()
    screen.line(progress.summary())


def _record(job: Job, ledger: Ledger, progress: Progress) -> None:
    """Save after the first batch, which is too short to tell the speed, and then save and report every few seconds."""
    due = 0.0
    shown: list[Factor] = []
    for batch in job.batches(ledger.remaining):
        ledger.add(batch)
        progress.add(batch)
        shown += batch.factors[: FACTORS_SHOWN - len(shown)]
        if time.monotonic() >= due or not ledger.remaining:
            ledger.save()
            job.screen.factors(factor_lines(ledger.range.n, shown))
            status = progress.status()
            if due or not ledger.remaining:
                job.screen.status(status, progress.share)
            elif job.screen.has_bar:
                job.screen.status("", progress.share)
            due, shown = time.monotonic() + REPORT_SECONDS, []


def run_window(job: Job, window: Span) -> None:
    """Print the factor lines, and nothing else, on standard output."""
    progress, screen = Progress(window, window), job.screen
    due = time.monotonic() + REPORT_SECONDS
    for batch in job.batches(window) if window else ():
        progress.add(batch)
        if sys.stdout.isatty() and batch.factors:
            screen.clear()
        sys.stdout.write(factor_lines(window.n, batch.factors))
        if screen.has_bar and time.monotonic() >= due:
            screen.status(progress.status(), progress.share)
            due = time.monotonic() + REPORT_SECONDS
    screen.line(progress.summary())
    if progress.next_p < window.high:
        screen.warn(f"The window was searched only below p = {progress.next_p}.")


def run_bench(job: Job, n: int) -> None:
    """Time the production loop, with its checks, once its batches have grown to full size."""
    searcher = job.open_searcher()
    methods: dict[int, str] = {}
    for start in BENCH_STARTS:
        span = Span.between(n, start, 2 * start).by_width()[0]
        batches = sieve(searcher, span, job.batch_seconds, Listener(methods.__setitem__, job.screen.warn))
        next(batches)
        warm = _run_for(batches, max(3 * job.batch_seconds, BENCH_SECONDS / 4))
        started = time.monotonic()
        last = _run_for(batches, BENCH_SECONDS)
        rate = (last.span.high - warm.span.high) / PETA * 86400 / (time.monotonic() - started)
        job.screen.line(f"n={n} {span.core} bit core at {start // PETA}P: {rate:.2f} P/day ({methods[span.core]})")
        if reason := job.stop_reason():
            job.screen.line(reason)
            return


def _run_for(batches: Iterator[Batch], seconds: float) -> Batch:
    deadline = time.monotonic() + seconds
    return next(batch for batch in batches if time.monotonic() >= deadline)
