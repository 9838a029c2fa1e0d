"""Where the queue's lines come from: the command line, or whichever work file the settings name."""

import errno
import math
import time
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from pylucas.base.errors import RunError, UsageError, explain
from pylucas.base.notices import Notices
from pylucas.base.worker import Wakeup
from pylucas.disk.text import misnamed_hint
from pylucas.disk.watching import Watcher
from pylucas.monitor import verdicts
from pylucas.monitor.skipped import other_layout_of_client
from pylucas.service.folder import Folder
from pylucas.service.ignored_work import IgnoredFiles, is_in_use
from pylucas.service.output.journal_format import Record
from pylucas.service.reload import LiveSettings
from pylucas.settings.table import Settings
from pylucas.work.finished_lines import line_after
from pylucas.work.inbox import Inbox, note_old_lines
from pylucas.work.kind import Assignment
from pylucas.work.kinds.table import parse_line
from pylucas.work.results import earlier_results, fields_of
from pylucas.work.work_file import WorkFile

RETRY_SECONDS = 10
"""How soon a line that could not be opened is tried again."""
_RETRIES_A_SECOND = 50
"""Where thousands of lines are refused, each waits longer."""
_LASTING_FAULTS = (errno.EFBIG, errno.EISDIR, errno.EACCES, errno.ENOTDIR, errno.ELOOP, errno.EINVAL)
_ABSENCE_SECONDS = 2
"""An editor that saves by renaming leaves no file for a moment."""


class Source:
    """Lines that are given once, as on the command line. It is an error if one cannot be done."""

    path: Path | None = None
    """The work file, as the settings give it."""
    is_whole = False
    """Whether `lines` is all that the work file holds: it was read, and nobody was in the middle of saving it."""

    def __init__(self, *lines: Assignment) -> None:
        self.lines: Collection[Assignment] = lines
        """A change makes a new collection."""
        self.refusals: dict[Assignment, str] = {}
        """Why each line that is passed over could not be done when it was last tried."""
        self.changed = Wakeup()

    def refresh(self, is_busy: bool) -> bool:
        """Bring `lines` up to date, and return whether no more are on their way."""
        return True

    def is_due(self, line: Assignment) -> bool:
        """False while a line that was refused waits to be tried again."""
        return True

    def as_now_listed(self, line: Assignment) -> Assignment | None:
        return line

    def place_of(self, line: Assignment) -> str | None:
        return None

    def note_finished(self, record: Record) -> None:
        self.lines = list(filter(None, map(record.line_after, self.lines)))

    def note_taken(self, line: Assignment, folder: Path) -> None:
        raise RunError(f"Another instance is already testing M{line.exponent} in {folder}.")

    def refuse(self, line: Assignment, reason: UsageError, seconds: float = 0) -> None:
        """The line is not due again for at least this long."""
        raise reason

    def end_search(self) -> None: ...

    def close(self) -> None: ...


def rest_of(line: Assignment, settings: Settings, notices: Notices) -> Assignment:
    """A command that was stopped after some of its results goes on from there. One that has them all is done again."""
    rest, findings = line, ""
    for result in map(fields_of, earlier_results(settings.results_path, line.exponent)):
        if rest.is_answered_by(result):
            if (left := parse_line(line_after(rest, result, settings.stop_after_factor > 0) or "")) is None:
                return line
            rest, findings = left, f"{findings}{verdicts.describe(result)}.\n"
    if rest != line:
        notices.info(
            f"{findings}{settings.results_path} has the first results of this work, which goes on as {rest.line}."
        )
    return rest


class FileSource(Source):
    """A line that cannot be done here is passed over, and tried again later or after a reload."""

    path: Path

    def __init__(self, folder: Folder, settings: LiveSettings, exit_when_idle: bool) -> None:
        super().__init__()
        self._folder = folder
        self._settings = settings
        self._exit_when_idle = exit_when_idle
        self._watcher = Watcher(self.changed.set)
        self._is_settling = self._is_moving = False
        self._retry_at: dict[Assignment, float] = {}
        self._named_as_taken: deque[int] = deque(maxlen=1000)
        self._ignored = IgnoredFiles(folder, settings)
        self._open_files()
        settings.listeners += [self._retry_at.clear, self.changed.set]

    def refresh(self, is_busy: bool) -> bool:
        with suppress(OSError):  # the attempts below report it
            self._folder.check_present()
        if self._names != self._wanted_names():
            self._close_files()
            self._open_files()
        file, attempt = self._file, self._folder.retries.attempt
        self._watcher.follow(file.path, file.add_path, *([self._inbox.path] if self._inbox else []))
        attempt("add new lines to the work file", file.merge, file.path)
        self._is_moving = False
        if self._inbox:
            attempt(f"move new lines from {self._inbox.path.name}", self._empty_inbox, self._inbox.path)
        is_read = attempt("read the work file", lambda: self._read(is_busy), file.path)
        if is_read and not self._is_absent:
            attempt(
                "make the work file readable for AutoPrimeNet", lambda: file.make_plain(self._folder.path), file.path
            )
        self._ignored.warn_of_work()
        self._set_lines(file.assignments if is_read and not self._is_absent else ())
        self.is_whole = is_read and not self._is_absent and not self._is_settling
        return is_read and not self._is_settling and not file.is_merging and not self._is_moving

    def is_due(self, line: Assignment) -> bool:
        return time.monotonic() >= self._retry_at.get(line, 0)

    def as_now_listed(self, line: Assignment) -> Assignment | None:
        """Another instance may have finished the line between our reading it and claiming it."""
        self._file.read()
        self._set_lines(self._file.assignments)
        return self._file.assignments.get(line, (0, None))[1]

    def place_of(self, line: Assignment) -> str:
        return self._file.place_of(line)

    def note_finished(self, record: Record) -> None:
        """The journal has taken its line out of the file."""

    def note_taken(self, line: Assignment, folder: Path) -> None:
        if line.exponent not in self._named_as_taken:
            self._named_as_taken.append(line.exponent)
            self._folder.notices.info(f"Another instance has M{line.exponent}, so its line is passed over.")

    def refuse(self, line: Assignment, reason: UsageError, seconds: float = 0) -> None:
        if self.refusals.get(line) != str(reason):
            self._file.warn_of_line(f"{self.place_of(line)}: {reason} The line is kept.")
        self.refusals[line] = str(reason)
        self._retry_at[line] = time.monotonic() + max(seconds, RETRY_SECONDS, len(self.refusals) / _RETRIES_A_SECOND)

    def end_search(self) -> None:
        self._file.sum_up_warnings()

    def close(self) -> None:
        self._watcher.close()
        self._close_files()

    def _wanted_names(self) -> tuple[Path, Path, Path | None]:
        """The folder, the work file in use, and any file whose new lines are moved there."""
        folder, settings = self._folder.path, self._settings.current
        return folder, settings.work_path, settings.inbox_in(folder)

    def _open_files(self) -> None:
        folder, self.path, inbox = self._names = self._wanted_names()
        warn = self._folder.notices.warn
        self._file = WorkFile(folder / self.path, warn)
        self._inbox = Inbox(inbox, warn) if inbox else None
        if self._inbox:
            with suppress(OSError):  # now, so that what the user appends after our first words counts as new
                note_old_lines(self._inbox.path)
        self._seen_at, self._is_absent, self._said_absent = -math.inf, False, False
        self._folder.notices.info(f"Work file: {self._file.path}")

    def _close_files(self) -> None:
        self._file.close()
        if self._inbox:
            self._inbox.close()

    def _empty_inbox(self) -> None:
        folder, settings = self._folder.path, self._settings.current
        if self._inbox and not is_in_use(folder, self._inbox.path) and not other_layout_of_client(folder, settings):
            self._is_moving = self._inbox.move_new_lines(self._file)

    def _read(self, is_busy: bool) -> None:
        try:
            self._file.read()
        except FileNotFoundError:
            self._folder.check_present()
            if self._names != self._wanted_names():  # the folder has just been renamed
                raise
            self._is_absent, self._is_settling = True, time.monotonic() - self._seen_at < _ABSENCE_SECONDS
            if not self._is_settling and not self._said_absent:
                self._said_absent = True
                cure = misnamed_hint(self._file.path) or "Create it, with lines like Test=86243."
                self._folder.notices.warn(f"There is no work file {self._file.path}. {cure}")
        except OSError as error:
            if self._exit_when_idle and not is_busy and error.errno in _LASTING_FAULTS:
                raise UsageError(f"Cannot read the work file: {explain(error)}.") from None
            raise
        else:
            self._seen_at, self._is_settling = time.monotonic(), self._file.is_settling
            self._is_absent = self._said_absent = False

    def _set_lines(self, lines: Collection[Assignment]) -> None:
        if lines is not self.lines:
            self.lines = lines
            for gone in [line for line in self.refusals if lines and line not in lines]:
                del self.refusals[gone]
                self._retry_at.pop(gone, None)
