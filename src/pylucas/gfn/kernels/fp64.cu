// The fraction filter in double precision: two or three fused multiply-adds a root.
#include "batch.cuh"

constexpr int LIMBS = BITS <= 68 ? 2 : 3;
constexpr int LIMB_BITS = (BITS + LIMBS - 1) / LIMBS;
constexpr int LOG_COLUMNS = LIMBS == 2 ? 5 : 4;  // the table may take 128 registers
constexpr int COLUMNS = 1 << LOG_COLUMNS;

// 2^64 f, with f in [-1/2, 1/2] and wrong by at most 2^-54.
typedef double Fraction;
__device__ inline Fraction to_fraction(u64 fixed_point) { return (long long)fixed_point; }

// A limb's own bits, read as a double, are a_l 2^-1074, so it needs no conversion and a product is a_l f 2^-1010.
// In that scale the sum starts from 1.5 * 2^36 and moves by less than 2^35, so its low 16 bits are its fraction.
// Each rounding costs half a unit of those, and the errors of f together less than a quarter.
__device__ inline bool passes(const Fraction (&table)[COLUMNS][LIMBS], Number a, u32 reach) {
  const u32 slack = (reach + LIMBS * 0x8000 + 0x4000) >> 16;
  const double origin = __hiloint2double((1023 + 36 - 1010) << 20 | 1 << 19, slack);
  u32 least[2] = {0xffff, 0xffff};
#pragma unroll
  for (int j = 0; j < COLUMNS; j++) {
    double sum = origin;
#pragma unroll
    for (int l = 0; l < LIMBS; l++)
      sum = fma(__longlong_as_double(bits_from(a, l * LIMB_BITS) & ((u64(1) << LIMB_BITS) - 1)), table[j][l], sum);
    least[j / 2 % 2] = least_of_low_halves(least[j / 2 % 2], __double2loint(sum));
  }
  return (least_of_low_halves(least[0], least[1]) & 0xffff) <= 2 * slack;
}

#include "filter.cuh"
