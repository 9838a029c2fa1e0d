"""Reading the queue from the work file, with what `worktodo.add` brings."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pylucas import system
from pylucas.base.errors import BusyError
from pylucas.disk import atomic, rewrite
from pylucas.disk.gimps_lock import break_stale_lock, locked
from pylucas.disk.rewrite import MAX_WORK_FILE
from pylucas.disk.text import BLANKS, decode, encoding_of, lines, quote, read_limited, stamp_of
from pylucas.primenet.config import ClientConfig
from pylucas.work.kind import Assignment
from pylucas.work.kinds.table import meaning_of
from pylucas.work.plain_lines import length_notes, made_plain

SETTLE_SECONDS = 5.0
"""How long a last line without a newline must stay the same before it counts as whole."""
_COARSEST_FILE_TIME = 2.0
_MAX_WARNINGS = 100


class SettlingTimer:
    """Times how long something has stayed the same."""

    def __init__(self) -> None:
        self._value: object = None
        self._since = 0.0

    def has_settled(self, value: object) -> bool:
        if value != self._value:
            self._value, self._since = value, time.monotonic()
        return time.monotonic() - self._since >= SETTLE_SECONDS


class WorkFile:
    """Reads without the lock, so that a lock that lingers holds up no test. Each warning is given once."""

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self.path = path
        self.add_path = path.with_suffix(".add")
        self.assignments: dict[Assignment, tuple[int, Assignment]] = {}
        """Urgent ones first, without repeats, each with its line number and itself. Changes make a new dict."""
        self.is_merging = self.is_settling = False
        """More work may appear within seconds: from another file, from a save, or as a last line settles."""
        self._warn = warn
        self._warnings = 0
        self._lines: list[str] = []
        self._plain_lines = self._lines
        self._stamp: object = None
        self._reported: set[object] = set()
        self._last_line, self._addition = SettlingTimer(), SettlingTimer()

    def merge(self) -> None:
        """Append what `worktodo.add` and late writers have brought. Raises OSError, and loses nothing by it."""
        break_stale_lock(self.path)
        try:
            self.is_merging = self._adopt_addition()
            with suppress(FileNotFoundError, NotADirectoryError):  # the read will fail too
                rewrite.collect(self.path, self._warn, rewrite.GRACE_SECONDS)
        except OSError as error:
            self.is_merging = isinstance(error, BusyError)
            raise

    def read(self) -> None:
        """Raises OSError if the file cannot be read. It is quick while the file's size and times stay the same."""
        stamp = stamp_of(self.path)
        is_fresh = abs(time.time() - self.path.stat().st_mtime) < _COARSEST_FILE_TIME
        if stamp and stamp == self._stamp:
            return
        data = read_limited(self.path, MAX_WORK_FILE)
        all_lines = lines(decode(data))
        is_whole = self._is_whole(self.path, all_lines[-1], self._last_line)
        is_being_saved = not data and ((is_fresh and system.has_writer(self.path)) or stamp != stamp_of(self.path))
        self.is_settling = is_being_saved or not is_whole
        self._stamp = stamp if is_whole and not is_fresh else None
        if (whole_lines := all_lines if is_whole else all_lines[:-1]) != self._lines:
            self._parse(whole_lines, encoding_of(data))

    def end_last_line(self) -> bool:
        """Create the file if need be, and return whether it now ends in a whole line. The caller holds its lock."""
        if not os.path.lexists(self.path):
            atomic.append(self.path, b"")
        return self._end_last_line(self.path, self._last_line)

    def make_plain(self, folder: Path) -> None:
        """If AutoPrimeNet serves `folder`, leave the lines that were last read in its form. Raises OSError."""
        if self._lines is not self._plain_lines and not self.is_settling and ClientConfig.serving(folder):
            data = read_limited(self.path, MAX_WORK_FILE)
            if made_plain(data) != data or lines(decode(data))[-1]:
                with locked(self.path):
                    self.end_last_line()
                    rewrite.rewrite(self.path, made_plain)
            self._plain_lines = self._lines

    def place_of(self, assignment: Assignment) -> str:
        """Name the file, line and text of an assignment, as the latest read found it."""
        number, _ = self.assignments.get(assignment, (0, None))
        return self._place(number, assignment.line) if number else f"{self.path}, exponent {assignment.exponent}"

    def warn_of_line(self, warning: str) -> None:
        """Past a limit, warnings are only counted, until `sum_up_warnings`."""
        self._warnings += 1
        if self._warnings <= _MAX_WARNINGS:
            self._warn(warning)

    def sum_up_warnings(self) -> None:
        if self._warnings > _MAX_WARNINGS:
            self._warn(f"{self.path}: {self._warnings - _MAX_WARNINGS} more lines cannot be used, and are kept.")
        self._warnings = 0

    def close(self) -> None:
        """Tidy up before exit. Never raises."""
        with suppress(OSError):
            rewrite.collect(self.path, self._warn, grace=0)
        atomic.sweep(Path(os.path.realpath(self.path)).parent)

    def _is_whole(self, path: Path, last_line: str, timer: SettlingTimer) -> bool:
        has_settled = timer.has_settled(last_line)
        return not last_line.strip(BLANKS) or (has_settled and not system.has_writer(path))

    def _parse(self, new_lines: list[str], encoding: str) -> None:
        if meaning_of.cache_info().currsize > 2 * len(new_lines) + 100:  # most of the lines that it knows have gone
            meaning_of.cache_clear()
        assignments: dict[Assignment, tuple[int, Assignment]] = {}
        problems: dict[object, tuple[int, str, str]] = {}  # not by line number, which changes as work is finished
        handled, notes = {""}, length_notes(new_lines)
        for number, line in enumerate(new_lines, 1):
            if line in handled or (meaning := meaning_of(line)) is None:
                continue
            if isinstance(meaning, Assignment) and number - 1 in notes and not meaning.length:
                meaning = replace(meaning, length=notes[number - 1][1])
            if isinstance(meaning, str):
                is_mixed = encoding != "utf-8" and "=" not in line and not line.isascii()
                reason = "the file is UTF-16 and this line is not; save it all as UTF-8" if is_mixed else meaning
                problems[line] = (number, line, f"{reason}. The line is kept and skipped.")
                handled.add(line)
            elif (first := assignments.setdefault(meaning, (number, meaning))[0]) != number:
                reason = f"it repeats line {first}. The work is done once, and both lines then go."
                problems.setdefault(meaning, (number, line, reason))
                handled.add(line)
        self._lines = new_lines
        self.assignments = dict(sorted(assignments.items(), key=lambda item: not item[0].is_urgent))
        for number, line, reason in (problem for subject, problem in problems.items() if subject not in self._reported):
            self.warn_of_line(f"{self._place(number, line)}: {reason}")
        if any(new_lines):  # an editor empties the file for a moment as it saves
            self._reported = set(problems)

    def _place(self, number: int, line: str) -> str:
        return f"{self.path}, line {number}: {quote(line)}"

    def _adopt_addition(self) -> bool:
        """Return whether `worktodo.add` has to wait for its writer, or for the last line of either file to settle."""
        break_stale_lock(self.add_path)
        if self.add_path == self.path or not self.add_path.exists():
            self._addition.has_settled(None)
            return False
        with locked(self.path), locked(self.add_path), suppress(FileNotFoundError):  # another instance has taken it
            if system.has_writer(self.add_path) or not self._end_last_line(self.add_path, self._addition):
                return True
            if not self.end_last_line():
                return True
            rewrite.adopt(self.path, self.add_path)
        return False

    def _end_last_line(self, path: Path, timer: SettlingTimer) -> bool:
        """Give a last line that is whole its missing newline, and return whether it is whole."""
        data = read_limited(path, MAX_WORK_FILE)
        text = decode(data)
        if (is_whole := self._is_whole(path, last_line := lines(text)[-1], timer)) and last_line:
            padding = bytes(len(data) % len("\n".encode(encoding := encoding_of(data))))  # plain text after UTF-16
            atomic.append(path, padding + ("\r\n" if "\r\n" in text else "\n").encode(encoding))
        return is_whole


def listed_work(path: Path) -> list[Assignment]:
    """The usable lines in the order in which they are done, for a reader that only looks."""
    meanings = map(meaning_of, lines(decode(read_limited(path, MAX_WORK_FILE))))
    listed = dict.fromkeys(meaning for meaning in meanings if isinstance(meaning, Assignment))
    return sorted(listed, key=lambda line: not line.is_urgent)
