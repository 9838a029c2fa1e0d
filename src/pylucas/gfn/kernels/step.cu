// Goes through the roots by one modular product each. A thread takes a chain.
#include "batch.cuh"

constexpr int UNROLL = 8;

// After N / 2T steps the chain must stand at start * g^N = -start, which a wrong step anywhere would spoil.
__device__ bool search_chain(const Round &round, const Chain &chain) {
  const Multiplier stride = chain.modulus.multiplier(chain.stride);
  Number x = chain.start;
  for (u32 left = 1 << (round.n - 1 - round.log_chains); left; left -= UNROLL) {
    const Number first = x;
    bool any = false;
#pragma unroll
    for (int i = 0; i < UNROLL; i++, x = chain.modulus.times(x, stride)) any |= chain.is_hit(x);
    if (!any) continue;
    x = first;
#pragma unroll 1
    for (int i = 0; i < UNROLL; i++, x = chain.modulus.times(x, stride))
      if (chain.is_hit(x)) chain.report(round, x);
  }
  return x == chain.modulus.negative(chain.start);
}

extern "C" __global__ void __launch_bounds__(THREADS) search_roots(Round round) {
  for (u32 index = blockIdx.x * THREADS + threadIdx.x; index < round.chain_count(); index += gridDim.x * THREADS)
    if (search_chain(round, Chain(round, index))) atomicAdd(&round.tally->sound_chains, 1);
}
