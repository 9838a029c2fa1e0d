// The fraction filter in integers modulo 2^32, for cards with weak FP64: four or five multiply-adds a root.
#include "batch.cuh"

constexpr int LIMBS = BITS <= 68 ? 4 : 5;
constexpr int LIMB_BITS = (BITS + LIMBS - 1) / LIMBS;
constexpr int LOG_COLUMNS = 5;
constexpr int COLUMNS = 1 << LOG_COLUMNS;

// floor(2^32 f)
typedef u32 Fraction;
__device__ inline Fraction to_fraction(u64 fixed_point) { return fixed_point >> 32; }

// Overflow drops the integer part. Each f is short by less than one unit, so the sum by less than the sum of the limbs.
__device__ inline bool passes(const Fraction (&table)[COLUMNS][LIMBS], Number a, u32 reach) {
  const u32 origin = reach + (LIMBS << LIMB_BITS);
  u32 least = ~0u;
#pragma unroll
  for (int j = 0; j < COLUMNS; j++) {
    u32 sum = origin;
#pragma unroll
    for (int l = 0; l < LIMBS; l++) sum += (u32(bits_from(a, l * LIMB_BITS)) & ((1 << LIMB_BITS) - 1)) * table[j][l];
    least = min(least, sum);
  }
  return least <= origin + reach;
}

#include "filter.cuh"
