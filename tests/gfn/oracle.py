"""Right answers that owe nothing to the product."""

import csv
from collections import defaultdict
from functools import cache
from pathlib import Path

import gmpy2

from pylucas.gfn.candidates import Span

P = 10**15


def _read_windows():
    windows = defaultdict(list)
    with Path(__file__).with_name("factors.csv").open() as file:
        for row in csv.DictReader(file):
            windows[int(row["n"]), int(row["p_from"]), int(row["p_to"])].append((int(row["p"]), int(row["b"])))
    return {window: sorted(factors) for window, factors in windows.items()}


WINDOWS = _read_windows()
"""All factors (p, b) for each (n, low, high)."""


def lines(n, factors):
    return "".join(f"{p} | {b}^{2**n}+1\n" for p, b in factors)


def around(n, p, candidates=0):
    k = p >> (n + 1)
    return Span(n, k - candidates, k + candidates + 1)


def primes_of(span):
    return [p for k in range(span.first, span.stop) if gmpy2.is_prime(p := k * 2 ** (span.n + 1) + 1)]


@cache
def factors_of(span):
    """Go through all N roots of every prime, one product at a time."""
    degree, factors = 2**span.n, []
    for p in primes_of(span):
        powers = (pow(a, (p - 1) // (2 * degree), p) for a in range(2, p))
        root = next(g for g in powers if pow(g, degree, p) == p - 1)
        x, square = root, root * root % p
        for _ in range(degree):
            if x <= 2_000_000_000 and x % 2 == 0:
                factors.append((p, x))
            x = x * square % p
    return sorted(factors)
