// What differs between cards. Each newer instruction has a plain twin that gives the same result.
#pragma once

typedef unsigned u32;
typedef unsigned long long u64;
typedef long long i64;

#define INLINE __device__ __forceinline__
#define INLINED __attribute__((always_inline))  // for a lambda
#define UNROLLED _Pragma("unroll")
#define LOOPED _Pragma("unroll 1")

// PORTABLE makes a new card take the path of the oldest.
#if defined(__CUDA_ARCH__) && !defined(PORTABLE)
#define ARCHITECTURE __CUDA_ARCH__
#else
#define ARCHITECTURE 0
#endif

extern __shared__ __align__(16) unsigned char shared_memory[];

template <int VALUE> struct Constant {
  static constexpr int value = VALUE;
  constexpr operator int() const { return VALUE; }
};

// A loop whose counter is a constant expression: body(Constant<FROM>) ... body(Constant<TO - 1>).
template <int FROM, int TO, class Body> INLINE void repeat(const Body &body) {
  if constexpr (FROM < TO) {
    body(Constant<FROM>());
    repeat<FROM + 1, TO>(body);
  }
}

// The same value, of which the compiler now knows nothing. It then computes what depends on it afresh, instead of
// keeping earlier results and spilling registers to hold them.
INLINE u32 opaque(u32 value) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+r"(value));
#endif
  return value;
}

// Returns when the previous kernel has ended, and only then lets the next one start: so at most two overlap.
INLINE void await_previous_kernel() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Holds back all but a multiprocessor's first few warps. Blocks that start together all load and then all compute;
// once out of step, one computes while another loads.
INLINE void stagger(u32 first_warps, u32 cycles) {
#if ARCHITECTURE >= 700
  u32 slot;
  asm volatile("mov.u32 %0, %%warpid;" : "=r"(slot));
  if (slot >= first_warps)
    for (const i64 start = clock64(); clock64() - start < cycles;) __nanosleep(50);
#endif
}

INLINE void rest() {
#ifndef __CUDA_ARCH__
  __nanosleep(0);
#elif ARCHITECTURE >= 700
  __nanosleep(20);
#endif
}

// A word that other blocks read or write at the same time.
template <class T> INLINE T peek(const T *word) { return *(const volatile T *)word; }
template <class T> INLINE void post(T *word, T value) { *(volatile T *)word = value; }

// Hints that bring memory into L2: the 64 bytes at an address, or a long stretch.
INLINE void prefetch_piece(const void *piece) {
#if ARCHITECTURE >= 700
  asm volatile("prefetch.global.L2 [%0];" ::"l"(piece));
#endif
}

INLINE void prefetch_stretch(const void *start, u32 bytes) {
#if ARCHITECTURE >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
#endif
}

// Starts a copy into shared memory, which finish_copies() completes.
template <class T> INLINE void start_copy(T *to, const T *from) {
#if ARCHITECTURE >= 800
  const u32 address = __cvta_generic_to_shared(to);
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(address), "l"(from), "n"(sizeof(T)) : "memory");
#else
  *to = __ldg(from);
#endif
}

INLINE void finish_copies() {
#if ARCHITECTURE >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// The three ways to reach memory.
struct Plain {
  template <class T> INLINE T load(const T *from) const { return *from; }
  template <class T> INLINE void store(T *to, T value) const { *to = value; }
};

struct ReadOnly {
  template <class T> INLINE T load(const T *from) const { return __ldg(from); }
};

// The work array, which bypasses L1. An array larger than L2 would push all of itself out before its next use, so L2
// is asked to keep some of it and to let the rest pass through.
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

  template <class T> INLINE T load(const T *from) const {
#if ARCHITECTURE >= 800
    if constexpr (sizeof(T) == 16) {
      union {
        T value;
        ulonglong2 halves;
      } loaded;
      asm volatile("ld.global.cg.L2::cache_hint.v2.u64 {%0, %1}, [%2], %3;"
                   : "=l"(loaded.halves.x), "=l"(loaded.halves.y)
                   : "l"(from), "l"(policy));
      return loaded.value;
    } else
#endif
      return __ldcg(from);
  }

  template <class T> INLINE void store(T *to, T value) const {
#if ARCHITECTURE >= 800
    if constexpr (sizeof(value.x) == 8)
      asm volatile("st.global.cg.L2::cache_hint.v2.f64 [%0], {%1, %2}, %3;" ::"l"(to), "d"(value.x), "d"(value.y),
                   "l"(policy));
    else if constexpr (sizeof(T) == 16)
      asm volatile("st.global.cg.L2::cache_hint.v4.u32 [%0], {%1, %2, %3, %4}, %5;" ::"l"(to), "r"(value.x),
                   "r"(value.y), "r"(value.z), "r"(value.w), "l"(policy));
    else
#endif
      __stcg(to, value);
  }
};
