// Products modulo Q61 and Q31, from 32-bit limbs. Every result is reduced.
#pragma once
#include "integers.cuh"

// One factor of a product: low + high 2^31 <= Q61, and twice the part modulo Q31, centred on zero.
struct Scalar {
  u32 low, high;
  int doubled;
};
constexpr int doubled(u32 narrow) { return 2 * (narrow + (narrow >> 30)); }  // 2 Q31 = -2 modulo 2^32
constexpr Scalar scalar(u64 wide, u32 narrow) { return {u32(wide) & Q31, u32(wide >> 31), doubled(narrow)}; }
INLINE Scalar operator-(Scalar c) { return {Q31 - c.low, LOW_30 - c.high, -c.doubled}; }

// For a of 0 to 2 units. Such a scalar may exceed Q61, so it cannot be negated, and must be the only product of its
// sum.
INLINE Scalar as_large_scalar(Real a) {
  const Halves wide(a.wide);
  return {wide.low & Q31, __funnelshift_r(wide.low, wide.high, 31), doubled(settled(a))};
}
INLINE Scalar as_scalar(Real a) { return as_large_scalar({folded(reduced(a).wide), a.narrow, 0, 1, a.range}); }
INLINE Real as_real(Scalar c) { return {Halves(c.low | c.high << 31, c.high >> 1).whole(), u32(c.doubled >> 1), 0, 1}; }

// The other factor: low + high 2^30, with low <= 2^30 + 7 and high < 2^31; or, if it was reduced, 2^31 (1 + 2^-16).
struct Limbs {
  u32 low, high;
  int narrow;
};

INLINE Limbs split(Real a) {
  const Halves wide(non_negative(a));
  const u32 low = wide.low & LOW_30, high = __funnelshift_r(wide.low, wide.high, 30);
  const int narrow = signed_narrow(a);
  return is_reduced(a) ? Limbs{low, high, narrow} : Limbs{low + (wide.high >> 29), high & Q31, narrow};
}

// A sum of products modulo Q61: outer + middle 2^30. The limbs' sizes make the top products wrap exactly onto the
// bottom ones. A product adds 2 units to `outer` and 3 to `middle`, or 3 and 4 with a large scalar; a total has room
// for 5 and 6. On the way there, only their values modulo 2^64 count.
struct WideSum {
  u64 outer = 0, middle = 0;

  INLINE WideSum plus(Limbs a, Scalar c) const {
    return {multiply_add(a.low, c.low, multiply_add(a.high, c.high, outer)),
            multiply_add(2 * a.low, c.high, multiply_add(a.high, c.low, middle))};
  }

  // The same for limbs that are sums or differences, where only the scalar's has room to be doubled.
  template <class T> INLINE WideSum plus(T low, T high, T scalar_low, T scalar_high) const {
    return {multiply_add(low, scalar_low, multiply_add(high, scalar_high, outer)),
            multiply_add(low, 2 * scalar_high, multiply_add(high, scalar_low, middle))};
  }
};

// Twice a c + b d modulo Q31. A negated scalar must be c, or the assembler splits its product in two.
INLINE u64 narrow_sum(Limbs a, Scalar c, Limbs b, Scalar d) {
  return multiply_add(b.narrow, d.doubled, multiply(a.narrow, c.doubled));
}

// The high half of `middle` counts 2^62 = 2 times. The halves of `twice` are the two parts of a fold modulo Q31, once
// the high one is in -Q31..0.
INLINE Real total(WideSum sum, Halves twice) {
  const Halves middle(sum.middle), rest(sum.outer + (widened(middle.low) << 30));
  const u64 below_bit_61 = Halves(rest.low, rest.high & LOW_29).whole();
  return {below_bit_61 + widened(middle.high) + widened(middle.high + (rest.high >> 29)),
          larger_with(twice.high, -Q31) + (twice.low >> 1), 0, 1};
}

INLINE Real product(Real a, Scalar c, WideSum start = {}) {
  const Limbs limbs = split(a);
  return total(start.plus(limbs, c), multiply(limbs.narrow, c.doubled));
}

// a c - t, for a reduced t.
INLINE Real product_minus(Real a, Scalar c, Real t) {
  const Real sum = product(a, c, {non_negative(-t)});
  return {sum.wide, settled(sum) - settled(t), 0, 1};
}

// a c + b d.
INLINE Real dot(Limbs a, Scalar c, Limbs b, Scalar d) {
  return total(WideSum().plus(a, c).plus(b, d), narrow_sum(a, c, b, d));
}
