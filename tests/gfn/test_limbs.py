import random

import numpy as np
import pytest

from pylucas.gfn.limbs import Moduli, carry, to_float


def limbs_of(numbers):
    return carry(np.array([[x % 2**27, (x >> 27) % 2**27, x >> 54] for x in numbers]).T)


@pytest.mark.parametrize("bits", range(33, 80))
def test_products_match_plain_integers_and_are_centred(bits):
    chance, cases = random.Random(bits), []
    for p in (2 ** (bits - 1) + 1, 2**bits - 1, chance.randrange(2 ** (bits - 1), 2**bits) | 1):
        residues = [0, 1, -1, p // 2, -(p // 2), *(chance.randrange(p) - p // 2 for _ in range(10))]
        cases += [(p, x, y) for x in residues for y in residues]
    moduli, xs, ys = map(limbs_of, zip(*cases, strict=True))
    products = Moduli(moduli).times(xs, ys)
    for (p, x, y), (low, middle, high), near in zip(cases, products.T.tolist(), to_float(products), strict=True):
        product = low + (middle << 27) + (high << 54)
        assert (product - x * y) % p == 0
        assert abs(product) <= p * (0.5 + 2**-20)
        assert abs(product) >= 2**53 or near == product
