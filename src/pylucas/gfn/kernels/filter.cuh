// The fraction filter: goes through the roots with one modular product for every COLUMNS of them.
//
// With w = g^(N / COLUMNS), the halved roots are a w^j for j < COLUMNS, where a runs along the chains. Cut a into limbs
// a_l, and let f_lj = (2^(l LIMB_BITS) w^j mod p) / p. Then sum_l a_l f_lj = (a w^j mod p) / p modulo 1, and a hit puts
// it within HALF_BOUND / p of an integer. A thread takes a chain and keeps every f_lj in registers. The few a that
// pass are redone exactly.
//
// The including file defines the arithmetic: LOG_COLUMNS, COLUMNS, LIMBS, LIMB_BITS, Fraction, to_fraction and passes.
#pragma once

constexpr int SUSPECTS = 56;  // a chain seldom has more, so the threads of a warp redo theirs together

// Returns whether each row came round to its negative, as w^COLUMNS = -1 demands.
__device__ bool fill_table(const Modulus &modulus, Multiplier w, Fraction (&table)[COLUMNS][LIMBS]) {
  Fraction staged[COLUMNS][LIMBS];  // loops that index by a variable cannot write to registers
  Number scale = modulus.one();
  bool sound = true;
#pragma unroll 1
  for (int l = 0; l < LIMBS; l++) {
    Number entry = scale;
#pragma unroll 4
    for (int j = 0; j < COLUMNS; j++, entry = modulus.times(entry, w))
      staged[j][l] = to_fraction(bits_from(modulus.fraction(entry), NUMBER_BITS - 64));
    sound &= entry == modulus.negative(scale);
    for (int bit = 0; bit < LIMB_BITS && l + 1 < LIMBS; bit++) scale = modulus.sum(scale, scale);
  }
#pragma unroll
  for (int i = 0; i < COLUMNS * LIMBS; i++) table[i / LIMBS][i % LIMBS] = staged[i / LIMBS][i % LIMBS];
  return sound;
}

// Looks exactly at a w^j for every j. Returns whether there is a hit.
__device__ bool confirm(const Round &round, const Chain &chain, Multiplier w, Number a, bool planted) {
  bool found = false;
#pragma unroll 2
  for (int j = 0; j < COLUMNS; j++, a = chain.modulus.times(a, w)) {
    if (!chain.is_hit(a)) continue;
    found = true;
    if (!planted) chain.report(round, a);
  }
  return found;
}

// Before the chain comes a planted a, which has a hit at the very edge of the bound. Its column and its sign vary from
// chain to chain. The chain is sound if that hit is found, the table closes, and the chain ends at start * w.
__device__ bool search_chain(const Round &round, const Chain &chain, u32 index) {
  const Modulus &modulus = chain.modulus;
  const int log_length = round.n - 1 - LOG_COLUMNS - round.log_chains;
  const Number montgomery_w = modulus.square_repeatedly(chain.stride, log_length);
  const Multiplier w = modulus.multiplier(montgomery_w), stride = modulus.multiplier(chain.stride);
  Number a = modulus.product(modulus.power(montgomery_w, index % (2 * COLUMNS) + 1), HALF_BOUND), next = chain.start;
  const Number planted = a;
  Fraction table[COLUMNS][LIMBS];
  const bool table_closes = fill_table(modulus, w, table);

  bool planted_found = false;
  for (u32 left = (1 << log_length) + 1; left;) {
    const bool from_start = left >> log_length && left & 1;
    Number suspects[SUSPECTS];
    u32 count = 0;
    do {
      if (passes(table, a, round.reach)) suspects[count++] = a;
      a = next;
      next = modulus.times(next, stride);
    } while (--left && count < SUSPECTS);
    for (u32 i = 0; i < count; i++) {
      const bool is_planted = from_start && i == 0 && suspects[0] == planted;
      planted_found |= confirm(round, chain, w, suspects[i], is_planted) && is_planted;
    }
  }
  return planted_found && table_closes && a == modulus.times(chain.start, w);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) search_roots(Round round) {
  for (u32 index = blockIdx.x * THREADS + threadIdx.x; index < round.chain_count(); index += gridDim.x * THREADS)
    if (search_chain(round, Chain(round, index), index)) atomicAdd(&round.tally->sound_chains, 1);
}
