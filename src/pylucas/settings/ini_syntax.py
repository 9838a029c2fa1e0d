"""The lines of an ini file as sections, keys and values, before anything is made of the values."""

import difflib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from configobj import ConfigObj, ConfigObjError

from pylucas.disk.text import BLANKS, COMMENT, MAX_LINE, is_too_long
from pylucas.settings import values
from pylucas.settings.table import SETTINGS, Setting

ALL_CARDS = ""
_BY_NAME = {setting.name.lower(): setting for setting in SETTINGS}
_CARD_HEADER = re.compile(r"\W*(?:cards?|[cg]pu|device)[\s#:=_-]*((?:[0-9]|GPU-|MIG-|[0-9a-f]{8}-).*)", re.IGNORECASE)
_PATH_COMMENT = re.compile(rf"\s(?:{COMMENT.pattern})")
_QUOTED = re.compile("""(?:"([^"]*)"|'([^']*)'|\u201c([^\u201d]*)\u201d|\u2018([^\u2019]*)\u2019)""")
_PARSED_CHARACTERS = 200
"""configobj's patterns are slow on a long line. What follows these can only be more of the value."""


@dataclass(frozen=True, slots=True)
class Line:
    number: int
    text: str
    card: str = ALL_CARDS
    """The number or UUID in the `[card N]` above it."""
    setting: Setting | None = None
    """The one that it gives, or was probably meant to give."""
    value: str = ""
    fault: str = ""
    """Why it cannot be used, as a clause."""


def parse(texts: list[str]) -> Iterator[Line]:
    """Yield every line but blanks, comments and sound section headers. A header that names no card ends a card's."""
    card: str | None = ALL_CARDS
    for number, text in enumerate(texts, 1):
        if not (bare := text.strip(BLANKS)) or COMMENT.match(bare):
            continue
        config = _parse_alone(bare)
        header = _CARD_HEADER.match(config.sections[0] if config.sections else bare) if bare[0] == "[" else None
        if header:
            try:
                card = values.device(header[1])
            except ValueError as error:
                card = None
                yield Line(number, text, fault=f"the keys below it hold for no card, since {error}")
        elif config.sections:
            card = ALL_CARDS
        elif card is not None:
            yield _with_setting(Line(number, text, card), bare, config)


def is_list_cut_short(line: Line, setting: Setting) -> bool:
    """Whether a comment that follows no blank could be more of the value, as in `DeviceNumber=0;1`."""
    typed = _PATH_COMMENT.split(line.text.partition("=")[2].strip(BLANKS))[0].strip(BLANKS)
    with suppress(ValueError):
        return setting.syntax == "word" and setting.parse(COMMENT.sub(",", typed)) != setting.parse(line.value)
    return False


def _parse_alone(bare: str) -> ConfigObj:
    """Given a whole file, configobj would keep no line numbers, and would refuse a key or a header that comes twice."""
    source = re.sub(r"^(\[.*?\])\s*(;|//)", r"\1#", bare[:_PARSED_CHARACTERS])
    try:  # without `_inspec` it would cut names and commands at a `#`, and refuse their quotes
        return ConfigObj([source], list_values=False, interpolation=False, _inspec=True)
    except ConfigObjError as error:
        return error.config


def _with_setting(line: Line, bare: str, config: ConfigObj) -> Line:
    key = config.scalars[0] if config.scalars else re.split("[^A-Za-z0-9]", bare, maxsplit=1)[0]
    name = key.strip(BLANKS).lower()
    line = replace(line, setting=(setting := _BY_NAME.get(name)))
    if is_too_long(line.text):
        return replace(line, fault=f"the line is longer than the limit of {MAX_LINE // 1024} KB")
    if "\0" in bare:
        return replace(line, fault="it holds NUL bytes, as UTF-16 text does; save the whole file as UTF-8")
    if not config.scalars:
        lacks_sign = setting and "=" not in bare
        return replace(line, fault=f"there is no = after {key}" if lacks_sign else "it is not of the form Key=value")
    if setting is None:
        meant = next((_BY_NAME[close] for close in difflib.get_close_matches(name, _BY_NAME, 1, 0.7)), None)
        return replace(line, setting=meant, fault="unknown key" + (f"; did you mean {meant.name}?" if meant else ""))
    if setting.syntax == "verbatim":  # its blanks count too
        return replace(line, value=line.text.partition("=")[2])
    value = (config[key] + bare[_PARSED_CHARACTERS:]).strip(BLANKS)
    if (quoted := _QUOTED.match(value)) and not COMMENT.split(value[quoted.end() :], maxsplit=1)[0].strip(BLANKS):
        return replace(line, value=quoted[quoted.lastindex or 0])
    comment = (_PATH_COMMENT if setting.syntax == "path" else COMMENT).search(bare, bare.find("=") + 1)
    return replace(line, value=value.removesuffix(bare[comment.start() :].lstrip() if comment else "").strip(BLANKS))
