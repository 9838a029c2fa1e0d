"""A test whose line says that P-1 factoring is still to be done: `saved` is above 0, or the `0 or 1` is 0.

Such a line gives two jobs in turn. P-1 that finds no factor leaves the line owing nothing, and so an ordinary test.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from pylucas.base.errors import UsageError
from pylucas.base.notices import Notices
from pylucas.factoring.pm1.bounds import pays, usual_squarings
from pylucas.factoring.pm1.records import FactoringOutcome, FactoringRequest
from pylucas.settings.table import Settings
from pylucas.work.kind import AnyJob, Assignment, Result
from pylucas.work.kinds import pm1
from pylucas.work.kinds.ll import LucasAssignment
from pylucas.work.kinds.prp import PrpAssignment
from pylucas.work.squaring import SquaringAssignment
from pylucas.work.work_line import Fields

_LUCAS_TESTS_SAVED = {"test": 1.3, "doublecheck": 1.0}
"""These lines do not say how many tests a factor saves. The numbers are those that Prime95 assumes."""


@dataclass(frozen=True, slots=True)
class OwedAssignment(pm1.StartsWithFactoring):
    keywords = ("Test", "DoubleCheck", "PRP", "PRPDC")

    request: FactoringRequest = field(compare=False)
    test: SquaringAssignment
    bounds: Mapping[str, str] = field(compare=False)
    """Of the prefix. They are judged only if P-1 is to be done, so that they hold up no test that goes without."""
    line_afterwards: str = field(compare=False)

    @classmethod
    def parse(cls, fields: Fields) -> Self | None:
        read = _read_lucas if fields.keyword in _LUCAS_TESTS_SAVED else _read_prp
        if (owed := read(fields)) is None:
            return None
        test, request, line_afterwards = owed
        return cls(test.exponent, fields.key, fields.length, fields.line, request, test, fields.bounds, line_afterwards)

    @property
    def squarings(self) -> int:
        """Bounds that pylucas chooses cost too little to count."""
        return self.test.squarings + (usual_squarings(self.wanted) if self.bounds else 0)

    def cost_under(self, settings: Settings) -> float:
        return pm1.StartsWithFactoring.cost_under(self, settings) if settings.owed_pminus1 else self.test.cost

    def cost_after(self, label: str) -> float:
        return self.test.cost if label == self.label else 0.0

    @property
    def main_work(self) -> Assignment:
        return self.test

    @property
    def wanted(self) -> FactoringRequest:
        with suppress(ValueError):  # `open` names the cause
            return pm1.with_bounds(self.request, self.bounds)
        return self.request

    def open(self, folder: Path, settings: Settings, notices: Notices) -> AnyJob:
        """Return the job for P-1, or the test's if P-1 is skipped."""
        if not settings.owed_pminus1:
            return self.test.open(folder, settings, notices)
        # Only the test knows every place where it may have been saved, so it is opened to see how far it is.
        # Its remarks, such as the proof power, are held back until it is known to be the job that runs.
        held: list[str] = []
        say: Callable[[str], None] = held.append
        test = self.test.open(folder, settings, replace(notices, info=lambda remark: say(remark)))
        if test.is_under_way:
            reason = "the test is already under way"
        elif not self.bounds and not pays(self.request):
            reason = "no bounds would save time"
        else:
            test.computation.close()
            try:
                request = pm1.with_bounds(self.request, self.bounds)
            except ValueError as cause:
                raise UsageError(f"{cause}.") from None
            job = OwedJob(self, request, folder, settings, notices)
            job.files_of_test = test.store.files
            return job
        say = notices.info
        for remark in f"M{self.exponent}: P-1 factoring is skipped, since {reason}.", *held:
            say(remark)
        return test

    def is_answered_by(self, result: Mapping[str, Any]) -> bool:
        return self.test.is_answered_by(result) or pm1.StartsWithFactoring.is_answered_by(self, result)

    def next_line(self, result: Mapping[str, Any]) -> str | None:
        return self.line_afterwards if self.test.next_line(result) else None


def _read_lucas(fields: Fields) -> tuple[SquaringAssignment, FactoringRequest, str] | None:
    """Return the test, the P-1 that it owes, and its line once that is done."""
    if fields.quoted is not None or len(fields.numbers) not in (3, 6):
        return None
    test = LucasAssignment.parse(fields)
    *_, bits, flag = (index for index, number in enumerate(fields.numbers) if float(number) != test.exponent)
    if float(fields.numbers[flag]) != 0:
        return None
    depth, saved = float(fields.numbers[bits]), _LUCAS_TESTS_SAVED[fields.keyword]
    return test, FactoringRequest(test.exponent, trial_bits=depth, tests_saved=saved), fields.with_number(flag, "1")


def _read_prp(fields: Fields) -> tuple[SquaringAssignment, FactoringRequest, str] | None:
    exponent, details = fields.mersenne_number(PrpAssignment.largest_exponent)
    if len(details) < 2 or float(details[1]) <= 0:
        return None
    test = PrpAssignment.parse(fields)
    depth, saved = map(float, details[:2])
    request = FactoringRequest(exponent, trial_bits=depth, tests_saved=saved, known_factors=test.factors)
    return test, request, fields.with_number(len(fields.numbers) - len(details) + 1, "0")


class OwedJob(pm1.FactoringJob):
    files_of_test: tuple[Path, ...] = ()

    @property
    def early_result(self) -> Mapping[str, Any] | None:
        outcome = self.computation.outcome
        return {"status": "NF", "worktype": pm1.WORKTYPE} if outcome and not outcome.factors else None

    def result(self, outcome: FactoringOutcome) -> Result:
        result = super().result(outcome)
        return replace(result, deletions=result.deletions + self.files_of_test) if outcome.factors else result
