"""Warning of work that lies in the folder, but not in the work file that is read."""

import time
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pylucas.disk.text import quote, stamp_of
from pylucas.monitor.skipped import ignored_files, ignored_lines
from pylucas.monitor.status import running_statuses
from pylucas.service.folder import Folder
from pylucas.service.reload import LiveSettings

OTHER_CARDS_START_SECONDS = 60
_LINES_NAMED = 5


class IgnoredFiles:
    """Each file gets one warning, when it first has work."""

    def __init__(self, folder: Folder, settings: LiveSettings) -> None:
        self._folder, self._settings = folder, settings
        self._warned: set[Path] = set()
        self._stamps: dict[Path, object] = {}
        self._first_seen: dict[Path, float] = {}

    def warn_of_work(self) -> None:
        folder, settings = self._folder.path, self._settings.current
        work_file = folder / settings.work_path
        for path in ignored_files(folder, settings, [work_file]):
            if path in self._warned:
                continue
            if self._stamps.get(path) != (stamp := stamp_of(path)) and not self._awaits_its_card(path):
                self._stamps[path] = stamp
                found = list(islice(ignored_lines(path, folder, settings, work_file), _LINES_NAMED + 1))
                if found and not is_in_use(folder, path):
                    self._warned.add(path)
                    named = ", ".join(quote(each.line) for each in found[:_LINES_NAMED])
                    more = " and more" if len(found) > _LINES_NAMED else ""
                    self._folder.notices.warn(f"{path} has work that is not started: {named}{more}. {found[0].reason}")

    def _awaits_its_card(self, path: Path) -> bool:
        """Whether the ini gives the file to another card, which may be starting just now."""
        if time.monotonic() - self._first_seen.setdefault(path, time.monotonic()) >= OTHER_CARDS_START_SECONDS:
            return False
        return any(self._folder.path / each.work_path == path for each in self._settings.of_all_cards)


def is_in_use(folder: Path, work_file: Path) -> bool:
    """Whether an instance that runs in the folder takes its work from this file."""
    with suppress(OSError):
        return any(status.work_file == str(work_file) for status in running_statuses(folder))
    return False
