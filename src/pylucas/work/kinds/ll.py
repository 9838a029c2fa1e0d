"""Lucas-Lehmer tests: `Test=[key,]p[,bits,0 or 1]`, where p may also be written 1,2,p,-1."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

from pylucas.base.notices import Notices
from pylucas.compute.progress import Progress
from pylucas.disk import atomic
from pylucas.engine.lengths import format_length
from pylucas.primality.lucas import LucasTest
from pylucas.primenet.progress_files import ProgressNote
from pylucas.residues.modular import shift_after
from pylucas.residues.states import LucasOutcome, LucasState
from pylucas.saves.lucas import LucasCheckpoints
from pylucas.settings.table import Settings
from pylucas.work import results
from pylucas.work.kind import Result
from pylucas.work.squaring import SquaringAssignment, SquaringJob, engine_fields
from pylucas.work.work_line import MAX_DETAIL, Fields, read_exponent

_LONG_TEST_SECONDS = 3600
_SPEED_KNOWN_AFTER_SECONDS = 1


@dataclass(frozen=True, slots=True)
class LucasAssignment(SquaringAssignment):
    keywords = ("Test", "DoubleCheck", "AdvancedTest")
    worktype = "LL"
    label, long_label = LucasTest.label, "Lucas-Lehmer test"
    proves_primality = has_verified_iteration = True

    is_first_test: bool = field(compare=False)

    @classmethod
    def parse(cls, fields: Fields) -> Self:
        """Unless the number is written 1,2,p,-1, the largest is the exponent, wherever it stands."""
        if fields.numbers[3:4] in (["-1"], ["1"], ["+1"]) and fields.numbers[1] == "2":
            exponent, details = fields.mersenne_number(cls.largest_exponent)
        else:
            fields.refuse_separators()
            *details, largest = sorted(fields.numbers, key=float)
            exponent = read_exponent(largest, cls.largest_exponent)
        if len(details) > 2:
            raise ValueError("there are too many numbers; the form is Test=[key,]exponent[,bits,0 or 1]")
        if any(float(number) > MAX_DETAIL for number in details):
            raise ValueError("there is more than one exponent; give each its own line")
        return cls(exponent, fields.key, fields.length, fields.line, fields.keyword == "test")

    @staticmethod
    def text_result(result: Mapping[str, Any]) -> str:
        verdict = "P" if result["status"] == "P" else f"C, 0x{result['res64'].lower()}"
        length = format_length(result["fft-length"])
        return f"M( {result['exponent']} ){verdict}, offset = {result['shift-count']}, n = {length}"

    @property
    def squarings(self) -> int:
        return self.exponent - 2

    def open(self, folder: Path, settings: Settings, notices: Notices) -> "LucasJob":
        store = LucasCheckpoints(folder, self.exponent, notices, partial(self.time_of_result, folder, settings))
        state = store.load()
        if state and self._was_reported_prime(state, folder / settings.results_path):
            notices.info(
                f"The checkpoints of M{self.exponent} are of a test that has its result, so a new test starts."
            )
            for source, target in store.kept_names():
                atomic.move(folder / source, folder / target)
            store, state = LucasCheckpoints(folder, self.exponent, notices), None
        return LucasJob(self, LucasTest(self.exponent, state, notices), store, notices)

    def _was_reported_prime(self, state: LucasState, results_file: Path) -> bool:
        """CUDALucas leaves a prime's checkpoints in place. A result with the shift that they lead to is theirs."""
        shift = shift_after(state.current.shift, self.squarings - state.iteration, self.exponent)
        prime = {"worktype": "LL", "status": "P", "shift-count": shift}
        earlier = results.earlier_results(results_file, self.exponent)
        return any(prime.items() <= results.fields_of(line).items() for line in earlier)


class LucasJob(SquaringJob[LucasState, LucasOutcome]):
    title = "a Lucas-Lehmer test"
    store: LucasCheckpoints

    def __init__(self, work: LucasAssignment, test: LucasTest, store: LucasCheckpoints, notices: Notices) -> None:
        super().__init__(work, test, store)
        self._notices = notices
        self._may_advise = work.is_first_test and not test.iteration

    def before_batch(self, settings: Settings, progress: Progress) -> None:
        if self._may_advise and self.computation.history.seconds >= _SPEED_KNOWN_AFTER_SECONDS:
            self._may_advise = False
            if (progress.eta_seconds or 0) > _LONG_TEST_SECONDS:
                self._notices.info(
                    "The Jacobi check of a Lucas-Lehmer test catches only half of all errors. A PRP test "
                    f"(PRP=1,2,{progress.exponent},-1) takes no longer, and catches practically all."
                )

    def keeps_checkpoints(self, outcome: LucasOutcome) -> bool:
        return outcome.is_prime

    def progress_note(self, state: LucasState) -> ProgressNote:
        return ProgressNote(self.assignment.exponent, state.iteration, state.history.seconds, "LL")

    def summary(self, outcome: LucasOutcome) -> str:
        verdict = "P, n =" if outcome.is_prime else f"C, 0x{outcome.res64:016x},"
        return f"M( {self.assignment.exponent} ){verdict} {format_length(outcome.history.length)}"

    def result(self, outcome: LucasOutcome) -> Result:
        self.store.takeover.finish()
        return super().result(outcome)

    def result_line(self, outcome: LucasOutcome) -> str:
        return result_line(self.assignment.exponent, outcome)


def result_line(exponent: int, outcome: LucasOutcome) -> str:
    status = "P" if outcome.is_prime else "C"
    fields = {"status": status, "exponent": exponent, "worktype": "LL", "res64": f"{outcome.res64:016X}"}
    return results.json_line(fields | engine_fields(outcome.history, outcome.shift))
