// Integers modulo Q61 = 2^61 - 1.
#pragma once
#include "field.cuh"

// The true value, which `value` holds modulo 2^64, lies between LEAST and MOST times 2^55. So 2^61 is one UNIT.
constexpr int UNIT = 64;
template <int LEAST, int MOST> struct Mod61 {
  static_assert(MOST - LEAST < 7 * UNIT, "with a multiple of Q61 added, it must fit 64 bits");
  u64 value;
};
typedef Mod61<0, UNIT + 1> Reduced;

// One factor of a product: low + high 2^31, with -2^30 <= low < 2^30 and -2^29 <= high < 2^29.
struct Scalar61 {
  int low, high;
};

struct Field61 {
  static constexpr int BITS = 61;
  typedef Scalar61 Scalar;
  typedef uint4 Stored;  // a point or a factor in memory

  // A scalar's limbs are those of a number that is larger by this, less a half of their ranges.
  static constexpr u64 HALF_LIMBS = (1ull << 60) + (1 << 30);
  static constexpr Scalar scalar(Residues c) {
    const u64 raised = (c.mod61 + HALF_LIMBS) % Q61;
    return {int(raised & Q31) - (1 << 30), int(raised >> 31) - (1 << 29)};
  }
};

INLINE u64 folded(Halves x) { return add({x.low, x.high & LOW_29}, {x.high >> 29, 0}); }

template <int TIMES, int L, int M> INLINE auto plus_moduli(Mod61<L, M> a) {
  return Mod61<L + TIMES * UNIT - (TIMES > 0), M + TIMES * UNIT + (TIMES < 0)>{a.value + TIMES * Q61};
}

template <int L, int M> INLINE auto non_negative(Mod61<L, M> a) {
  return plus_moduli<(L < 0 ? (UNIT - L) / UNIT : 0)>(a);
}

// The same number within the range of an i64.
template <int L, int M> INLINE auto centred(Mod61<L, M> a) {
  constexpr int EDGE = 4 * UNIT - 1;
  return plus_moduli<(M > EDGE ? (EDGE - M - UNIT) / UNIT : L < -EDGE ? (UNIT - EDGE - L) / UNIT : 0)>(a);
}

template <int L, int M> INLINE Reduced reduced(Mod61<L, M> a) {
  return {L >= 0 && M <= UNIT + 1 ? a.value : folded(non_negative(a).value)};
}

// The form TO_MULTIPLY is any i64. That is too wide to add to, so it has a type of its own.
struct Signed61 {
  i64 value;
};

template <Form FORM, int L, int M, class Im> INLINE uint4 stored(Gaussian<Mod61<L, M>, Im> z) {
  const Halves re(FORM == TO_ADD ? reduced(z.re).value : centred(z.re).value);
  const Halves im(FORM == TO_ADD ? reduced(z.im).value : centred(z.im).value);
  return {re.low, re.high, im.low, im.high};
}

template <Form FORM> INLINE auto as_point(uint4 z) {
  const u64 re = Halves(z.x, z.y).whole(), im = Halves(z.z, z.w).whole();
  if constexpr (FORM == TO_ADD) return Gaussian<Reduced>{{re}, {im}};
  else return Gaussian<Signed61>{{i64(re)}, {i64(im)}};
}

// A butterfly's first input, which no product reduces. Its top bits, with their sign, join the low ones.
template <Form TO> INLINE Mod61<-1, UNIT + 1> as_first_input(Signed61 a) {
  const Halves x(a.value);
  const int top = int(x.high) >> 29;
  return {multiply_add(top, one, Halves(x.low, plus_multiple<-(1 << 29)>(x.high, top)).whole())};
}
template <Form TO, int L, int M> INLINE auto as_first_input(Mod61<L, M> a) { return a; }

// A table holds re - im in the place of re, since a product needs that difference and not re itself.
INLINE Factor<Field61> as_factor(uint4 w) { return {{int(w.x + w.z), int(w.y + w.w)}, {int(w.z), int(w.w)}}; }
INLINE uint4 swapped(uint4 z) { return {z.z, z.w, z.x, z.y}; }

// a + b or a - b. Where the result's range would be too wide, the wider operand is reduced first.
template <bool ADD, int LA, int MA, int LB, int MB> INLINE auto combined(Mod61<LA, MA> a, Mod61<LB, MB> b) {
  constexpr bool TOO_WIDE = MA - LA + MB - LB >= 7 * UNIT - 4;
  if constexpr (TOO_WIDE && MA - LA > MB - LB + UNIT / 2) return combined<ADD>(reduced(a), b);
  else if constexpr (TOO_WIDE) return combined<ADD>(a, reduced(b));
  else if constexpr (ADD) return Mod61<LA + LB, MA + MB>{a.value + b.value};
  else return Mod61<LA - MB, MA - LB>{a.value - b.value};
}

template <int L, int M, class B> INLINE auto operator+(Mod61<L, M> a, B b) { return combined<true>(a, b); }
template <int L, int M, class B> INLINE auto operator-(Mod61<L, M> a, B b) { return combined<false>(a, b); }
template <int L, int M> INLINE auto operator-(Mod61<L, M> a) { return Mod61<0, 0>{} - a; }

// x 2^bits, for up to 61 bits, where x is a u64 or an i64: the bits that leave at the top come round to the bottom.
template <class T> INLINE T rotated(T x, u32 bits) { return T(u64(x) << bits & Q61) + (x >> 61 - bits); }

// The low bits come round to the top, where they make less than a unit; the rest shrinks.
template <int TIMES, int L, int M> INLINE auto halved(Mod61<L, M> a) {
  if constexpr (L < 0) return halved<TIMES>(non_negative(a));
  else return Mod61<0, UNIT - (UNIT >> TIMES) + (M >> TIMES) + 1>{rotated(a.value, 61 - TIMES)};
}

// 1 / 2 is 2^60, so 1 / sqrt(2) is 2^30: the low 31 bits come round to the top.
template <int L, int M> INLINE Mod61<-1, UNIT + 1> over_root_two(Mod61<L, M> a) {
  const i64 x = centred(a).value;
  return {plus_shifted<29>(x >> 31, 2 * u32(x))};
}

// The low 31 bits of x, and the 32 above them.
INLINE Halves cut_at_31(Halves x) { return {x.low & Q31, bits_from(x, 31)}; }

template <int L, int M> INLINE Scalar61 as_scalar(Mod61<L, M> a) {
  const Halves raised = cut_at_31(folded(reduced(a).value + Field61::HALF_LIMBS));
  return {int(raised.low) - (1 << 30), int(raised.high) - (1 << 29)};
}
INLINE Mod61<-UNIT / 2 - 1, UNIT / 2> as_number(Scalar61 c) { return {u64(c.low + i64(c.high) * (1ll << 31))}; }

// The other factor of a product: low + high 2^30, with -4 <= low <= 2^30 + 7 and 0 <= high < 2^31.
struct Limbs {
  int low, high;
};

// `top` is the part of x from bit 61 up.
INLINE Limbs split(Halves x, int top) { return {int(x.low & LOW_30) + top, int(bits_from(x, 30) & Q31)}; }
INLINE Limbs split(Signed61 a) { return split(a.value, int(Halves(a.value).high) >> 29); }
template <int L, int M> INLINE Limbs split(Mod61<L, M> a) {
  if constexpr (L >= 0) return split(a.value, Halves(a.value).high >> 29);
  else return split(Signed61{i64(centred(a).value)});
}

// A sum of products: outer + middle 2^30. The limbs' sizes make the top products wrap exactly onto the bottom ones.
// total() needs `outer` from 0 to under 6 units, and `middle` from 0 to 7.
//
// A product by a scalar adds up to a unit of either sign to `outer`, and 1.5 to `middle`. There is room for two, as the
// sum starts at a multiple of Q61 that has 3 units in `outer` and 3.25 in `middle`.
struct ProductSum {
  u64 outer = 3 * Q61 - (13ull << 28), middle = 13ull << 59;

  // (low + high 2^30) (c_low + c_high 2^31).
  INLINE ProductSum plus(int low, int high, int c_low, int c_high) const {
    return {multiply_add(low, c_low, multiply_add(high, c_high, outer)),
            multiply_add(low, 2 * c_high, multiply_add(high, c_low, middle))};
  }

  // The high half of `middle` counts 2^62 = 2 times.
  INLINE Reduced total() const {
    const Halves halves(middle), rest(plus_shifted<30>(outer, halves.low));
    const u64 below_bit_61 = Halves(rest.low, rest.high & LOW_29).whole();
    return {below_bit_61 + widened(halves.high) + widened(halves.high + (rest.high >> 29))};
  }
};

template <class A> INLINE Reduced operator*(A a, Scalar61 c) {
  const Limbs x = split(a);
  return ProductSum().plus(x.low, x.high, c.low, c.high).total();
}

// (a p - b c, a c + b r) in three products: (a - b) c, then a (p - c) or b (r + c). These identities hold limb by limb,
// so each sum ends as if it were made of two plain products. On the way there, only its value modulo 2^64 counts.
template <class A, class B> INLINE Gaussian<Reduced> skew_product(A a, B b, Scalar61 p, Scalar61 c, Scalar61 r) {
  const Limbs x = split(a), y = split(b);
  const ProductSum common = ProductSum().plus(x.low - y.low, x.high - y.high, c.low, c.high);
  return {common.plus(x.low, x.high, p.low - c.low, p.high - c.high).total(),
          common.plus(y.low, y.high, r.low + c.low, r.high + c.high).total()};
}

// z w in the form TO_ADD.
template <class Z> INLINE uint4 stored_product(Z z, Factor<Field61> w) { return stored<TO_ADD>(z * w); }

// z^2 + t, from (re - im) (re + im) and 2 re im. These products are unsigned, and their second factors reach 2 units:
// so each adds a little over 3 units to `outer`, and 4 to `middle`.
template <int L, int M, class Im, int MOST_RE, int MOST_IM>
INLINE Gaussian<Reduced> square_plus(Gaussian<Mod61<L, M>, Im> z, Gaussian<Mod61<0, MOST_RE>, Mod61<0, MOST_IM>> t) {
  static_assert(MOST_RE <= 5 * UNIT / 2 && MOST_IM <= 5 * UNIT / 2);
  const auto product_plus = [](u32 low, u32 high, u64 other, u64 start) {
    const Halves c = cut_at_31(other);
    const ProductSum sum{multiply_add(low, c.low, multiply_add(high, c.high, start)),
                         multiply_add(2 * low, c.high, multiply_add(high, c.low, 0))};
    return sum.total();
  };
  const Reduced re = reduced(z.re), im = reduced(z.im);
  const Limbs difference = split(non_negative(re - im));
  return {product_plus(difference.low, difference.high, (re + im).value, t.re.value),
          product_plus(u32(re.value) & LOW_30, bits_from(re.value, 30), (im + im).value, t.im.value)};
}
template <int L, int M, class Im> INLINE auto square(Gaussian<Mod61<L, M>, Im> z) {
  return square_plus(z, Gaussian<Mod61<0, 0>>{});
}
