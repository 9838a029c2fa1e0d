"""An engine made of gmpy2, which has no round-off of its own. Subclasses inject faults."""

from gmpy2 import mpz


def to_bytes(value, exponent):
    return int(value).to_bytes((exponent + 7) // 8, "little")


class ExactEngine:
    name = "fake"
    check_interval = 1
    slot_bytes = 1

    def __init__(self, exponent, length):
        self.exponent, self.length = exponent, length
        self.modulus = mpz(2) ** exponent - 1
        self.registers, self.slots = {}, {}
        self.error = 0.0
        self.shift = None

    def written(self, operation, values, index):
        """Called when an operation has set `values[index]`, which is a register or a slot."""

    def load(self, register, value):
        assert len(value) == (self.exponent + 7) // 8
        self._write("load", self.registers, register, mpz.from_bytes(value, "little"))

    def read(self, register):
        return to_bytes(self.registers[register] % self.modulus, self.exponent)

    def square(self, register, count, shift=None):
        for _ in range(count):
            value = self.registers[register] ** 2
            if shift is not None:
                self.shift = shift = 2 * shift % self.exponent
                value -= mpz(2) << shift
            self._write("square", self.registers, register, value)

    def square_and_triple(self, register, count, bits):
        assert 0 <= bits < 1 << count
        for bit in f"{bits:0{count}b}":
            self._write("square_and_triple", self.registers, register, self.registers[register] ** 2 * 3 ** int(bit))

    def multiply(self, target, source):
        self._write("multiply", self.registers, target, self.registers[target] * self.registers[source])

    def subtract(self, target, source):
        self._write("subtract", self.registers, target, self.registers[target] - self.registers[source])

    def copy(self, target, source):
        self._write("copy", self.registers, target, self.registers[source])

    def transform(self, slot, source):
        self._write("transform", self.slots, slot, self.registers[source])

    def multiply_by_slots(self, target, terms):
        assert terms
        for a, b in terms:
            factor = self.slots[a] - (0 if b is None else self.slots[b])
            self._write("slot" if b is None else "term", self.registers, target, self.registers[target] * factor)

    def release_slots(self, first=0):
        self.slots = {slot: value for slot, value in self.slots.items() if slot < first}

    def free_memory(self):
        return 1000

    def roundoff(self):
        error, self.error = self.error, 0.0
        return error

    def close(self):
        self.registers.clear()

    def _write(self, operation, values, index, value):
        """Folding first leaves the division next to nothing to do."""
        values[index] = ((value & self.modulus) + (value >> self.exponent)) % self.modulus
        self.written(operation, values, index)
