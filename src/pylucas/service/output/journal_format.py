"""The record of a result that is being finished, and its file `.pylucas-finishing-<p>.json`."""

import json
import time
import zlib
from collections import Counter
from pathlib import Path
from typing import Any, Literal

import gmpy2
import msgspec

from pylucas.work.finished_lines import line_after
from pylucas.work.kind import Assignment, Move, Result
from pylucas.work.kinds.table import parse_line
from pylucas.work.results import fields_of, with_key


class Record(msgspec.Struct, frozen=True, tag_field="version", tag=2):
    """The fields have the names that they have in the file. Paths are relative to the folder, which may move."""

    work_line: str
    line: str
    """`line`, `moves` and `deletions` are those of the `Result`."""
    moves: tuple[Move, ...]
    deletions: tuple[Path, ...]
    results_file: Path
    work_file: Path | None
    time: float = msgspec.field(default_factory=time.time)
    stage: Literal["decided", "reporting", "reported", "removed", "line left"] = "decided"
    """In order. The last is for a work file that had vanished: all is done but for the line, should the file return."""
    results_offset: int = 0
    keys_in_work_file: tuple[tuple[str | None, int], ...] = ()
    """Each key with its number of lines. This and the offset are set when the stage becomes `reporting`."""
    stops_at_factor: bool = True
    """False for StopAfterFactor=0, with which a line that has more to do stays after a factor. Only that is stored."""

    @classmethod
    def of(
        cls, work: Assignment, result: Result, results_file: Path, work_file: Path | None, stops_at_factor: bool = True
    ) -> "Record":
        files = result.deletions, results_file, work_file
        return cls(work.line, result.line, result.moves, *files, stops_at_factor=stops_at_factor)

    def line_after(self, line: Assignment) -> Assignment | None:
        """Return what this result leaves of a line."""
        if not line.is_same_work(self.assignment):
            return line
        return parse_line(line_after(line, fields_of(self.line), self.stops_at_factor) or "")

    @property
    def is_reported(self) -> bool:
        return self.stage not in ("decided", "reporting")

    @property
    def line_with_key(self) -> str:
        """Until the result's writing has begun, the key may still change."""
        return with_key(self.line, self.assignment.key) if self.stage == "decided" else self.line

    @property
    def assignment(self) -> Assignment:
        if (assignment := parse_line(self.work_line)) is None:
            raise ValueError("the line asks for no work")
        return assignment


def encode(record: Record) -> bytes:
    """Paths have forward slashes on every system. The text is `json`'s, since msgspec's refuses a name not in UTF-8."""
    fields = msgspec.to_builtins(record, enc_hook=Path.as_posix)
    if record.stops_at_factor:
        del fields["stops_at_factor"]
    return json.dumps(fields | {"checksum": _checksum(fields)}, indent=1).encode() + b"\n"


def decode(data: bytes) -> Record:
    """Raises ValueError for anything but a journal that this release can read."""
    try:
        fields = json.loads(data)
        if fields["version"] == 1:
            fields = _from_version_1(fields)
        elif fields.pop("checksum") != _checksum(fields):
            raise ValueError("wrong checksum")
        record = msgspec.convert(fields, Record, dec_hook=lambda _type, text: Path(text))
    except (KeyError, TypeError, AttributeError, RecursionError, msgspec.ValidationError) as error:
        raise ValueError("a field is missing or wrong") from error
    _ = record.assignment  # raises for work that this release does not know
    return record


def _checksum(fields: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(fields, sort_keys=True).encode())


def _from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """It had no checksum, held the parsed work line, and left the names of the files to be told from that."""
    work = fields["assignment"]
    p, key = work["exponent"], work["key"] or "N/A"
    factors = ",".join(gmpy2.digits(int(factor, 16)) for factor in work["factors"])
    prp = f'1,2,{p},-1,99,0,3,{work["residue_type"]},"{factors}"'
    line, names = {
        "LL": (f"Test={key},{p}", ["c{}", "t{}", "c{}.pylucas"]),
        "PRP": (f"PRP={key},{prp}", ["M{}.prp", "M{}.prp.old", "M{}.residues"]),
        "Cert": (f"Cert={key},1,2,{p},-1,{work['squarings']}", ["M{}.cert-run", "M{}.cert-run.old", "M{}.cert"]),
    }[work["kind"]]
    proof = json.loads(fields["line"]).get("proof") if work["kind"] == "PRP" else None
    moves = [(f"M{p}.staged-proof", f"proof/{p}-{proof['power']}.proof", proof["md5"])] if proof else []
    moves += [(f"{letter}{p}", f"{letter}{p}.prime", None) for letter in "ct" if fields["keep_checkpoint"]]
    return fields | {
        "version": 2,
        "work_line": line,
        "moves": moves,
        "deletions": [name.format(p) for name in names],
        "keys_in_work_file": list(Counter(fields["keys_in_work_file"]).items()),
    }
