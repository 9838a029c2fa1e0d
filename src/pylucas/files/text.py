"""Text files as users save them, read so that they can be written back byte for byte."""

import errno
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import webencodings

MB = 2**20
MAX_LINE = 64 * 1024
BLANKS = " \t\f\v\0\x1a\x85\xa0\xad\u205f\u2060\u3000\ufeff" + "".join(
    map(chr, [*range(0x2000, 0x2010), *range(0x2028, 0x2030), *range(0x2066, 0x206A)])  # spaces and direction marks
)
"""With what pastes, joined files and power cuts leave at the ends of lines."""
COMMENT = re.compile(r"#|;|//|\\\\")
"""What starts a comment, in the ini and in the work file."""

_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\n|\r|\Z)")
_QUOTED_CHARACTERS = 120


@dataclass(frozen=True)
class Text:
    text: str
    encoding: str
    mark: bytes
    """The byte order mark."""
    odd_byte: bytes
    """What is left over when UTF-16 has been cut short, or had other text appended."""

    @classmethod
    def decode(cls, data: bytes) -> "Text":
        encoding = webencodings.decode(data[:3], "utf-8")[1].name
        mark = "\ufeff".encode(encoding)
        mark = mark if data.startswith(mark) else b""
        end = len(data) if encoding == "utf-8" else len(data) & ~1
        return cls(data[len(mark) : end].decode(encoding, _errors(encoding)), encoding, mark, data[end:])

    def encode(self, text: str) -> bytes:
        """The same file with another text."""
        return self.mark + text.encode(self.encoding, _errors(self.encoding)) + self.odd_byte

    @property
    def newline(self) -> str:
        return "\r\n" if "\r\n" in self.text else "\n"


def _errors(encoding: str) -> str:
    """The handler that lets every invalid sequence through and back."""
    return "surrogateescape" if encoding == "utf-8" else "surrogatepass"


def read_limited(path: Path, limit: int) -> bytes:
    """Return a file's content. Raises OSError, with EFBIG if it has over `limit` bytes."""
    if stat.S_ISFIFO(path.stat().st_mode):  # opening it would wait for ever
        raise OSError(errno.EINVAL, "It is a pipe, not a file", str(path))
    with path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise OSError(errno.EFBIG, f"It is larger than the limit of {limit // MB} MB", str(path))
    return data


def misnamed_hint(missing: Path) -> str | None:
    """A sentence on a file that was probably meant: Windows ignores letter case, and hides the .txt that it adds."""
    meant = (missing.name.lower(), f"{missing.name.lower()}.txt")
    with suppress(OSError):
        for other in sorted(missing.parent.iterdir()):
            if other != missing and other.name.lower() in meant:
                return f"If {other.name} is meant, rename it to {missing.name}."
    return None


def lines(text: str) -> Iterator[re.Match[str]]:
    """Group 1 of each is a line without its ending. Form feeds and Unicode separators do not end a line."""
    return (line for line in _LINE.finditer(text) if line[0])


def split_unterminated(text: str) -> tuple[str, str]:
    """Split off a last line that has no ending."""
    end = max(text.rfind("\n"), text.rfind("\r")) + 1
    return text[:end], text[end:]


def is_too_long(line: str) -> bool:
    return len(line) > MAX_LINE // 4 and len(line.encode(errors="replace")) > MAX_LINE


def quote(line: str) -> str:
    """A user's line for a message: short, and with nothing in it that a terminal would act on."""
    line = line.strip(BLANKS)
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line[:_QUOTED_CHARACTERS])
    return f'"{shown}{"..." if len(line) > _QUOTED_CHARACTERS else ""}"'
