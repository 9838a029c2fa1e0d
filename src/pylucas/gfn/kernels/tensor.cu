// Goes through the roots a w^j on tensor cores; tile.cuh has the arithmetic.
// Each lane of a warp prepares one chain. The warp then filters these together one after another, 32 values of a at a
// time, and its lanes share out the suspects to be redone exactly.
#include "batch.cuh"
#include "tile.cuh"

constexpr int LOG_COLUMNS = 7;
constexpr int MIN_BLOCKS = 16;  // four warps to a scheduler hide the latency of the tensor cores
constexpr int COLUMNS = 1 << LOG_COLUMNS;
constexpr int TILES = COLUMNS / 16;
constexpr int PLANT_EVERY = 8;

// first * ratio^i: one product for each lane's first term, and `leap` to go on by 32.
struct Progression {
  Number low[8], high[4];
  Multiplier leap;

  __device__ void fill(const Modulus &modulus, Number one, Number first, Number ratio) {
    const Multiplier by_one = modulus.multiplier(ratio);
    const Multiplier by_eight = modulus.multiplier(modulus.square_repeatedly(ratio, 3));
#pragma unroll 1
    for (int i = 0; i < 8; i++, first = modulus.times(first, by_one)) low[i] = first;
#pragma unroll 1
    for (int i = 0; i < 4; i++, one = modulus.times(one, by_eight)) high[i] = one;
    leap = modulus.multiplier(one);
  }
  __device__ Number term(const Modulus &modulus, u32 i) const { return modulus.product(low[i % 8], high[i / 8]); }
};

// A chain, made ready for a warp.
struct Job : Divisor {
  Progression rows, columns;  // a, and the Montgomery form of w^j
#if BITS <= 64
  Multiplier two_to_32;
#endif

  __device__ void prepare(const Round &round, u32 index, int log_length) {
    const Chain own(round, index);
    k = own.k, modulus = own.modulus;
    const Number one = own.modulus.one();
    rows.fill(own.modulus, one, own.start, own.stride);
    columns.fill(own.modulus, one, one, own.modulus.square_repeatedly(own.stride, log_length));
#if BITS <= 64
    two_to_32 = own.modulus.multiplier(own.modulus.square_repeatedly(own.modulus.sum(one, one), 5));
#endif
  }

  // Bits 1 to 64 and 33 to 96 of x / p, from the Montgomery form of x.
  __device__ ulonglong2 expand(Number x) const {
#if BITS <= 64
    return {modulus.fraction(x), modulus.fraction(modulus.times(x, two_to_32))};
#else
    return {bits_from(modulus.fraction(x), 32), bits_from(modulus.fraction(x), 0)};
#endif
  }
};

// Term `row` of a job's chain may have a hit in a column j = group (mod 8).
struct Suspect {
  unsigned short row;
  unsigned char job, group;
};

// What the lanes of a warp share.
struct Workspace {
  union {
    ulonglong2 expansions[32];
    uint4 fields[32];
  };
  Job jobs[32];
  Suspect suspects[32 + 256];
  u32 suspect_count;
};
__shared__ Workspace work;

__device__ inline u32 lane() { return threadIdx.x; }

__device__ __noinline__ void confirm_suspects(const Round &round) {
  for (u32 i = lane(); i < work.suspect_count; i += 32) {
    const Suspect suspect = work.suspects[i];
    const Job &job = work.jobs[suspect.job];
    const Modulus modulus = job.modulus;
    Number x = modulus.product(job.rows.low[suspect.row % 8], job.columns.low[suspect.group]);
    if (suspect.row / 8) x = modulus.product(x, modulus.power(job.rows.high[1], suspect.row / 8));
    const Multiplier eight_columns = modulus.multiplier(job.columns.high[1]);
#pragma unroll 1
    for (int j = 0; j < COLUMNS; j += 8, x = modulus.times(x, eight_columns))
      if (job.is_hit(x)) job.report(round, x);
  }
  __syncwarp();
  work.suspect_count = 0;
  __syncwarp();
}

// Returns whether this lane's columns came round to the negative of its first, as w^COLUMNS = -1 demands.
__device__ bool fill_table(const Job &job, const Modulus &modulus, Window window, FractionTile (&table)[TILES]) {
  const Number first = job.columns.term(modulus, lane());
  const u32 g = lane() / 4, q = lane() % 4;
  Number column = first;
#pragma unroll
  for (int tile = 0; tile < TILES; tile += 2, column = modulus.times(column, job.columns.leap)) {
    __syncwarp();
    work.expansions[lane()] = job.expand(column);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const u64 *words = &work.expansions[8 * i + g].x;
      table[tile + i / 2].set(i % 2, words[q / 2] << 18 * q % 32, q == 3, window);
    }
  }
  return column == modulus.negative(first);
}

// Lane 4 g + q gets in least[i] the least fraction, over columns j = g (mod 8), of the a of lane `source(i)`.
__device__ inline u32 source(int i) { return i / 2 * 8 + lane() % 4 * 2 + i % 2; }

__device__ inline void filter(const FractionTile (&table)[TILES], uint4 fields, u32 (&least)[8]) {
  __syncwarp();
  work.fields[lane()] = fields;
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 4; i++) {
    u32 limbs[2];
    to_limbs(((const u32 *)work.fields)[32 * i + lane()], limbs);
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) {
      float sum[4] = {};
      multiply_matrices(sum, table[tile].low, limbs);
      multiply_matrices(sum, table[tile].high, limbs);
#pragma unroll
      for (int c = 0; c < 2; c++) {
        const u32 pair = least_of_low_halves(__float_as_uint(sum[c]), __float_as_uint(sum[c + 2]));
        least[2 * i + c] = tile ? least_of_low_halves(least[2 * i + c], pair) : pair;
      }
    }
  }
}

// Every lane plants a = HALF_BOUND w^e, which has a hit at the very edge of the bound in column -e.
__device__ bool finds_planted_hits(const Job &job, const FractionTile (&table)[TILES], Window window, u32 seed) {
  const Modulus &modulus = job.modulus;
  Number a = modulus.product(job.columns.term(modulus, (lane() + seed) % 32), HALF_BOUND);
  for (u32 leaps = seed / 8 % (COLUMNS / 16); leaps; leaps--) a = modulus.times(a, job.columns.leap);
  u32 least[8];
  filter(table, limb_fields(a, modulus.p), least);
  bool found = true;
#pragma unroll
  for (int i = 0; i < 8; i++) found &= (source(i) + seed + lane() / 4) % 8 || window.holds(least[i]);
  return found;
}

// Returns whether this lane finds the chain sound: the table closes, and its terms end at their start times w.
// Planting costs one more pass of the filter, where a chain at n = 15 has four, so only some chains have it.
__device__ bool search_chain(const Round &round, u32 job_index, int log_length, u32 seed) {
  const Job &job = work.jobs[job_index];
  const Modulus modulus = job.modulus;
  const Window window(round.reach);
  FractionTile table[TILES];
  bool sound = fill_table(job, modulus, window, table);
  if (job_index % PLANT_EVERY == 0) sound &= finds_planted_hits(job, table, window, seed + job_index);

  const Multiplier leap = job.rows.leap;
  const Number first = job.rows.term(modulus, lane());
  Number a = first;
  for (u32 row = 0; row < 1 << log_length; row += 32) {
    u32 least[8];
    filter(table, limb_fields(a, modulus.p), least);
    a = modulus.times(a, leap);
    u32 overall = least[0];
#pragma unroll
    for (int i = 1; i < 8; i++) overall = least_of_low_halves(overall, least[i]);
    if (!__any_sync(ALL_LANES, window.holds(overall))) continue;
    u32 passed = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) passed |= window.holds(least[i]) << i;
    for (; passed; passed &= passed - 1) {
      Suspect &suspect = work.suspects[atomicAdd(&work.suspect_count, 1)];
      suspect.row = row + source(__ffs(passed) - 1), suspect.job = job_index, suspect.group = lane() / 4;
    }
    __syncwarp();
    if (work.suspect_count >= 32) confirm_suspects(round);
  }
  return sound && a == modulus.product(first, job.columns.low[1]);
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS) search_roots(const __grid_constant__ Round round) {
  static_assert(THREADS == 32);
  const int log_length = round.n - 1 - LOG_COLUMNS - round.log_chains;
  const u32 chain_count = round.chain_count();
  work.suspect_count = 0;
  for (u32 first = blockIdx.x * THREADS; first < chain_count; first += gridDim.x * THREADS) {
    const u32 job_count = min(chain_count - first, 32u);
    if (lane() < job_count) work.jobs[lane()].prepare(round, first + lane(), log_length);
    __syncwarp();
    u32 sound_chains = 0;
    for (u32 job = 0; job < job_count; job++)
      sound_chains += !__any_sync(ALL_LANES, !search_chain(round, job, log_length, first / 32));
    confirm_suspects(round);
    if (lane() == 0) atomicAdd(&round.tally->sound_chains, sound_chains);
  }
}
