"""Transform lengths, and the exponents that each can hold."""

import math
from functools import cache

K = 1024
LONGEST = 256 * K * K
MIN_BITS = 2


@cache
def smooth_numbers(limit: int, primes: tuple[int, ...] = (2, 3, 5, 7)) -> tuple[int, ...]:
    """Return, in order, the numbers up to the limit that have only these prime factors."""
    numbers = [1]
    for prime in primes:
        for number in numbers:
            if number * prime <= limit:
                numbers.append(number * prime)
    return tuple(sorted(numbers))


def format_length(length: int) -> str:
    """Lengths under 1K print as 1K."""
    return f"{-(-length // K)}K"


def max_exponent(length: int) -> int:
    return int(length * (25.0 - 0.25 * math.log2(length) - 0.25 * math.log2(math.log2(length))))
