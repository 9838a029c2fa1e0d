// Integers modulo Q61 = 2^61 - 1 and Q31 = 2^31 - 1, side by side. Since 2^k = 1 modulo 2^k - 1, reducing is adding the
// high bits onto the low ones, and multiplying by a power of two is a rotation.
#pragma once
#include "portable.cuh"

constexpr u64 Q61 = (1ull << 61) - 1;
constexpr u32 Q31 = (1u << 31) - 1, LOW_30 = (1u << 30) - 1;

// The part modulo Q61 is reduced only when it must be. Its true value, which `wide` holds modulo 2^64, lies between
// `least` and `most` units of 2^61 (1 + 2^-16). Those two are known when compiling, and cost nothing.
struct Real {
  u64 wide;
  u32 narrow;  // at most Q31
  int least, most;
};
constexpr int WIDEST_RANGE = 6;  // with one more unit to make it non-negative, it still fits 64 bits

// A number made ready to multiply by: low + high 2^31 <= Q61, and twice the part modulo Q31.
struct Scalar {
  u32 low, high, doubled;
};
constexpr Scalar scalar(u64 wide, u32 narrow) { return {u32(wide) & Q31, u32(wide >> 31), 2 * narrow}; }
INLINE Scalar operator-(Scalar c) { return {c.low ^ Q31, c.high ^ LOW_30, c.doubled ^ 2 * Q31}; }

INLINE u32 narrowed(u32 x) { return min(x, x - Q31); }                                // for x <= 2 Q31
INLINE u32 narrowed_short(u64 x) { return narrowed((u32(x) & Q31) + u32(x >> 31)); }  // for x < 2^62
INLINE u64 folded(u64 x) { return (x & Q61) + (x >> 61); }
INLINE u64 non_negative(Real a) { return a.least < 0 ? a.wide + (1 - a.least) * Q61 : a.wide; }
INLINE bool is_reduced(Real a) { return a.least == 0 && a.most <= 1; }
INLINE Real reduced(Real a) { return is_reduced(a) ? a : Real{folded(non_negative(a)), a.narrow, 0, 1}; }

INLINE Scalar as_scalar(Real a) { return scalar(folded(reduced(a).wide), a.narrow); }
INLINE Real as_real(Scalar c) { return {c.low + (u64(c.high) << 31), c.doubled / 2, 0, 1}; }

INLINE void make_room(Real &a, Real &b) {
  const auto crowded = [&] { return a.most - a.least + b.most - b.least > WIDEST_RANGE; };
  if (crowded() && a.most - a.least > b.most - b.least) a = reduced(a);
  if (crowded()) b = reduced(b);
  if (crowded()) a = reduced(a);
}

INLINE Real operator+(Real a, Real b) {
  make_room(a, b);
  return {a.wide + b.wide, narrowed(a.narrow + b.narrow), a.least + b.least, a.most + b.most};
}

INLINE Real operator-(Real a, Real b) {
  make_room(a, b);
  const u32 difference = a.narrow - b.narrow;
  return {a.wide - b.wide, min(difference, difference + Q31), a.least - b.most, a.most - b.least};
}

INLINE Real operator-(Real a) {
  if (a.most - a.least > WIDEST_RANGE) a = reduced(a);
  return {0 - a.wide, a.narrow ^ Q31, -a.most, -a.least};
}

// a 2^wide_bits and a 2^narrow_bits, for up to 61 and 31 bits. The result is reduced if `a` is, or if wide_bits <= 32.
INLINE Real rotated(Real a, u32 wide_bits, u32 narrow_bits) {
  const u64 wide = non_negative(a);
  return {(wide << wide_bits & Q61) + (wide >> 61 - wide_bits),
          a.narrow << narrow_bits & Q31 | a.narrow >> 31 - narrow_bits, 0, 1};
}

// The other factor of a product: low + high 2^30, with low <= 2^30 + 7 and high <= 2^31 (1 + 2^-16).
struct Limbs {
  u32 low, high, narrow;
};

INLINE Limbs split(Real a) {
  const u64 wide = non_negative(a);
  if (is_reduced(a)) return {u32(wide) & LOW_30, u32(wide >> 30), a.narrow};
  return {(u32(wide) & LOW_30) + u32(wide >> 61), u32(wide >> 30) & Q31, a.narrow};
}

// The compiler cannot know these, and so spends one multiplication on each where it would spend four shifts and adds.
__constant__ u32 two_to_the_30 = 1u << 30, two_to_the_62 = 2;

// a c, or a c + b d. The limbs' sizes make the top products wrap exactly onto the bottom ones, and let no sum overflow:
// `outer` is at most 4 units, `middle` 6, and their total again 6.
template <class... Second> INLINE Real dot(Limbs a, Scalar c, Second... b_and_d) {
  u64 outer = multiply_add(a.low, c.low, u64(a.high) * c.high),
      middle = multiply_add(2 * a.low, c.high, u64(a.high) * c.low);
  u64 twice = u64(a.narrow) * c.doubled;  // its halves are the two parts of a fold modulo Q31
  if constexpr (sizeof...(Second))
    [&](Limbs b, Scalar d) {
      outer = multiply_add(b.low, d.low, multiply_add(b.high, d.high, outer));
      middle = multiply_add(2 * b.low, d.high, multiply_add(b.high, d.low, middle));
      twice = multiply_add(b.narrow, d.doubled, twice);
    }(b_and_d...);
  return {folded(multiply_add(middle, two_to_the_30, multiply_add(middle >> 32, two_to_the_62, outer))),
          narrowed(narrowed(u32(twice >> 32)) + (u32(twice) >> 1)), 0, 1};
}
