// What the two fields of the ntt engine have in common. Each is the integers modulo a Mersenne prime q = 2^k - 1.
// Since 2^k = 1 there, reducing is adding the high bits onto the low ones, and multiplying by a power of two is a
// rotation.
//
// A number is reduced only when it must be. Its bounds are part of its type, so the compiler works them out, and they
// cost nothing.
#pragma once
#include "halves.cuh"

constexpr u64 Q61 = (1ull << 61) - 1;
constexpr u32 Q31 = (1u << 31) - 1, LOW_30 = (1u << 30) - 1, LOW_29 = (1u << 29) - 1;

// How a number lies in memory: in the form that is cheapest for what happens to it next.
enum Form { TO_MULTIPLY, TO_ADD };

// Reads a table at this very place in the code. The assembler would move a read-only load, perhaps to just after a
// barrier or just before an urgent result, where all warps would wait for it.
template <class T> INLINE T load_here(const T *from) {
#ifdef __CUDA_ARCH__
  __builtin_assume(__isGlobal(from));
#endif
  return *from;
}

// A constant's value in each field.
struct Residues {
  u64 mod61;
  u32 mod31;
};

// re + im i. As -1 has no square root modulo q, these form the field GF(q^2).
template <class Re, class Im = Re> struct Gaussian {
  Re re;
  Im im;
};
template <class Re, class Im> INLINE Gaussian<Re, Im> gaussian(Re re, Im im) { return {re, im}; }

// A point that is made ready to multiply by.
template <class Field> using Factor = Gaussian<typename Field::Scalar>;

// Values whose types may differ, as their bounds do. tabulate<N>(f) lists f(Constant<0>) to f(Constant<N - 1>).
template <int I, class T> struct Item {
  T value;
};
template <int I, class T> INLINE T nth(const Item<I, T> &in_list) { return in_list.value; }

template <class... Items> struct List : Items... {
  template <int I> INLINE auto operator[](Constant<I>) const { return nth<I>(*this); }
};

template <int... I, class... T> INLINE List<Item<I, T>...> numbered(Numbers<I...>, T... values) {
  return {{values}...};
}
template <class... T> INLINE auto list(T... values) { return numbered(NumbersBelow<sizeof...(T)>(), values...); }

template <int... I, class Function> INLINE auto tabulate(Numbers<I...>, const Function &function) {
  return List<Item<I, decltype(function(Constant<I>()))>...>{{function(Constant<I>())}...};
}
template <int N, class Function> INLINE auto tabulate(const Function &function) {
  return tabulate(NumbersBelow<N>(), function);
}
