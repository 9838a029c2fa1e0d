"""Keeping the work file in the one form that AutoPrimeNet reads, in a folder that it serves.

The client takes a line with an FFT length, a comment or any other liberty for no work at all. It then reports no
progress for it, and fetches more. So such a line is rewritten, and what it had besides goes in comments above it.
"""

import re
from collections.abc import Sequence
from contextlib import suppress

from pylucas.disk.text import BLANKS, decode, encoding_of, lines, raw_lines
from pylucas.engine.lengths import K
from pylucas.settings import values
from pylucas.work.kind import Assignment
from pylucas.work.kinds.table import meaning_of
from pylucas.work.known_primes import is_trial
from pylucas.work.work_line import Fields, before_comment, split_fields, split_keyword

_LENGTH_NOTE = re.compile(r"# FFT length for M([0-9]{1,10}): *(\S+) *")
_LUCAS_KEYWORDS = {"test": "Test", "doublecheck": "DoubleCheck", "advancedtest": "DoubleCheck"}
_NO_KEY = re.compile(r"\bN/A\b|^\s*0\s*,", re.IGNORECASE)
"""The client asks PrimeNet for a key only if a line has neither one nor this in its place."""


def length_notes(all_lines: Sequence[str]) -> dict[int, tuple[int, int]]:
    """By the index of a work line, the index and the length of its note. A note is for its exponent's next line."""
    found = {}
    pending: dict[int, tuple[int, int]] = {}
    for index, line in enumerate(all_lines):
        if note := _LENGTH_NOTE.fullmatch(line):
            with suppress(ValueError):
                pending[int(note[1])] = index, values.fft_length(note[2])
        elif pending and isinstance(work := meaning_of(line), Assignment) and work.exponent in pending:
            found[index] = pending.pop(work.exponent)
    return found


def made_plain(data: bytes) -> bytes:
    """Return a work file with each whole line in the plain form.

    The client crashes on anything but UTF-8, so a byte of an 8-bit code page is spelled out, as in `caf\\xe9`.
    """
    if garbled_lines(data):
        return data
    *whole, last = (raw.decode() for raw in raw_lines(decode(data, "backslashreplace").encode()))
    all_lines = [line.rstrip("\r\n") for line in whole]
    notes = length_notes(all_lines)
    for index, line in enumerate(all_lines):
        if isinstance(work := meaning_of(line), Assignment):
            ending = whole[index][len(line) :]
            whole[index] = "".join(each + ending for each in _replacement(work))
            if work.length and index in notes:
                whole[notes[index][0]] = ""
    return "".join([*whole, last]).encode()


def garbled_lines(data: bytes) -> list[int]:
    """Return the numbers of the lines that may be plain text appended to UTF-16. Only the bytes tell what was typed."""
    texts = lines(decode(data)) if encoding_of(data) != "utf-8" else []
    return [n for n, text in enumerate(texts, 1) if not text.isascii() and isinstance(meaning_of(text), str)]


def _replacement(work: Assignment) -> list[str]:
    plain = _plain_line(work)
    if plain == work.line or meaning_of(plain) != work:
        return [work.line]
    comment = work.line[len(before_comment(work.line)) :].rstrip(BLANKS)
    length = f"{work.length // K}K" if work.length % K == 0 else work.length
    note = f"# FFT length for M{work.exponent}: {length}" if work.length else ""
    return list(filter(None, [comment, note, plain]))


def _plain_line(work: Assignment) -> str:
    parts = split_keyword(work.line)
    assert parts is not None
    fields = split_fields(work.line, *parts)
    keyword = _LUCAS_KEYWORDS.get(fields.keyword) or next(k for k in work.keywords if k.lower() == fields.keyword)
    key = work.key or ("N/A" if is_trial(work.exponent, work.key) or _NO_KEY.search(parts[1]) else None)
    factors = re.sub(r"[^0-9,]", "", fields.quoted or "")
    bounds = ",".join(f"{name}={digits}" for name, digits in sorted(fields.bounds.items()))
    items = [key, *_numbers(fields, work.exponent), factors and f'"{factors}"']
    return f"{bounds and bounds + ';'}{keyword}={','.join(filter(None, items))}"


def _numbers(fields: Fields, exponent: int) -> list[str]:
    """The client wants the numbers after the exponent in pairs."""
    place = next((index for index, number in enumerate(fields.numbers) if float(number) == exponent), 0)
    is_written_out = place == 2 and fields.numbers[3:4] == ["-1"]
    details = fields.numbers[4:] if is_written_out else fields.numbers[:place] + fields.numbers[place + 1 :]
    details[:1] = [depth.partition(".")[0] or "0" for depth in details[:1]]
    if fields.keyword in _LUCAS_KEYWORDS:
        return [str(exponent), *(number.partition(".")[0] for number in details), *["1"] * (len(details) == 1)]
    if fields.keyword == "pfactor":
        details += ["0", "1"][len(details) :]
    if fields.keyword == "factor":
        return [str(exponent), *details]
    if fields.keyword in ("prp", "prpdc") and len(details) % 2:
        details = [*details, "0"] if len(details) == 1 else details[:2]  # the third is the base, which is always 3
    return ["1", "2", str(exponent), "-1", *details]
