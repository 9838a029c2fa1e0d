// What differs between cards. Each newer instruction has a plain twin that gives the same result.
#pragma once

typedef unsigned u32;
typedef unsigned long long u64;
typedef long long i64;

#define INLINE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")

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

// The thread's number, as a value that the compiler cannot know. It then computes what depends on it where it is
// used, instead of hoisting it out of the loop over tiles and spilling registers to hold it.
INLINE u32 thread_number() {
  u32 number = threadIdx.x;
#ifdef __CUDA_ARCH__
  asm volatile("" : "+r"(number));
#endif
  return number;
}

// Returns when the previous kernel has ended, and only then lets the next one start: so at most two overlap.
INLINE void await_previous_kernel() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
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

INLINE void prefetch_to_l1(const void *line) {
#if ARCHITECTURE >= 700
  asm volatile("prefetch.global.L1 [%0];" ::"l"(line));
#endif
}

INLINE void prefetch_to_l2(const void *start, u32 bytes) {
#if ARCHITECTURE >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
#endif
}

// The three ways to reach memory, each with load() and store().
struct Plain {
  template <class T> INLINE T load(const T *from) const { return *from; }
  template <class T> INLINE void store(T *to, T value) const { *to = value; }
};

struct ReadOnly {
  template <class T> INLINE T load(const T *from) const { return __ldg(from); }
};

// The big array, which bypasses L1. An array larger than L2 would push all of itself out before its next use,
// so L2 is asked to keep a fixed part of it and to let the rest pass through.
struct Streamed {
  u64 policy = 0;

  INLINE Streamed(const void *start, u32 kept_bytes, u32 all_bytes) {
#if ARCHITECTURE >= 800
#if KEEP == 1
    asm("createpolicy.range.global.L2::evict_last.L2::evict_first.b64 %0, [%1], %2, %3;"
        : "=l"(policy)
        : "l"(start), "r"(kept_bytes), "r"(all_bytes));
#elif KEEP == 2
    asm("createpolicy.fractional.L2::evict_last.L2::evict_first.b64 %0, %1;" : "=l"(policy) : "f"(float(kept_bytes) / all_bytes));
#elif KEEP == 3
    asm("createpolicy.range.global.L2::evict_normal.L2::evict_first.b64 %0, [%1], %2, %3;"
        : "=l"(policy)
        : "l"(start), "r"(kept_bytes), "r"(all_bytes));
#endif
#endif
  }

  template <class T> INLINE T load(const T *from) const {
#if ARCHITECTURE >= 800 && KEEP
    if constexpr (sizeof(T) == 16) {
      union { T value; ulonglong2 halves; } loaded;
      asm volatile("ld.global.cg.L2::cache_hint.v2.u64 {%0, %1}, [%2], %3;"
                   : "=l"(loaded.halves.x), "=l"(loaded.halves.y)
                   : "l"(from), "l"(policy));
      return loaded.value;
    }
#endif
    return __ldcg(from);
  }

  template <class T> INLINE void store(T *to, T value) const {
#if ARCHITECTURE >= 800 && KEEP
    if constexpr (sizeof(T) == 16) {
      const union { T value; ulonglong2 halves; } stored = {value};
      asm volatile("st.global.cg.L2::cache_hint.v2.u64 [%0], {%1, %2}, %3;" ::"l"(to), "l"(stored.halves.x),
                   "l"(stored.halves.y), "l"(policy));
      return;
    }
#endif
    __stcg(to, value);
  }

  // Starts a copy into shared memory, which the same thread may read after finish_copies().
  template <class T> INLINE void start_copy(T *to, const T *from) const {
#if ARCHITECTURE >= 800
    const u32 address = __cvta_generic_to_shared(to);
    if constexpr (sizeof(T) == 8)
      asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(address), "l"(from) : "memory");
    else if constexpr (KEEP)
      asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "l"(policy)
                   : "memory");
    else
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from) : "memory");
#else
    *to = load(from);
#endif
  }
};

INLINE void finish_copies() {
#if ARCHITECTURE >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}
