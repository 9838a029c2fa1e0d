"""The certifying of someone's proof: `Cert=[key,]1,2,p,-1,squarings`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pylucas.base.notices import Notices
from pylucas.engine.lengths import format_length
from pylucas.primality.cert import CertTest
from pylucas.residues.states import CertOutcome, GerbiczState
from pylucas.saves.gerbicz import CertCheckpoints
from pylucas.settings.table import Settings
from pylucas.work import results
from pylucas.work.squaring import SquaringAssignment, SquaringJob, engine_fields
from pylucas.work.work_line import Fields


@dataclass(frozen=True, slots=True)
class CertAssignment(SquaringAssignment):
    keywords = ("Cert",)
    worktype = "Cert"
    label, long_label = CertTest.label, "Certification"
    has_verified_iteration = True
    is_urgent = True  # it is short, and PrimeNet soon gives it to someone else

    total: int

    @classmethod
    def parse(cls, fields: Fields) -> Self:
        exponent, details = fields.mersenne_number(cls.largest_exponent)
        if len(details) != 1 or not re.fullmatch(r"[0-9]{1,10}", details[0]) or not 0 < int(details[0]) < 2**31:
            raise ValueError("a Cert line must end with its number of squarings, from 1 to 2^31 - 1")
        return cls(exponent, fields.key, fields.length, fields.line, int(details[0]))

    @property
    def squarings(self) -> int:
        return self.total

    def open(self, folder: Path, settings: Settings, notices: Notices) -> "CertJob":
        store = CertCheckpoints(folder, self.exponent, notices, self.total)
        return CertJob(self, CertTest(self.exponent, store.load(), notices, store.start, self.total), store)


class CertJob(SquaringJob[GerbiczState, CertOutcome]):
    title = "a certification"

    def summary(self, outcome: CertOutcome) -> str:
        return f"M{self.assignment.exponent} Cert done, {format_length(outcome.history.length)}"

    def result_line(self, outcome: CertOutcome) -> str:
        exponent, squarings = self.computation.exponent, self.computation.total
        fields = {"exponent": exponent, "worktype": "Cert", "sha3-hash": outcome.sha3_hash, "squarings": squarings}
        return results.json_line(fields | engine_fields(outcome.history))
