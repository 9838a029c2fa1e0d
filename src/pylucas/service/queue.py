"""The thread that picks the next line, claims its exponent and loads its checkpoints, before the card is free."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, takewhile

from pylucas.base.errors import RunError, UsageError
from pylucas.base.worker import Wakeup, Worker
from pylucas.disk.text import quote
from pylucas.service.card import ClaimedCard
from pylucas.service.claimed_work import ClaimedWork
from pylucas.service.folder import HERE, Folder
from pylucas.service.output.events import Event, Events
from pylucas.service.output.journal import Journal, earlier_answer, unfinished
from pylucas.service.output.journal_format import Record
from pylucas.service.output.writer import Writer
from pylucas.service.pauses import Pauses
from pylucas.service.reload import LiveSettings
from pylucas.service.sources import Source
from pylucas.work.kind import AnyJob, Assignment

_POLL_SECONDS = 1
_MOST_CLAIMS = 500
"""Each claim is an open file, and finished jobs pile up while another program keeps a lock."""
_MOST_FAULTS = 10
"""When this many lines cannot be started, the fault is the folder's."""
_MOST_URGENT_JOBS = 2
"""The second is loaded while the first runs, so that the test which they interrupt does not resume between them."""
_MOST_SKIPPED = 100
_TURN_SECONDS = 1
"""How long an idle card waits for a line whose exponent's last result is being written, before it takes a later one."""
_REFIT_SECONDS = 300


@dataclass
class Request:
    """For the runner's next job. The runner sets the first two fields, and the queue the others."""

    idle_since: float | None = None
    """When the runner ran out of work."""
    is_nearly_idle: bool = False
    job: AnyJob | None = None
    lines_above: frozenset[Assignment] | None = None
    """For a job that was loaded early: the lines before its own. It is put back if another line joins them."""
    is_idle: bool = False
    is_drained: bool = False
    """Whether every result is complete, and no line is left that can be started."""


@dataclass
class Queue(Worker):
    source: Source
    folder: Folder
    settings: LiveSettings
    card: ClaimedCard
    writer: Writer
    pauses: Pauses
    events: Events
    runner_wakeup: Wakeup

    def __post_init__(self) -> None:
        super().__init__()
        self.wakeup = self.source.changed
        self.request = Request(time.monotonic())
        self.claimed = ClaimedWork(self.source, self.folder, self.runner_wakeup)
        self.waiting_for_card: dict[Assignment, str] = {}
        """Each line with its reason."""
        self.skipped: dict[str, str] = {}
        """For the status: why lines are passed over, by the `quote` of each."""
        self._handover = threading.Lock()
        self._calls: deque[Callable[[], None]] = deque()
        """What other threads have asked this one to do."""
        self._seen: tuple[object, ...] = (None,)
        self._just_finished: set[int] = set()
        """The exponents whose results have been completed since the last search."""
        self.writer.on_done = lambda exponent, finished: self._post(partial(self._release, exponent, finished))

    def take(self, is_idle: bool, is_nearly_idle: bool) -> AnyJob | None:
        """Return the job that should have the card now, if it is ready. If not, the runner is woken when it is."""
        with self._handover:
            request = self.request
            if request.job and (is_idle or request.lines_above is None):
                self.request = Request()
                self.wakeup.set()
                return request.job
        if is_idle and request.idle_since is None:
            request.idle_since = time.monotonic()
            self.wakeup.set()
        elif is_nearly_idle and not request.is_nearly_idle:
            request.is_nearly_idle = True
            self.wakeup.set()
        return None

    def refuse(self, job: AnyJob, reason: UsageError) -> None:
        """Take back a job that cannot run here."""
        self._post(partial(self.source.refuse, job.assignment, reason, _REFIT_SECONDS))
        self.writer.take_over(job)

    def _post(self, call: Callable[[], None]) -> None:
        self._calls.append(call)
        self.wakeup.set()

    def _step(self) -> float:
        while self._calls:
            self._calls.popleft()()
        request = self.request
        is_wanted = request.idle_since is not None and not request.job
        self.folder.retries.attempt("renew the claims", self.folder.renew_claims)
        is_complete = self.source.refresh(is_busy=bool(self.claimed.by_exponent))
        self._follow_changes()
        self._drop_outdated_job()
        self.claimed.recall_unlisted_jobs()
        if self.source.path is not None:
            self.folder.retries.attempt("look for unfinished results", self._resume_journals)
        is_empty = not request.job and self._search(request, is_wanted) and is_complete
        self.source.end_search()
        self._list_skipped()
        request.is_idle, request.is_drained = is_wanted and not request.job, is_empty and not self.claimed.by_exponent
        if request.job or request.is_drained:
            self.runner_wakeup.set()
        return _POLL_SECONDS

    def _finish(self) -> None:
        if self.request.job:
            self.request.job.computation.close()
        self.source.close()

    def _follow_changes(self) -> None:
        """Act on a change of the lines, of the settings, or of the card that we have or should have."""
        card, live = self.card, self.settings
        seen = self.source.lines, card.device, card.is_missing, live.is_chosen("device_number"), live.current
        if any(old is not new for old, new in zip(self._seen, seen, strict=False)):
            self._seen = seen
            self.claimed.follow_edits()
            self._note_lines_that_need_a_card()

    def _note_lines_that_need_a_card(self) -> None:
        lines = self.source.lines if self.card.is_missing else ()
        waiting = {line: reason for line in lines if (reason := self.card.why_not(line))}
        if new := [line for line in waiting if line not in self.waiting_for_card]:
            if self.source.path is None:
                raise RunError(waiting[new[0]])
            kept = f"This line and {len(new) - 1} more are kept" if new[1:] else "The line is kept"
            message = f"{self.source.place_of(new[0])}: {waiting[new[0]]} {kept} until a card appears."
            self.folder.notices.warn(message)
            self.events.post(Event("error", f"M{new[0].exponent} is not started. {waiting[new[0]]}", new[0].exponent))
        self.waiting_for_card = waiting
        for job in self.claimed.unfinished_jobs:
            if self.card.why_not(job.assignment):
                self.claimed.recall(job)

    def _list_skipped(self) -> None:
        running = {job.assignment for job in self.claimed.unfinished_jobs}
        reasons = chain(self.waiting_for_card.items(), self.source.refusals.items())
        skipped = ((quote(line.line), reason) for line, reason in reasons if line not in running)
        self.skipped = dict(islice(skipped, _MOST_SKIPPED))

    def _drop_outdated_job(self) -> None:
        """Put back a job that was loaded early and is no longer the next."""
        with self._handover:
            job, above = self.request.job, self.request.lines_above
            if job is None or above is None:
                return
            is_next = job not in self.claimed.unlisted_since and above.issuperset(self._lines_above(job.assignment))
            if is_next and not self.pauses.current() and job not in self.claimed.recalled:
                return
            self.request.job = self.request.lines_above = None
        job.computation.close()
        self._release(job.assignment.exponent, None)
        self.wakeup.set()

    def _lines_above(self, line: Assignment) -> Iterator[Assignment]:
        return takewhile(lambda other: other != line, self.source.lines)

    def _resume_journals(self) -> None:
        for exponent in unfinished(self.folder.path):
            if exponent not in self.claimed.by_exponent and len(self.claimed.by_exponent) < _MOST_CLAIMS:
                self._claim(exponent, None)

    def _search(self, request: Request, is_wanted: bool) -> bool:
        """Make the job ready that should run next. Return whether the runner is idle and there certainly is none."""
        lines = self.source.lines
        if lines and self.pauses.current():  # the line that is at the top when the pause ends is the next
            return False
        finished, self._just_finished = self._just_finished, set()
        finished |= {exponent for exponent, (*_, last) in self.claimed.by_exponent.items() if last.early_result}
        if is_wanted:
            may_wait = time.monotonic() - (request.idle_since or 0) < _TURN_SECONDS
            is_exhausted = self._load_first(iter(lines), waits_for_claims=may_wait)
        else:
            is_exhausted = False
            self._load_first(self._interrupting_lines(finished), waits_for_claims=False)
            if request.is_nearly_idle and not request.job:
                self._load_first(iter(self.source.lines), waits_for_claims=True, is_early=True)
        if lines is not self.source.lines:
            self.wakeup.set()
        return is_exhausted and lines is self.source.lines

    def _load_first(self, lines: Iterator[Assignment], waits_for_claims: bool, is_early: bool = False) -> bool:
        """Load the first of these lines that can start. Return whether all were tried, and none can."""
        request, listed, faults = self.request, self.source.lines, 0
        for line in lines:
            if self._closing or faults == _MOST_FAULTS or len(self.claimed.by_exponent) >= _MOST_CLAIMS:
                return False
            attempt = partial(self.folder.retries.attempt, f"start M{line.exponent}")
            may_start = self.source.is_due(line) and not self.card.why_not(line)
            if holder := self.claimed.in_the_way_of(line):
                job = None if isinstance(holder, Journal) else holder
                if job and line.is_urgent and may_start:
                    attempt(partial(self._recall_for_urgent, line, job))
                job_finishes_line = (
                    job and job.assignment == line and not (is_early and line.cost_after(job.computation.label))
                )
                if waits_for_claims and not job_finishes_line:
                    return False  # this line is next, as soon as the last result for its exponent is complete
            elif may_start:
                if is_early and line.is_urgent:
                    return False
                faults += not attempt(partial(self._start, line, is_early))
                if request.job or self.source.lines is not listed:  # the line may be there still, in a new form
                    return False
        return not faults

    def _interrupting_lines(self, finished: set[int]) -> Iterator[Assignment]:
        """The lines that take the card from a running job.

        Those are the urgent lines, and any that stands above the running job's and was passed over only because its
        exponent had another job, which has now finished.
        """
        urgent_jobs = sum(job.assignment.is_urgent for job in self.claimed.unfinished_jobs)
        for line in self.source.lines:
            if line.is_urgent and urgent_jobs < _MOST_URGENT_JOBS:
                yield line
            elif not finished or line.is_urgent or self.claimed.in_the_way_of(line):
                return
            elif line.exponent in finished:
                yield line

    def _recall_for_urgent(self, line: Assignment, job: AnyJob) -> None:
        """Recall the job that has an urgent line's exponent, but only if that line can then start."""
        if job.computation.outcome is None and not job.assignment.is_urgent and job not in self.claimed.recalled:
            try:
                line.open(HERE, self.settings.current, self.folder.notices).computation.close()
            except UsageError as reason:
                self.source.refuse(line, reason)
            else:
                self.claimed.recall(job)

    def _start(self, line: Assignment, is_early: bool) -> None:
        try:
            if not self._claim(line.exponent, line, is_early):
                self.source.note_taken(line, self.folder.path)
        except UsageError as reason:
            self.source.refuse(line, reason)

    def _claim(self, exponent: int, line: Assignment | None, is_early: bool = False) -> bool:
        """Take up any result that the exponent has, or else open the line. Return False if another has the claim."""
        holders = self.claimed.by_exponent.get(exponent, [])
        if not holders and not self.folder.claim(exponent):
            return False
        try:
            settings, notices = self.settings.current, self.folder.notices
            above = frozenset(self._lines_above(line)) if line and is_early else None
            journals = [] if holders else Journal.find_all(HERE, exponent, notices)
            line = self.source.as_now_listed(line) if line and not journals else None
            if line and (work := self.claimed.next_work(line)):
                # Work whose key has a result already is a repeat, and is not done again. While the exponent is held,
                # a repeat waits. But the step that follows a job which we have just computed is taken to be new.
                work_file, results = self.source.path, HERE / settings.results_path
                is_next_step = work != line and not isinstance(holders[-1], Journal)
                if repeat := work_file and not holders and Journal.for_repeat(HERE, work, work_file, settings, notices):
                    journals.append(repeat)
                elif not holders or is_next_step or not earlier_answer(results, work):
                    job = work.open(HERE, settings, notices)
                    self.claimed.link_to_line(job, line)
                    self.claimed.add(exponent, job)
                    with self._handover:
                        self.request.job, self.request.lines_above = job, above
            for journal in journals:
                self.claimed.add(exponent, journal)
                self.writer.resume(journal)
                self.wakeup.set()
        finally:
            if exponent not in self.claimed.by_exponent:
                self.folder.release(exponent)
        return True

    def _release(self, exponent: int, finished: Record | None) -> None:
        self.claimed.release(exponent, has_result=finished is not None)
        if finished:
            self._just_finished.add(exponent)
            self.source.note_finished(finished)
