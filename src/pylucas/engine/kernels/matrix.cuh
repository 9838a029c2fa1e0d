// What the passes share: the matrix of points in global memory, and the small record that steers an iteration.
//
// N words are M = N / 2 points, in `rows` rows of `strips` x `lanes` columns. The column pass takes a strip of
// `lanes` adjacent columns, which is contiguous in memory; the row pass takes rows k and -k, which are neighbours in
// every strip. So the smallest piece that either pass moves is 2 x 2 points.
//
// In exact arithmetic the odd part of M is SHEETS, and the columns' transform takes it out whole (see tile.cuh). That
// leaves SHEETS matrices of `rows` rows, with powers of two for sides, whose pairs of rows take turns in a strip.
#pragma once
#include "portable.cuh"

struct Matrix {
  u32 exponent, words;
  u32 rows, layers, cells;                  // a strip's rows are dealt out to its cells in turn
  u32 lanes, strips, strip_points, points;  // the last two include padding
  u32 kept;                      // in 64ths: the tiles at the start of a pass that L2 is asked to keep for it
  u32 strips_ahead, rows_ahead;  // how many tiles ahead each pass prefetches; 0 for none
  u32 stagger;                   // cycles by which half of the row pass's blocks start late
  u32 lingers;                   // whether L2 should hold a tile that was read until it is rewritten
  u32 draws;                     // whether the row pass draws its tiles
};

// Rows 0 and rows / 2 have no neighbour, so a sheet spans rows + 2 slots of a strip.
INLINE u32 lower_slot(u32 row) { return 2 * row; }
INLINE u32 upper_slot(u32 row, u32 rows) { return 2 * (rows - row) + 1; }
INLINE u32 row_slot(u32 row, u32 rows) { return 2 * row < rows ? lower_slot(row) : upper_slot(row, rows); }
INLINE u32 in_sheet(u32 slot, u32 sheet) { return SHEETS > 1 ? (slot / 2 * SHEETS + sheet) * 2 + slot % 2 : slot; }

// The layer in which the third pass leaves row k + rows j: mirrored in the upper half, so that it stays beside its
// negative, row (rows - k) + rows (layers - 1 - j).
INLINE u32 layer_of(u32 k, u32 j, const Matrix &matrix) { return 2 * k < matrix.rows ? j : matrix.layers - 1 - j; }

constexpr u32 NO_SHIFT = ~0u;

struct Control {
  int roundoff;   // the upper half of a double, which orders as the double does
  u32 stalled;    // a block gave up waiting for its carries
  u32 tickets;    // drawn so far in this column pass
  u32 iteration;  // marks this iteration's carries
  u32 shift;      // NO_SHIFT for plain squaring
  // Where the Lucas-Lehmer step subtracts 2^bit: in the cell that starts at `row`, in its word number `word`.
  // Strip NO_SHIFT is nowhere. `chunk_bit` is the same bit, counted as rounding.cuh counts.
  u32 strip, row, word, bit;
  int chunk_bit;
  u32 row_tickets;  // drawn so far in this row pass

  // Called by one thread between two column passes.
  INLINE void advance(const Matrix &matrix) {
    post(&iteration, peek(&iteration) + 1);
    const u32 p = matrix.exponent, before = peek(&shift), chunk_words = 2 * matrix.lanes;
    strip = NO_SHIFT;
    if (before == NO_SHIFT) return;
    shift = 2 * before % p;  // p < 2^31
    const auto start = [&](u32 n) { return u32((u64(n) * p + matrix.words - 1) / matrix.words); };
    const u32 position = (shift + 1) % p, n = u64(position) * matrix.words / p;
    const u32 between_chunks = matrix.cells * matrix.strips * chunk_words, chunk = n / between_chunks;
    const u32 cell_start = n % between_chunks - n % chunk_words;
    strip = cell_start / chunk_words % matrix.strips, row = cell_start / chunk_words / matrix.strips;
    word = chunk * chunk_words + n % chunk_words;
    bit = position - start(n), chunk_bit = position - start(cell_start) - start(chunk * between_chunks);
  }
};
