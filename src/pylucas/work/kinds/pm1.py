"""P-1 factoring as work of its own:

Pminus1=[key,]1,2,p,-1,B1,B2[,bits[,B2start]][,"f1,f2"]
[B1=n,B2=n;]Pfactor=[key,]1,2,p,-1,bits,saved[,"f1,f2"]
Pfactor=[key,]1,2,p,-1,B1,B2[,"f1,f2"], as PrMers has it
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import gmpy2

from pylucas.base.notices import Notices
from pylucas.compute.progress import Progress, squaring_cost
from pylucas.engine.lengths import format_length
from pylucas.factoring.pm1.bounds import usual_squarings
from pylucas.factoring.pm1.job import PMinus1
from pylucas.factoring.pm1.records import LARGEST_B2, Bounds, FactoringOutcome, FactoringRequest, FactoringState
from pylucas.saves.pm1 import FactoringCheckpoints
from pylucas.settings.table import Settings
from pylucas.terminal.durations import eta_text
from pylucas.work import results
from pylucas.work.kind import Assignment, Result
from pylucas.work.squaring import SquaringAssignment, SquaringJob, engine_fields
from pylucas.work.work_line import MAX_DETAIL, Fields

WORKTYPE = "P-1"
_PMINUS1_FORM = "Pminus1=[key,]1,2,exponent,-1,B1,B2[,bits[,B2start]]"
_PFACTOR_FORM = "Pfactor=[key,]1,2,exponent,-1,bits,tests saved"
_DEEPEST_TRIAL_BITS = 99


@dataclass(frozen=True, slots=True)
class StartsWithFactoring(SquaringAssignment):
    """A line whose first job is P-1."""

    worktype = WORKTYPE
    label, long_label = PMinus1.label, "P-1 factoring"
    takes_factors = True
    has_steady_speed = False  # its two stages differ

    request: FactoringRequest

    @property
    def wanted(self) -> FactoringRequest:
        """The request, with any bounds that the line names apart from it."""
        return self.request

    def cost_under(self, settings: Settings) -> float:
        squarings = usual_squarings(_with_default_bounds(self.wanted, settings))
        return squarings * squaring_cost(self.exponent) + self.cost_after(self.label)

    def is_answered_by(self, result: Mapping[str, Any]) -> bool:
        """It is, by a factor that the line does not know of, or by a run that tried every prime that it asks for."""
        if result.get("worktype") != WORKTYPE:
            return False
        wanted, known = self.wanted, _digits(self.wanted.known_factors)

        def are_known(factors: object) -> bool:
            return isinstance(factors, list) and all(each in known for each in factors)

        if result.get("status") == "F" and not are_known(result.get("factors")):
            return True
        if not are_known(result.get("known-factors", [])):  # that run kept silent about a factor that this one reports
            return False
        b1, start, b2 = (result.get(name, result.get("b1")) for name in ("b1", "b2-start", "b2"))
        if not (isinstance(b1, int) and isinstance(start, int) and isinstance(b2, int)) or b1 < (wanted.b1 or 0):
            return False
        needed_above = max(b1, wanted.b2_start)
        if wanted.b2 is None:
            return start <= needed_above and (b2 > needed_above or wanted.b1 is None)
        return wanted.b2 <= needed_above or (start <= needed_above and wanted.b2 <= b2)


@dataclass(frozen=True, slots=True)
class FactoringAssignment(StartsWithFactoring):
    keywords = ("Pminus1", "Pfactor")

    @classmethod
    def parse(cls, fields: Fields) -> Self:
        exponent, details = fields.mersenne_number(cls.largest_exponent)
        request = FactoringRequest(exponent, known_factors=fields.known_factors(exponent))
        read = _read_pminus1 if fields.keyword == "pminus1" else _read_pfactor
        return cls(exponent, fields.key, fields.length, fields.line, read(request, fields, details))

    @property
    def squarings(self) -> int:
        return usual_squarings(self.request)

    def open(self, folder: Path, settings: Settings, notices: Notices) -> "FactoringJob":
        return FactoringJob(self, self.request, folder, settings, notices)


def with_bounds(request: FactoringRequest, bounds: Mapping[str, str]) -> FactoringRequest:
    """Fix those of "B1" and "B2" that are named. A B2 of 0 is left to be chosen."""
    b1 = _read_bound(bounds["B1"]) if "B1" in bounds else None
    return replace(request, b1=b1, b2=_read_bound(bounds.get("B2", "0")) or None)


def _with_default_bounds(
    request: FactoringRequest, settings: Settings, saved_b1: int | None = None
) -> FactoringRequest:
    """A default B2 that leaves nothing to do does not take away a second stage that the line leaves open."""
    has_use = (settings.default_b2 or 0) > max(request.b1 or 0, request.b2_start)
    b1 = request.b1 or saved_b1 or settings.default_b1
    return replace(request, b1=b1, b2=request.b2 or (settings.default_b2 if has_use else None))


def _read_bound(number: str) -> int:
    if "." in number:
        raise ValueError("a bound must be a whole number, without separators")
    return int(max(-1, min(float(number), LARGEST_B2 + 1)))  # exact within the limits, and takes any number of digits


def _read_pminus1(request: FactoringRequest, fields: Fields, details: list[str]) -> FactoringRequest:
    if fields.bounds:
        raise ValueError(f"its bounds go in the line and not in front of it; the form is {_PMINUS1_FORM}")
    # A bound such as 500K has been taken for an FFT length, and has left a gap between the exponent and B2.
    places = fields.places[-len(details) - 1 :][:3]
    if not 2 <= len(details) <= 4 or (fields.length and places[2] != places[0] + 2):
        raise ValueError(f"it needs B1 and B2 in plain digits, and B2 may be 0; the form is {_PMINUS1_FORM}")
    b1, b2, bits, start = details + ["0"] * (4 - len(details))
    if float(bits) > MAX_DETAIL:
        raise ValueError(f"the depth of trial factoring is too large; the form is {_PMINUS1_FORM}")
    return with_bounds(replace(request, trial_bits=float(bits), b2_start=_read_bound(start)), {"B1": b1, "B2": b2})


def _read_pfactor(request: FactoringRequest, fields: Fields, details: list[str]) -> FactoringRequest:
    if len(details) == 2 and float(details[0]) > _DEEPEST_TRIAL_BITS:
        return _read_pminus1(request, fields, details)
    if len(details) > 2 or any(float(number) > MAX_DETAIL for number in details):
        forms = f"{_PFACTOR_FORM}, or with bounds {_PMINUS1_FORM}"
        raise ValueError(f"there are too many numbers, or too large a one; the form is {forms}")
    bits, saved = details + ["0", "1"][len(details) :]
    return with_bounds(replace(request, trial_bits=float(bits), tests_saved=float(saved)), fields.bounds)


class FactoringJob(SquaringJob[FactoringState, FactoringOutcome]):
    computation: PMinus1
    store: FactoringCheckpoints

    def __init__(
        self, work: Assignment, request: FactoringRequest, folder: Path, settings: Settings, notices: Notices
    ) -> None:
        store = FactoringCheckpoints(folder, work.exponent, notices)
        state = store.load(request.b1, settings.default_b1)
        request = _with_default_bounds(request, settings, state.b1 if state else None)
        super().__init__(work, PMinus1(request, state, notices), store)
        self._default_b1 = settings.default_b1
        self.computation.limit_memory(settings.stage_2_memory)
        self._known_factors = request.known_factors

    @property
    def title(self) -> str:
        plan = self.computation.forecast
        assert plan is not None, "no engine has been attached"
        return (
            f"stage {self.computation.stage} of P-1 with {_bounds_text(plan.bounds)}: a {plan.chance:.2%} chance "
            f"of a factor, and about {eta_text(plan.seconds)} for the whole run"
        )

    def _starting_line(self, progress: Progress) -> str:
        if (stage := self.computation.stage_2) and stage.saved.covered == stage.saved.start:
            return f"Starting stage 2 of M{progress.exponent} fft length = {format_length(progress.length)}"
        return super()._starting_line(progress)

    def before_batch(self, settings: Settings, progress: Progress) -> None:
        self.computation.limit_memory(settings.stage_2_memory)
        self.computation.stops_at_factor = settings.stop_after_factor > 0

    def summary(self, outcome: FactoringOutcome) -> str:
        factors = _digits(outcome.factors)
        found = f"factor{'s' * (len(factors) > 1)} {' and '.join(factors)}" if factors else "no factor"
        length = format_length(outcome.history.length)
        return f"M{self.assignment.exponent} P-1: {found}, {_bounds_text(outcome.bounds)}, {length}"

    def result_line(self, outcome: FactoringOutcome) -> str:
        bounds, status = outcome.bounds, "F" if outcome.factors else "NF"
        fields: dict[str, Any] = {"status": status, "exponent": self.assignment.exponent, "worktype": WORKTYPE}
        if outcome.factors:
            fields["factors"] = _digits(outcome.factors)
        fields["b1"] = bounds.b1
        if bounds.has_stage_2:
            fields["b2"] = bounds.b2
        if bounds.start > bounds.b1:
            fields["b2-start"] = bounds.start
        if self._known_factors:
            fields["known-factors"] = _digits(self._known_factors)
        return results.json_line(fields | engine_fields(outcome.history))

    def result(self, outcome: FactoringOutcome) -> Result:
        result = super().result(outcome)
        lines = (line for line in self.other_lines if isinstance(line, StartsWithFactoring))
        needless = self.store.keep_first_stage(
            self.computation.snapshot(), {line.wanted.b1 or self._default_b1 for line in lines}
        )
        return replace(result, deletions=(*result.deletions, *needless))


def _bounds_text(bounds: Bounds) -> str:
    return f"B1={bounds.b1}, B2={bounds.b2}" if bounds.has_stage_2 else f"B1={bounds.b1}"


def _digits(factors: tuple[int, ...]) -> list[str]:
    return [gmpy2.digits(factor) for factor in factors]  # str() stops at 4300 digits
