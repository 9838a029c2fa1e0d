// Integers modulo Q31 = 2^31 - 1. In 32 bits every sum would have to be reduced, so sums are made in 64.
#pragma once
#include "field.cuh"

// |value| < 2^BITS. With 31 bits it can be multiplied as it is.
template <int BITS> struct Mod31 {
  static_assert(BITS <= 53);
  i64 value;
};

struct Field31 {
  static constexpr int BITS = 31;
  typedef int Scalar;    // one factor of a product, below 2^30 in size
  typedef uint2 Stored;  // a point or a factor in memory

  static constexpr Scalar scalar(Residues c) { return c.mod31 - (c.mod31 >> 30) * Q31; }
};

constexpr i64 ABOVE_53_BITS = i64(Q31) << 23;

// The low 31 bits plus the rest, modulo 2^32.
INLINE u32 folded31(Halves x) { return (x.low & Q31) + bits_from(x, 31); }

// Brings a number of under 62 bits and either sign to 0..2 Q31, by also adding Q31 to a negative one.
INLINE u32 folded_signed(Halves x) {
  return opaque((x.low & Q31 | x.high & ~Q31) + bits_from(x, 31)) + (int(x.high) >> 31);
}

// The same number in 0..2 Q31.
template <int B> INLINE u32 as_unsigned(Mod31<B> a) { return folded31(a.value + ABOVE_53_BITS); }

// The same number in -Q31..Q31. It is first made negative, so that the rest can only lower its low bits.
template <int B> INLINE int as_signed(Mod31<B> a) { return B <= 31 ? a.value : folded31(a.value - ABOVE_53_BITS); }

template <Form FORM, int B, class Im> INLINE uint2 stored(Gaussian<Mod31<B>, Im> z) {
  if constexpr (FORM == TO_ADD) return {as_unsigned(z.re), as_unsigned(z.im)};
  else return {u32(as_signed(z.re)), u32(as_signed(z.im))};
}

template <Form FORM> INLINE auto as_point(uint2 z) {
  if constexpr (FORM == TO_ADD) return Gaussian<Mod31<32>>{{z.x}, {z.y}};
  else return Gaussian<Mod31<31>>{{int(z.x)}, {int(z.y)}};
}

INLINE Factor<Field31> as_factor(uint2 w) { return {int(w.x), int(w.y)}; }
INLINE uint2 swapped_if(bool wanted, uint2 z) { return wanted ? uint2{z.y, z.x} : z; }

template <int A, int B> using SumOf = Mod31<(A > B ? A : B) + 1>;
template <int A, int B> INLINE SumOf<A, B> operator+(Mod31<A> a, Mod31<B> b) { return {a.value + b.value}; }
template <int A, int B> INLINE SumOf<A, B> operator-(Mod31<A> a, Mod31<B> b) { return {a.value - b.value}; }
template <int B> INLINE Mod31<B> operator-(Mod31<B> a) { return {-a.value}; }

// 1 / 2 is 2^30, and 1 / sqrt(2) is 2^15.
template <int TIMES, int B> INLINE SumOf<B - TIMES, 31> halved(Mod31<B> a) {
  return {(a.value >> TIMES) + (u32(a.value) << 32 - TIMES >> 1)};
}
template <int B> INLINE Mod31<B + 15> over_root_two(Mod31<B> a) { return {a.value * (1 << 15)}; }

template <int B> INLINE int as_scalar(Mod31<B> a) {
  const u32 loose = as_unsigned(a), least = (loose & Q31) + (loose >> 31);
  return least - (least >> 30) * Q31;
}
INLINE Mod31<30> as_number(int c) { return {c}; }

// A sum of products, which starts at a multiple of Q31 near 2^63 and so stays positive. It has room for four products
// by scalars, or for one of any 31-bit numbers in each direction.
struct ProductSum31 {
  u64 value = u64(Q31) << 32;

  INLINE ProductSum31 plus(int a, int c) const { return {multiply_add(a, c, value)}; }

  // The high half counts 2^32 = 2 times.
  INLINE Mod31<34> total() const {
    const Halves x(value);
    return {i64(widened(x.low) + widened(x.high) + widened(x.high))};
  }
};

template <int B> INLINE Mod31<34> operator*(Mod31<B> a, int c) { return ProductSum31().plus(as_signed(a), c).total(); }

// (a p + b c, a c + b r).
template <class A, class B> INLINE Gaussian<Mod31<34>> symmetric_product(A a, B b, int p, int c, int r) {
  const int x = as_signed(a), y = as_signed(b);
  return {ProductSum31().plus(x, p).plus(y, c).total(), ProductSum31().plus(x, c).plus(y, r).total()};
}

template <class Z> INLINE Gaussian<ProductSum31> plus_product(Gaussian<ProductSum31> sum, Z z, Factor<Field31> w) {
  const int re = as_signed(z.re), im = as_signed(z.im);
  return {sum.re.plus(im, negated(w.im)).plus(re, w.re), sum.im.plus(re, w.im).plus(im, w.re)};
}

template <class Re, class Im> INLINE Gaussian<Mod31<34>> operator*(Gaussian<Re, Im> z, Factor<Field31> w) {
  const Gaussian<ProductSum31> sum = plus_product({}, z, w);
  return {sum.re.total(), sum.im.total()};
}

// z times the conjugate of w, in the form TO_ADD.
template <class Z> INLINE uint2 stored_conjugate_product(Z z, Factor<Field31> w) {
  const int re = as_signed(z.re), im = as_signed(z.im);
  return {folded_signed(multiply_add(re, w.re, multiply(im, w.im))),
          folded_signed(multiply_add(im, w.re, multiply(re, -w.im)))};
}

// The list of a + z w and a - z w, where a is a point or the product of a point and a factor. Adding costs nothing, as
// a starts the sum of products, and the difference is 2 a less that.
template <class Z> INLINE auto plus_and_minus(Gaussian<ProductSum31> a, Z z, Factor<Field31> w) {
  const Gaussian<ProductSum31> sum = plus_product(a, z, w);
  const auto twice_minus = [](u64 x, u64 y) { return opaque(x - y) + x; };  // one sum of three terms, and no shift
  const ProductSum31 re{twice_minus(a.re.value, sum.re.value)}, im{twice_minus(a.im.value, sum.im.value)};
  return list(gaussian(sum.re.total(), sum.im.total()), gaussian(re.total(), im.total()));
}
template <class Z> INLINE auto plus_and_minus(Z a, Z z, Factor<Field31> w) {
  return plus_and_minus(
      Gaussian<ProductSum31>{{ProductSum31().value + a.re.value}, {ProductSum31().value + a.im.value}}, z, w);
}
template <class Z> INLINE auto plus_and_minus(Z a, Factor<Field31> v, Z z, Factor<Field31> w) {
  return plus_and_minus(plus_product({}, a, v), z, w);
}

// z^2 - t. Twice a product would have 63 bits, so the doubling comes after the total.
template <int B, class Im, class T> INLINE auto square_minus(Gaussian<Mod31<B>, Im> z, T t) {
  const int re = as_signed(z.re), im = as_signed(z.im);
  const ProductSum31 real{ProductSum31().value - t.re.value};
  const Mod31<34> product = ProductSum31().plus(re, im).total();
  return gaussian(real.plus(re, re).plus(im, negated(im)).total(), product + product - t.im);
}
template <int B, class Im> INLINE auto square(Gaussian<Mod31<B>, Im> z) {
  return square_minus(z, Gaussian<Mod31<0>>{});
}
