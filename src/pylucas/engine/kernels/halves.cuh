// 64-bit arithmetic in 32-bit halves, spelt so that each operation stays the one or two instructions that it can be.
// Left to itself the compiler widens shifts, breaks chains of products, and turns a minimum into a test for overflow.
#pragma once
#include "portable.cuh"

struct Halves {
  u32 low, high;

  INLINE Halves(u32 low, u32 high) : low(low), high(high) {}
  INLINE Halves(u64 whole) {
#ifdef __CUDA_ARCH__
    asm("mov.b64 {%0, %1}, %2;" : "=r"(low), "=r"(high) : "l"(whole));
#else
    low = whole, high = whole >> 32;
#endif
  }
  INLINE u64 whole() const {
    u64 both = u64(high) << 32 | low;
#ifdef __CUDA_ARCH__
    asm("mov.b64 %0, {%1, %2};" : "=l"(both) : "r"(low), "r"(high));
#endif
    return both;
  }
};

INLINE u64 widened(u32 a) {
  u64 wide = a;
#ifdef __CUDA_ARCH__
  asm("cvt.u64.u32 %0, %1;" : "=l"(wide) : "r"(a));
#endif
  return wide;
}

INLINE u64 add(Halves a, u32 b) {
#ifdef __CUDA_ARCH__
  asm("add.cc.u32 %0, %0, %2; addc.u32 %1, %1, 0;" : "+r"(a.low), "+r"(a.high) : "r"(b));
  return a.whole();
#else
  return a.whole() + b;
#endif
}

INLINE u64 multiply(int a, int b) {
  u64 product = i64(a) * b;
#ifdef __CUDA_ARCH__
  asm("mul.wide.s32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
#endif
  return product;
}

// a b + c modulo 2^64, where a and b are both signed or both unsigned.
template <class T> INLINE u64 multiply_add(T a, T b, Halves c) {
#ifdef __CUDA_ARCH__
  if constexpr (T(-1) < 0)
    asm("mad.lo.cc.s32 %0, %2, %3, %0; madc.hi.s32 %1, %2, %3, %1;" : "+r"(c.low), "+r"(c.high) : "r"(a), "r"(b));
  else asm("mad.lo.cc.u32 %0, %2, %3, %0; madc.hi.u32 %1, %2, %3, %1;" : "+r"(c.low), "+r"(c.high) : "r"(a), "r"(b));
  return c.whole();
#else
  return u64(a) * b + c.whole();
#endif
}

// The smaller, and the larger, of a and a + step modulo 2^32.
INLINE u32 smaller_with(u32 a, u32 step) {
#ifdef __CUDA_ARCH__
  asm("{.reg .u32 sum; add.u32 sum, %0, %1; min.u32 %0, %0, sum;}" : "+r"(a) : "r"(step));
  return a;
#else
  return min(a, a + step);
#endif
}

INLINE u32 larger_with(u32 a, u32 step) {
#ifdef __CUDA_ARCH__
  asm("{.reg .u32 sum; add.u32 sum, %0, %1; max.u32 %0, %0, sum;}" : "+r"(a) : "r"(step));
  return a;
#else
  return max(a, a + step);
#endif
}
