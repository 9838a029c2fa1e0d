"""Judges an engine by gmpy2."""

import random

from gmpy2 import mpz

from tests.exact_engine import to_bytes


def lucas_steps(value, exponent, shift, count):
    """Return the value and the shift after `count` shifted Lucas-Lehmer steps."""
    modulus = (mpz(1) << exponent) - 1
    for _ in range(count):
        shift = 2 * shift % exponent
        value = (mpz(value) ** 2 - (mpz(2) << shift)) % modulus
    return value, shift


def assert_arithmetic_is_right(engine, count=3):
    """Shifted Lucas-Lehmer steps, plain squarings, a copy and a product, on random values."""
    exponent, chance = engine.exponent, random.Random(engine.exponent)
    modulus = (mpz(1) << exponent) - 1
    x, y, shift = mpz(chance.randrange(modulus)), mpz(chance.randrange(modulus)), chance.randrange(exponent)
    engine.load(0, to_bytes(x, exponent))
    engine.load(1, to_bytes(y, exponent))

    engine.square(0, count, shift)
    x, _ = lucas_steps(x, exponent, shift, count)
    assert engine.read(0) == to_bytes(x, exponent)

    engine.copy(2, 1)
    engine.square(2, 1)
    engine.multiply(0, 2)
    assert engine.read(0) == to_bytes(x * y * y % modulus, exponent)
    assert engine.read(1) == to_bytes(y, exponent)
    assert engine.roundoff() < 0.4


def assert_factoring_arithmetic_is_right(engine, count=13):
    """Squarings with tripling, a difference, and products by slots, on random values."""
    exponent, chance = engine.exponent, random.Random(engine.exponent)
    modulus = (mpz(1) << exponent) - 1
    x, y, z = (mpz(chance.randrange(modulus)) for _ in range(3))
    for register, value in enumerate((x, y, z)):
        engine.load(register, to_bytes(value, exponent))

    bits = chance.getrandbits(count) | 1
    engine.square_and_triple(0, count, bits)
    x = pow(x, 1 << count, modulus) * pow(3, bits, modulus) % modulus
    assert engine.read(0) == to_bytes(x, exponent)

    engine.subtract(1, 0)
    y = (y - x) % modulus
    assert engine.read(1) == to_bytes(y, exponent)

    slots = x, y, z
    for slot in range(3):
        engine.transform(slot, slot)
    terms = [(0, 1), (2, None), *(chance.sample(range(3), 2) for _ in range(count))]
    engine.multiply_by_slots(2, terms)
    for a, b in terms:
        z = z * (slots[a] - (0 if b is None else slots[b])) % modulus
    engine.square(2, 1)
    assert engine.read(2) == to_bytes(z * z % modulus, exponent)
    assert engine.roundoff() < 0.4
