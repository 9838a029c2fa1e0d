// How the ntt engine's points lie in global memory.
//
// N words are N / 2 points, in a matrix of SHEETS SHEET_ROWS rows and 2 STRIPS columns. SHEETS is the odd part of N,
// and the columns' transform takes it out whole (see tile.cuh). That leaves SHEETS matrices with powers of two for
// sides. Short words need only the field modulo Q61, and then FIELDS is 1.
//
// The column pass takes a strip of two adjacent columns, which is contiguous. The row pass takes rows k and -k of a
// sheet, which are neighbours in every strip. So the smallest piece that either pass moves is 2 x 2 points.
#pragma once
#include "butterflies.cuh"

// The padding keeps the strips' stride off a power of two.
constexpr u32 STRIP_POINTS = 2 * SHEETS * SHEET_ROWS + 16, STRIP_BYTES = STRIP_POINTS * (8 + 8 * FIELDS);

// A sheet's rows lie in the order 0, the middle one, 1, -1, 2, -2 and so on. In the odd slots each point has its parts
// swapped, which makes it i times its conjugate. Both passes can then treat a row and its negative alike.
INLINE u32 slot_of_row(u32 row) {
  return 2 * row < SHEET_ROWS ? 2 * row : 2 * row == SHEET_ROWS ? 1 : 2 * (SHEET_ROWS - row) + 1;
}
// The k of the row k or -k that lies in a slot.
INLINE u32 size_of_row(u32 slot) { return slot == 1 ? SHEET_ROWS / 2 : slot / 2; }

template <class Work> INLINE void each_field(const Work &work) {
  work(Field61());
  if constexpr (FIELDS == 2) work(Field31());
}

// One field's part of an array of `count` points or factors: first come those modulo Q61, then those modulo Q31.
template <class Field> INLINE typename Field::Stored *part(const void *array, u32 count) {
  return (typename Field::Stored *)((uint4 *)array + (Field::BITS == 61 ? 0 : count));
}

// One field's points of a strip of the work array.
template <class Field> INLINE typename Field::Stored *strip_points(void *work, u32 strip) {
  return part<Field>((char *)work + u64(strip) * STRIP_BYTES, STRIP_POINTS);
}

// For the work array. One that is larger than L2 would push all of itself out before its next use. So KEPT sixteenths
// of its lines, which the card picks by their addresses, are the last to leave it, and the rest pass through.
// None takes room in L1, which the twiddles need.
#if ARCHITECTURE >= 800
INLINE u64 work_policy() {
  u64 policy;
  if (KEPT) asm("createpolicy.fractional.L2::evict_last.L2::evict_first.b64 %0, %1;" : "=l"(policy) : "f"(KEPT / 16.f));
  else asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}
#define WORK_HINTS ".global.L1::no_allocate.L2::cache_hint"

INLINE uint4 load_work(const uint4 *from) {
  uint4 z;
  asm volatile("ld" WORK_HINTS ".v4.u32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(z.x), "=r"(z.y), "=r"(z.z), "=r"(z.w)
               : "l"(from), "l"(work_policy()));
  return z;
}
INLINE uint2 load_work(const uint2 *from) {
  uint2 z;
  asm volatile("ld" WORK_HINTS ".v2.u32 {%0, %1}, [%2], %3;" : "=r"(z.x), "=r"(z.y) : "l"(from), "l"(work_policy()));
  return z;
}
INLINE void store_work(uint4 *to, uint4 z, bool wanted = true) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %6, 0; @p st" WORK_HINTS ".v4.u32 [%0], {%1, %2, %3, %4}, %5;}" ::"l"(to),
               "r"(z.x), "r"(z.y), "r"(z.z), "r"(z.w), "l"(work_policy()), "r"(u32(wanted)));
}
INLINE void store_work(uint2 *to, uint2 z, bool wanted = true) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %4, 0; @p st" WORK_HINTS ".v2.u32 [%0], {%1, %2}, %3;}" ::"l"(to),
               "r"(z.x), "r"(z.y), "l"(work_policy()), "r"(u32(wanted)));
}
#else
template <class Stored> INLINE Stored load_work(const Stored *from) { return load_passing(from); }
template <class Stored> INLINE void store_work(Stored *to, Stored z, bool wanted = true) {
  if (wanted) store_passing(to, z);
}
#endif

// Rows that are too long for a tile are first cut into LAYERS (see layers.cu), by a radix of at most 8 and then by the
// rest. This is the layer that gets row k + SHEET_ROWS j: the digits of j are reversed, and the upper half is mirrored,
// so that a row stays beside its negative, row (SHEET_ROWS - k) + SHEET_ROWS (LAYERS - 1 - j).
INLINE u32 layer_of(u32 k, u32 j) {
  const u32 layer = LAYERS == 1 ? 0 : LAYERS > 8 ? j % 8 * (LAYERS / 8) + j / 8 : j;
  return 2 * k < SHEET_ROWS ? layer : LAYERS - 1 - layer;
}
