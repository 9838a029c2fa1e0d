"""An exact engine made of gmpy2, faults to inject, and a loop that drives a test as the service does."""

import itertools
import math
import time
from dataclasses import dataclass, field
from functools import cache

from gmpy2 import jacobi, mpz

from pylucas.engine.choose import open_engine
from pylucas.engine.request import EngineRequest, Listener
from pylucas.engine.words import residue_size
from pylucas.files.settings import Settings
from pylucas.states import Iterate, Notices

DEFAULT_CHECKS = Settings()


class Heard(list):
    """Collects notices."""

    @property
    def notices(self):
        return Notices(self.append, self.append)

    def saying(self, words):
        return [line for line in self if words in line]


@dataclass
class Card:
    """Opens fake engines, and calls `faults[n](engine, register)` after the n-th squaring on any of them."""

    faults: dict = field(default_factory=dict)
    always: object = None
    """Called like a fault, after every squaring."""
    free_memory: int = 1000
    """A slot takes 1."""
    squarings: int = 0
    lengths: list = field(default_factory=list)

    def open(self, exponent, longer_than):
        self.lengths.append(max(longer_than, 0) + 1024)
        return FakeEngine(self, exponent, self.lengths[-1])


class FakeEngine:
    name = "fake"
    check_interval = 1
    slot_bytes = 1

    def __init__(self, card, exponent, length):
        self.card, self.exponent, self.length = card, exponent, length
        self.modulus = mpz(2) ** exponent - 1
        self.registers, self.slots = {}, {}
        self.error = 0.0
        self.shift = None

    def load(self, register, value):
        assert len(value) == residue_size(self.exponent)
        assert 0 <= register < 3
        self.registers[register] = mpz.from_bytes(value, "little")

    def read(self, register):
        return to_bytes(self.registers[register] % self.modulus, self.exponent)

    def square(self, register, count, shift=None):
        card, registers = self.card, self.registers
        for _ in range(count):
            value = registers[register] ** 2
            if shift is not None:
                self.shift = shift = 2 * shift % self.exponent
                value -= mpz(2) << shift
            registers[register] = self._reduced(value)
            card.squarings += 1
            if fault := card.faults.pop(card.squarings, card.always):
                fault(self, register)

    def square_and_triple(self, register, count, bits):
        for bit in f"{bits:0{count}b}":
            self.square(register, 1)
            self.registers[register] = self._reduced(self.registers[register] * 3 ** int(bit))

    def multiply(self, target, source):
        self.registers[target] = self._reduced(self.registers[target] * self.registers[source])

    def subtract(self, target, source):
        self.registers[target] = self._reduced(self.registers[target] - self.registers[source])

    def transform(self, slot, source):
        assert slot < self.card.free_memory
        self.slots[slot] = self.registers[source]

    def multiply_by_slots(self, target, terms):
        for a, b in terms:
            factor = self.slots[a] - (0 if b is None else self.slots[b])
            self.registers[target] = self._reduced(self.registers[target] * factor)

    def release_slots(self, first=0):
        self.slots = {slot: value for slot, value in self.slots.items() if slot < first}

    def free_memory(self):
        return self.card.free_memory

    def copy(self, target, source):
        self.registers[target] = self.registers[source]

    def roundoff(self):
        error, self.error = self.error, 0.0
        return error

    def close(self):
        self.registers.clear()

    def _reduced(self, value):
        """Folding first leaves the division next to nothing to do."""
        return ((value & self.modulus) + (value >> self.exponent)) % self.modulus


def flip(bit, only=None):
    def fault(engine, register):
        engine.registers[register if only is None else only] ^= 1 << bit

    return fault


def overwrite(value, only=None):
    def fault(engine, register):
        engine.registers[register if only is None else only] = mpz(value)

    return fault


def roundoff(error):
    """Round-off that high has spoilt the value as well."""

    def fault(engine, register):
        engine.error = max(engine.error, error)
        engine.registers[register] += 1

    return fault


def wrong_value(exponent, own, onward):
    """A value that is no iterate, whose own Jacobi symbol and whose successors' are as given; -1 passes."""
    modulus = 2**exponent - 1
    return next(
        value
        for value in itertools.count(3**500)
        if (jacobi(value - 2, modulus), jacobi(value * value - 4, modulus)) == (own, onward)
    )


def spoil(own=1, onward=1):
    def fault(engine, register):
        engine.registers[register] = wrong_value(engine.exponent, own, onward) * mpz(2) ** engine.shift

    return fault


NAN = roundoff(math.inf)


def to_bytes(value, exponent):
    return int(value).to_bytes(residue_size(exponent), "little")


@cache
def lucas_value(exponent, iteration):
    modulus, value = mpz(2) ** exponent - 1, mpz(4)
    for _ in range(iteration):
        value = (value * value - 2) % modulus
    return int(value)


def held(value, exponent, iteration, shift):
    return Iterate(iteration, to_bytes((value << shift) % (2**exponent - 1), exponent), shift)


def lucas_iterate(exponent, iteration, shift=77):
    return held(lucas_value(exponent, iteration), exponent, iteration, shift)


def prp_value(exponent, iteration, start=3):
    return int(pow(mpz(start), 2**iteration, 2**exponent - 1))


def real_engine(name):
    return lambda exponent, longer_than: open_engine(EngineRequest(exponent, name, longer_than=longer_than), Listener())


def drive(test, opener=None, *, until=None, budget=97, checks=DEFAULT_CHECKS, report=None, each_batch=None):
    """Run to iteration `until`, or to the outcome, which is returned."""
    opener = opener or Card().open
    while test.outcome is None and test.iteration != until:
        if test.waiting:
            test.detach()
            test.poll()
            time.sleep(0.001)
        elif test.needs_engine:
            test.detach()
            test.attach(opener(test.exponent, test.history.longer_than))
        else:
            stop = test.total if until is None else until
            if report:
                stop = min(stop, (test.iteration // report + 1) * report)
            test.advance(stop, budget, checks)
            if report and test.iteration % report == 0:
                test.res64()
        if each_batch:
            each_batch(test)
    return test.outcome
