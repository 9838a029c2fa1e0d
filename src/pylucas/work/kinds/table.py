"""The table of kinds, and the parsing of a line by the first kind that takes it."""

from functools import cache

from pylucas.disk.text import quote
from pylucas.work.kind import Assignment
from pylucas.work.kinds import cert, ll, owed_pm1, pm1, prp, tf
from pylucas.work.work_line import MISPLACED_QUOTES, split_fields, split_keyword

KINDS: tuple[type[Assignment], ...] = (
    owed_pm1.OwedAssignment,
    ll.LucasAssignment,
    prp.PrpAssignment,
    cert.CertAssignment,
    pm1.FactoringAssignment,
    tf.TrialAssignment,
)
_KEYWORDS = {keyword.lower(): keyword for kind in KINDS for keyword in kind.keywords}
_OF_OTHER_PROGRAMS = {"ecm", "ecm2", "ecm2n", "pminus1n", "pplus1"}


def kind_named(name: object) -> type[Assignment]:
    """By its label or its worktype. Other programs' work gets `Assignment` itself, which has only the defaults."""
    return next((kind for kind in KINDS if name in (kind.label, kind.worktype)), Assignment)


def parse_line(line: str) -> Assignment | None:
    """Return None for a blank, a comment or a section header. Raises ValueError with the reason for other non-work."""
    if (parts := split_keyword(line)) is None:
        return None
    if keyword := _KEYWORDS.get(parts[0].lower()):
        fields = split_fields(line, *parts)
        for kind in KINDS:
            if keyword in kind.keywords and (assignment := kind.parse(fields)):
                if fields.quoted is not None and not assignment.takes_factors:
                    raise ValueError(MISPLACED_QUOTES)
                return assignment
    if parts[0].lower() in _OF_OTHER_PROGRAMS:
        raise ValueError(f"the work type {parts[0]} is not supported")
    *most, last = _KEYWORDS.values()
    raise ValueError(f"unknown work type {quote(parts[0])}; pylucas does {', '.join(most)} and {last}")


@cache
def meaning_of(line: str) -> Assignment | str | None:
    """As `parse_line`, but it returns the reason. It remembers, since the work file is read again after each result."""
    try:
        return parse_line(line)
    except ValueError as reason:
        return str(reason)
