"""The thread that writes checkpoints and results, and holds them in memory for as long as the disk refuses."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from pylucas.base.worker import Worker
from pylucas.monitor import primes, verdicts
from pylucas.primenet.config import ClientConfig
from pylucas.residues import residue_size
from pylucas.service.folder import HERE, Folder
from pylucas.service.output.events import Events
from pylucas.service.output.journal import Journal
from pylucas.service.output.journal_format import Record
from pylucas.service.output.prime_mail import prepare_mail
from pylucas.service.output.write_budget import WriteBudget
from pylucas.service.reload import LiveSettings
from pylucas.work import outgoing
from pylucas.work.finished_lines import lines_asking_for
from pylucas.work.kind import AnyJob, Assignment, Result
from pylucas.work.results import fields_of, will_be_sent, with_key

_COPIES_BACKLOG_BYTES = 100_000_000
_COPIES_BACKLOG = 1000
_HURRIED_SECONDS = 0.4
_OPEN_FILE_SECONDS = 3
"""How long a stop waits for another program to let go of a checkpoint. Windows allows five seconds in all."""


class Writer(Worker):
    """A result passes through three queues: it is recorded in a journal, then appended to the results file, and then
    its work line and checkpoints are removed.

    Each queue keeps the order of the jobs. While one waits for a lock or a disk, the others go on: a locked results
    file does not keep the next result out of its journal.
    """

    def __init__(self, folder: Folder, settings: LiveSettings, events: Events) -> None:
        super().__init__()
        self.on_done: Callable[[int, Record | None], None] = lambda exponent, finished: None
        """Called from this thread after the last write for an exponent, with the record if it now has its result."""
        self.on_result: Callable[[str, float, str], None] = lambda line, seconds, checkpoint_file: None
        """Called from this thread for each result that it has recorded, with the time that the work took."""
        self.is_hurried = False
        """On closing, write only the newest checkpoints, and leave recorded results to the next start."""
        self._folder = folder
        self._attempt = folder.retries.attempt
        self._settings = settings
        self._events = events
        self._lock = threading.Lock()
        self._unsaved: dict[AnyJob, list[tuple[object, bool]]] = {}
        """Each state, and whether a copy of it is kept."""
        self._budget = WriteBudget()
        self._backlogs: set[AnyJob] = set()
        self._given_up: list[AnyJob] = []
        self._to_record: deque[AnyJob] = deque()
        self._to_report: deque[Journal] = deque()
        self._to_clean_up: deque[Journal] = deque()
        self._checked_path: Path | None = None
        self._is_served = False
        """Whether AutoPrimeNet served the folder when this thread last looked. `close` must not wait for a disk."""
        settings.listeners.append(self.wakeup.set)

    @property
    def has_budget(self) -> bool:
        """Whether there is room for a checkpoint that could also wait. One that is still being written uses it up."""
        return not self._unsaved and not self._budget.is_spent

    def write_backlog(self, job: AnyJob) -> None:
        self._backlogs.add(job)
        self.wakeup.set()

    def save(self, job: AnyJob, state: object) -> None:
        """A disk that falls behind skips the oldest checkpoints."""
        is_copied = self._settings.current.save_all_checkpoints
        backlog = min(_COPIES_BACKLOG_BYTES // residue_size(job.assignment.exponent), _COPIES_BACKLOG) * is_copied
        with self._lock:
            self._unsaved[job] = [*self._unsaved.get(job, []), (state, is_copied)][-max(backlog, 2) :]
        self.wakeup.set()

    def take_over(self, job: AnyJob) -> None:
        """Write the result of a job that has its outcome. Of one that is given up, write only what waits."""
        self._backlogs.discard(job)
        (self._given_up if job.computation.outcome is None else self._to_record).append(job)
        self.wakeup.set()

    def resume(self, journal: Journal) -> None:
        """Complete what an earlier process recorded."""
        self._to_report.append(journal)
        self.wakeup.set()

    def close(self, seconds: float) -> None:
        """Print each result that has not reached the results file, since the disk may never have it."""
        super().close(seconds)
        say, results_file = self._folder.notices.info, self._settings.current.results_path
        for record in [journal.record for journal in list(self._to_report) if journal.record.line]:
            say(f"This result is recorded, and the next start adds it to {results_file}:\n{record.line_with_key}")
        with self._lock:
            jobs = dict.fromkeys([*list(self._to_record), *self._unsaved])
        for job in jobs:
            outcome = job.computation.outcome
            if outcome is not None and (line := job.result_line(outcome)):
                line = with_key(self._fitted(Result(line), job.assignment, job).line, job.assignment.key)
                say(f"This result could not be written. Copy it, or start again from the last checkpoint:\n{line}")

    def unwritten(self) -> list[str]:
        """Name what would be lost if the process ended now."""
        with self._lock:
            checkpoints = [f"the checkpoint of M{job.assignment.exponent}" for job in self._unsaved]
        return checkpoints + [f"the result of M{job.assignment.exponent}" for job in list(self._to_record)]

    def _step(self) -> float:
        if self._write_from_memory() | self._advance_journals():
            return 0
        is_waiting = self._unsaved or self._to_record or self._to_report or self._to_clean_up
        return 60 if self._results_folder_exists() and not is_waiting else 0.25

    def _finish(self) -> None:
        retries, started = self._folder.retries, time.monotonic()
        retries.retry_now()
        while self._write_from_memory() or (
            self.unwritten() and retries.is_kept_waiting() and time.monotonic() - started < _OPEN_FILE_SECONDS
        ):
            if retries.is_kept_waiting():
                time.sleep(0.02)
                retries.retry_now()
        deadline = started + _HURRIED_SECONDS
        while not (self.is_hurried and time.monotonic() > deadline) and self._advance_journals():
            pass

    def _results_folder_exists(self) -> bool:
        """A slip in `ResultsFile` should show now, and not days later with the result."""
        path = self._folder.path / self._settings.current.results_path
        if path != self._checked_path and self._attempt("reach the results file's folder", path.parent.stat, path):
            self._checked_path = path
        return path == self._checked_path

    def _write_from_memory(self) -> bool:
        """Write each job's next checkpoint, and the next result's journal. Return whether anything was written."""
        with self._lock:
            jobs = list(self._unsaved)
        for job in list(self._backlogs):
            if job in self._backlogs:  # or else it has just been taken over
                self._backlogs.discard(job)
                with suppress(OSError):  # the next checkpoint tries again, and reports the fault
                    job.write_backlog()
        saved = [self._attempt(_checkpoint_purpose(job), partial(self._save_next, job)) for job in jobs]
        for job in [job for job in self._given_up if job not in self._unsaved]:
            self._given_up.remove(job)
            self.on_done(job.assignment.exponent, None)
        recorded = bool(self._to_record) and self._attempt("record a result", self._record_next)
        return recorded or any(saved)

    def _advance_journals(self) -> bool:
        results_file = self._folder.path / self._settings.current.results_path
        reported = bool(self._to_report) and self._attempt("write a result", self._report_next, results_file)
        if not reported:
            self._announce_waiting_primes()
        cleaned = bool(self._to_clean_up) and self._attempt("remove finished work", self._clean_up_next)
        return reported or cleaned

    def _save_next(self, job: AnyJob) -> None:
        with self._lock:
            if self.is_hurried or _checkpoint_purpose(job) in self._folder.retries:
                del self._unsaved[job][:-1]
            state, is_copied = oldest = self._unsaved[job][0]
        folder, settings = self._folder.path, self._settings.current
        with self._budget.counting(HERE / name for name in job.store.files):
            job.store.save(state, HERE / settings.save_folder if is_copied else None)
        job.checkpoint_time = time.time()
        settings.layout.progress.write(folder, job.progress_note(state))
        with self._lock:
            self._unsaved[job] = [other for other in self._unsaved[job] if other is not oldest]
            if not self._unsaved[job]:
                del self._unsaved[job]

    def _record_next(self) -> None:
        job, settings = self._to_record[0], self._settings.current
        # No checkpoint may be written after the result has removed the others.
        with suppress(*() if job.keeps_checkpoints(job.computation.outcome) else (OSError,)):
            while job in self._unsaved:
                self._save_next(job)
        with self._lock:
            self._unsaved.pop(job, None)
        self._folder.retries.forget(_checkpoint_purpose(job))
        self._is_served = ClientConfig.serving(self._folder.path) is not None
        work = self._as_assigned(job)
        result = self._fitted(job.result(job.computation.outcome), work, job)
        if self._is_served:
            result = prepare_mail(HERE, settings, job, result)
        record = Record.of(work, result, settings.results_path, job.work_path, settings.stop_after_factor > 0)
        journal = Journal(HERE, record, self._folder.notices)
        prime = primes.record(self._folder.path, with_key(result.line, work.key))  # before the journal
        journal.save()
        if record.line:
            self.on_result(record.line, job.computation.history.seconds, str(job.store.files[0]))
            if self._is_served and not will_be_sent(record.line):
                self._folder.notices.info(f"The result of M{work.exponent} is a trial, and is not sent to GIMPS.")
        if prime:
            self._folder.notices.info(prime.banner())
        self._to_report.append(journal)
        self._to_record.popleft()

    def _as_assigned(self, job: AnyJob) -> Assignment:
        """Work from the command line uses up the checkpoints of a line that asks for the same, so it takes its key."""
        if job.work_path is None and self._is_served:
            with suppress(OSError):
                listed = lines_asking_for(HERE / self._settings.current.work_path, job.assignment)
                return next((line for line in listed if line.key), job.assignment)
        return job.assignment

    def _fitted(self, result: Result, work: Assignment, job: AnyJob) -> Result:
        is_listed = job.work_path is not None or work.key is not None
        return outgoing.fitted(result, work, is_listed, self._settings.current.layout, self._is_served)

    def _report_next(self) -> None:
        journal = self._to_report[0]
        if journal.report(self._settings.current.results_path, partial(self._announce, journal)):
            self._to_clean_up.append(self._to_report.popleft())
        else:
            self.on_done(self._to_report.popleft().exponent, None)

    def _announce(self, journal: Journal) -> None:
        if not journal.is_announced:
            self._events.post_result(journal.record.line_with_key)
            journal.is_announced = True

    def _announce_waiting_primes(self) -> None:
        """Any other event waits until its result is in the results file."""
        for journal in list(self._to_report):
            if verdicts.sort_of_prime(fields_of(journal.record.line)):
                with suppress(OSError):  # the next step tries again
                    self._folder.check_present()
                    self._announce(journal)

    def _clean_up_next(self) -> None:
        self._to_clean_up[0].tidy()
        journal = self._to_clean_up.popleft()
        self.on_done(journal.exponent, journal.record)


def _checkpoint_purpose(job: AnyJob) -> str:
    """The name under which `Retries` knows this write."""
    return f"write the checkpoint of M{job.assignment.exponent}"
