"""Text files as users save them: UTF-8, or what a byte order mark says, with any line endings."""

import codecs
import errno
import os
import re
import stat
from contextlib import suppress
from itertools import islice
from pathlib import Path

import webencodings

from pylucas import system

MB = 2**20
MAX_LINE = 64 * 1024
BLANKS = " \t\f\v\0\x1a\x85\xa0\xad\u205f\u2060\u3000\ufeff" + "".join(
    map(chr, [*range(0x2000, 0x2010), *range(0x2028, 0x2030), *range(0x2066, 0x206A)])  # spaces and direction marks
)
"""With what pastes, joined files and power cuts leave at the ends of lines."""
COMMENT = re.compile(r"#|;|//|\\\\")
"""What starts a comment, in the ini and in the work file."""

_QUOTED_CHARACTERS = 120
_PIECE_BYTES = 64 * 1024


def decode(data: bytes, errors: str = "replace") -> str:
    return str(webencodings.decode(data, "utf-8", errors)[0])


def encoding_of(data: bytes) -> str:
    return str(webencodings.decode(data[:3], "utf-8")[1].name)


def recode(data: bytes, like: bytes) -> bytes:
    """Return one file's text as it would stand within another. Text in an 8-bit code page keeps its bytes."""
    if encoding_of(data) == encoding_of(like) == "utf-8":
        return data.removeprefix(codecs.BOM_UTF8)
    return decode(data).encode(encoding_of(like))


def read_shared(path: Path) -> bytes:
    """Return the content of a file that another process may be renaming or deleting."""
    with system.open_shared(path) as file:
        return file.read()


def read_limited(path: Path, limit: int) -> bytes:
    """Return a file's content. Raises OSError, with EFBIG if it has over `limit` bytes."""
    if stat.S_ISFIFO(path.stat().st_mode):  # opening it would wait for ever
        raise OSError(errno.EINVAL, "It is a pipe, not a file", str(path))
    with system.open_shared(path) as file:  # Windows prepares all the room that a read asks for, however short the file
        data = b"".join(islice(iter(lambda: file.read(_PIECE_BYTES), b""), limit // _PIECE_BYTES + 1))
    if len(data) > limit:
        raise OSError(errno.EFBIG, f"It is larger than the limit of {limit // MB} MB", str(path))
    return data


def read_end(path: Path, size: int = MAX_LINE) -> tuple[int, bytes, str]:
    """Return the offset of a file's last `size` bytes, those bytes, and the file's encoding."""
    with system.open_shared(path) as file:
        encoding = encoding_of(file.read(3))
        return file.seek(max(file.seek(0, os.SEEK_END) - size, 0) & ~1), file.read(), encoding


def last_lines(path: Path, size: int = MAX_LINE) -> list[str]:
    """The whole lines in a file's last `size` bytes. A file that cannot be read has none."""
    with suppress(OSError):
        if path.is_file():
            start, data, encoding = read_end(path, size)
            return [line.strip("\ufeff") for line in lines(data.decode(encoding, "replace"))[bool(start) :]]
    return []


def stamp_of(path: Path) -> tuple[int, ...] | None:
    """Something that changes when the file does, except within the resolution of its times; None if it is not there."""
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def misnamed_hint(missing: Path) -> str | None:
    """A sentence on a file that was probably meant: Windows ignores letter case, and hides the .txt that it adds."""
    meant = (missing.name.lower(), f"{missing.name.lower()}.txt")
    with suppress(OSError):
        for other in sorted(missing.parent.iterdir()):
            if other != missing and other.name.lower() in meant:
                return f"If {other.name} is meant, rename it to {missing.name}."
    return None


def lines(text: str) -> list[str]:
    """The last is what follows the last line ending. Form feeds and Unicode separators do not end a line."""
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def raw_lines(data: bytes) -> list[bytes]:
    """The bytes of each of `lines`, with its ending."""
    endings = [ending.encode(encoding_of(data)) for ending in ("\r\n", "\r", "\n")]
    line = rb"(?:%b)*?(?:%b)" % (b"." * len(endings[-1]), b"|".join(endings))
    whole = re.findall(rb"(%b)|.+" % line, data, re.DOTALL)
    return [*filter(None, whole), data[sum(map(len, whole)) :]]


def split_unterminated(data: bytes) -> tuple[bytes, bytes]:
    """Split off a last line that has no ending. A byte order mark stays at the start."""
    mark = "\ufeff".encode(encoding_of(data))
    last = raw_lines(data)[-1].removeprefix(mark)
    return data[: len(data) - len(last)], last


def is_too_long(line: str) -> bool:
    return len(line) > MAX_LINE // 4 and len(line.encode(errors="replace")) > MAX_LINE


def quote(line: str) -> str:
    """A user's line for a message: short, and with nothing in it that a terminal would act on."""
    line = line.strip(BLANKS)
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line[:_QUOTED_CHARACTERS])
    return f'"{shown}{"..." if len(line) > _QUOTED_CHARACTERS else ""}"'
