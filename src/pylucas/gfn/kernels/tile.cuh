// The fraction filter of filter.cuh as a matrix product on tensor cores, for p < 2^68.
//
// A warp multiplies the fractions of COLUMNS factors w^j by the limbs of 32 values a. Lane 4 g + q holds what belongs
// to bits 18 q to 18 q + 17 of a, which make four signed limbs of 5, 4, 5 and 4 bits. The last limb of all lies above
// bit 68, so it is constant, and serves to start the sum from 160.
//
// Each f, taken in [-1/2, 1/2], is rounded to 24 bits and split into two parts of 12, so every product is exact. The
// limbs' sizes add up to at most 184, which keeps the sum in [68, 252]. There the low 16 bits of a float are fraction,
// in units of 2^-16 or 2^-17. The products of the low parts are summed first. Those of the high parts are multiples of
// 2^-12, so whichever way the card rounds, it only moves the result to a neighbouring multiple of 2^-16.
// Fractions are scaled by 2^10 and limbs by 2^-9, so that no factor is denormal.
#pragma once
#include "number.cuh"

constexpr u32 ALL_LANES = 0xffffffff;

#ifdef __CUDA_ARCH__
__device__ inline u32 to_half_pair(float low, float high) {
  u32 pair;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
#else
  asm("{ .reg .f16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h}; }"
      : "=r"(pair) : "f"(low), "f"(high));
#endif
  return pair;
}

__device__ inline u32 half_pair_fma(u32 a, u32 b, u32 c) {
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// sum += a b, for matrices of 16 by 16 and 16 by 8 halves that are spread over the warp as mma.m16n8k16 demands.
__device__ inline void multiply_matrices(float (&sum)[4], const u32 (&a)[4], const u32 (&b)[2]) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
#else
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
#endif
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
#endif

// A hit's sum is within `slack` of an integer, in units of 2^-32: its own reach, and 184 roundings of f by 2^-25.
// Adding as much again puts it between that integer and `width` units of 2^-16 above.
struct Window {
  u32 width, limit;

  __device__ Window(u32 reach) {
    const u32 slack = reach + 184 * 129;
    width = (slack + 0x7fff) >> 15;
    limit = width <= 2048 ? 2 * width : 0xffff;  // a half cannot hold a greater width: then everything passes
  }
  __device__ bool holds(u32 fraction) const { return (fraction & 0xffff) <= limit; }
};

// This lane's share of the fractions of 16 columns, as pairs of halves.
struct FractionTile {
  u32 high[4], low[4];

  // `fraction` is 2^64 (2^(18 q) w^j mod p) / p, for column j = g (part 0) or g + 8 (part 1) of the tile.
  __device__ void set(int part, u64 fraction, bool last_lane_of_four, Window window) {
    float upper[4], lower[4];
#pragma unroll
    for (int l = 0; l < 4; l++) {
      const float f = int(u32(fraction >> (32 - l / 2 * 5 - l % 2 * 9)) + 0x80) >> 8;  // 2^24 f
      constexpr float ROUND_TO_QUARTERS = 0x1.8p21f;
      upper[l] = fmaf(f, 0x1p-14f, ROUND_TO_QUARTERS) - ROUND_TO_QUARTERS;
      lower[l] = fmaf(f, 0x1p-14f, -upper[l]);
    }
    if (last_lane_of_four) upper[3] = 160 * 1024 / -8, lower[3] = window.width * 0x1p-17f * 1024 / -8;
#pragma unroll
    for (int pair = 0; pair < 2; pair++) {
      high[2 * pair + part] = to_half_pair(upper[2 * pair], upper[2 * pair + 1]);
      low[2 * pair + part] = to_half_pair(lower[2 * pair], lower[2 * pair + 1]);
    }
  }
};

// Returns word q: bits 18 q to 18 q + 8 in the low half, the next nine in the high half. The bits are those of
// a + BIAS, where BIAS has the top bit of every limb, so that taking it off limb by limb leaves signed limbs.
__device__ inline uint4 limb_fields(Number a, Number p) {
  constexpr u64 BIAS_LOW = 0x4422110884422110;
  constexpr u32 BIAS_HIGH = 8;
#if BITS <= 64
  const u64 low = a + BIAS_LOW;
  const u32 high = BIAS_HIGH + (low < a);
#else
  Number biased = a + Number(BIAS_LOW, BIAS_HIGH);
  if (biased.word[2] >> 4) biased = biased - p;
  const u64 low = biased.low();
  const u32 high = biased.word[2];
#endif
  const auto spread = [](u32 bits) { return __byte_perm(bits, bits << 7, 0x7610); };
  return {spread(low), spread(low >> 18), spread(low >> 36), spread(__funnelshift_r(low >> 32, high, 22))};
}

// The half with the bits d is d 2^-24.
__device__ inline void to_limbs(u32 field, u32 (&limbs)[2]) {
  limbs[0] = half_pair_fma(field & 0x001f001f, 0x78007800, 0xa800a800);  // * 2^15 - 16 * 2^-9
  limbs[1] = half_pair_fma(field & 0x01e001e0, 0x64006400, 0xa400a400);  // * 2^10 - 8 * 2^-9
}
