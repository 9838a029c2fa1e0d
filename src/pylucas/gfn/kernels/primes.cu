// Finds the primes p = k 2^(n+1) + 1 of a round, and a root of x^N = -1 for each. A block takes SEGMENT values of k.
#include "batch.cuh"

// q divides p exactly when k = dead_k (mod q).
struct SievingPrime {
  u32 q, dead_k;
};

// The smallest primes strike so often that a whole warp shares each.
constexpr u32 SHARED_PRIMES = 64;

__device__ void strike(unsigned char *composite, u64 first_k, SievingPrime prime, u32 member, u32 team) {
  const u32 rest = first_k % prime.q, first = prime.dead_k - rest + (prime.dead_k < rest ? prime.q : 0);
  for (u32 i = first + member * prime.q; i < SEGMENT; i += team * prime.q) composite[i] = 1;
}

// For candidate i of a segment, the least odd prime a with (p | a) = -1.
// As p = 1 (mod 4), reciprocity makes it a non-residue of a prime p.
// Only a square should have none in the table: by the known pseudosquares, no prime below 2^79 needs a > 367.
__device__ u32 non_residue(u32 i, const u32 *first_k_mod_q, const SievingPrime *primes,
                           const unsigned char *is_non_residue) {
#pragma unroll 1
  for (u32 w = 0; w < WITNESSES; w++)
    if (is_non_residue[w * WITNESS_ROW + (first_k_mod_q[w] + i) % primes[w].q]) return primes[w].q;
  return 0;
}

// The Montgomery form of a^k, for a < 2^9.
__device__ Number small_power(const Modulus &modulus, Number one, u32 a, u64 k) {
#if BITS <= 64
  Number x = 0;
  for (int bit = 31 - __clz(a); bit >= 0; bit--) x = modulus.sum(modulus.sum(x, x), a >> bit & 1 ? one : 0);
  const Multiplier by_a = modulus.multiplier(x);
  for (int bit = 62 - __clzll(k); bit >= 0; bit--) {
    x = modulus.product(x, x);
    if (k >> bit & 1) x = modulus.times(x, by_a);
  }
#else
  Number x = one;  // x a < R, so it needs no reduction of its own
  for (int bit = 63 - __clzll(k); bit >= 0; bit--) x = modulus.product(x, x * Number(k >> bit & 1 ? a : 1));
#endif
  return x;
}

// Euler's criterion: g = a^k has g^N = a^((p-1)/2) = -1 if p is prime.
__device__ void keep_if_prime(const Round &round, u32 offset, u32 a) {
  const u64 k = round.first_k + offset;
  const Modulus modulus(k, round.n);
  const Number one = modulus.one(), root = small_power(modulus, one, a, k);
  if (!(modulus.square_repeatedly(root, round.n) == modulus.negative(one))) return;
  const u32 slot = atomicAdd(&round.tally->primes[round.index], 1);
  if (slot < round.prime_capacity) round.primes[slot] = {offset, root};
}

extern "C" __global__ void __launch_bounds__(THREADS)
    find_primes(Round round, const SievingPrime *primes, u32 prime_count, const unsigned char *is_non_residue) {
  __shared__ unsigned char composite[SEGMENT];
  __shared__ unsigned short survivors[SEGMENT / 2];  // 3, 5 and 7 alone leave fewer than half
  __shared__ u32 survivor_count, first_k_mod_q[WITNESSES];
  const u32 start = blockIdx.x * SEGMENT;
  const u64 first_k = round.first_k + start;

  for (u32 i = threadIdx.x; i < SEGMENT; i += THREADS) composite[i] = start + i >= round.count;
  if (threadIdx.x < WITNESSES) first_k_mod_q[threadIdx.x] = first_k % primes[threadIdx.x].q;
  if (threadIdx.x == 0) survivor_count = 0;
  __syncthreads();
  for (u32 i = threadIdx.x / 32; i < SHARED_PRIMES; i += THREADS / 32)
    strike(composite, first_k, primes[i], threadIdx.x % 32, 32);
  for (u32 i = SHARED_PRIMES + threadIdx.x; i < prime_count; i += THREADS) strike(composite, first_k, primes[i], 0, 1);
  __syncthreads();
  for (u32 i = threadIdx.x; i < SEGMENT; i += THREADS)
    if (!composite[i]) survivors[atomicAdd(&survivor_count, 1)] = i;
  __syncthreads();
  for (u32 i = threadIdx.x; i < survivor_count; i += THREADS)
    keep_if_prime(round, start + survivors[i], non_residue(survivors[i], first_k_mod_q, primes, is_non_residue));
}
