// The arithmetic of the ntt engine: Gaussian integers modulo 2^61 - 1 and 2^31 - 1, which form the fields GF(q^2).
// fields.py defines the roots w_n. Those of an order 2^k behave like complex ones; those of odd order are real.
#pragma once
#include "products.cuh"

struct Point {
  Real re, im;
};

struct Factor {
  Scalar re, im;
};

// Points or factors in any kind of memory: the parts modulo Q61, then those modulo Q31.
struct Array {
  ulonglong2 *wide;
  uint2 *narrow;

  INLINE static Array at(const void *start, u32 count) {
    return {(ulonglong2 *)start, (uint2 *)((ulonglong2 *)start + count)};
  }
  INLINE Array operator+(u32 offset) const { return {wide + offset, narrow + offset}; }
  INLINE Array operator-(u32 offset) const { return {wide - offset, narrow - offset}; }

  // Takes the point to be reduced: whoever may find another calls unreduced() on it.
  template <class Access> INLINE Point read(const Access &access) const {
    const ulonglong2 w = access.load(wide);
    const uint2 n = access.load(narrow);
    return {{w.x, n.x, 0, 1}, {w.y, n.y, 0, 1}};
  }
  template <class Access> INLINE Factor read_factor(const Access &access) const {
    const uint4 w = access.load((const uint4 *)wide);
    const uint2 n = access.load(narrow);
    return {{w.x, w.y, int(n.x)}, {w.z, w.w, int(n.y)}};
  }
  template <class Access> INLINE void write(const Access &access, Point z) const {
    const Halves re(non_negative(z.re)), im(non_negative(z.im));
    access.store((uint4 *)wide, uint4{re.low, re.high, im.low, im.high});
    access.store(narrow, uint2{signed_narrow(z.re), signed_narrow(z.im)});
  }
  template <class Access> INLINE void write(const Access &access, Factor w) const {
    access.store((uint4 *)wide, uint4{w.re.low, w.re.high, w.im.low, w.im.high});
    access.store(narrow, uint2{u32(w.re.doubled), u32(w.im.doubled)});
  }
  template <class Visit> INLINE void each_plane(Array other, const Visit &visit) const {
    visit(wide, other.wide);
    visit(narrow, other.narrow);
  }
};

INLINE Factor as_factor(Point a) { return {as_scalar(a.re), as_scalar(a.im)}; }
INLINE Point as_point(Factor w) { return {as_real(w.re), as_real(w.im)}; }
INLINE Point reduced(Point a) { return {reduced(a.re), reduced(a.im)}; }
INLINE Point unreduced(Point a) { return {unreduced(a.re), unreduced(a.im)}; }

INLINE Point operator+(Point a, Point b) { return {a.re + b.re, a.im + b.im}; }
INLINE Point operator-(Point a, Point b) { return {a.re - b.re, a.im - b.im}; }
INLINE Point operator-(Point a) { return {-a.re, -a.im}; }
INLINE Point operator*(Point a, Scalar c) { return {product(a.re, c), product(a.im, c)}; }

// Modulo Q61, (a + b i) (c + d i) takes three products: (a + b) c + b (-d - c) and (a + b) c + a (d - c). The
// identities hold limb by limb, so the sums end as if made of two plain products. Splitting as unreduced keeps limbs
// under 2^31.
INLINE Point operator*(Point z, Factor w) {
  const Limbs a = split(unreduced(z.re)), b = split(unreduced(z.im));
  const Scalar c = w.re, d = w.im;
  const WideSum common = WideSum().plus(a.low + b.low, a.high + b.high, c.low, c.high);
  const auto with = [&](Limbs x, Scalar e) { return common.plus<int>(x.low, x.high, e.low - c.low, e.high - c.high); };
  return {total(with(b, -d), narrow_sum(b, -d, a, c)), total(with(a, d), narrow_sum(a, d, b, c))};
}

INLINE Factor conjugate(Factor w) { return {w.re, -w.im}; }

// For a point as memory or a product has it, with no negative part.
INLINE Point conjugate_if(bool wanted, Point a) {
  const u32 narrow = signed_narrow(a.im);
  const int most = a.im.most + 1;
  return {a.re, {wanted ? most * Q61 - a.im.wide : a.im.wide, wanted ? -narrow : narrow, 0, most}};
}

INLINE Point square(Point a) {
  a = reduced(a);
  return {product(a.re - a.im, as_large_scalar(a.re + a.im)), product(a.re, as_large_scalar(a.im + a.im))};
}
INLINE Point square_minus(Point a, Point t) {
  a = reduced(a), t = reduced(t);
  return {product_minus(a.re - a.im, as_large_scalar(a.re + a.im), t.re),
          product_minus(a.re, as_large_scalar(a.im + a.im), t.im)};
}
INLINE Point halved(Point a, u32 times) { return {halved(a.re, times), halved(a.im, times)}; }
INLINE Point quarter(Point a) { return halved(a, 2); }
INLINE Point plus_one_quarter(Point a) { return {a.re + Real{1ull << 59, 1u << 29, 0, 1, SETTLED}, a.im}; }

// a w_N^K, for N = 9 and the divisors of 32.
template <int K, int N> INLINE Point times_root(Point a) {
  constexpr Scalar ninths[] = {// powers 1 to 8
                               scalar(0xf4e174e936804d5, 0x126c9a14),  scalar(0x83fcc07e5612daf, 0x3042f90a),
                               scalar(0x172b8c568d954adb, 0x5a35d667), scalar(0x7e8cd65237171a6, 0x2d9ed236),
                               scalar(0x187bfc1f8f42363e, 0x1c35f2b3), scalar(0x8d473a9726ab523, 0x25ca2997),
                               scalar(0x8c91b4c49268984, 0x3ff493b5),  scalar(0x1f4437d88b5c9c11, 0x33871442)};
  constexpr Factor thirty_seconds[] = {// powers 1, 2, 3, 5, 6 and 7
                                       {scalar(0x1ed80af7e2528898, 0x39aea997), scalar(0x16529b880b655701, 0x3604adb7)},
                                       {scalar(0x880207a119cc472, 0x233668e2), scalar(0x1fb1be40ef9c4289, 0x3a542275)},
                                       {scalar(0x15bb4c65d10adedf, 0x7df003a9), scalar(0x492081955aab300, 0x5458904c)},
                                       {scalar(0x1b6df7e6aa554cff, 0x2ba76fb3), scalar(0xa44b39a2ef52120, 0x20ffc56)},
                                       {scalar(0x4e41bf1063bd76, 0x45abdd8a), scalar(0x177fdf85ee633b8d, 0x5cc9971d)},
                                       {scalar(0x9ad6477f49aa8fe, 0x49fb5248), scalar(0x127f5081dad7767, 0x46515668)}};
  constexpr int POWER = (K % N + N) % N, OF_32 = POWER * 32 / N;
  if constexpr (POWER == 0) {
    return a;
  } else if constexpr (N == 9) {
    constexpr Scalar w = ninths[POWER - 1];
    return a * w;
  } else if constexpr (OF_32 == 16) {
    return -a;
  } else if constexpr (OF_32 % 8 == 0) {
    return OF_32 == 8 ? Point{a.im, -a.re} : Point{-a.im, a.re};
  } else if constexpr (OF_32 % 8 == 4) {
    const Point turned = times_root<OF_32 - 4, 32>(a);  // w_8 = (1 - i) / sqrt(2)
    return {over_root_two(turned.re + turned.im), over_root_two(turned.im - turned.re)};
  } else {
    constexpr Factor w = thirty_seconds[OF_32 % 8 - 1 - OF_32 % 8 / 4];
    return times_root<OF_32 / 8, 4>(a * w);
  }
}

// y(m) = sum of c(m + n) u(n), cyclically over three terms. c[0] is the mean of the c, and c[1] to c[3] what each has
// above it; as those sum to 0, two differences of the u suffice.
INLINE void correlate(Point (&u)[3], Point sum, const Scalar (&c)[4]) {
  const Point mean = sum * c[0], a = u[0] - u[2], b = u[1] - u[2];
  const auto combined = [&](Scalar of_a, Scalar of_b) {
    return Point{dot(split(a.re), of_a, split(b.re), of_b), dot(split(a.im), of_a, split(b.im), of_b)};
  };
  const Point first = combined(c[1], c[2]), second = combined(c[2], c[3]);
  u[0] = mean + first, u[1] = mean + second, u[2] = mean - first - second;
}

// X(+-k) = x(0) + sum of even(jk) (x(j) + x(-j)) +- sum of odd(jk) (x(j) - x(-j)), where even(j) and odd(j) are
// (w^j +- w^-j) / 2. For 7, j and k run over 1, 2 and 4, a group: so both sums are cyclic correlations (Rader).
template <int R, int SIGN> INLINE void prime_dft(Point (&x)[R]) {
  static_assert(R == 3 || R == 7);
  const Point first = x[0];
  Point even[3], odd[3];
  UNROLLED for (int n = 0; n < R / 2; n++)
    even[n] = x[1 << n] + x[R - (1 << n)], odd[n] = x[1 << n] - x[R - (1 << n)];
  if constexpr (R == 3) {
    constexpr Scalar of_odd = scalar(0x72b8c568d954adc, 0x1a35d668);
    x[0] = first + even[0];
    even[0] = -halved(even[0], 1), odd[0] = odd[0] * of_odd;
  } else {
    constexpr Scalar of_even[] = {scalar(0x555555555555555, 0x15555555), scalar(0x58c0124eef9f305, 0x2d2217d),
                                  scalar(0x134805e09a327edc, 0xa0ce4a5), scalar(0x72bf8fa76d38e1e, 0x7320f9dd)};
    constexpr Scalar of_odd[] = {scalar(0x1accd840833752f4, 0x40efda3d), scalar(0xa7dd539509baac2, 0x6ec10fb5),
                                 scalar(0x1bda752a64d3d4c2, 0x7f05bc82), scalar(0x19a7b59c4a90807a, 0x123933c7)};
    const Point sum = even[0] + even[1] + even[2];
    x[0] = first + sum;
    correlate(even, sum, of_even);
    correlate(odd, odd[0] + odd[1] + odd[2], of_odd);
  }
  UNROLLED for (int n = 0; n < R / 2; n++) {
    const int k = SIGN > 0 ? 1 << n : R - (1 << n);
    const Point centre = first + even[n];
    x[k] = centre + odd[n], x[R - k] = centre - odd[n];
  }
}
