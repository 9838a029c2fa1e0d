"""`pylucas verify FILE`: check anyone's PRP proof."""

import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from pylucas.base.errors import RunError
from pylucas.base.notices import Notices
from pylucas.cli.parsing import Parser
from pylucas.compute.driver import Driver
from pylucas.compute.squaring import Calculation
from pylucas.compute.steps import Registers, Steps
from pylucas.engine.choose import open_engine
from pylucas.engine.request import EngineRequest
from pylucas.primality.proof import verify_proof, verifying_cost
from pylucas.primality.prp import is_probable_prime
from pylucas.residues.states import Proof
from pylucas.saves.container import DamagedError
from pylucas.saves.proof_file import read_proof
from pylucas.settings.table import Settings

DESCRIPTION = """\
Check a PRP proof, made by pylucas, PRPLL or Prime95. The exit status is 0 if it is valid, and 1 if not.

example:
  pylucas verify proof/859433-3.proof"""

_INVALID = "invalid"
REPORT_SECONDS = 10
DOUBTFUL_ROUNDOFF = 0.45
MOST_LENGTHS = 3


def run(arguments: list[str]) -> None:
    parser = Parser("verify", DESCRIPTION)
    parser.add_argument("file", metavar="FILE", type=Path, help="the proof")
    parser.add_card_flags()
    options = parser.parse(arguments)
    try:
        proof = read_proof(options.file)
    except DamagedError as damage:
        raise RunError(f"{options.file} is refused: it {damage}.") from None
    except OSError as error:
        raise RunError(f"Cannot read {options.file}: {error.strerror}.") from None
    verdict = _verify(proof, EngineRequest(proof.exponent, options.engine, options.device))
    if verdict == _INVALID:
        raise RunError(f"{options.file} is not a valid proof: its residues do not satisfy the proof's equation.")
    number = f"the cofactor of M{proof.exponent}" if proof.factors else f"M{proof.exponent}"
    print(f"{options.file} is a valid proof: {number} is {verdict}.")


def _verify(proof: Proof, request: EngineRequest) -> str:
    """Return the proof's verdict. Our own round-off is never held against a proof."""
    for _ in range(MOST_LENGTHS):
        total = verifying_cost(proof.exponent, proof.power)
        check = Calculation("verify", proof.exponent, total, partial(_verdict, proof))
        with closing(check):
            check.attach(open_engine(request, Notices(print, print)))
            print(f"Verifying a proof of power {proof.power} for M{proof.exponent} on the {check.engine_name} engine.")
            reported = time.monotonic()
            for progress in Driver(check).run(Settings()):
                if time.monotonic() - reported >= REPORT_SECONDS:
                    print(f"{progress.percent:.1f}% done")
                    reported = time.monotonic()
        if check.outcome != _INVALID or check.roundoff < DOUBTFUL_ROUNDOFF:
            return str(check.outcome)
        request = replace(request, longer_than=check.history.length)
    raise RunError(
        "Round-off stays too high to judge the proof, also with longer FFT lengths: the hardware is suspect."
    )


def _verdict(proof: Proof, registers: Registers) -> Steps[str]:
    if not (yield from verify_proof(registers, proof)):
        return _INVALID
    return "a probable prime" if (yield from is_probable_prime(registers, proof.final, proof.factors)) else "composite"
