"""How many bits a word can hold at each length. docs/performance.md gives the method and the measurements."""

import math
from statistics import NormalDist

DEVIATION_SCALE = 2.0**-55.2
"""Round-off has the deviation DEVIATION_SCALE 4^b sqrt(N log2 N), for N words of b bits; measured."""
CHANCE_OF_ERROR = 1e-3
"""That some word of some iteration rounds wrongly, in a whole test at a length's largest exponent."""


def deviation(exponent: int, length: int) -> float:
    return float(DEVIATION_SCALE * 4 ** (exponent / length) * math.sqrt(length * math.log2(length)))


def safe_deviations(samples: float) -> float:
    """Return z such that this many normal samples all lie within z deviations, but for CHANCE_OF_ERROR."""
    return -NormalDist().inv_cdf(CHANCE_OF_ERROR / samples / 2)


def max_exponent(length: int) -> int:
    """For the engines that round."""
    allowed = 0.5 / safe_deviations(18 * length * length)
    return int(length * math.log(allowed / deviation(0, length), 4))
