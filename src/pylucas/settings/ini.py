"""Settings from CUDALucas.ini, at the start and on every reload. The file is never written."""

import errno
import math
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pylucas.base.errors import RunError, UsageError
from pylucas.base.notices import Notices
from pylucas.disk.text import BLANKS, MB, decode, lines, misnamed_hint, quote, read_limited
from pylucas.settings import ini_syntax
from pylucas.settings.file_roles import Clash, find_clash
from pylucas.settings.ini_syntax import ALL_CARDS, Line
from pylucas.settings.other_programs import recognise
from pylucas.settings.table import DEFAULT_INI, SETTINGS, Settings
from pylucas.settings.values import EVERY_CARD

MAX_INI = MB
MAX_LINES = 5000
SAVE_SECONDS = 3.0
"""An editor's save leaves the file empty or missing for less than this."""
_MAX_WARNINGS = 20
_MAX_JUNK_LINES = 8
"""More lines than this that look nothing like settings get one warning between them."""

_Values = dict[tuple[str, str], Any]
"""By the card of the section, and the name of the field in `Settings`."""


class IniFile:
    def __init__(self, path: Path, overrides: Mapping[str, Any], notices: Notices, folder: Path | None = None) -> None:
        """`overrides` are the flags' values by the names of `Settings`' fields. They beat the file.

        If `folder` is another program's, what it holds gives the defaults.
        """
        self.path = path
        self._folder = folder or Path()
        self._first_name = folder and folder.absolute()
        self.overrides = overrides
        self._notices = notices
        self._values: _Values = {(ALL_CARDS, "output_h_interval"): 15}  # CUDALucas's default when there is no ini
        self._data = b""
        self._said: set[object] = set()
        self._read_at = math.inf
        """When the file last had something in it, or infinity if the user need not be told that it has no more."""
        self._uuids: dict[str, str] = {}
        self._other = folder and recognise(folder, os.path.lexists(path), overrides.get("work_file"))

    @property
    def settings(self) -> Settings:
        """Those of the card that `-d` or `DeviceNumber` names."""
        return self._settings_of(self._values)

    def settings_for(self, card: str) -> Settings:
        """With this card's section, whichever card `DeviceNumber` names."""
        return self._settings_of(self._values, card)

    @property
    def settings_of_all_cards(self) -> list[Settings]:
        """Those of each card that has a section, and those of any card that has none."""
        return [*self._by_card(self._values).values(), self.settings_for(EVERY_CARD)]

    def _by_card(self, values: _Values) -> dict[str, Settings]:
        """Cards with a section come first, so that a clash which ours has by its own section is traced to that."""
        cards = sorted({ALL_CARDS, *(card for card, _ in values)}, reverse=True)
        return {card: self._settings_of(values, card) for card in cards}

    def _settings_of(self, values: _Values, card: str = "") -> Settings:
        given = self._given(values, card)
        defaults = self._other.defaults(given) if self._other else {}
        chosen = {**defaults, **given, **self.overrides}
        return Settings(**{field: self._relative(value) for field, value in chosen.items()})

    def _relative(self, value: Any) -> Any:
        """A full path into the folder becomes relative, so that it stays right if the folder is renamed."""
        if (
            self._first_name
            and isinstance(value, Path)
            and self._first_name in value.parents
            and ".." not in value.parts
        ):
            return value.relative_to(self._first_name)
        return value

    def _given(self, values: _Values, card: str = "") -> dict[str, Any]:
        """The file's values for a card, by default for ours. Its own beat those for all cards."""
        given = {field: value for (section, field), value in values.items() if section == ALL_CARDS}
        card = card or self.overrides.get("device_number") or given.get("device_number", Settings.device_number)
        for (section, field), value in reversed(values.items()):
            if section != ALL_CARDS and self._uuid(section) == self._uuid(card):
                given[field] = value
        return given

    def _uuid(self, card: str) -> str:
        """A card may be named by number here and by UUID there. One that is not found is known by its name alone."""
        from pylucas.device.cards import find_card  # only now, since `pylucas status` is to start at once

        with suppress(RunError, UsageError):
            self._uuids[card] = self._uuids.get(card) or find_card(card).uuid
        return self._uuids.get(card, card)

    def load(self) -> None:
        """The first read. It fails only for a file that cannot be read, or flags that give a file two roles."""
        try:
            self._read()
        except FileNotFoundError:
            cure = misnamed_hint(self.path) or "`pylucas init` writes one."
            if not self._other or self.path.name != DEFAULT_INI.name or misnamed_hint(self.path):
                self._notices.warn(f"{self.path} was not found, so the defaults are used. {cure}")
            self._say_what_is_new([])
        except OSError as error:
            may_pass = error.errno in (errno.EIO, errno.ENOTCONN, errno.ESTALE)
            raise (RunError if may_pass else UsageError)(f"{self.path} cannot be read. {error.strerror}.") from error
        if clash := self._clash(self._values):
            raise UsageError(f"{clash.cause}: give one of them another name.")
        if self._other:
            self._other.announce(self.settings, {*self._given(self._values), *self.overrides}, self._notices)

    def reload(self) -> None:
        """Never raises. A file that is missing, empty or unreadable changes no setting, as a failed save leaves it so.

        But a pause is ended by deleting its line, and that may have been the only one.
        """
        try:
            if not self._read() and time.monotonic() - self._read_at >= SAVE_SECONDS:
                self._data, self._read_at = b"", math.inf
                self._values = {key: value for key, value in self._values.items() if key[1] != "paused"}
                self._notices.warn(f"{self.path} is empty. The settings stay as they were, but Paused is now 0.")
        except FileNotFoundError:
            if self.settings.paused and time.monotonic() - self._read_at >= SAVE_SECONDS:
                self._data, self._read_at = b"", math.inf
                self._notices.warn(f"{self.path} has gone, so the settings stay as they are, Paused=1 among them.")
        except OSError as error:
            warning = f"{self.path} cannot be read, so the settings stay as they are. {error.strerror}."
            if warning not in self._said:
                self._notices.warn(warning)
            self._said.add(warning)
            self._data = b""

    def _read(self) -> bool:
        """Return whether the file has anything in it."""
        data = read_limited(self.path, MAX_INI)
        try:
            # A name in an 8-bit code page keeps its bytes, and UTF-16 with plain text appended stays readable.
            text = decode(data + b"\n" * (len(data) % 2), "surrogateescape")
        except UnicodeError:
            raise OSError(errno.EILSEQ, "It starts as UTF-16 and goes on as something else; save it as UTF-8") from None
        if not text.strip(BLANKS + "\r\n"):
            return False
        self._read_at = time.monotonic()
        if data == self._data:
            return True
        if len(texts := lines(text)) > MAX_LINES:
            raise OSError(errno.EFBIG, f"It has more than the limit of {MAX_LINES} lines")
        self._data = data
        parsed = list(ini_syntax.parse(texts))
        values, faulty = _interpret(parsed, last_good=self._values)
        if not parsed or any(line.setting for line in parsed):  # a file of nothing but junk changes nothing either
            self._values = self._without_clashes(values, parsed, faulty)
        self._say_what_is_new(faulty)
        return True

    def _clash(self, values: _Values) -> Clash | None:
        return find_clash(self._folder, self.path, self._by_card(values))

    def _without_clashes(self, values: _Values, parsed: list[Line], faulty: list[Line]) -> _Values:
        """Take back changes, one at a time, until no file has two roles. Their lines are added to `faulty`."""

        def is_changed(key: tuple[str, str]) -> bool:
            default = getattr(Settings, key[1], None) if key[0] == ALL_CARDS else None
            return values.get(key, default) != self._values.get(key, default)

        while clash := self._clash(values):
            sources = ((section, field) for card, field in clash.sources for section in (card, ALL_CARDS))
            suspects = (*sources, *(key for key in self._values | values if key[1] in ("layout", "work_file")))
            if (key := next(filter(is_changed, suspects), None)) is None:
                break
            values.pop(key, None)
            if key in self._values:
                values[key] = self._values[key]
            setting = next(setting for setting in SETTINGS if setting.field == key[1])
            given = (line for line in parsed if (line.card, line.setting) == (key[0], setting))
            faulty.append(replace(next(given, Line(0, setting.name, key[0], setting)), fault=clash.cause))
        return values

    def _say_what_is_new(self, faulty: list[Line]) -> None:
        """Leave out what was said of the file before this one, even if the lines have moved."""
        faulty = sorted({(line.card, line.text): line for line in faulty}.values(), key=lambda line: line.number)
        is_cluttered = sum(line.setting is None for line in faulty) > _MAX_JUNK_LINES
        named = [line for line in faulty if line.setting or not is_cluttered][:_MAX_WARNINGS]
        warnings: dict[object, str] = {(line.card, line.text): self._warning(line) for line in named}
        if rest := [line.number for line in faulty if line not in named]:
            warnings[None] = f"{self.path}: other lines from {rest[0]} to {rest[-1]} cannot be used, and are ignored."
        given = {*self._given(self._values), *self.overrides}
        idle = [setting.name for setting in SETTINGS if setting.field in given and not setting.has_effect]
        note = f"No effect in pylucas, which tunes itself: {', '.join(idle)}."
        said, self._said = self._said, {*warnings, note}
        for warning in (warning for subject, warning in warnings.items() if subject not in said):
            self._notices.warn(warning)
        if idle and note not in said:
            self._notices.info(note)

    def _warning(self, line: Line) -> str:
        setting, settings = line.setting, self._settings_of(self._values, line.card)
        outcome = f"Using {setting.name}={setting.show(settings)}." if setting else "The line is ignored."
        cause = line.fault if line.fault.endswith("?") else f"{line.fault}."
        place = f"line {line.number}" if line.number else "without the key"
        return f"{self.path}, {place}: {quote(line.text)}: {cause} {outcome}"


def _interpret(parsed: list[Line], last_good: _Values) -> tuple[_Values, list[Line]]:
    """Return the values, and the faulty lines. A key that has only such lines keeps its last good value."""
    values: _Values = {}
    used: dict[tuple[str, str], Line] = {}
    faulty = [line for line in parsed if line.fault]
    for line, setting in ((line, line.setting) for line in parsed if line.setting and not line.fault):
        key = line.card, setting.field
        try:
            if line.card != ALL_CARDS and setting.field == "device_number":
                raise ValueError("it chooses the card, so it must stand above the cards' sections")
            value = setting.parse(line.value)
            first = used.setdefault(key, line)
            if values.setdefault(key, value) != value:
                raise ValueError(f"{setting.name} is on lines {first.number} and {line.number}, and the first counts")
            if ini_syntax.is_list_cut_short(line, setting):  # the value still counts, as it does in CUDALucas
                raise ValueError(f"the sign after {line.value} starts a comment, and a list needs commas")
        except ValueError as error:
            faulty.append(replace(line, fault=str(error) if line.value or key in used else "there is no value"))
    spoilt = {(line.card, line.setting.field) for line in faulty if line.setting}
    for (card, field), line in used.items():  # until CUDALucas 2.05 brought PoliteValue, Polite was the interval
        interval = card, "polite_value"
        if field == "polite" and line.value.isdecimal() and int(line.value) > 1 and interval not in spoilt:
            values.setdefault(interval, int(line.value))
    return {key: value for key, value in last_good.items() if key in spoilt} | values, faulty
