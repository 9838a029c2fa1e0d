// The points of the ntt engine: Gaussian integers modulo 2^61 - 1 or 2^31 - 1. ntt/fields.py defines the roots w_n.
// Those of an order 2^k behave like complex ones, so that the conjugate inverts them; those of odd order are real.
#pragma once
#include "mod31.cuh"
#include "mod61.cuh"

template <class Re, class Im, class Z> INLINE auto operator+(Gaussian<Re, Im> a, Z b) {
  return gaussian(a.re + b.re, a.im + b.im);
}
template <class Re, class Im, class Z> INLINE auto operator-(Gaussian<Re, Im> a, Z b) {
  return gaussian(a.re - b.re, a.im - b.im);
}
template <class Re, class Im, class Scalar> INLINE auto operator*(Gaussian<Re, Im> z, Gaussian<Scalar> w) {
  return skew_product(z.re, z.im, w.re, w.im, w.re);
}
template <class Z, class Scalar> INLINE auto scaled(Z a, Scalar c) { return gaussian(a.re * c, a.im * c); }
template <int TIMES, class Re, class Im> INLINE auto halved(Gaussian<Re, Im> a) {
  return gaussian(halved<TIMES>(a.re), halved<TIMES>(a.im));
}
template <class Re, class Im> INLINE auto as_factor(Gaussian<Re, Im> a) {
  return gaussian(as_scalar(a.re), as_scalar(a.im));
}
template <class Scalar> INLINE auto as_point(Gaussian<Scalar> w) { return gaussian(as_number(w.re), as_number(w.im)); }

template <Form TO, class Re, class Im> INLINE auto as_first_input(Gaussian<Re, Im> a) {
  return gaussian(as_first_input<TO>(a.re), as_first_input<TO>(a.im));
}

// Swapping the parts of a point gives i times its conjugate.
template <class Re, class Im> INLINE auto swapped(Gaussian<Re, Im> z) { return gaussian(z.im, z.re); }

// z times the conjugate of w, as a number or in the form TO_ADD.
template <class Z, class W> INLINE auto conjugate_product(Z z, W w) { return swapped(swapped(z) * w); }
template <class Z, class W> INLINE auto stored_conjugate_product(Z z, W w) {
  return swapped(stored_product(swapped(z), w));
}

// a w_8^K, where w_8 = (1 - i) / sqrt(2).
template <int K, class Z> INLINE auto times_eighth_root(Z a) {
  constexpr int POWER = (K % 8 + 8) % 8;
  if constexpr (POWER == 0) return a;
  else if constexpr (POWER == 2) return gaussian(a.im, -a.re);
  else if constexpr (POWER == 4) return gaussian(-a.re, -a.im);
  else if constexpr (POWER == 6) return gaussian(-a.im, a.re);
  else {
    const auto turned = times_eighth_root<POWER - 1>(a);
    return gaussian(over_root_two(turned.re + turned.im), over_root_two(turned.im - turned.re));
  }
}
