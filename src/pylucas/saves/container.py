"""The format of pylucas's own state files: two lines of text, residues, and a checksum.

    pylucas <form> <version>
    <one JSON object, with "exponent" among its keys>
    <any number of residues, ceil(p / 8) little-endian bytes each><zlib's CRC-32 of all before it, little-endian>

Later versions keep the first line and the checksum, so that a newer file is never taken for a damaged one.
"""

import json
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import msgspec

from pylucas.base.errors import UsageError
from pylucas.residues import Residue, residue_size
from pylucas.residues.modular import is_reduced
from pylucas.residues.states import ErrorCounts, ErrorKind, History

PROGRAM, VERSION = "pylucas", 1
_LONGEST_LINE = 2**20
Count = Annotated[int, msgspec.Meta(ge=0)]
Header = TypeVar("Header", bound=msgspec.Struct)
"""A form's second line. The names of its fields are stored, so they never change."""


class WithHistory(msgspec.Struct, kw_only=True, omit_defaults=True):
    errors: dict[ErrorKind, Count]
    longer_than: Count
    length: Count
    seconds: Annotated[float, msgspec.Meta(ge=0, lt=1e10)]

    @classmethod
    def of(cls, history: History, *fields: Any, **named: Any) -> Self:
        errors = history.errors.by_name() | ({"repeatable": count} if (count := history.errors.repeatable) else {})
        named |= {"errors": errors, "longer_than": history.longer_than, "length": history.length}
        return cls(*fields, **named, seconds=history.seconds)

    @property
    def history(self) -> History:
        return History(msgspec.convert(self.errors, ErrorCounts), self.longer_than, self.length, self.seconds)


class DamagedError(Exception):
    """A file was read, and its content is of no use. The message completes "it ..."."""


def pack(form: str, exponent: int, header: msgspec.Struct, *residues: Residue, **identity: object) -> list[bytes]:
    """`identity` is what tells the file's assignment from others of the same exponent."""
    text = json.dumps({"exponent": exponent, **identity, **msgspec.to_builtins(header)})
    chunks = [f"{PROGRAM} {form} {VERSION}\n{text}\n".encode(), *residues]
    return [*chunks, _checksum(chunks)]


def _checksum(chunks: Sequence[bytes]) -> bytes:
    return reduce(lambda checksum, chunk: zlib.crc32(chunk, checksum), chunks, 0).to_bytes(4, "little")


@contextmanager
def unpacked(
    path: Path, form: str, exponent: int, header: type[Header], **identity: object
) -> Iterator[tuple[Header, list[Residue]]]:
    """Yield a file's header and residues. If the block finds too few or too many of those, that is damage too."""
    size = residue_size(exponent)
    with path.open("rb") as file:  # each residue is read into its own place: a copy would hold up the GPU's thread
        end = os.fstat(file.fileno()).st_size - 4
        first_line, second_line = file.readline(_LONGEST_LINE), file.readline(_LONGEST_LINE)
        residues = [file.read(min(size, end - start)) for start in range(file.tell(), end, size)]
        require(file.read() == _checksum([first_line, second_line, *residues]), "fails its checksum")
    try:
        program, found_form, version = first_line.decode().split()
        require((program, found_form) == (PROGRAM, form), "is another kind of file")
        if int(version) > VERSION:
            raise UsageError(f"{path} was written by a newer pylucas (format {version}). Upgrade, or move it away.")
        fields = json.loads(second_line)
        require(fields["exponent"] == exponent, f"belongs to M{fields['exponent']}")
        require(identity.items() <= fields.items(), "belongs to another assignment")
        require(all(len(residue) == size for residue in residues), "has the wrong length")
        require(all(is_reduced(residue, exponent) for residue in residues), "holds a residue that is out of range")
        yield msgspec.convert(fields, header), residues
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        raise DamagedError("has a malformed header") from error


def require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise DamagedError(otherwise)
