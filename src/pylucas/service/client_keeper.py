"""The thread that keeps AutoPrimeNet running in a folder that has joined GIMPS. The client is a process of its own."""

import math
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from pylucas import system
from pylucas.base.errors import RunError, UsageError, explain
from pylucas.base.notices import Notices
from pylucas.base.worker import Worker
from pylucas.disk.claims import claim, name_is_claimed
from pylucas.monitor.delivery import read_outbox
from pylucas.monitor.status import running_statuses
from pylucas.primenet import program, turns
from pylucas.primenet.config import ClientConfig
from pylucas.primenet.supply import options_for_cards
from pylucas.settings.table import Settings

IN_OWN_UNIT = "PYLUCAS_CLIENT_HAS_UNIT"
"""Our systemd units set this variable, since they have no network, and another unit runs the client for them."""
POLL_SECONDS = 0.5
LOOK_SECONDS = 5.0
"""How often the other processes and the instances are looked at."""
RESTART_SECONDS = 2.0
"""The wait after the client has failed. It doubles with each failure."""
IDLE_SECONDS = 15.0
"""How long a card is idle before the client is restarted to ask for work. It doubles while that brings none."""
_LONGEST_WAIT_SECONDS = 1800.0


class ClientKeeper(Worker):
    """Every instance in a folder has one, and whichever gets the claim runs the client."""

    def __init__(self, folder: Callable[[], Path], settings: Callable[[], Settings], notices: Notices) -> None:
        super().__init__()
        self._folder, self._settings, self._notices = folder, settings, notices
        self._once = notices.without_repeats()
        self._held = ExitStack()
        self._process: subprocess.Popen[bytes] | None = None
        self._client: program.Client | None = None
        self._started_at = self._looked_at = self._start_at = -math.inf
        self._idle_since: float | None = None
        self._restart_wait, self._idle_wait = RESTART_SECONDS, IDLE_SECONDS
        self._work_files: dict[Path, os.stat_result | None] = {}
        self._is_cancelled: Callable[[], bool] | None = None

    def close_after_sending(self, is_cancelled: Callable[[], bool]) -> None:
        """For a run that has finished its work: its last result would otherwise wait for the next start."""
        self._is_cancelled = is_cancelled
        self.close(24 * 3600)

    def _step(self) -> float:
        self._restore_access()
        try:
            if self._process is not None:
                self._watch(self._process)
            if self._process is None and time.monotonic() >= self._start_at:
                self._start()
        except (OSError, RunError, UsageError) as error:
            self._after_failure(f"{explain(error)}." if isinstance(error, OSError) else str(error))
        return POLL_SECONDS

    def _restore_access(self) -> None:
        """The client, ours or the user's, replaces the work file with one that only its own account can open."""
        with suppress(OSError, RunError, UsageError):
            path = self._folder() / self._settings().work_path
            self._work_files = {path: system.restore_access(path, self._work_files.get(path))}

    def _finish(self) -> None:
        self._stop()
        self._restore_access()
        if self._is_cancelled is None:
            return
        with suppress(OSError, RunError, UsageError):  # `status` shows what is still waiting
            self._send_last_results(self._is_cancelled)

    def _send_last_results(self, is_cancelled: Callable[[], bool]) -> None:
        """Another card that ends while we have the turn leaves its result to us, so we look again afterwards."""
        tried: set[str | Path] = set()
        while not is_cancelled():
            with self._held:
                if (client := self._take_turn()) is None:
                    return
                if unsent := self._unsent():
                    self._notices.info("AutoPrimeNet is sending the last results.")
                    client.run({"--upload-proofs": True}, is_cancelled)
            tried |= unsent
            if self._unsent() <= tried:
                return

    def _unsent(self) -> set[str | Path]:
        outbox = read_outbox(self._folder(), self._settings())
        return {*(result.line for result in outbox.having("waiting")), *outbox.proofs}

    def _wanted(self) -> program.Client | None:
        folder, path = self._folder(), self._settings().primenet_client
        if path is None or os.environ.get(IN_OWN_UNIT) or name_is_claimed(folder, turns.WANTED):
            return None
        return program.Client(path, folder)

    def _take_turn(self) -> program.Client | None:
        """Return the client if it is for this instance to run it now. The claim is then held until `_stop`."""
        if (client := self._wanted()) is None or (taken := claim(client.folder, turns.RUNNING)) is None:
            return None
        self._held.enter_context(taken.file)
        if others := turns.running_clients(client.folder, client.path):
            self._held.close()
            self._start_at = time.monotonic() + LOOK_SECONDS
            self._once.info(f"AutoPrimeNet runs already (process {others[0].pid}), and is left alone.")
            return None
        turns.clear_locks(client.folder)
        return client

    def _start(self) -> None:
        if (client := self._take_turn()) is None:
            return
        cards = len(running_statuses(client.folder))
        self._client, self._process = client, client.start(options_for_cards(client, cards))
        self._started_at = self._looked_at = time.monotonic()
        if self._restart_wait == RESTART_SECONDS:
            self._once.info(f"Started AutoPrimeNet. Its log is {ClientConfig(client.folder).log_path}.")

    def _watch(self, process: subprocess.Popen[bytes]) -> None:
        now, client = time.monotonic(), self._wanted()
        if process.poll() is not None:
            cause = program.last_words(self._folder())
            self._after_failure(f"It ended with status {process.returncode}{f', and said {cause}' if cause else ''}.")
        elif client is None or client != self._client:
            self._stop()
        elif now - self._looked_at >= LOOK_SECONDS:
            self._looked_at = now
            if now - self._started_at > _LONGEST_WAIT_SECONDS:
                self._restart_wait = RESTART_SECONDS
            if self._has_rival(client, process) or self._should_ask_for_work(client.folder):
                self._stop()

    def _has_rival(self, client: program.Client, process: subprocess.Popen[bytes]) -> bool:
        """Whether the user has started a client too. One that only runs a command is soon gone."""
        with suppress(psutil.Error):
            ours = psutil.Process(process.pid)
            # Our client can be a child of that process, and can start or end during the search.
            earlier = ours.children(recursive=True)
            found = turns.running_clients(client.folder, client.path)
            others = set(found) - {ours, *earlier, *ours.children(recursive=True)}
            return any(time.time() - other.create_time() > 2 * LOOK_SECONDS for other in others)
        return False

    def _should_ask_for_work(self, folder: Path) -> bool:
        """The client asks for work as it starts, and then only once an hour. A card must not stand idle that long."""
        if not any(status.state == "idle" for status in running_statuses(folder)):
            self._idle_since, self._idle_wait = None, IDLE_SECONDS
            return False
        now, config = time.monotonic(), ClientConfig(folder)
        self._idle_since = self._idle_since or now
        if config.is_leaving or now - max(self._idle_since, self._started_at) < self._idle_wait:
            return False
        with suppress(OSError):  # it may be in the middle of an exchange with the server
            if 0 <= time.time() - config.log_path.stat().st_mtime < IDLE_SECONDS:
                return False
        self._idle_wait = min(2 * self._idle_wait, 2 * _LONGEST_WAIT_SECONDS)
        return True

    def _after_failure(self, cause: str) -> None:
        has_run = self._process is not None
        self._stop()
        self._once.warn(f"AutoPrimeNet is not running, and will be started again. {cause}")
        self._start_at = time.monotonic() + self._restart_wait
        self._restart_wait = min(2 * self._restart_wait, _LONGEST_WAIT_SECONDS)
        with suppress(OSError), self._held:  # taking the turn clears its locks, on which our own results would wait
            if has_run:
                self._take_turn()

    def _stop(self) -> None:
        if self._process is not None:
            program.stop(self._process)
        self._process = None
        self._held.close()
