// Integers modulo Q61 = 2^61 - 1 and Q31 = 2^31 - 1, side by side. Since 2^k = 1 modulo 2^k - 1, reducing is adding the
// high bits onto the low ones, and multiplying by a power of two is a rotation.
#pragma once
#include "halves.cuh"

constexpr u64 Q61 = (1ull << 61) - 1;
constexpr u32 Q31 = (1u << 31) - 1, LOW_30 = (1u << 30) - 1, LOW_29 = (1u << 29) - 1;

// Where a part modulo Q31 lies: in -Q31..Q31, as memory and products have it; in 0..Q31; or in 0..2 Q31.
enum NarrowRange { SIGNED, SETTLED, SUMMED };

// Each part is reduced only when it must be. The true value of the part modulo Q61, which `wide` holds modulo 2^64,
// lies between `least` and `most` units of 2^61 (1 + 2^-16). The ranges are known when compiling, and cost nothing.
struct Real {
  u64 wide;
  u32 narrow;
  int least, most;
  NarrowRange range = SIGNED;
};
constexpr int WIDEST_RANGE = 6;  // with one more unit to make it non-negative, it still fits 64 bits

INLINE u32 settled(u32 narrow, NarrowRange range) {
  return range == SETTLED ? narrow : smaller_with(narrow, range == SIGNED ? Q31 : -Q31);
}
INLINE u32 settled(Real a) { return settled(a.narrow, a.range); }
INLINE u32 signed_narrow(Real a) { return a.range == SUMMED ? a.narrow - Q31 : a.narrow; }

INLINE u64 folded(Halves x) { return add({x.low, x.high & LOW_29}, x.high >> 29); }
INLINE u64 non_negative(Real a) { return a.least < 0 ? a.wide + (1 - a.least) * Q61 : a.wide; }
INLINE bool is_reduced(Real a) { return a.least == 0 && a.most <= 1; }
INLINE Real reduced(Real a) { return is_reduced(a) ? a : Real{folded(non_negative(a)), a.narrow, 0, 1, a.range}; }
INLINE Real unreduced(Real a) { return {non_negative(a), a.narrow, 0, WIDEST_RANGE + 1, a.range}; }

INLINE void make_room(Real &a, Real &b) {
  const auto crowded = [&] { return a.most - a.least + b.most - b.least > WIDEST_RANGE; };
  if (crowded() && a.most - a.least > b.most - b.least) a = reduced(a);
  if (crowded()) b = reduced(b);
  if (crowded()) a = reduced(a);
}

INLINE Real operator+(Real a, Real b) {
  make_room(a, b);
  return {a.wide + b.wide, settled(a) + settled(b), a.least + b.least, a.most + b.most, SUMMED};
}

INLINE Real operator-(Real a, Real b) {
  make_room(a, b);
  return {a.wide - b.wide, settled(a) - settled(b), a.least - b.most, a.most - b.least};
}

INLINE Real operator-(Real a) {
  if (a.most - a.least > WIDEST_RANGE) a = reduced(a);
  return {0 - a.wide, -signed_narrow(a), -a.most, -a.least};
}

// x 2^bits, for up to 61 and 31 bits. The wide one exceeds Q61 by at most the share of x that lies above bit 61.
INLINE u64 rotated_wide(u64 x, u32 bits) { return (x << bits & Q61) + (x >> 61 - bits); }
INLINE u32 rotated_narrow(u32 x, u32 bits) { return x << bits & Q31 | x >> 31 - bits; }

INLINE Real halved(Real a, u32 times) {
  return {rotated_wide(reduced(a).wide, 61 - times), rotated_narrow(settled(a), 31 - times), 0, 1, SETTLED};
}

// 1 / 2 is 2^60 and 2^30, so 1 / sqrt(2) is 2^30 and 2^15.
INLINE Real over_root_two(Real a) {
  const Halves wide(non_negative(a));
  return {Halves(wide.low << 30, wide.low >> 2 & LOW_29).whole() + (wide.whole() >> 31), rotated_narrow(settled(a), 15),
          0, 1, SETTLED};
}
