"""A proof's middles from their definition, with plain integers and no stored residues."""

import hashlib

import gmpy2

from tests.exact_engine import to_bytes


def plain_middles(exponent, power):
    """Each middle is the claim's left side A, squared half as often as the claim says."""
    modulus, left, span, middles = gmpy2.mpz(2) ** exponent - 1, 3, exponent, []
    digest = hashlib.sha3_256(to_bytes(pow(3, 2**exponent, modulus), exponent)).digest()
    for _ in range(power):
        span = (span + 1) // 2
        middle = pow(left, 2**span, modulus)
        middles.append(to_bytes(middle, exponent))
        digest = hashlib.sha3_256(digest + middles[-1]).digest()
        left = pow(left, int.from_bytes(digest[:8], "little"), modulus) * middle % modulus
    return tuple(middles)
