// Integers modulo Q31 = 2^31 - 1. In 32 bits every sum would have to be reduced, so sums are made in 64.
#pragma once
#include "field.cuh"

// `value` is within 2^BITS of BIAS times ABOVE_53_BITS, a multiple of Q31. So a number with a bias has a known sign,
// which makes it cheap to reduce. With 31 bits and no bias, it can be multiplied as it is.
constexpr i64 ABOVE_53_BITS = i64(Q31) << 23;
template <int BITS, int BIAS = 0> struct Mod31 {
  static_assert(BITS <= 53 && -8 <= BIAS && BIAS <= 8);
  i64 value;
};

struct Field31 {
  static constexpr int BITS = 31;
  typedef int Scalar;    // one factor of a product, at most 2^30 in size
  typedef uint2 Stored;  // a point or a factor in memory

  static constexpr Scalar scalar(Residues c) { return c.mod31 - (c.mod31 >> 30) * Q31; }
};

// The low 31 bits plus the rest, modulo 2^32: which is x less Q31 times the rest.
INLINE u32 folded31(Halves x) { return plus_multiple<-int(Q31)>(x.low, bits_from(x, 31)); }

// The same number in 0..2 Q31.
template <int B, int BIAS> INLINE u32 as_unsigned(Mod31<B, BIAS> a) {
  return folded31(a.value + (BIAS ? 0 : ABOVE_53_BITS)) + (BIAS < 0 ? Q31 : 0);
}

// The same number in -Q31..Q31. If it is negative, the rest can only lower its low bits.
template <int B, int BIAS> INLINE int as_signed(Mod31<B, BIAS> a) {
  if constexpr (B <= 31 && !BIAS) return a.value;
  else return folded31(a.value - (BIAS ? 0 : ABOVE_53_BITS)) - (BIAS > 0 ? Q31 : 0);
}

template <Form FORM, int B, int BIAS, class Im> INLINE uint2 stored(Gaussian<Mod31<B, BIAS>, Im> z) {
  if constexpr (FORM == TO_ADD) return {as_unsigned(z.re), as_unsigned(z.im)};
  else return {u32(as_signed(z.re)), u32(as_signed(z.im))};
}

template <Form FORM> INLINE auto as_point(uint2 z) {
  if constexpr (FORM == TO_ADD) return Gaussian<Mod31<32>>{{z.x}, {z.y}};
  else return Gaussian<Mod31<31>>{{int(z.x)}, {int(z.y)}};
}

// A butterfly's first input is a term of every output, so it brings them all the bias that suits their form.
template <Form TO, int B, int BIAS> INLINE auto as_first_input(Mod31<B, BIAS> a) {
  constexpr int MORE = BIAS ? 0 : TO == TO_ADD ? 1 : -1;
  return Mod31<B, BIAS + MORE>{opaque(a.value + MORE * ABOVE_53_BITS)};
}

INLINE Factor<Field31> as_factor(uint2 w) { return {int(w.x), int(w.y)}; }
INLINE uint2 swapped(uint2 z) { return {z.y, z.x}; }

template <int A, int B, int BIAS = 0> using SumOf = Mod31<(A > B ? A : B) + 1, BIAS>;
template <int A, int I, int B, int J> INLINE SumOf<A, B, I + J> operator+(Mod31<A, I> a, Mod31<B, J> b) {
  return {a.value + b.value};
}
template <int A, int I, int B, int J> INLINE SumOf<A, B, I - J> operator-(Mod31<A, I> a, Mod31<B, J> b) {
  return {a.value - b.value};
}
template <int B, int BIAS> INLINE Mod31<B, -BIAS> operator-(Mod31<B, BIAS> a) { return {-a.value}; }

// 1 / 2 is 2^30, and 1 / sqrt(2) is 2^15.
template <int TIMES, int B> INLINE SumOf<B - TIMES, 31> halved(Mod31<B> a) {
  return {(a.value >> TIMES) + (u32(a.value) << 32 - TIMES >> 1)};
}
template <int B> INLINE Mod31<B + 15> over_root_two(Mod31<B> a) { return {a.value * (1 << 15)}; }

template <int B, int BIAS> INLINE int as_scalar(Mod31<B, BIAS> a) {
  const u32 loose = as_unsigned(a), least = loose - (loose >> 31) * Q31;
  return least - (least >> 30) * Q31;
}
INLINE Mod31<31> as_number(int c) { return {c}; }

// A sum of products, which starts at a multiple of Q31 near 2^62 and stays from 0 to 2^63. It has room for two products
// by scalars, or for one of any 31-bit numbers in each direction.
struct ProductSum31 {
  u64 value = u64(Q31) << 31;

  INLINE ProductSum31 plus(int a, int c) const { return {multiply_add(a, c, value)}; }

  // The high half counts 2^32 = 2 times. With a known zero beside it, the carry would cost the ALU an instruction.
  INLINE Mod31<33> total() const {
    const Halves x(value);
    return {i64(add({x.low, 0}, {2 * x.high, u32(unknown_zero)}))};
  }
};

template <int B, int BIAS> INLINE Mod31<33> operator*(Mod31<B, BIAS> a, int c) {
  return ProductSum31().plus(as_signed(a), c).total();
}

// (a p - b c, a c + b r).
template <class A, class B> INLINE Gaussian<Mod31<33>> skew_product(A a, B b, int p, int c, int r) {
  const int x = as_signed(a), y = as_signed(b);
  return {ProductSum31().plus(x, p).plus(y, negated(c)).total(), ProductSum31().plus(x, c).plus(y, r).total()};
}

// z w in the form TO_ADD, which is any u32. A total is at most 2^33 - 3.
template <class Z> INLINE uint2 stored_product(Z z, Factor<Field31> w) {
  const auto product = z * w;
  const Halves re(product.re.value), im(product.im.value);
  return {plus_multiple<2>(re.low, re.high), plus_multiple<2>(im.low, im.high)};
}

// Twice a product would have 63 bits, so the doubling comes after the total.
template <int B, int BIAS, class Im> INLINE auto square(Gaussian<Mod31<B, BIAS>, Im> z) {
  const int re = as_signed(z.re), im = as_signed(z.im);
  const Mod31<33> product = ProductSum31().plus(re, im).total();
  return gaussian(ProductSum31().plus(re, re).plus(im, negated(im)).total(), product + product);
}
template <int B, int BIAS, class Im, class T> INLINE auto square_plus(Gaussian<Mod31<B, BIAS>, Im> z, T t) {
  return square(z) + t;
}
