"""`LogFile`: the thread that keeps a copy of the screen's lines.

The file is opened anew for each write, so several instances can share it, and a user may move or delete it.
"""

from collections import deque
from functools import partial
from pathlib import Path

from pylucas.base.worker import Worker
from pylucas.disk import atomic, logs
from pylucas.service.folder import Folder
from pylucas.service.reload import LiveSettings

_LINES_PER_WRITE = 200
_POLL_SECONDS = 0.5
_WRITING = "write the log file"


class LogFile(Worker):
    def __init__(self, transcript: deque[tuple[float, str]], folder: Folder, settings: LiveSettings) -> None:
        """`transcript` is the console's. It goes back to the start, so the log has the warnings about the ini too."""
        super().__init__()
        self._transcript = transcript
        self._folder = folder
        self._settings = settings
        self._unwritten = b""

    def _step(self) -> float:
        while self._unwritten or self._transcript:
            count = 0 if self._unwritten else min(len(self._transcript), _LINES_PER_WRITE)
            lines = [self._transcript.popleft() for _ in range(count)]
            if (name := self._settings.current.log_file) is None:
                self._unwritten = b""
                self._folder.retries.forget(_WRITING)
                continue
            self._unwritten += b"".join(logs.stamped(moment, line) for moment, line in lines)
            path = self._folder.path / name
            self._folder.disregard(path)
            is_inside = path.is_relative_to(self._folder.path)
            if not self._folder.retries.attempt(_WRITING, partial(self._write, path), path, needs_folder=is_inside):
                break
        return _POLL_SECONDS

    def _finish(self) -> None:
        self._folder.retries.retry_now()
        self._step()

    def _write(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)  # not its parents, which would hide a mount that has vanished
        rotate = partial(logs.rotate_if_full, path, self._unwritten)
        self._folder.retries.attempt("rotate the log file", rotate, path, needs_folder=False)
        atomic.append(path, self._unwritten, sync=False)
        self._unwritten = b""
