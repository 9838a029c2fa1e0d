"""The bytes of CUDALucas's checkpoints since 2.05: the shifted residue in 32-bit words, and a trailer of ten more."""

import os
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path

from pylucas.base.errors import UsageError
from pylucas.engine.lengths import K
from pylucas.residues import modular, residue_size, to_residue
from pylucas.residues.states import History, Iterate, LucasState
from pylucas.saves.container import PROGRAM, DamagedError, require

TRAILER = struct.Struct("<10I")
"""p, length, next iteration, shift, time, two words for CUDALucas's ETA, one unused, 0, checksum."""
TICK_SECONDS = 32768 / 1e6
REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
PIECE = 2**18
"""`translate` holds the GIL, and the thread that feeds the GPU must not wait long for it."""


def checksum(chunks: Iterable[bytes]) -> int:
    """The CRC with polynomial 0x04C11DB7, top bit first, from 0. It is the mirror image of zlib's."""
    mirrored = 0xFFFFFFFF
    for chunk in chunks:
        for start in range(0, len(chunk), PIECE):
            mirrored = zlib.crc32(chunk[start : start + PIECE].translate(REVERSED_BITS), mirrored)
    return int(f"{mirrored ^ 0xFFFFFFFF:032b}"[::-1], 2)


def data_size(exponent: int) -> int:
    return 4 * -(-exponent // 32)


def encode(exponent: int, iterate: Iterate, history: History) -> list[bytes]:
    length = max(-(-history.length // K), 1) * K
    ticks = min(round(history.seconds * 1e6) // 32768, 2**32 - 1)
    trailer = TRAILER.pack(exponent, length, iterate.iteration + 1, iterate.shift, ticks, 0, 0, 0, 0, 0)
    chunks = [iterate.residue, bytes(data_size(exponent) - len(iterate.residue)), trailer[:-4]]
    return [*chunks, checksum(chunks).to_bytes(4, "little")]


def read(path: Path, exponent: int) -> LucasState | None:
    """Raise `DamagedError`, or `UsageError` for an older or a foreign format. Extra bytes are ignored.

    Return None for the copy of a probable prime's save that stands in this place for AutoPrimeNet's mail.
    """
    with path.open("rb") as file:
        data, trailer = file.read(data_size(exponent)), file.read(TRAILER.size)
        if len(trailer) == TRAILER.size and checksum([data, trailer[:-4]]).to_bytes(4, "little") == trailer[-4:]:
            return _decode(path, data, trailer, exponent)
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - TRAILER.size, 0))
        named = int.from_bytes(file.read(4), "little")
    if data.startswith(f"{PROGRAM} ".encode()):
        return None
    if _is_older_format(data, size, exponent):
        raise UsageError(
            f"{path} is a checkpoint of a CUDALucas from before 2.05, which pylucas cannot read. It is left as it is: "
            "finish the test with that program, or move the file away to start over."
        )
    require(named in (0, exponent) or data_size(named) + TRAILER.size != size, f"belongs to M{named}")
    raise DamagedError("is cut short" if len(trailer) < TRAILER.size else "fails its checksum")


def _is_older_format(data: bytes, size: int, exponent: int) -> bool:
    """Those begin with p, the length and the iteration. The length's worth of doubles follows, and perhaps a time."""
    named, length = int.from_bytes(data[:4], "little"), int.from_bytes(data[4:8], "little")
    return named == exponent and length > 0 and 0 <= size - (12 + 8 * length) <= 64


def _decode(path: Path, data: bytes, trailer: bytes, exponent: int) -> LucasState:
    named, length, following, shift, ticks, *_, magic, _ = TRAILER.unpack(trailer)
    require(named == exponent, f"belongs to M{named}" if named else "has been zeroed")
    if magic:
        raise UsageError(
            f"{path} is another program's checkpoint. It is left as it is: move it away to start the test."
        )
    require(1 <= following < exponent and shift < exponent, "has an iteration or a shift that is out of range")
    require(modular.to_integer(data[-4:]) >> exponent % 32 == 0, "holds a residue that is out of range")
    residue = data[: residue_size(exponent)]
    if not modular.is_reduced(residue, exponent):
        residue = bytes(len(residue))  # M itself
    iterate = Iterate(following - 1, residue, shift)
    require(not modular.is_illegal(iterate, exponent), "holds an illegal residue (0, 2 or -2)")
    require(iterate.iteration > 0 or residue == to_residue(4 << shift, exponent), "does not start from 4")
    return LucasState(iterate, History(length=length, seconds=ticks * TICK_SECONDS))
