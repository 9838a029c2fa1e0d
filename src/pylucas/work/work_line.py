"""The grammar that all work lines share: `[B1=n,B2=n;]Keyword=field,field,...[,"known factors"] # comment`.

Every function raises ValueError, with the reason as a clause, for a line that cannot be used.
"""

import re
from dataclasses import dataclass

import gmpy2

from pylucas.disk.text import BLANKS, COMMENT, MAX_LINE, is_too_long, quote
from pylucas.engine.protocol import MIN_EXPONENT
from pylucas.settings import values

MAX_DETAIL = 999
"""Above this, a number cannot be a factoring depth or a flag."""
MISPLACED_QUOTES = "only the known factors, at the end of a PRP, P-1 or Factor line, go in quotes"
_RUN_TOGETHER = "two lines seem to have run together; put a line break between them"
_GAP = f"[{BLANKS}]*+"
_BOUND = re.compile(rf"(B[12]){_GAP}={_GAP}([0-9]+)", re.IGNORECASE)
_BOUNDS = re.compile(rf"{_GAP}((?:{_BOUND.pattern}{_GAP},?{_GAP}){{1,2}};)?", re.IGNORECASE)
_SECTION = re.compile(rf"[{BLANKS}]*\[[^\]=]*\]")
_NUMBER = re.compile(r"[+-]?[0-9]+(?:\.[0-9]+)?")
_GROUPED = re.compile(r"[0-9]{1,3}(,[0-9]{3})+(,.*)?|(.*,)?0[0-9]{2}(,.*)?")
"""Such as 57,885,161 or 1009,003."""
_BARE = re.compile(r"(?:(?:[0-9A-F]{32}|N/A)\s*,\s*)?[0-9][0-9,]*", re.IGNORECASE)
_KEY = re.compile(r"[0-9A-Fa-f]{32}")
_LENGTH = re.compile(r"(?:FFT2?=)?([0-9]{1,9}(?:\.[0-9]{1,9})?\s*[KM])", re.IGNORECASE)
_QUOTES = re.compile('["\u201c\u201d]')


@dataclass(frozen=True)
class Fields:
    line: str
    keyword: str
    """In lower case."""
    key: str | None
    length: int
    """In words; 0 if the line names none. The key and the length may stand anywhere among the numbers."""
    numbers: list[str]
    places: list[int]
    """For each number, how many commas of the fields stand before it."""
    quoted: str | None

    @property
    def bounds(self) -> dict[str, str]:
        """The digits of "B1" and "B2", as far as the prefix names them."""
        return dict(_BOUND.findall(_split_bounds(self.line)[0].upper()))

    def with_number(self, index: int, number: str) -> str:
        """Return the line with one of its numbers replaced, and all else as it was typed."""
        start = len(self.line) - len(_split_bounds(self.line)[1])
        start = before_comment(self.line).find("=", start) + 1 or start
        fields, place = self.line[start:].split(","), self.places[index]
        fields[place] = fields[place].replace(self.numbers[index], number, 1)
        return self.line[:start] + ",".join(fields)

    def mersenne_number(self, largest: int) -> tuple[int, list[str]]:
        """Read the numbers 1,2,p,-1, or p alone. Return p, at most `largest`, and the numbers that follow."""
        self.refuse_separators()
        if len(self.numbers) < 4 and self.numbers[0] == "1":
            raise ValueError("the number must be given as 1,2,exponent,-1, or as the exponent alone")
        if len(self.numbers) < 4 or not self._is_in_long_form:
            return read_exponent(self.numbers[0], largest), self.numbers[1:]
        k, b, n, c, *details = self.numbers
        if (k, b, c) != ("1", "2", "-1"):
            raise ValueError("it is not a Mersenne number: only 2^p - 1, written 1,2,p,-1, can be tested")
        return read_exponent(n, largest), details

    @property
    def _is_in_long_form(self) -> bool:
        """Whether the first four numbers are k,b,n,c of k b^n + c. No line that starts with p alone has over five."""
        k, b, _, c, *details = self.numbers
        return k == "1" or b == "2" or c == "1" or c[0] in "+-" or len(details) > 1

    def refuse_separators(self) -> None:
        if len(self.numbers) > 1 and _GROUPED.fullmatch(",".join(self.numbers)):
            raise ValueError("write each number without separators")

    def known_factors(self, exponent: int) -> tuple[int, ...]:
        factors, product = [], gmpy2.mpz(1)
        for padded in self.quoted.split(",") if self.quoted and self.quoted.strip(BLANKS) else ():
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


def before_comment(line: str) -> str:
    """The semicolon that ends a prefix of bounds starts no comment."""
    comment = COMMENT.search(line, len(line) - len(_split_bounds(line)[1]))
    return line[: comment.start()] if comment else line


def split_keyword(line: str) -> tuple[str, str] | None:
    """Return the keyword and the text of the fields; or None for a blank, a comment or a section header."""
    if is_too_long(line):
        raise ValueError(f"the line is longer than the limit of {MAX_LINE // 1024} KB")
    header = _SECTION.match(line)
    work = COMMENT.split(_split_bounds(line[header.end() :] if header else line)[1], maxsplit=1)[0].strip(BLANKS)
    if not work:
        return None
    if header:
        raise ValueError(_RUN_TOGETHER)
    if work[0] == work[-1] and work[0] in "\"'`":  # the echo of Windows's cmd keeps its quotes
        work = work[1:-1].strip(BLANKS)
    if "\0" in work:
        raise ValueError("it holds NUL bytes, as UTF-16 text does; save the whole file as UTF-8")
    keyword, equals, text = work.partition("=")
    if _BARE.fullmatch(work):  # an exponent alone, which is how other programs ask for a Lucas-Lehmer test
        return "Test", work
    if not equals:
        raise ValueError("it is not a work line, such as Test=86243")
    if keyword.rstrip(BLANKS).upper() in ("B1", "B2"):
        raise ValueError("bounds go in front of a line in plain digits, as in B1=1000000,B2=30000000;Pfactor=...")
    return keyword.rstrip(BLANKS), text


def split_fields(line: str, keyword: str, text: str) -> Fields:
    """Sort the fields of a line, given what `split_keyword` made of it."""
    text, *quoted = _QUOTES.split(text)
    between = [gap.strip(BLANKS) for gap in quoted[1::2]]  # PrMers gives each factor its own quotes
    if quoted and (len(quoted) % 2 or between != [","] * (len(between) - 1) + [""] or not text):
        raise ValueError(MISPLACED_QUOTES)
    keys, lengths, numbers, others = [], [], {}, []
    for place, padded in enumerate((text.rstrip(BLANKS).removesuffix(",") if quoted else text).split(",")):
        field = padded.strip(BLANKS)
        if len(field) == 32 and _KEY.fullmatch(field):  # before numbers, since a key may have no letter in it
            keys.append(field.upper())
        elif field.upper() == "N/A" or (field == "0" and place == 0):
            continue
        elif _NUMBER.fullmatch(field):
            numbers[place] = field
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
    key, factors = next(iter(keys), None), ",".join(quoted[::2]) if quoted else None
    return Fields(line, keyword.lower(), key, sum(lengths), list(numbers.values()), list(numbers), factors)


def read_exponent(number: str, largest: int) -> int:
    """`largest` is a power of two less one, and below 2^40."""
    if "." in number:
        raise ValueError("the exponent must be a whole number, without separators")
    exponent = int(max(-(2**40), min(float(number), 2**40)))  # exact within the limits, and takes any number of digits
    if exponent > largest:
        raise ValueError(f"the exponent is too large: the limit is 2^{largest.bit_length()} - 1 = {largest}")
    if exponent < MIN_EXPONENT:
        raise ValueError(f"the exponent {exponent} is too small: it must be at least {MIN_EXPONENT}")
    if not gmpy2.is_prime(exponent):
        factor = next(divisor for divisor in range(2, exponent) if exponent % divisor == 0)
        raise ValueError(f"{exponent} is not prime ({factor} x {exponent // factor})")
    return exponent


def _split_bounds(line: str) -> tuple[str, str]:
    start = _BOUNDS.match(line)
    assert start is not None
    return start[1] or "", line[start.end() :]
