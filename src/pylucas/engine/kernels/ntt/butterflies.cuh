// Small discrete Fourier transforms in registers, in either field. Each takes a list x and returns the list of
// X(k) = sum of x(j) w_R^(SIGN j k).
#pragma once
#include "gaussian.cuh"

template <class Field, int R, int SIGN, class Points> INLINE auto dft(const Points &x);

// a w_16^K.
template <class Field, int K, class Z> INLINE auto times_sixteenth_root(Z a) {
  constexpr Factor<Field> w{Field::scalar({0x880207a119cc472, 0x233668e2}),
                            Field::scalar({0x1fb1be40ef9c4289, 0x3a542275})};
  if constexpr (K % 2 == 0) return times_eighth_root<K / 2>(a);
  else if constexpr ((K + 16) % 4 == 1) return times_eighth_root<(K - 1) / 2>(a * w);
  else return times_eighth_root<(K + 1) / 2>(conjugate_product(a, w));
}

// For a power of two, the sums x(j) + x(j + R / 2) give the even outputs, and the differences the odd ones.
template <class Field, int R, int SIGN, class Points> INLINE auto dft_by_halves(const Points &x) {
  const auto opposite = [&](auto j) { return x[Constant<decltype(j)::value + R / 2>()]; };
  const auto even = dft<Field, R / 2, SIGN>(tabulate<R / 2>([&](auto j) { return x[j] + opposite(j); }));
  const auto odd = dft<Field, R / 2, SIGN>(tabulate<R / 2>(
      [&](auto j) { return times_sixteenth_root<Field, SIGN * 16 / R *decltype(j)::value>(x[j] - opposite(j)); }));
  return tabulate<R>([&](auto k) {
    constexpr int K = decltype(k)::value;
    if constexpr (K % 2) return odd[Constant<K / 2>()];
    else return even[Constant<K / 2>()];
  });
}

// For an odd prime, X(+-k) = x(0) + sum of even(jk) (x(j) + x(-j)) +- sum of odd(jk) (x(j) - x(-j)), where even(j) and
// odd(j) are (w^j +- w^-j) / 2. For 3, even(1) is -1 / 2.
template <class Field, int SIGN, class A, class B, class C> INLINE auto dft_3(A a, B b, C c) {
  constexpr auto of_odd = Field::scalar({0x72b8c568d954adc, 0x1a35d668});
  const auto sum = b + c;
  const auto centre = a - halved<1>(sum);
  const auto odd = scaled(b - c, of_odd);
  if constexpr (SIGN > 0) return list(a + sum, centre + odd, centre - odd);
  else return list(a + sum, centre - odd, centre + odd);
}

// y(m) = sum of c(m + n) u(n), cyclically over three terms. c[0] is the mean of the c, and c[1] to c[3] what each has
// above it; as those sum to 0, two differences of the u suffice. The list ends with the sum of the u.
template <class Field, class Points> INLINE auto correlate(const Points &u, const Residues (&c)[4]) {
  const auto u0 = u[Constant<0>()], u1 = u[Constant<1>()], u2 = u[Constant<2>()];
  const auto sum = u0 + u1 + u2;
  const auto mean = scaled(sum, Field::scalar(c[0]));
  const auto a = u0 - u2, b = u2 - u1;
  const auto minus_last = Field::scalar({Q61 - c[3].mod61, Q31 - c[3].mod31});
  const auto re = skew_product(a.re, b.re, Field::scalar(c[1]), Field::scalar(c[2]), minus_last);
  const auto im = skew_product(a.im, b.im, Field::scalar(c[1]), Field::scalar(c[2]), minus_last);
  const auto first = gaussian(re.re, im.re), second = gaussian(re.im, im.im);
  return list(mean + first, mean + second, mean - first - second, sum);
}

// For 7, j and k run over 1, 2 and 4, a group: so both sums are cyclic correlations (Rader).
template <class Field, int SIGN, class Points> INLINE auto dft_7(const Points &x) {
  constexpr Residues of_even[] = {{0x555555555555555, 0x15555555},
                                  {0x58c0124eef9f305, 0x2d2217d},
                                  {0x134805e09a327edc, 0xa0ce4a5},
                                  {0x72bf8fa76d38e1e, 0x7320f9dd}};
  constexpr Residues of_odd[] = {{0x1accd840833752f4, 0x40efda3d},
                                 {0xa7dd539509baac2, 0x6ec10fb5},
                                 {0x1bda752a64d3d4c2, 0x7f05bc82},
                                 {0x19a7b59c4a90807a, 0x123933c7}};
  const auto at = [&](auto n, auto sign) {
    return x[Constant<(7 + (decltype(sign)::value << decltype(n)::value)) % 7>()];
  };
  const Constant<1> plus;
  const Constant<6> minus;
  const auto even = correlate<Field>(tabulate<3>([&](auto n) { return at(n, plus) + at(n, minus); }), of_even);
  const auto odd = correlate<Field>(tabulate<3>([&](auto n) { return at(n, plus) - at(n, minus); }), of_odd);
  return tabulate<7>([&](auto k) {
    constexpr int K = (7 + SIGN * decltype(k)::value) % 7;
    constexpr bool IN_GROUP = K == 1 || K == 2 || K == 4;
    const Constant<(IN_GROUP ? K : 7 - K) / 2> n;
    if constexpr (K == 0) return nth<0>(x) + even[Constant<3>()];
    else if constexpr (IN_GROUP) return nth<0>(x) + even[n] + odd[n];
    else return nth<0>(x) + even[n] - odd[n];
  });
}

// Three transforms of length 3, twiddles, and three more.
template <class Field, int SIGN, class Points> INLINE auto dft_9(const Points &x) {
  const auto parts = tabulate<3>([&](auto b) {
    constexpr int B = decltype(b)::value;
    return dft_3<Field, SIGN>(x[b], x[Constant<B + 3>()], x[Constant<B + 6>()]);
  });
  const auto twiddled = [&](auto a, auto b) {
    constexpr Residues ninths[] = {{1, 1},
                                   {0xf4e174e936804d5, 0x126c9a14},
                                   {0x83fcc07e5612daf, 0x3042f90a},
                                   {0x172b8c568d954adb, 0x5a35d667},
                                   {0x7e8cd65237171a6, 0x2d9ed236},
                                   {0x187bfc1f8f42363e, 0x1c35f2b3},
                                   {0x8d473a9726ab523, 0x25ca2997},
                                   {0x8c91b4c49268984, 0x3ff493b5},
                                   {0x1f4437d88b5c9c11, 0x33871442}};
    constexpr int POWER = (9 + SIGN * decltype(a)::value * decltype(b)::value) % 9;
    constexpr auto w = Field::scalar(ninths[POWER]);
    if constexpr (POWER == 0) return parts[b][a];
    else return scaled(parts[b][a], w);
  };
  const auto wholes = tabulate<3>([&](auto a) {
    return dft_3<Field, SIGN>(twiddled(a, Constant<0>()), twiddled(a, Constant<1>()), twiddled(a, Constant<2>()));
  });
  return tabulate<9>(
      [&](auto k) { return wholes[Constant<decltype(k)::value % 3>()][Constant<decltype(k)::value / 3>()]; });
}

template <class Field, int R, int SIGN, class Points> INLINE auto dft(const Points &x) {
  if constexpr (R == 1) return x;
  else if constexpr (R == 3) return dft_3<Field, SIGN>(x[Constant<0>()], x[Constant<1>()], x[Constant<2>()]);
  else if constexpr (R == 7) return dft_7<Field, SIGN>(x);
  else if constexpr (R == 9) return dft_9<Field, SIGN>(x);
  else return dft_by_halves<Field, R, SIGN>(x);
}

// The transform of a butterfly, whose outputs are on their way to the form TO.
template <class Field, int R, int SIGN, Form TO, class Points> INLINE auto dft_towards(const Points &x) {
  return dft<Field, R, SIGN>(tabulate<R>([&](auto i) {
    if constexpr (decltype(i)::value == 0) return as_first_input<TO>(x[i]);
    else return x[i];
  }));
}

// A butterfly's points as memory holds them.
template <class Field, int R> struct Points {
  typename Field::Stored of[R];

  template <Form FORM> INLINE auto numbers() const {
    return tabulate<R>([&](auto i) { return as_point<FORM>(of[i]); });
  }

  template <Form FORM, class Values> INLINE void set(const Values &x) {
    repeat<0, R>([&](auto i) { of[i] = stored<FORM>(x[i]); });
  }

  // Swaps the parts of the points from FROM up to TO.
  template <int FROM = 0, int TO = R> INLINE void swap_parts() {
    repeat<FROM, TO>([&](int i) { of[i] = swapped(of[i]); });
  }

  // With no twiddles. The points must be in the form TO_ADD.
  template <int SIGN, Form TO> INLINE void transform() { set<TO>(dft_towards<Field, R, SIGN, TO>(numbers<TO_ADD>())); }
};

// A butterfly's twiddles, which are powers of one root t. Point i counts as number n = i - CENTRE of the transform,
// modulo R, and is multiplied by t^n. Since t^-n is the conjugate of t^n, a centre near the middle needs fewest powers.
//
// Points go down in the form TO_MULTIPLY, and up in the form TO_ADD.
template <class Field, int R, int CENTRE> struct Twiddles {
  static constexpr int POWERS = 2 * CENTRE < R ? R - 1 - CENTRE : CENTRE;
  Factor<Field> power[POWERS + 1];  // from 1 up

  // A table lists t for each of GROUPS groups of butterflies, then each t^2, and so on. With opaque(), a group's
  // entries share one address and differ by constants.
  template <u32 GROUPS> INLINE static Twiddles look_up(const typename Field::Stored *table, u32 group) {
    Twiddles twiddles;
    const auto *const first = opaque(table + group);
    repeat<0, POWERS>([&](int n) { twiddles.power[n + 1] = as_factor(load_here(first + n * GROUPS)); });
    return twiddles;
  }

  // Multiplies, then transforms.
  template <int SIGN> INLINE auto down(const Points<Field, R> &points) const {
    return dft_towards<Field, R, SIGN, TO_MULTIPLY>(tabulate<R>([&](auto number) {
      constexpr int I = (decltype(number)::value + CENTRE) % R, N = I - CENTRE;
      const auto z = as_point<TO_MULTIPLY>(points.of[I]);
      if constexpr (N > 0) return z * power[N];
      else if constexpr (N < 0) return conjugate_product(z, power[-N]);
      else return z;
    }));
  }

  template <int SIGN> INLINE void down_in_place(Points<Field, R> &points) const {
    points.template set<TO_MULTIPLY>(down<SIGN>(points));
  }

  // The inverse of down<SIGN>, times R.
  template <int SIGN, class Values> INLINE Points<Field, R> up(const Values &numbers) const {
    const auto x = dft_towards<Field, R, -SIGN, TO_MULTIPLY>(numbers);
    Points<Field, R> points;
    repeat<0, R>([&](auto number) {
      constexpr int I = (decltype(number)::value + CENTRE) % R, N = I - CENTRE;
      if constexpr (N > 0) points.of[I] = stored_conjugate_product(x[number], power[N]);
      else if constexpr (N < 0) points.of[I] = stored_product(x[number], power[-N]);
      else points.of[I] = stored<TO_ADD>(x[number]);
    });
    return points;
  }

  template <int SIGN> INLINE void up_in_place(Points<Field, R> &points) const {
    points = up<SIGN>(points.template numbers<TO_ADD>());
  }
};
