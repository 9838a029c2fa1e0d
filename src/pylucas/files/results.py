"""A finished test, and its line in the results file."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import gmpy2

from pylucas import __version__
from pylucas.files.assignment import Assignment


@dataclass(frozen=True)
class ErrorCounts:
    """How many errors of each kind a test has caught and recovered from."""

    jacobi: int = 0
    roundoff: int = 0
    repeated_roundoff: int = 0
    zeroed: int = 0
    """A residue of 0, 2 or -2 before the end."""
    invalid: int = 0
    """A NaN or an infinity."""
    gerbicz: int = 0

    def code(self) -> str:
        """Prime95's error code, in which each counter sticks at its maximum."""
        counters = (  # count, lowest bit, bits
            (self.jacobi, 4, 4),
            (self.roundoff, 8, 6),
            (self.zeroed, 14, 1),
            (self.invalid, 16, 4),
            (self.gerbicz, 20, 4),
            (self.repeated_roundoff, 24, 6),
        )
        return f"{sum(min(count, 2**bits - 1) << lowest for count, lowest, bits in counters):08X}"


@dataclass(frozen=True)
class Result:
    assignment: Assignment
    length: int
    """The FFT length at the end, in words."""
    is_prime: bool = False
    """Prime for LL, probably prime for PRP."""
    residue: int = 0
    """The low 2048 bits of the final residue; LL needs only the low 64."""
    shift: int = 0
    """The final shift."""
    errors: ErrorCounts = ErrorCounts()
    proof_power: int = 0
    """0 when there is no proof."""
    proof_md5: str = ""
    sha3_hash: str = ""
    """Cert: 64 hex digits, as they are reported."""
    timestamp: str = field(default_factory=lambda: f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}")

    @property
    def res64(self) -> int:
        return self.residue % 2**64


def result_line(result: Result, layout: str) -> str:
    """The line for the results file, without its newline."""
    if result.assignment.kind == "LL" and layout == "cudalucas":
        return _text_line(result)
    return json.dumps(_json_fields(result, layout), separators=(",", ":"))


def _text_line(result: Result) -> str:
    exponent, key = result.assignment.exponent, result.assignment.key
    length_k = max(1, result.length // 1024)
    # AutoPrimeNet crashes on a line with "CUDALucas v" whose exponent has under six digits or length under three.
    is_readable = exponent >= 100_000 and length_k >= 100
    program = f"CUDALucas v2.06-pylucas-{__version__}" if is_readable else f"pylucas v{__version__}"
    verdict = "P" if result.is_prime else f"C, 0x{result.res64:016x}"
    line = f"M( {exponent} ){verdict}, offset = {result.shift}, n = {length_k}K, {program}"
    return f"{line}, AID: {key}" if key else line


def _json_fields(result: Result, layout: str) -> dict[str, Any]:
    assignment = result.assignment
    fields: dict[str, Any] = {} if assignment.kind == "Cert" else {"status": "P" if result.is_prime else "C"}
    fields["exponent"] = assignment.exponent
    match assignment.kind:
        case "LL":
            fields |= {"worktype": "LL", "res64": f"{result.res64:016X}"}
        case "PRP":
            fields |= _prp_fields(result)
        case "Cert":
            fields |= {"worktype": "Cert", "sha3-hash": result.sha3_hash, "squarings": assignment.squarings}
    fields |= {"fft-length": result.length, "shift-count": result.shift, "error-code": result.errors.code()}
    fields["program"] = {"name": "pylucas", "version": __version__, "port": 8}  # PrimeNet's number for 64-bit Linux
    if layout == "prpll":
        fields["file-layout"] = "prpll"  # AutoPrimeNet sends only lines that hold a name that it knows
    if assignment.key:
        fields["aid"] = assignment.key
    return fields | {"timestamp": result.timestamp}


def _prp_fields(result: Result) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "worktype": "PRP-3",
        "res64": f"{result.res64:016X}",
        "residue-type": result.assignment.residue_type,
        "res2048": f"{result.residue % 2**2048:0512X}",
        "errors": {"gerbicz": result.errors.gerbicz},
    }
    if factors := result.assignment.factors:
        fields["known-factors"] = [gmpy2.digits(factor) for factor in factors]  # str() stops at 4300 digits
    if result.proof_power:
        fields["proof"] = {"version": 2, "power": result.proof_power, "hashsize": 64, "md5": result.proof_md5}
    return fields
