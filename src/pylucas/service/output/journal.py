"""Applying a result exactly once: its line, its moves, the work line and then its deletions.

A small journal holds the result and how far the steps have come. Each step may be repeated, and whoever next
claims the exponent takes up the journal where a kill or a disk fault left it.

Some results let the exponent's next job start at once: that of an owed P-1, or of a level of trial factoring. That job
may even end before a lock lets the result be completed, so such a journal has the name of its step in its own.
"""

import hashlib
import os
import re
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from pylucas.base.errors import BusyError
from pylucas.base.notices import Notices
from pylucas.disk import atomic, text
from pylucas.disk.gimps_lock import break_stale_lock, locked
from pylucas.primenet.config import ClientConfig
from pylucas.primenet.layouts import clear_progress
from pylucas.service.output.journal_format import Record, decode, encode
from pylucas.settings.table import Settings
from pylucas.work import results
from pylucas.work.finished_lines import finish_lines, lines_asking_for
from pylucas.work.kind import Assignment, Result

REMOVED_SECONDS = 30
"""How long a line must stay out of the work file to count as removed. An editor's save or a move takes less."""
_NAME = re.compile(r"\.pylucas-finishing-([0-9]+)(?:-([-a-z0-9]+))?\.json")


class Journal:
    """The caller holds the exponent's claim. After an OSError, call the same method again."""

    def __init__(self, folder: Path, record: Record, notices: Notices) -> None:
        self.record = record
        self.exponent = record.assignment.exponent
        result = results.fields_of(record.line)
        self._step = record.assignment.step_name(result)
        self.early_result = result if self._step and result.get("status") == "NF" else None
        """See `Job.early_result`. The queue treats a journal as it does the job that it came from."""
        self.is_announced = record.is_reported
        """Whether the result's event has been posted. The writer sets it."""
        self._folder = folder
        self._notices = notices

    @classmethod
    def find_all(cls, folder: Path, exponent: int, notices: Notices) -> list["Journal"]:
        """Return what an earlier process left undone, in the order of the results."""
        names = filter(None, (_NAME.fullmatch(path.name) for path in folder.iterdir()))
        steps = sorted(name[2] for name in names if name[1] == str(exponent) and name[2])
        return list(filter(None, (cls.find(folder, exponent, notices, step) for step in [*steps, ""])))

    @classmethod
    def find(cls, folder: Path, exponent: int, notices: Notices, step: str = "") -> "Journal | None":
        """A damaged journal is set aside, so its work is done again."""
        path = _path(folder, exponent, step)
        try:
            record = decode(text.read_shared(path))
        except FileNotFoundError:
            folder.stat()  # a folder that has vanished is not a folder without a journal
            return None
        except ValueError:
            atomic.rename(path, aside := atomic.unused_name(folder / f"M{exponent}.finishing", "damaged"))
            notices.warn(
                f"{path} is damaged or from a later release, so its result is not used. It is now {aside.name}."
            )
            return None
        if not _can_go_on(folder, record):
            return None
        notices.info(f"Completing the result of M{exponent}, which an earlier run recorded.")
        journal = cls(folder, record, notices)
        if journal._step != step:  # it stays in the file in which it was found
            journal._step, journal.early_result = step, None
        return journal

    @classmethod
    def for_repeat(
        cls, folder: Path, work: Assignment, work_file: Path, settings: Settings, notices: Notices
    ) -> "Journal | None":
        """If the key already has a result of this exponent and kind, return a journal that only finishes the line."""
        results_file = settings.results_path
        if not (line := earlier_answer(folder / results_file, work)):
            return None
        place = f"{work_file}: {text.quote(work.line)}"
        notices.warn(f"{place} already has its result in {results_file}, so it is not done again.")
        keys = Counter(listed.key for listed in lines_asking_for(folder / work_file, work))
        record = Record.of(work, Result(line), results_file, work_file, settings.stop_after_factor > 0)
        return cls(folder, replace(record, stage="reported", keys_in_work_file=tuple(keys.items())), notices)

    def report(self, results_file: Path, on_append: Callable[[], None] = lambda: None) -> bool:
        """Append the result. Until its writing has begun, it follows a change of the results file.

        If a file that it names is damaged, drop the journal and return False: the job then goes on from its checkpoint.
        `on_append` is called before the journal counts the line as reported, so no kill skips that call.
        """
        if self.record.is_reported:
            return True
        path = self._folder / (results_file if self.record.stage == "decided" else self.record.results_file)
        with locked(path):
            if self.record.stage == "decided":
                if damaged := self._damaged_file():
                    self._notices.warn(f"{damaged} is damaged, so the end of its test is done again.")
                    atomic.delete(self._file)
                    return False
                self._begin_report(results_file, results.end_of_results(path))
            unfinished_lines = [record.line for record in _records(self._folder) if record.stage == "reporting"]
            if self.record.line:
                self._copy_for_client()
                results.append_once(path, self.record.line, self.record.results_offset, unfinished_lines)
                on_append()
        self.save(stage="reported")
        return True

    def tidy(self) -> None:
        """Do the steps after `report`."""
        if self.record.stage == "reported":
            self._move_files()
        record = self.record
        is_removed = record.stage == "removed" or self._finish_line()
        if record.stage != "line left":
            if is_removed:
                self.save(stage="removed")
            for path in record.deletions:
                atomic.delete(self._folder / path)
            clear_progress(self._folder, self.exponent)
        break_stale_lock(self._folder / record.results_file)
        if is_removed:
            atomic.delete(self._file)
        else:
            self.save(stage="line left")

    @property
    def assignment(self) -> Assignment:
        return self.record.assignment

    @property
    def _file(self) -> Path:
        return _path(self._folder, self.exponent, self._step)

    def _damaged_file(self) -> Path | None:
        """Return a file to be moved that no longer has the MD5 that the result gives."""
        for path, md5 in ((self._folder / source, md5) for source, _, md5 in self.record.moves if md5):
            try:
                with path.open("rb") as file:
                    if hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() != md5:
                        return path
            except FileNotFoundError:
                self._folder.stat()
                if self.record.stage == "decided":  # later, an earlier call has moved it
                    return path
        return None

    def _copy_for_client(self) -> None:
        """AutoPrimeNet reads only its own results file, and `Layout` or `ResultsFile` may name another.

        The copy comes first, so that `status` never tells the user to send a result that the client is about to get.
        """
        config = ClientConfig.serving(self._folder)
        theirs = [self._folder / path for path in config.results_files] if config else []
        is_read = os.path.realpath(self._folder / self.record.results_file) in map(os.path.realpath, theirs)
        if theirs and not is_read and results.will_be_sent(self.record.line):
            with locked(theirs[0]):
                results.append_once(theirs[0], self.record.line, 0, ())

    def _move_files(self) -> None:
        """A file that is found damaged only now is not published. All that it was made from is kept."""
        if damaged := self._damaged_file():
            self._notices.warn(
                f"{damaged} has been damaged since its result was written, and is not published. "
                f"The checkpoints of M{self.exponent} are kept: run its line again without the key to make it anew."
            )
            self.save(moves=(), deletions=())
        for source, target, _ in self.record.moves:
            atomic.move(self._folder / source, self._folder / target)

    def _begin_report(self, results_file: Path, offset: int) -> None:
        """Record where the result goes, and give it the key that its work line has by now."""
        work, listed, is_given_back = self.record.assignment, [], False
        if self.record.work_file is not None:
            with suppress(FileNotFoundError):
                listed = lines_asking_for(path := self._folder / self.record.work_file, work)
                is_given_back = not listed and self._is_key_given_back(path)
        keys = Counter(line.key for line in listed)
        work = listed[0] if listed and work.key not in keys else work
        line = results.with_key(self.record.line, None if is_given_back else work.key)
        place = {"results_file": results_file, "results_offset": offset}
        self.save(stage="reporting", work_line=work.line, line=line, keys_in_work_file=tuple(keys.items()), **place)

    def _is_key_given_back(self, work_file: Path) -> bool:
        """For work whose line has gone. AutoPrimeNet removes a line when it gives the key back.

        PrimeNet would refuse a result with that key, and the client would not try again without it.
        """
        key = self.record.assignment.key
        if not key or not ClientConfig.serving(self._folder) or key in text.decode(text.read_shared(work_file)).upper():
            return False
        if abs(time.time() - work_file.stat().st_mtime) < REMOVED_SECONDS:
            raise BusyError(f"the line of M{self.exponent} has just left {work_file.absolute()}, and may come back")
        return True

    def _finish_line(self) -> bool:
        """Return False if the work file is not there."""
        record = self.record
        if record.work_file is None:
            return True
        try:
            (self._folder / record.work_file).stat()
        except FileNotFoundError:
            return False
        path, keys = self._folder / record.work_file, dict(record.keys_in_work_file)
        for line in finish_lines(path, record.assignment, record.line, keys, record.stops_at_factor):
            self._notices.info(
                f"M{self.exponent} has a factor, so its test is needless and is dropped from {record.work_file}: "
                f"{text.quote(line.line)}."
            )
        return True

    def save(self, **changes: Any) -> None:
        """From the first call on, no kill loses the result. It needs no lock."""
        record = replace(self.record, **changes)
        atomic.write_atomically(self._file, encode(record))
        self.record = record


def earlier_answer(results_file: Path, work: Assignment) -> str | None:
    """Return a result with the line's key that makes its next job needless."""
    for line in results.earlier_results(results_file, work.exponent) if work.key else ():
        fields = results.fields_of(line)
        if str(fields.get("aid")).upper() == work.key and work.is_answered_by(fields):
            return line
    return None


def unfinished(folder: Path) -> list[int]:
    """The exponents whose journals have steps left that can be done now, oldest first."""
    records = sorted(_records(folder), key=lambda record: record.time)
    return [record.assignment.exponent for record in records if _can_go_on(folder, record)]


def _can_go_on(folder: Path, record: Record) -> bool:
    return record.stage != "line left" or (folder / (record.work_file or "")).exists()


def _records(folder: Path) -> list[Record]:
    records = []
    for path in folder.iterdir():
        if _NAME.fullmatch(path.name):
            with suppress(FileNotFoundError, ValueError):  # just finished, or left for `Journal.find` to report
                records.append(decode(text.read_shared(path)))
    return records


def _path(folder: Path, exponent: int, step: str) -> Path:
    return folder / f".pylucas-finishing-{exponent}{step and '-'}{step}.json"
