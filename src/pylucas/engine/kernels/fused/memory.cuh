// The ways in which the fused engine reaches points in memory.
#pragma once
#include "complex.cuh"

INLINE Point look_up(const Point *in_table) {
  const double2 value = __ldg((const double2 *)in_table);
  return {value.x, value.y};
}

// For a stored transform, which passes through the caches with the lowest priority. `Streamed` will not do in the loop
// over a thread's cells: the compiler takes its loads for polling, and lets the threads with fewer cells run ahead. It
// can then fail to join their warp again before a barrier, and the product is wrong.
INLINE Point load_passing(const Point *from) {
  const double2 value = __ldcs((const double2 *)from);
  return {value.x, value.y};
}
INLINE void store_passing(Point *to, Point z) { __stcs((double2 *)to, double2{z.re, z.im}); }

// For the work array, which bypasses L1. An array larger than L2 would push all of itself out before its next use, so
// L2 is asked to keep some of it and to let the rest pass through. What `lingers` has the usual priority.
struct Streamed {
  u64 policy = 0;

  INLINE explicit Streamed(bool keep, bool linger = false) {
#if ARCHITECTURE >= 800
    u64 kept, lingering, passing;
    asm("createpolicy.fractional.L2::evict_last.b64 %0;" : "=l"(kept));
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(lingering));
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(passing));
    policy = keep ? kept : linger ? lingering : passing;
#endif
  }

  INLINE Point load(const Point *from) const {
#if ARCHITECTURE >= 800
    Point z;
    asm volatile("ld.global.cg.L2::cache_hint.v2.f64 {%0, %1}, [%2], %3;"
                 : "=d"(z.re), "=d"(z.im)
                 : "l"(from), "l"(policy));
    return z;
#else
    const double2 value = __ldcg((const double2 *)from);
    return {value.x, value.y};
#endif
  }

  INLINE void store(Point *to, Point z) const {
#if ARCHITECTURE >= 800
    asm volatile("st.global.cg.L2::cache_hint.v2.f64 [%0], {%1, %2}, %3;" ::"l"(to), "d"(z.re), "d"(z.im), "l"(policy));
#else
    __stcg((double2 *)to, double2{z.re, z.im});
#endif
  }
};
