// What differs between cards. Each newer instruction has a plain twin that gives the same result.
#pragma once

typedef unsigned u32;
typedef unsigned long long u64;
typedef long long i64;

#define INLINE __device__ __forceinline__
#define INLINED __attribute__((always_inline))  // for a lambda
#define UNROLLED _Pragma("unroll")
#define LOOPED _Pragma("unroll 1")

#ifdef __CUDA_ARCH__
#define ARCHITECTURE __CUDA_ARCH__
#else
#define ARCHITECTURE 0
#endif

extern __shared__ __align__(16) unsigned char shared_memory[];

template <int VALUE> struct Constant {
  static constexpr int value = VALUE;
  constexpr operator int() const { return VALUE; }
};

// NumbersBelow<N> is Numbers<0, ..., N - 1>.
template <int... I> struct Numbers {};
template <int N, int... I> constexpr auto count_down() {
  if constexpr (N <= 0) return Numbers<I...>();
  else return count_down<N - 1, N - 1, I...>();
}
template <int N> using NumbersBelow = decltype(count_down<N>());

// A loop whose counter is a constant expression: body(Constant<FROM>) ... body(Constant<TO - 1>).
template <int FROM, int... I, class Body> INLINE void repeat(Numbers<I...>, const Body &body) {
  (body(Constant<FROM + I>()), ...);
}
template <int FROM, int TO, class Body> INLINE void repeat(const Body &body) {
  repeat<FROM>(NumbersBelow<TO - FROM>(), body);
}

// The same value, of which the compiler now knows nothing. It then computes what depends on it afresh, instead of
// keeping earlier results and spilling registers to hold them.
template <class T> INLINE T opaque(T value) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == 8) asm volatile("" : "+l"(value));
  else asm volatile("" : "+r"(value));
#endif
  return value;
}

// Tells the compiler that a value will not be read again, so that its registers have been free since its last use.
template <class T> INLINE void forget(T &value) {
#ifdef __CUDA_ARCH__
  UNROLLED for (int i = 0; i < sizeof value / 4; i++)
    asm("" : "=r"(((u32 *)&value)[i]));
#else
  __builtin_memset(&value, 0, sizeof value);
#endif
}

// Takes the next number from a counter that wraps to 0 after `last`. Only the block's first thread gets it.
INLINE u32 draw_number(u32 *counter, u32 last) {
  u32 drawn;
  forget(drawn);
  if (threadIdx.x == 0) drawn = atomicInc(counter, last);
  return drawn;
}

// Returns when the previous kernel has ended, and only then lets the next one start: so at most two overlap.
INLINE void await_previous_kernel() {
#if ARCHITECTURE >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// A barrier for this warp and its neighbour: warps 0 and 1, 2 and 3, and so on. Its number is in a register, so the
// block reserves all 16 barriers, and some cards have no more than that in a multiprocessor.
INLINE void sync_two_warps() {
#if ARCHITECTURE >= 700
  asm volatile("bar.sync %0, 64;" ::"r"(1 + threadIdx.x / 64) : "memory");
#else
  __syncthreads();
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

// For what passes through the caches with the lowest priority. That leaves the code and the tables there.
template <class T> INLINE T load_passing(const T *from) { return __ldcs(from); }
template <class T> INLINE void store_passing(T *to, T value) { __stcs(to, value); }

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
