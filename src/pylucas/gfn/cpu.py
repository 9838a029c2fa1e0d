"""The search on the CPU, for machines with no card: the fraction filter as a product of NumPy matrices."""

import math
from itertools import accumulate, count, repeat

import gmpy2
import numpy as np

from pylucas.gfn.candidates import MAX_BASE, Span, sieving_primes
from pylucas.gfn.search import Findings

HALF_BOUND = MAX_BASE // 2
LIMB_BITS = 27
SIEVE_LIMIT = 2048
BLOCK_ROOTS = 2**14
"""So many sums stay in the cache."""


class CpuSearcher:
    def prepare(self, span: Span) -> str:
        return "cpu"

    def start(self, batch: Span) -> None:
        self._batch = batch

    def finish(self) -> Findings:
        factors, primes = [], 0
        for p in _survivors(self._batch):
            if root := _root(p, self._batch.n):
                primes += 1
                bases = _bases(p, root, self._batch.n)
                if bases is None:
                    return Findings([], primes, f"the roots of {p} failed their check")
                factors += [(p, b) for b in bases]
        return Findings(factors, primes)


def _survivors(span: Span) -> list[int]:
    alive = np.ones(span.count, bool)
    for q, dead_k in sieving_primes(span.n, SIEVE_LIMIT).tolist():
        alive[(dead_k - span.first) % q :: q] = False
    return [span.p(span.first + offset) for offset in np.flatnonzero(alive).tolist()]


def _root(p: int, n: int) -> int | None:
    """Return g with g^(2^n) = -1, or None, which proves p composite."""
    if gmpy2.is_square(p):
        return None
    non_residue = next(a for a in count(3, 2) if gmpy2.jacobi(a, p) < 0)
    root = gmpy2.powmod(non_residue, p >> (n + 1), p)
    return int(root) if gmpy2.powmod(root, 2**n, p) == p - 1 else None


def _bases(p: int, root: int, n: int) -> list[int] | None:
    """Return the even bases up to the bound, in order, or None if a check fails.

    One of each pair of roots, halved, is a row g^(2i+1) / 2 times a column w^j. The first row is a planted hit.
    """
    column_count = 2 ** ((n - 1) // 2)
    w = pow(root, 2**n // column_count, p)
    *columns, last_column = _progression(1, w, column_count, p)
    *rows, last_row = _progression(root * (p + 1) // 2 % p, root * root % p, 2 ** (n - 1) // column_count, p)
    if last_column != p - 1 or last_row != rows[0] * w % p:
        return None
    rows.insert(0, HALF_BOUND * columns[(p >> (n + 1)) % column_count] % p)
    products = ((i, rows[i] * columns[j] % p) for i, j in _suspects(p, rows, columns))
    hits = [(i, half) for i, x in products if (half := min(x, p - x)) <= HALF_BOUND]
    return sorted(2 * half for i, half in hits if i) if (0, HALF_BOUND) in hits else None


def _progression(first: int, ratio: int, steps: int, p: int) -> list[int]:
    return list(accumulate(repeat(ratio, steps), lambda x, y: x * y % p, initial=first))


def _suspects(p: int, rows: list[int], columns: list[int]) -> list[tuple[int, int]]:
    """Return each (i, j) for which rows[i] columns[j] / p may be within HALF_BOUND / p of an integer.

    The sums stay below 2^29, so all the roundings of fractions, products and additions cost less than 2^-22.
    """
    shifts, mask = range(0, 3 * LIMB_BITS, LIMB_BITS), 2**LIMB_BITS - 1
    limbs = np.array([[a >> shift & mask for a in rows] for shift in shifts], np.int64).T.astype(np.float64)
    fractions = np.array([[(column << shift) % p / p for column in columns] for shift in shifts])
    suspects, height = [], math.ceil(BLOCK_ROOTS / len(columns))
    for top in range(0, len(rows), height):
        sums = limbs[top : top + height] @ fractions
        sums -= np.rint(sums)
        passers = np.flatnonzero(np.abs(sums, out=sums) <= HALF_BOUND / p + 2**-22) + top * len(columns)
        suspects += [divmod(index, len(columns)) for index in passers.tolist()]
    return suspects
