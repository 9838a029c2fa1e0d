// The geometry of a tile: LANES sequences of LENGTH points in shared memory, and the stages of RADICES that transform
// them.
//
// Before stage s the tile is groups(s) independent groups. A group that will yield the frequencies f modulo groups(s)
// multiplies input i of every butterfly by w_LENGTH^(i span(s) f). Twiddles thus depend on the group alone, and are
// many only in the last stage, where one thread serves all lanes with them.
//
// Exact columns begin with ODD_STAGES odd radices, which cut the tile into sheets (Good and Thomas): point n of the
// whole matrix lies in the sheet of its remainders by those radices. Then neither they nor the next stage need
// twiddles, all sheets share the later ones, and every twiddle has a power of two for its order, so that its conjugate
// inverts it.
#pragma once
#include "butterflies.cuh"

constexpr int radix(int stage) {
  constexpr int radices[] = {RADICES, 0};
  return radices[stage];
}
constexpr int last_stage(int stage = 0) { return radix(stage + 1) ? last_stage(stage + 1) : stage; }
constexpr int groups(int stage) { return stage ? groups(stage - 1) * radix(stage - 1) : 1; }

constexpr int LAST = last_stage(), LAST_RADIX = radix(LAST), LENGTH = groups(LAST + 1);
constexpr int span(int stage) { return LENGTH / groups(stage + 1); }  // between the inputs of a butterfly
constexpr int sheet_groups(int stage) { return groups(stage) / groups(ODD_STAGES); }

// In the last stage a thread takes a cell: one butterfly of every lane. Cells are padded to an odd size, so that
// neighbouring threads meet different banks.
constexpr int CELLS = groups(LAST), CELL_SLOTS = LANES * LAST_RADIX | 1, TILE_SLOTS = CELLS * CELL_SLOTS;
constexpr int SHEET_CELLS = sheet_groups(LAST), SHEET_ROWS = SHEET_CELLS * LAST_RADIX;
typedef Point Cell[LANES][LAST_RADIX];

// The twiddle for input i > 0 of a sheet's group g is entry twiddles_before(stage) + g (radix - 1) + i - 1 of the
// table. Those of the last stage follow, at (i - 1) CELLS + cell.
constexpr int twiddles_before(int stage) { return sheet_groups(stage) - radix(ODD_STAGES); }
constexpr int STAGED_TWIDDLES = twiddles_before(LAST), TWIDDLES = STAGED_TWIDDLES + (LAST_RADIX - 1) * CELLS;

constexpr int radix_sum(int stages) { return stages ? radix_sum(stages - 1) + radix(stages - 1) : 0; }
constexpr int SPARE_SLOTS = (EXACT ? 4 : 2) * radix_sum(LAST + 1);  // for the factors of two row tiles
INLINE Array tile() { return Array::at(shared_memory, TILE_SLOTS + STAGED_TWIDDLES + SPARE_SLOTS); }
INLINE Array staged_twiddles() { return tile() + TILE_SLOTS; }  // for the stages between the first and the last
INLINE Array spare_slots() { return staged_twiddles() + STAGED_TWIDDLES; }

// Output j of cell g is frequency cell_frequency(g) + j CELLS: the digits of g within a sheet, reversed.
template <int STAGE = LAST> INLINE u32 cell_frequency(u32 cell) {
  if constexpr (STAGE == ODD_STAGES) return ODD_STAGES ? cell * SHEET_CELLS : 0;
  else
    return cell % Constant<radix(STAGE - 1)>() * Constant<sheet_groups(STAGE - 1)>() +
           cell_frequency<STAGE - 1>(cell / Constant<radix(STAGE - 1)>());
}

template <int STAGE = ODD_STAGES> INLINE u32 cell_of_frequency(u32 frequency) {
  if constexpr (STAGE == LAST) return ODD_STAGES ? frequency * SHEET_CELLS : 0;
  else
    return frequency % Constant<radix(STAGE)>() * Constant<CELLS / groups(STAGE + 1)>() +
           cell_of_frequency<STAGE + 1>(frequency / Constant<radix(STAGE)>());
}

// The first cell of the sheet that holds point n.
template <int STAGE = 0> INLINE u32 sheet_start(u32 n) {
  if constexpr (STAGE == ODD_STAGES) return 0;
  else return n % Constant<radix(STAGE)>() * Constant<CELLS / groups(STAGE + 1)>() + sheet_start<STAGE + 1>(n);
}
