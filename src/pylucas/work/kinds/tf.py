"""Trial factoring: `Factor=[key,]p,low,high[,"f1,f2"]` looks for factors between 2^low and 2^high.

A line gives one job and one result for each bit level. Each result raises `low` in the line.
"""

import json
import math
import sys
import sysconfig
import time
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pylucas.base.notices import Notices
from pylucas.compute.progress import Progress
from pylucas.factoring.trial.candidates import EXPONENTS, MOST_BITS, ghz_days
from pylucas.factoring.trial.job import TrialFactoring
from pylucas.factoring.trial.records import TrialOutcome, TrialState
from pylucas.primenet.progress_files import ProgressNote, SearchNote
from pylucas.saves import mfaktc_format
from pylucas.saves.trial import TrialCheckpoints
from pylucas.settings.table import Settings
from pylucas.terminal.durations import eta_text
from pylucas.work import results
from pylucas.work.kind import Assignment, Job
from pylucas.work.kinds.ll import LucasAssignment
from pylucas.work.kinds.prp import PrpAssignment
from pylucas.work.work_line import Fields

MERGED_K = 1_155_000_000_000
"""As in mfaktc, the first levels share one result while they hold no more values of k than this."""
_FORM = "Factor=[key,]exponent,low bits,high bits"
_SECONDS_AN_ITERATION = 0.001
"""ReportIterations and CheckpointIterations count squarings. Here they are read as times, at this rate."""


@dataclass(frozen=True, slots=True)
class TrialAssignment(Assignment):
    keywords = ("Factor",)
    worktype = "TF"
    label, long_label = TrialFactoring.label, "Trial factoring"
    unit = TrialFactoring.unit
    cpu_speed = 8e-6
    largest_exponent = EXPONENTS[-1]
    takes_factors = True

    low: int
    high: int
    known_factors: tuple[int, ...]
    fields: Fields = field(compare=False, repr=False)
    ghz_days: float = field(compare=False)

    @classmethod
    def parse(cls, fields: Fields) -> Self:
        exponent, levels = fields.mersenne_number(cls.largest_exponent)
        if exponent not in EXPONENTS:
            raise ValueError(f"the exponent {exponent} is too small: trial factoring starts at {EXPONENTS[0]}")
        if fields.bounds or len(levels) != 2 or not all(map(str.isdigit, levels)):
            raise ValueError(f"it needs two bit levels as whole numbers, and no bounds; the form is {_FORM}")
        if max(map(float, levels)) > MOST_BITS:
            raise ValueError(f"a bit level is too large: the limit is {MOST_BITS}")
        low, high = (int(float(level)) for level in levels)
        if low >= high:
            raise ValueError(f"the first bit level, {low}, must be below the second, {high}; the form is {_FORM}")
        known, credit = fields.known_factors(exponent), ghz_days(exponent, low, high)
        return cls(exponent, fields.key, 0, fields.line, low, high, known, fields, credit)

    @property
    def cost(self) -> float:
        return self.ghz_days

    def cost_after(self, label: str) -> float:
        return ghz_days(self.exponent, self._first_high, self.high)

    @property
    def _first_high(self) -> int:
        """Where the line's next job ends."""
        merged = (2**self.low + 2 * self.exponent * MERGED_K).bit_length() - 1
        return min(max(merged, self.low + 1), self.high)

    def open(self, folder: Path, settings: Settings, notices: Notices) -> "TrialJob":
        store = TrialCheckpoints(folder, self.exponent, self.low, self._first_high, notices)
        saved = store.load()
        theirs = mfaktc_format.find(folder, self.exponent, self.low, notices)
        if theirs and self.time_of_result(folder, settings) >= theirs[0].stat().st_mtime:
            notices.info(f"mfaktc's checkpoint {theirs[0]} is of a level that has its result, so it is not used.")
        elif theirs and not (saved and (saved.state.factors or saved.state.place >= theirs[1].state.place)):
            path, saved = theirs
            notices.info(f"M{self.exponent} goes on from mfaktc's checkpoint {path}, which is left as it is.")
        if saved:
            saved = saved.narrowed(self.exponent, self.low, store.high)
            store.high = saved.high
        state = saved.state if saved else None
        search = TrialFactoring.of_bits(self.exponent, self.low, store.high, state, notices, self.known_factors)
        return TrialJob(self, search, store, notices)

    def may_resume(self, checkpoint: str) -> bool:
        return checkpoint == TrialCheckpoints.names[0].format(self.exponent, low=self.low)

    def is_same_work(self, other: Assignment) -> bool:
        """A line stays the same work while its levels are done, or when the user changes how far it goes."""
        if not isinstance(other, TrialAssignment):
            return False
        return other.exponent == self.exponent and other.low < self.high and self.low < other.high

    def is_answered_by(self, result: Mapping[str, Any]) -> bool:
        low, high = result.get("bitlo"), result.get("bithi")
        is_search = result.get("worktype") == self.worktype
        return is_search and isinstance(low, int) and isinstance(high, int) and low <= self.low < high

    _would_repeat = is_answered_by

    def next_line(self, result: Mapping[str, Any]) -> str | None:
        if result.get("worktype") == self.worktype and not self.is_answered_by(result):
            return self.line  # it has been moved on already, or the user has changed it
        if not result.get("rangecomplete") or result["bithi"] >= self.high:
            return None
        return self.fields.with_number(len(self.fields.numbers) - 2, str(result["bithi"]))

    def step_name(self, result: Mapping[str, Any]) -> str:
        return f"{result['bitlo']:02}-{result['bithi']:02}"

    def lets_start(self, line: Assignment) -> bool:
        """Only the same range under another key would share our files."""
        return line.key == self.key or not line.is_same_work(self)

    def makes_needless(self, line: Assignment, result: Mapping[str, Any]) -> bool:
        """A factor shows that the number is composite, and so is a cofactor that still holds it."""
        test = line.main_work
        if not isinstance(test, LucasAssignment | PrpAssignment):
            return False
        divided_out = 1 if isinstance(test, LucasAssignment) else math.prod(test.factors)
        return any(divided_out % int(factor) for factor in result.get("factors", ()))


class TrialJob(Job[TrialState, TrialOutcome]):
    computation: TrialFactoring
    store: TrialCheckpoints

    def __init__(
        self, work: TrialAssignment, search: TrialFactoring, store: TrialCheckpoints, notices: Notices
    ) -> None:
        super().__init__(work, search, store)
        self._notices = notices
        self._range = f"from 2^{store.low} to 2^{store.high}"
        self._pace: float | None = None
        self._announced: set[int] = set()
        self._start = search.iteration, search.history.seconds

    @property
    def early_result(self) -> Mapping[str, Any] | None:
        outcome = self.computation.outcome
        return self._findings(outcome) if outcome and not outcome.factors else None

    def belongs_to(self, line: Assignment) -> bool:
        is_ours = line.exponent == self.computation.exponent
        return is_ours and isinstance(line, TrialAssignment) and line.low <= self.store.low < line.high

    def progress_note(self, state: TrialState) -> ProgressNote:
        """The client takes the speed from the class and the time. So both are scaled from this job to its line."""
        line, window, seconds = self.assignment, self.computation.window, state.history.seconds
        assert isinstance(line, TrialAssignment)
        share = window.position(state.place) / window.positions
        done = len(window.classes) * share * ghz_days(line.exponent, self.store.low, self.store.high) / line.cost
        if not done:
            return ProgressNote(line.exponent, 0, seconds)
        count = min(max(int(round(done, 6)), 1), len(window.classes))
        note = SearchNote(line.low, line.high, window.classes[count - 1], state.factors)
        return ProgressNote(line.exponent, 0, seconds * count / done, search=note)

    def before_batch(self, settings: Settings, progress: Progress) -> None:
        assert isinstance(self.assignment, TrialAssignment)
        self.computation.known = self.assignment.known_factors
        self.computation.stops_at_factor = settings.stop_after_factor == 2
        self._pace = progress.seconds_per_iteration
        for factor in sorted(set(self.computation.factors) - self._announced):
            self._announced.add(factor)
            self._notices.info(f"M{progress.exponent} has a factor: {factor}")

    def intervals(self, settings: Settings) -> tuple[int, int]:
        return self._interval(settings.report_iterations), self._interval(settings.checkpoint_iterations)

    def _interval(self, setting: int) -> int:
        """It is a power of two, so that it stays the same while the speed wavers."""
        if not self._pace:
            return 0
        return 1 << max(round(math.log2(setting * _SECONDS_AN_ITERATION / self._pace)), 0)

    def start_lines(self, progress: Progress, card: str | None) -> list[str]:
        verb, done = ("Continuing", f", {progress.percent:.2f}% done") if self.is_under_way else ("Starting", "")
        credit = progress.total * progress.iteration_cost
        what = f"trial factoring of M{progress.exponent} {self._range} ({credit:,.4g} GHz-days)"
        return [f"{verb} {what} on {card or 'the CPU'}{done}."]

    def report(self, settings: Settings, progress: Progress, iterations: int, seconds: float) -> str | None:
        return (
            f"{time.strftime('%b %d %H:%M:%S')} M{progress.exponent} 2^{self.store.high} {progress.percent:6.2f}%, "
            f"{progress.speed_text}, ETA {eta_text(progress.eta_seconds or 0)}"
        )

    def finish_line(self, outcome: TrialOutcome) -> str:
        search, (first, seconds_before) = self.computation, self._start
        speed = search.progress((search.history.seconds - seconds_before) / max(search.iteration - first, 1)).speed_text
        found = [f"M{search.exponent} has a factor: {q}" for q in outcome.factors if q not in self._announced]
        count = len(outcome.factors)
        summary = (
            f"M{search.exponent} TF: {count or 'no'} factor{'s' * (count > 1)} {self._range}"
            f"{'' if outcome.is_complete else ' (stopped early)'}, {outcome.tested:,} candidates tested and "
            f"{outcome.samples:,} rechecked, {eta_text(search.history.seconds)}{f', {speed}' if speed else ''}"
        )
        return "\n".join([*found, summary])

    def result_line(self, outcome: TrialOutcome) -> str:
        fields = results.fields_of(results.json_line(self._findings(outcome) | {"os": _operating_system()}))
        fields["checksum"] = {"version": 1, "checksum": checksum(fields)}
        return json.dumps(fields, separators=(",", ":"))

    def _findings(self, outcome: TrialOutcome) -> dict[str, Any]:
        return {
            "status": "F" if outcome.factors else "NF",
            "exponent": self.computation.exponent,
            "worktype": TrialAssignment.worktype,
            "bitlo": self.store.low,
            "bithi": self.store.high,
            "rangecomplete": outcome.is_complete,
            **({"factors": list(map(str, outcome.factors))} if outcome.factors else {}),
        }


def checksum(result: Mapping[str, Any]) -> str:
    """The servers want this CRC of 16 fields. Those that are empty belong to other work, or to mfaktc's kernels."""
    program, system = result["program"], result["os"]
    found = result["exponent"], result["worktype"], ",".join(result.get("factors", ())), ""
    extent = result["bitlo"], result["bithi"], int(result["rangecomplete"]), "", ""
    origin = program["name"], program["version"], "", "", system["os"], system["architecture"], result["timestamp"]
    return f"{zlib.crc32(';'.join(map(str, (*found, *extent, *origin))).encode()):08X}"


def _operating_system() -> dict[str, str]:
    """By mfaktc's names."""
    is_arm = sysconfig.get_platform().endswith(("arm64", "aarch64"))
    return {"os": "Windows" if sys.platform == "win32" else "Linux", "architecture": "ARM64" if is_arm else "x86_64"}
