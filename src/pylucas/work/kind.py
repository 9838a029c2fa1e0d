"""What a kind of work must define: an `Assignment` for its line, and a `Job` for its computation, files and result.

A kind is one file with a subclass of each, and one entry in `kinds/table.py`. A kind that squares
derives them from those in `squaring.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Self

from pylucas.base.notices import Notices
from pylucas.compute.computation import Computation, Outcome
from pylucas.compute.progress import Progress
from pylucas.primenet.progress_files import ProgressNote
from pylucas.saves.checkpoints import Checkpoints, Saved
from pylucas.settings.table import Settings
from pylucas.work.results import earlier_results, fields_of
from pylucas.work.work_line import Fields


@dataclass(frozen=True, slots=True)
class Assignment(ABC):
    """A parsed line. A kind adds the fields that its result depends on. Two are equal if one repeats the other."""

    keywords: ClassVar[tuple[str, ...]]
    worktype: ClassVar[str]
    """As its results name it."""
    label: ClassVar[str]
    """As the status names its computation."""
    long_label: ClassVar[str] = ""
    """As the page names it, if not by its `label`."""
    unit: ClassVar[str]
    """That of its `cost`, and of its computation."""
    cpu_speed: ClassVar[float]
    """Roughly the cost that a CPU does in a second. With no card, a line that would take over a day waits for one."""
    largest_exponent: ClassVar[int]
    takes_factors: ClassVar[bool] = False
    is_urgent: ClassVar[bool] = False
    """Whether it goes before all other work, even before a job that is running."""
    proves_primality: ClassVar[bool] = False
    """Whether a prime that it finds is certain, and not only probable."""
    has_verified_iteration: ClassVar[bool] = False
    """Whether its computation tells how far it is `verified`, once a check has passed."""
    has_steady_speed: ClassVar[bool] = True
    """Whether all its iterations take equally long, so that they show a card which has become slow."""

    exponent: int
    key: str | None
    """PrimeNet's assignment key: 32 upper-case hex digits."""
    length: int = field(compare=False)
    """The FFT length in words that the line names; 0 is none."""
    line: str = field(compare=False)

    @classmethod
    @abstractmethod
    def parse(cls, fields: Fields) -> Self | None:
        """Return None to leave the line to a later kind with this keyword. A bad line raises ValueError."""

    @staticmethod
    def text_result(result: Mapping[str, Any]) -> str | None:
        """Return the result as CUDALucas words it, up to the program's name, or None if it has no such work."""
        return None

    @property
    @abstractmethod
    def cost(self) -> float:
        """What the whole line is worth, for the queue's ETA. It is asked often, so it must be quick."""

    def cost_under(self, settings: Settings) -> float:
        """`cost`, with what the settings fill in where the line leaves it open."""
        return self.cost

    def cost_after(self, label: str) -> float:
        """The part of `cost` that is left to later jobs, if the line's next job has this label."""
        return 0.0

    @abstractmethod
    def open(self, folder: Path, settings: Settings, notices: Notices) -> "AnyJob":
        """Load the checkpoints. After an OSError the queue tries again; after a UsageError it passes the line over."""

    @property
    def main_work(self) -> "Assignment":
        """The line without any work that only prepares for it."""
        return self

    def may_resume(self, checkpoint: str) -> bool:
        """Whether the line goes on from the checkpoint of this name, which is of its exponent and kind."""
        return True

    def is_same_work(self, other: "Assignment") -> bool:
        """Whether a result for the other belongs to this line too, whatever their keys."""
        return self.exponent == other.exponent and replace(self.main_work, key=other.key) == other.main_work

    def is_answered_by(self, result: Mapping[str, Any]) -> bool:
        """Whether an earlier result with this line's key and exponent makes its next job needless."""
        return result.get("worktype") == self.worktype

    def time_of_result(self, folder: Path, settings: Settings) -> float:
        """Return when a results file last changed that has a result which the line would repeat, or else 0.

        Another program's save that is older is of finished work, and a repeat that went on from it would check nothing.
        """
        paths = {folder / settings.results_path, *folder.glob("results*.txt")}
        found = ((path, fields_of(line)) for path in paths for line in earlier_results(path, self.exponent))
        return max((path.stat().st_mtime for path, result in found if self._would_repeat(result)), default=0)

    def _would_repeat(self, result: Mapping[str, Any]) -> bool:
        """Whether the next job passes through the same states as that of this result did, under any key."""
        return result.get("worktype") == self.worktype

    def next_line(self, result: Mapping[str, Any]) -> str | None:
        """Return the work line that takes this one's place once it has a result with these fields, or None.

        A search that found no factor only prepares for work of another type, so such a line stays.
        """
        return self.line if result.get("status") == "NF" and result.get("worktype") != self.worktype else None

    def step_name(self, result: Mapping[str, Any]) -> str:
        """Tell a result from the exponent's later ones, if those may be ready before it is complete.

        Names sort in the order of their results, and an empty one comes last.
        """
        return "first" if result.get("worktype") != self.main_work.worktype and self.next_line(result) else ""

    def lets_start(self, line: "Assignment") -> bool:
        """Whether this line of the same exponent may start while our job's `early_result` is being written."""
        return line.is_same_work(self)

    def makes_needless(self, line: "Assignment", result: Mapping[str, Any]) -> bool:
        """Whether our result also takes this other line of the same exponent out of the work file."""
        return False


class Move(NamedTuple):
    source: Path
    target: Path
    md5: str | None = None
    """If the result line gives it. The result is not reported unless the file still has it."""


@dataclass(frozen=True)
class Result:
    """What is done for a finished job, in this order. Paths are relative to the working folder, which may move."""

    line: str
    """In JSON, without the key; `outgoing.py` fits it to the layout. If it is empty, there is nothing to report."""
    moves: tuple[Move, ...] = ()
    deletions: tuple[Path, ...] = ()


class Job(ABC, Generic[Saved, Outcome]):
    """An assignment that is being computed. The writer's thread calls `progress_note`, `write_backlog` and `result`."""

    def __init__(
        self, assignment: Assignment, computation: Computation[Saved, Outcome], store: Checkpoints[Saved]
    ) -> None:
        self.computation = computation
        self.store = store
        self.checkpoint_time = store.saved_at()
        # The queue keeps these up with the work file, since a user may edit or move the line in mid-test.
        self.assignment = assignment
        self.work_path: Path | None = None
        self.line_place: str | None = None
        self.other_lines: list[Assignment] = []
        """The queue's other lines for this exponent."""

    @property
    def early_result(self) -> Mapping[str, Any] | None:
        """If it has an outcome after which the exponent's next job can start at once: the fields for `next_line`."""
        return None

    def belongs_to(self, line: Assignment) -> bool:
        """Whether this line of the work file asks for the job."""
        return line.is_same_work(self.assignment)

    @property
    def is_under_way(self) -> bool:
        """Whether there is earlier work to go on from."""
        return self.computation.iteration > 0

    def before_batch(self, settings: Settings, progress: Progress) -> None:
        """Follow settings that the computation does not read itself, or tell the user something."""

    def keeps_checkpoints(self, outcome: Outcome) -> bool:
        """Whether the final state is saved, and kept under a name from which no job resumes."""
        return False

    def progress_note(self, state: Saved) -> ProgressNote:
        return ProgressNote(self.assignment.exponent, state.iteration, self.computation.history.seconds)

    def write_backlog(self) -> None:
        """Write what would pile up in memory while a checkpoint that the computation has asked for is put off."""

    @abstractmethod
    def intervals(self, settings: Settings) -> tuple[int, int]:
        """Return the iterations between reports and between checkpoints; 0 is none. CheckpointMinutes holds anyway."""

    @abstractmethod
    def start_lines(self, progress: Progress, card: str | None) -> list[str]:
        """What to say each time that the computation has been opened, on this card or else on the CPU."""

    def report_header(self, settings: Settings) -> str:
        """What stands above the reports now and then, if anything does."""
        return ""

    @abstractmethod
    def report(self, settings: Settings, progress: Progress, iterations: int, seconds: float) -> str | None:
        """Word the iterations and seconds since the last report. None leaves them to the next one."""

    @abstractmethod
    def finish_line(self, outcome: Outcome) -> str:
        """The last line on the screen."""

    @abstractmethod
    def result_line(self, outcome: Outcome) -> str:
        """It writes no file, since it is also what a stop prints when the disk has failed."""

    def result(self, outcome: Outcome) -> Result:
        """By default the store's files are deleted, but for any checkpoints that are kept.

        A kind may also write files here, for `Result.moves`. After an OSError it is called again.
        """
        kept = self.store.kept_names() if self.keeps_checkpoints(outcome) else []
        return Result(self.result_line(outcome), tuple(Move(*names) for names in kept), self.store.files)


AnyJob = Job[Any, Any]
