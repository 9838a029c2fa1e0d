// Arithmetic modulo p = k 2^(n+1) + 1 < 2^BITS, for n >= 15. Every residue is in [0, p).
// The Montgomery form of x is x R mod p.
#pragma once
#include "number.cuh"

// A residue m, prepared for multiplying many others by it.
struct Multiplier {
  Number value, quotient;
};

struct Modulus {
  Number p, inverse;  // p inverse = 1 (mod R)

  Modulus() = default;
  __device__ Modulus(u64 k, int n) : p(shift_left(k, n + 1) + 1) {
    inverse = Number(2) - p;  // right to 32 bits, since p = 1 (mod 2^16); each Newton step doubles that
#pragma unroll
    for (int bits = 32; bits < NUMBER_BITS; bits *= 2) inverse = inverse * (Number(2) - p * inverse);
  }

  __device__ Number difference(Number a, Number b) const {
    const Number result = a - b;
    return (BITS == 64 ? a < b : is_negative(result)) ? result + p : result;
  }
  __device__ Number sum(Number a, Number b) const { return difference(a, p - b); }
  __device__ Number negative(Number a) const { return p - a; }  // for a != 0

  // a b / R: Montgomery's product.
  __device__ Number product(Number a, Number b) const {
    return difference(high_product(a, b), high_product(a * b * inverse, p));
  }
  __device__ Number plain(Number montgomery) const { return product(montgomery, 1); }

  // The Montgomery form of 1. R / p is below 2^32, so this estimate of its floor is at most 1 short.
  __device__ Number one() const {
    const double ratio = NUMBER_BITS == 64 ? 0x1p64 / bits_from(p, 0) : 0x1p80 / bits_from(p, 16);
    const u32 quotient = ratio * (1 - 0x1p-40);
    return difference(Number(0) - p * Number(max(quotient, 1u)), p);
  }

  // Powers of a Montgomery form, for exponent >= 1.
  __device__ Number power(Number base, u64 exponent) const {
    Number result = base;
    for (int bit = 62 - __clzll(exponent); bit >= 0; bit--) {
      result = product(result, result);
      if (exponent >> bit & 1) result = product(result, base);
    }
    return result;
  }
  __device__ Number square_repeatedly(Number base, int count) const {
#pragma unroll 1
    for (int i = 0; i < count; i++) base = product(base, base);
    return base;
  }

  // floor(R x / p) from the Montgomery form of x, with no division: it is (x R - montgomery) / p, which is exact.
  __device__ Number fraction(Number montgomery) const { return Number(0) - montgomery * inverse; }

#if BITS == 64
  // Shoup's remainder would need 65 bits. Montgomery's product, with its quotient prepared, does not.
  __device__ Multiplier multiplier(Number montgomery) const { return {montgomery, montgomery * inverse}; }
  __device__ Number times(Number a, Multiplier m) const {
    return difference(high_product(a, m.value), high_product(a * m.quotient, p));
  }
#else
  // Shoup's product: the estimated quotient is at most 1 short, so the remainder is below 2p <= R.
  __device__ Multiplier multiplier(Number montgomery) const { return {plain(montgomery), fraction(montgomery)}; }
  __device__ Number times(Number a, Multiplier m) const {
    return difference(a * m.value + high_product(a, m.quotient) * (Number(0) - p), p);
  }
#endif
};
