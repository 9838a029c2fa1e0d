"""The grammar of one line of the work file."""

import re

import gmpy2

from pylucas.files import values
from pylucas.files.assignment import Assignment, Kind, check_exponent
from pylucas.files.text import BLANKS, COMMENT, MAX_LINE, is_too_long, quote

_BOUNDS_PREFIX = re.compile(r"(B[12]=[0-9]+,?){1,2};", re.IGNORECASE)
_KINDS: dict[str, Kind] = {"test": "LL", "doublecheck": "LL", "prp": "PRP", "prpdc": "PRP", "cert": "Cert"}
_FOREIGN_KINDS = {"advancedtest", "ecm", "ecm2", "ecm2n", "factor", "pfactor", "pminus1", "pminus1n", "pplus1"}
_SECTION = re.compile(rf"[{BLANKS}]*\[[^\]=]*\]")
_NUMBER = re.compile(r"[+-]?[0-9]+(?:\.[0-9]+)?")
_GROUPED = re.compile(r"[0-9]{1,3}(,[0-9]{3})+(,.*)?|(.*,)?0[0-9]{2}(,.*)?")
"""Such as 57,885,161 or 1009,003."""
_KEY = re.compile(r"[0-9A-Fa-f]{32}")
_LENGTH = re.compile(r"(?:FFT2?=)?([0-9]{1,9}(?:\.[0-9]{1,9})?\s*[KM])", re.IGNORECASE)
_QUOTES = re.compile('["\u201c\u201d]')
_USUAL_LINE = re.compile(
    (
        r" (?:(Test|DoubleCheck)|PRP|PRPDC) = (?:(?:(?P<key>[0-9A-F]{32})|N/A|0) , )?"
        r"(?(1)(?P<ll>[1-9][0-9]{3,9})(?: , [0-9]{2}(?: , [01])?)?"
        r"|1 , 2 , (?P<prp>[0-9]{4,10}) , -1(?: , [0-9]{2} , (?P<saved>[0-9])(?: , 3 , 1)?)?)"
        r"(?: , (?P<length>[0-9]{1,9}[KM]))? (?:(?:#|;|//).{0,1000})?"
    ).replace(" ", r"[ \t]{0,99}+"),
    re.IGNORECASE | re.ASCII,
)
"""What AutoPrimeNet writes, however untidily retyped. A long queue is made of these, which this reads twice as fast."""
_RUN_TOGETHER = "two lines seem to have run together; put a line break between them"
_MAX_DETAIL = 999
"""Above this, a number cannot be a factoring depth or a flag."""


def split_comment(line: str) -> tuple[str, str]:
    """Return the work, without blanks or GpuOwl's `B1=...;` prefix, and the comment from its marker on."""
    line = line.lstrip(BLANKS)
    if prefix := _BOUNDS_PREFIX.match(line):
        line = line[prefix.end() :]
    start = comment.start() if (comment := COMMENT.search(line)) else len(line)
    return line[:start].strip(BLANKS), line[start:]


def parse_line(line: str) -> Assignment | None:
    """Return None for a blank, a comment or a section header. Raises ValueError with the reason for other non-work."""
    if not (usual := _USUAL_LINE.fullmatch(line)):
        return _parse_any_line(line)
    key, ll_exponent, prp_exponent, saved, length = usual.group("key", "ll", "prp", "saved", "length")
    check_exponent(exponent := int(ll_exponent or prp_exponent))
    return Assignment(
        "LL" if ll_exponent else "PRP",
        exponent,
        key and key.upper(),
        length=values.fft_length(length) if length else 0,
        wants_p_minus_1=saved not in (None, "0"),
    )


def _parse_any_line(line: str) -> Assignment | None:
    if is_too_long(line):
        raise ValueError(f"the line is longer than the limit of {MAX_LINE // 1024} KB")
    header = _SECTION.match(line)
    work = split_comment(line[header.end() :] if header else line)[0]
    if header and work:
        raise ValueError(_RUN_TOGETHER)
    if not work:
        return None
    if work[0] == work[-1] and work[0] in "\"'`":  # the echo of Windows's cmd keeps its quotes
        work = work[1:-1].strip(BLANKS)
    if "\0" in work:
        raise ValueError("it holds NUL bytes, as UTF-16 text does; save the whole file as UTF-8")
    name, equals, rest = work.partition("=")
    name = name.rstrip(BLANKS)
    kind = _KINDS.get(name.lower())
    if kind is None:
        raise ValueError(_why_not_ours(name, bool(equals)))
    rest, *quoted = _QUOTES.split(rest)
    if quoted and (kind != "PRP" or quoted[1:] != [""]):
        raise ValueError("only the known factors, at the end of a PRP line, go in quotes")
    key, length, numbers = _sort_fields(rest.rstrip(BLANKS).removesuffix(",") if quoted else rest)
    if kind == "LL":
        return Assignment(kind, _ll_exponent(numbers), key, length=length)
    exponent = _mersenne_exponent(numbers[:4])
    if kind == "Cert":
        return Assignment(kind, exponent, key, squarings=_squarings(numbers[4:]), length=length)
    factors = _known_factors(quoted[0], exponent) if quoted else ()
    if len(numbers) > 8 or any(float(number) > _MAX_DETAIL for number in numbers[4:]):
        raise ValueError("there are too many numbers, or too large a one; known factors go in quotes")
    residue_type = _residue_type(numbers[6:], bool(factors))
    saved = float(numbers[5]) if len(numbers) > 5 else 0
    return Assignment(kind, exponent, key, factors, residue_type, length=length, wants_p_minus_1=saved > 0)


def _why_not_ours(name: str, has_equals: bool) -> str:
    if not has_equals:
        return "it is not a work line, such as Test=86243"
    if name.lower() in _FOREIGN_KINDS:
        return f"the work type {name} is not supported"
    return f"unknown work type {quote(name)}; pylucas does Test, DoubleCheck, PRP, PRPDC and Cert"


def _sort_fields(text: str) -> tuple[str | None, int, list[str]]:
    """Return the key, the FFT length and the numbers in order. The first two may stand anywhere."""
    keys, lengths, numbers, others = [], [], [], []
    for position, padded in enumerate(text.split(",")):
        field = padded.strip(BLANKS)
        if len(field) == 32 and _KEY.fullmatch(field):  # before numbers, since a key may have no letter in it
            keys.append(field.upper())
        elif field.upper() == "N/A" or (field == "0" and position == 0):
            continue
        elif (field.isdigit() and field.isascii()) or _NUMBER.fullmatch(field):
            numbers.append(field)
        elif length := _LENGTH.fullmatch(field):
            lengths.append(values.fft_length(length[1]))
        else:
            others.append(field)
    if "=" in "".join(others):
        raise ValueError(_RUN_TOGETHER)
    if not numbers:
        shown = next((quote(field) for field in others if field), None)
        raise ValueError("there is no exponent" + (f": {shown} is not a number in plain digits" if shown else ""))
    if others and not others[0]:
        raise ValueError("a field is empty")
    if others:
        raise ValueError(f"{quote(others[0])} is not a number, a key of 32 hex digits or an FFT length such as 4096K")
    if len(keys) > 1 or len(lengths) > 1:
        raise ValueError(f"there is more than one {'key' if len(keys) > 1 else 'FFT length'}")
    return keys[0] if keys else None, lengths[0] if lengths else 0, numbers


def _ll_exponent(numbers: list[str]) -> int:
    """The largest number is the exponent, wherever it stands."""
    if len(numbers) > 1 and _GROUPED.fullmatch(",".join(numbers)):
        raise ValueError("write the exponent without separators")
    if len(numbers) > 3:
        raise ValueError("there are too many numbers; the form is Test=[key,]exponent[,bits,0 or 1]")
    *details, largest = sorted(numbers, key=float)
    exponent = _exponent(largest)
    if details and float(details[-1]) > _MAX_DETAIL:
        raise ValueError("there is more than one exponent; give each its own line")
    return exponent


def _exponent(number: str) -> int:
    if "." in number:
        raise ValueError("the exponent must be a whole number, without separators")
    exponent = int(max(-(2**40), min(float(number), 2**40)))  # exact within the limits, and takes any number of digits
    check_exponent(exponent)
    return exponent


def _mersenne_exponent(numbers: list[str]) -> int:
    if len(numbers) < 4:
        raise ValueError("the number must be given as 1,2,exponent,-1")
    k, b, n, c = numbers
    if (k, b, c) != ("1", "2", "-1"):
        raise ValueError("it is not a Mersenne number: only 2^p - 1, written 1,2,p,-1, can be tested")
    return _exponent(n)


def _squarings(numbers: list[str]) -> int:
    if len(numbers) != 1 or not re.fullmatch(r"[0-9]{1,10}", numbers[0]) or not 0 < int(numbers[0]) < 2**31:
        raise ValueError("a Cert line must end with its number of squarings, from 1 to 2^31 - 1")
    return int(numbers[0])


def _residue_type(numbers: list[str], has_factors: bool) -> int:
    """`numbers` are the optional base and residue type."""
    if numbers and numbers[0] != "3":
        raise ValueError("the PRP base must be 3")
    named = numbers[1] if len(numbers) == 2 else "5"
    if named not in ("1", "2", "3", "4", "5"):
        raise ValueError("the residue type must be from 1 to 5")
    if has_factors and named != "5":
        raise ValueError(f"residue type {named} cannot be computed with known factors; only type 5 can")
    return 1 if named == "5" and not has_factors else int(named)


def _known_factors(text: str, exponent: int) -> tuple[int, ...]:
    factors, product = [], gmpy2.mpz(1)
    for padded in text.split(",") if text.strip(BLANKS) else ():
        field = padded.strip(BLANKS)
        if not re.fullmatch(r"[0-9]+", field) or (factor := gmpy2.mpz(field)) < 2:
            raise ValueError(f"the known factor {quote(field)} is not a whole number above 1")
        if pow(2, exponent, factor) != 1:
            raise ValueError(f"the known factor {quote(field)} does not divide 2^{exponent} - 1")
        factors.append(int(factor))
        product *= factor
    if factors and pow(2, exponent, product) != 1:
        raise ValueError(f"the product of the known factors does not divide 2^{exponent} - 1; is one listed twice?")
    if product.bit_length() == exponent:
        raise ValueError("the known factors leave no cofactor to test")
    return tuple(factors)
