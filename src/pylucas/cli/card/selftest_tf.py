"""The self-test's second part: ranges whose factors are known, searched afresh."""

import csv
from dataclasses import dataclass
from importlib.resources import files

from pylucas.base.errors import CheckError
from pylucas.cli.card.tf_window import search_window
from pylucas.factoring.trial.candidates import Window
from pylucas.factoring.trial.job import TrialFactoring
from pylucas.settings.table import Settings
from pylucas.terminal.console import Console


@dataclass(frozen=True)
class Range:
    exponent: int
    low: int
    high: int
    factors: tuple[int, ...]
    is_complete: bool
    """Whether it is known to hold no other factor."""

    def windows(self, width: int) -> list[Window]:
        """Return the whole range, or if it has more values of k than this, its ends and the parts round its factors."""
        whole = Window.of_bits(self.exponent, self.low, self.high)
        if whole.stop_k - whole.first_k <= width:
            return [whole]
        firsts = [q // (2 * self.exponent) - width // 2 for q in self.factors]
        firsts += [whole.first_k, whole.stop_k] if self.is_complete else []
        inside = {min(max(first, whole.first_k), whole.stop_k - width) for first in firsts}
        return [Window(self.exponent, first, first + width) for first in sorted(inside)]


def known_ranges() -> list[Range]:
    lines = (files("pylucas.cli.card") / "selftest_tf.csv").read_text().splitlines()
    rows = csv.reader(line for line in lines if line[0].isdigit())
    return [
        Range(int(exponent), int(low), int(high), tuple(map(int, factors.split())), complete == "yes")
        for exponent, low, high, factors, complete, _ in rows
    ]


def check_range(known: Range, width: int, settings: Settings, console: Console) -> bool:
    """A search that had to redo a class fails, even if it then finds all the factors."""
    found: set[int] = set()
    errors = 0
    for window in known.windows(width):
        search = TrialFactoring(window, None, console.notices)
        try:
            search_window(search, settings, console)
        except CheckError as error:
            console.warning(str(error))
        found, errors = found.union(search.factors), errors + search.history.errors.total
    is_right = found == set(known.factors) and not errors
    verdict = "is right" if is_right else f"has failed, with {errors} errors, where {list(known.factors)} is right"
    console.info(f"Trial factoring M{known.exponent} from 2^{known.low} to 2^{known.high}: {sorted(found)} {verdict}.")
    return is_right
