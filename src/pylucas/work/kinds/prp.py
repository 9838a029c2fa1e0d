"""Probable-prime tests: `PRP=[key,]1,2,p,-1[,bits,saved[,3,type]][,"f1,f2"]`, or `PRP=[key,]p`.

With known factors it is the cofactor that is tested. Residue type 5 comes from the usual p squarings. Types 1 and 2,
which Mlucas asks for, need a computation of their own, and have no proof.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import gmpy2

from pylucas.base.notices import Notices
from pylucas.compute.progress import Progress
from pylucas.engine.lengths import format_length
from pylucas.factoring.cofactor import CofactorTest
from pylucas.primality.prp import PrpTest
from pylucas.primenet.progress_files import ProgressNote
from pylucas.residues import modular
from pylucas.residues.states import GerbiczState, PrpOutcome
from pylucas.saves.checkpoints import Saved
from pylucas.saves.gerbicz import PrpCheckpoints
from pylucas.saves.pm1 import CofactorCheckpoints
from pylucas.saves.proof_file import ProofRecord
from pylucas.settings.table import Settings
from pylucas.work import results
from pylucas.work.kind import AnyJob, Move, Result
from pylucas.work.squaring import SquaringAssignment, SquaringJob, engine_fields
from pylucas.work.work_line import MAX_DETAIL, Fields


@dataclass(frozen=True, slots=True)
class PrpAssignment(SquaringAssignment):
    keywords = ("PRP", "PRPDC")
    worktype = "PRP-3"
    label, long_label = PrpTest.label, "PRP test"
    takes_factors = has_verified_iteration = True

    factors: tuple[int, ...]
    residue_type: int

    @classmethod
    def parse(cls, fields: Fields) -> Self:
        exponent, details = fields.mersenne_number(cls.largest_exponent)
        factors = fields.known_factors(exponent)
        if len(details) > 4 or any(float(number) > MAX_DETAIL for number in details):
            raise ValueError("there are too many numbers, or too large a one; known factors go in quotes")
        return cls(exponent, fields.key, fields.length, fields.line, factors, _residue_type(details[2:], bool(factors)))

    @property
    def squarings(self) -> int:
        return self.exponent

    def is_answered_by(self, result: Mapping[str, Any]) -> bool:
        """With other known factors, it was a test of another number. Another type of residue confirms nothing."""
        tested = result.get("known-factors", [])
        is_same = isinstance(tested, list) and sorted(map(str, tested)) == sorted(map(gmpy2.digits, self.factors))
        has_our_type = result.get("residue-type", self.residue_type) == self.residue_type
        return is_same and has_our_type and result.get("worktype") == self.worktype

    def open(self, folder: Path, settings: Settings, notices: Notices) -> AnyJob:
        if self.factors and self.residue_type != 5:
            checkpoints = CofactorCheckpoints(folder, self.exponent, notices)
            saves = checkpoints.load(self.factors, self.residue_type)
            cofactor_test = CofactorTest(self.exponent, saves, notices, self.residue_type, self.factors)
            return ProoflessJob(self, cofactor_test, checkpoints)
        result_time = partial(self.time_of_result, folder, settings)
        store = PrpCheckpoints(folder, self.exponent, notices, settings, result_time)
        test = PrpTest(self.exponent, store.load(), notices, store.residues, self.residue_type, self.factors)
        return PrpJob(self, test, store)


class ProoflessJob(SquaringJob[Saved, PrpOutcome]):
    title = "a PRP test"

    def keeps_checkpoints(self, outcome: PrpOutcome) -> bool:
        return outcome.is_prime

    def summary(self, outcome: PrpOutcome) -> str:
        """It is unlike CUDALucas's line, so that a probable prime is never read as a proven one."""
        verdict, length = "probable prime" if outcome.is_prime else "composite", format_length(outcome.history.length)
        return f"M{self.assignment.exponent} PRP: {verdict}, 0x{outcome.res64:016x}, {length}"

    def result_line(self, outcome: PrpOutcome) -> str:
        return result_line(self.assignment.exponent, outcome, None)


class PrpJob(ProoflessJob[GerbiczState]):
    store: PrpCheckpoints

    @property
    def is_under_way(self) -> bool:
        """With no checkpoint left, it goes on from its proof residues."""
        return super().is_under_way or bool(self.store.residues.kept())

    def before_batch(self, settings: Settings, progress: Progress) -> None:
        self.store.residues.want(settings.proof_power)
        self.store.residues.mover.want(settings.proof_folder)

    def progress_note(self, state: GerbiczState) -> ProgressNote:
        exponent, history = self.assignment.exponent, state.history
        details = (
            f" block=1000 res64={modular.res64(state.current.residue, exponent):016x} err={history.errors.gerbicz}"
        )
        return ProgressNote(exponent, state.iteration, history.seconds, "PRP", details)

    def write_backlog(self) -> None:
        self.store.residues.flush()

    def result(self, outcome: PrpOutcome) -> Result:
        self.store.conclude()
        exponent, proof, result = self.assignment.exponent, outcome.proof, super().result(outcome)
        if proof is None:
            return result
        record = self.store.stage_proof(proof)
        # No file has an empty MD5, so a proof that was damaged in memory is made again, like one damaged on the disk.
        md5 = record.md5 if proof.seal == proof.sealed().seal else ""
        move = Move(self.store.staged_proof, Path(f"proof/{exponent}-{record.power}.proof"), md5)
        return replace(result, line=result_line(exponent, outcome, record), moves=(move, *result.moves))


def result_line(exponent: int, outcome: PrpOutcome, proof: ProofRecord | None) -> str:
    fields: dict[str, Any] = {
        "status": "P" if outcome.is_prime else "C",
        "exponent": exponent,
        "worktype": PrpAssignment.worktype,
        "res64": f"{outcome.res64:016X}",
        "residue-type": outcome.residue_type,
        "res2048": f"{outcome.res2048:0512X}",
        "errors": {"gerbicz": outcome.history.errors.gerbicz},
    }
    if outcome.factors:
        fields["known-factors"] = [gmpy2.digits(factor) for factor in outcome.factors]  # str() stops at 4300 digits
    if proof:
        fields["proof"] = {"version": 2, "power": proof.power, "hashsize": 64, "md5": proof.md5}
    return results.json_line(fields | engine_fields(outcome.history))


def _residue_type(numbers: list[str], has_factors: bool) -> int:
    """`numbers` are the optional base and residue type."""
    if numbers and numbers[0] != "3":
        raise ValueError("the PRP base must be 3")
    named = numbers[1] if len(numbers) == 2 else "5"
    if named not in ("1", "2", "3", "4", "5"):
        raise ValueError("the residue type must be from 1 to 5")
    if has_factors and named in ("3", "4"):
        raise ValueError(f"residue type {named} cannot be computed with known factors; only types 1, 2 and 5 can")
    return 1 if named == "5" and not has_factors else int(named)
