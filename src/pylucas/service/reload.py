"""The settings in force, and the thread that reloads the ini. Flags override the ini, and keystrokes override both."""

import threading
import time
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any

from pylucas import system
from pylucas.base.notices import Notices
from pylucas.base.worker import Worker
from pylucas.disk.text import stamp_of
from pylucas.disk.watching import Watcher
from pylucas.settings.ini import IniFile
from pylucas.settings.table import Settings, describe_changes

_POLL_SECONDS = 1.0
_QUIET_SECONDS = 0.2
_LONGEST_CHANGE_SECONDS = 1.0
_SLOWEST_SAVE_SECONDS = 5.0
"""A save over a slow link keeps the file open between its pieces."""


class LiveSettings(Worker):
    def __init__(self, ini: IniFile, notices: Notices) -> None:
        super().__init__()
        self.path = ini.path
        self.listeners: list[Callable[[], None]] = []
        """Called after each reload, and when another card's settings come into force."""
        self.reloads_asked = 0
        self.reloads_done = 0
        self._notices = notices
        self._watcher = Watcher(self.wakeup.set)
        self._pressed: dict[str, Any] = {}
        self._lock = threading.Lock()
        self._is_asked = threading.Event()
        self._stamp = stamp_of(self.path)
        self._ini = ini
        ini.load()
        self._applied = copy(ini)
        """The ini as of the last reload. Other threads use this, and so never see a reload that is half done."""
        self._card = ""
        self._loaded = ini.settings
        self.current: Settings = self._loaded
        """With the section of the card that is in use."""
        self.wanted: Settings = self._loaded
        """With the section of the card that `DeviceNumber` names, which may turn out not to work."""

    @property
    def of_all_cards(self) -> list[Settings]:
        return self._applied.settings_of_all_cards

    def ask_reload(self) -> None:
        self.reloads_asked += 1
        self._is_asked.set()
        self.wakeup.set()

    def is_chosen(self, field: str) -> bool:
        """Whether a flag, a keystroke or the ini sets this. A default does not count, as the shipped ini lists all."""
        is_default = getattr(self.current, field) == getattr(Settings, field)
        return field in self._ini.overrides or field in self._pressed or not is_default

    def press(self, changes: Mapping[str, object]) -> None:
        """Apply the changes of a keystroke. Each holds until the same setting is changed in the ini."""
        with self._lock:
            self._pressed.update(changes)
            self.current = replace(self._loaded, **self._pressed)

    def use_card(self, card: str) -> None:
        """Put this card's section of the ini in force."""
        with self._lock:
            self._card = card
            changes = self._apply()
        if changes:
            self._notices.info(f"Using the settings for card {card}: {', '.join(changes)}.")
            for listener in self.listeners:
                listener()

    def _step(self) -> float:
        self._watcher.follow(self.path)
        self._wait_for_end_of_save()
        self._is_asked.clear()
        asked = self.reloads_asked
        self._ini.reload()
        with self._lock:
            self._applied = copy(self._ini)
            changes = self._apply()
        if changes or asked != self.reloads_done:
            self._notices.info(f"Reloaded {self.path}: {', '.join(changes) or 'nothing changed'}.")
            self.reloads_done = asked
            for listener in self.listeners:
                listener()
        return _POLL_SECONDS

    def _finish(self) -> None:
        self._watcher.close()

    def _apply(self) -> list[str]:
        """Put the ini's settings in force, and return a phrase for each change. The caller holds the lock."""
        loaded, self.wanted = self._applied.settings_for(self._card), self._applied.settings
        before, old = self.current, self._loaded
        pressed = self._pressed.items()
        self._pressed = {name: value for name, value in pressed if getattr(loaded, name) == getattr(old, name)}
        self._loaded, self.current = loaded, replace(loaded, **self._pressed)
        return describe_changes(before, self.current)

    def _wait_for_end_of_save(self) -> None:
        """Wait until the ini stops changing. If it were read half saved, the missing settings would be reset."""
        started, has_changed = time.monotonic(), False
        while not self._closing:
            before, self._stamp = self._stamp, stamp_of(self.path)
            has_changed |= self._stamp != before
            if has_changed and system.has_writer(self.path):
                longest_wait = _SLOWEST_SAVE_SECONDS
            else:
                longest_wait = _LONGEST_CHANGE_SECONDS if self._stamp != before else 0
            if time.monotonic() - started >= longest_wait or self._is_asked.wait(_QUIET_SECONDS):
                return
