// Just enough of CUDA to run the product's .cu files on a CPU.
// A block is a system thread, so that __shared__ is thread_local; its CUDA threads are fibres.
// Blocks start, and fibres run, in a shuffled order: code that relies on either order goes wrong.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <utility>

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __shared__ thread_local
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))

struct Index { unsigned x, y, z; };
extern thread_local Index threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
void yield();
void block_barrier();
const unsigned long long *warp_exchange(unsigned long long value);  // every lane's value; 0 from absent lanes
void run(void (*body)(void **), void **arguments, unsigned blocks, unsigned threads, unsigned resident, unsigned seed);

template <class... Types, std::size_t... I> void call(void (*kernel)(Types...), void **values, std::index_sequence<I...>) {
  kernel(*static_cast<Types *>(values[I])...);
}
template <class... Types> void call(void (*kernel)(Types...), void **values) {
  call(kernel, values, std::index_sequence_for<Types...>());
}
template <class To, class From> To bits(From from) {
  To to{};
  std::memcpy(&to, &from, std::min(sizeof to, sizeof from));
  return to;
}
template <class T> T shuffle(T value, int lane) { return bits<T>(warp_exchange(bits<unsigned long long>(value))[lane & 31]); }
template <class T, class Update> T atomic(T *address, Update update) {
  std::atomic_ref<T> cell(*address);
  T old = cell.load();
  while (!cell.compare_exchange_weak(old, update(old))) {}
  return old;
}
}  // namespace emulator

#define EXPORT_KERNEL(name) \
  extern "C" void emulate_##name(void **arguments, unsigned blocks, unsigned threads, unsigned resident, unsigned seed) { \
    emulator::run([](void **values) { emulator::call(name, values); }, arguments, blocks, threads, resident, seed); \
  }

struct double2 { double x, y; };
struct float2 { float x, y; };
struct int2 { int x, y; };
struct uint2 { unsigned x, y; };
struct int4 { int x, y, z, w; };
struct uint4 { unsigned x, y, z, w; };
struct ulonglong2 { unsigned long long x, y; };
using std::abs, std::isfinite, std::isnan, std::max, std::min;

inline void __syncthreads() { emulator::block_barrier(); }
inline bool __syncthreads_or(bool vote) {
  static thread_local bool any;
  any = false, __syncthreads();
  any |= vote, __syncthreads();
  const bool result = any;
  return __syncthreads(), result;
}
inline void __syncwarp(unsigned = ~0u) { emulator::warp_exchange(0); }
inline void __threadfence() { std::atomic_thread_fence(std::memory_order_seq_cst); }
inline void __nanosleep(unsigned) { emulator::yield(); }
template <class T> T __shfl_sync(unsigned, T value, int lane) { return emulator::shuffle(value, lane); }
template <class T> T __shfl_xor_sync(unsigned, T value, int mask) { return emulator::shuffle(value, threadIdx.x ^ mask); }
template <class T> T __shfl_up_sync(unsigned, T value, unsigned by) {
  return emulator::shuffle(value, threadIdx.x % 32 >= by ? threadIdx.x - by : threadIdx.x);
}
template <class T> T __shfl_down_sync(unsigned, T value, unsigned by) {
  return emulator::shuffle(value, threadIdx.x % 32 + by < 32 ? threadIdx.x + by : threadIdx.x);
}
inline unsigned __ballot_sync(unsigned, bool vote) {
  const unsigned long long *votes = emulator::warp_exchange(vote);
  unsigned mask = 0;
  for (int lane = 0; lane < 32; lane++) mask |= unsigned(votes[lane]) << lane;
  return mask;
}
inline bool __any_sync(unsigned lanes, bool vote) { return __ballot_sync(lanes, vote); }

template <class T, class V> T atomicAdd(T *at, V value) { return emulator::atomic(at, [=](T old) { return T(old + value); }); }
template <class T, class V> T atomicOr(T *at, V value) { return emulator::atomic(at, [=](T old) { return T(old | value); }); }
template <class T, class V> T atomicAnd(T *at, V value) { return emulator::atomic(at, [=](T old) { return T(old & value); }); }
template <class T, class V> T atomicXor(T *at, V value) { return emulator::atomic(at, [=](T old) { return T(old ^ value); }); }
template <class T, class V> T atomicMax(T *at, V value) { return emulator::atomic(at, [=](T old) { return max(old, T(value)); }); }
template <class T, class V> T atomicMin(T *at, V value) { return emulator::atomic(at, [=](T old) { return min(old, T(value)); }); }
template <class T, class V> T atomicExch(T *at, V value) { return emulator::atomic(at, [=](T) { return T(value); }); }
template <class T> T atomicCAS(T *at, T expected, T value) { return emulator::atomic(at, [=](T old) { return old == expected ? value : old; }); }
inline unsigned atomicInc(unsigned *at, unsigned last) {
  return emulator::atomic(at, [=](unsigned old) { return old >= last ? 0 : old + 1; });
}
template <class T> T __ldg(const T *at) { return *at; }
template <class T> T __ldcg(const T *at) { return *at; }
template <class T> T __ldcs(const T *at) { return *at; }
template <class T> void __stcs(T *at, T value) { *at = value; }
template <class T> void __stcg(T *at, T value) { *at = value; }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) { return ((unsigned long long)high << 32 | low) >> (by & 31); }
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned by) { return by < 32 ? __funnelshift_r(low, high, by) : high; }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) { return ((unsigned long long)high << 32 | low) << (by & 31) >> 32; }
inline long long __double_as_longlong(double x) { return emulator::bits<long long>(x); }
inline double __longlong_as_double(long long x) { return emulator::bits<double>(x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) { return __longlong_as_double((unsigned long long)high << 32 | unsigned(low)); }
inline unsigned __float_as_uint(float x) { return emulator::bits<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return emulator::bits<float>(x); }

// The sieve's tensor-core operations. The matrix product is as coarse as any card's: it cuts every term, towards zero,
// to the 24 bits of the largest, and then cuts the sum likewise.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choice) {
  unsigned result = 0;
  for (int i = 0; i < 4; i++) result |= (((unsigned long long)high << 32 | low) >> 8 * (choice >> 4 * i & 7) & 255) << 8 * i;
  return result;
}
inline float half_of(unsigned pair, int which) {
  const unsigned half = pair >> 16 * which;
  return __uint_as_float((half & 0x8000) << 16 | (half & 0x7fff) << 13) * 0x1p112f;
}
inline unsigned to_half_pair(float low, float high) {  // cuts what a half cannot hold
  const auto half = [](float x) { return __float_as_uint(x) >> 16 & 0x8000 | __float_as_uint(x * 0x1p-112f) >> 13 & 0x7fff; };
  return half(low) | half(high) << 16;
}
inline unsigned half_pair_fma(unsigned a, unsigned b, unsigned c) {
  return to_half_pair(half_of(a, 0) * half_of(b, 0) + half_of(c, 0), half_of(a, 1) * half_of(b, 1) + half_of(c, 1));
}
inline void multiply_matrices(float (&sum)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  // One exchange serves all lanes: each shows its operands, which it leaves alone until the product after the next.
  struct Operands { float rows[2][4], column[4]; };
  static thread_local Operands shown[1024][2];
  static thread_local unsigned turn[1024];
  Operands &own = shown[threadIdx.x][turn[threadIdx.x]++ % 2];
  for (int k = 0; k < 4; k++) {
    own.column[k] = half_of(b[k / 2], k % 2);
    for (int part = 0; part < 2; part++) own.rows[part][k] = half_of(a[k / 2 * 2 + part], k % 2);
  }
  const auto lanes = (const Operands *const *)emulator::warp_exchange((unsigned long long)&own);
  for (unsigned i = 0, lane = threadIdx.x % 32; i < 4; i++) {
    double terms[17] = {sum[i]}, largest = std::abs(sum[i]), total = 0;
    for (int k = 0; k < 16; k++) {
      terms[k + 1] = lanes[lane / 4 * 4 + k / 4]->rows[i / 2][k % 4] * lanes[(lane % 4 * 2 + i % 2) * 4 + k / 4]->column[k % 4];
      largest = max(largest, std::abs(terms[k + 1]));
    }
    const auto unit_of = [](double x) { return x ? __hiloint2double(__double2hiint(x) & 0x7ff00000, 0) * 0x1p-23 : 1.0; };
    const double unit = unit_of(largest);
    for (double term : terms) total += (long long)(term / unit) * unit;
    sum[i] = (long long)(total / unit_of(total)) * unit_of(total);
  }
}
