// What the passes share: the matrix of points in global memory, and the small record that steers an iteration.
//
// N words are M = N / 2 points, in `rows` rows of `layers` x `width` columns. The column pass takes a strip of
// `lanes` adjacent columns, which is contiguous in memory; the row pass takes rows k and -k, which are neighbours in
// every strip. So the smallest piece that either pass moves is 2 x 2 points.
#pragma once
#include "portable.cuh"

struct Matrix {
  u32 exponent, words;
  u32 rows, layers, width;
  u32 lanes, strips, strip_points, points;  // the last two include padding
  u32 kept_bytes;                           // how much of the array L2 is asked to keep
  u32 lookahead;                            // in tiles; 0 for no prefetching
};

// Rows 0 and rows / 2 have no neighbour, so a strip spans rows + 2 slots.
INLINE u32 lower_slot(u32 row) { return 2 * row; }
INLINE u32 upper_slot(u32 row, u32 rows) { return 2 * (rows - row) + 1; }
INLINE u32 row_slot(u32 row, u32 rows) { return 2 * row < rows ? lower_slot(row) : upper_slot(row, rows); }

// The layer in which the third pass leaves row k + rows j: mirrored in the upper half, so that it stays beside its
// negative, row (rows - k) + rows (layers - 1 - j).
INLINE u32 layer_of(u32 k, u32 j, const Matrix &matrix) { return 2 * k < matrix.rows ? j : matrix.layers - 1 - j; }

constexpr u32 NO_SHIFT = ~0u;

struct Control {
  int roundoff;  // the upper half of a double, which orders as the double does
  u32 stalled;   // a block gave up waiting for its carries
  u32 row_tickets, column_tickets;
  u32 iteration;  // marks this iteration's carries
  u32 shift;      // NO_SHIFT for plain squaring
  // Where the Lucas-Lehmer step subtracts. Strip NO_SHIFT is nowhere.
  u32 strip, row, word, bit;

  // Called by one thread between two column passes.
  INLINE void advance(const Matrix &matrix) {
    post(&iteration, peek(&iteration) + 1);
    const u32 p = matrix.exponent, before = peek(&shift);
    strip = NO_SHIFT;
    if (before == NO_SHIFT) return;
    shift = 2 * before % p;  // p < 2^31
    const u32 position = (shift + 1) % p, n = u64(position) * matrix.words / p, chunk = n / (2 * matrix.lanes);
    strip = chunk % matrix.strips, row = chunk / matrix.strips, word = n % (2 * matrix.lanes);
    bit = position - (u64(n) * p + matrix.words - 1) / matrix.words;
  }
};

// Hands out tiles in order, whatever the order in which blocks start and however few are resident: whoever holds a
// ticket knows that every earlier one is held by a running block. Each block draws one ticket too many and ends, and
// the last of those wraps the counter to 0 for the next launch.
struct Tickets {
  u32 *counter;
  u32 tiles, drawn;

  // Drawing and announcing are apart, so that the atomic's latency is hidden. Announcing is a barrier.
  INLINE void draw() {
    if (threadIdx.x == 0) drawn = atomicInc(counter, tiles + gridDim.x - 1);
  }
  INLINE u32 announce() const {
    __shared__ u32 ticket;
    if (threadIdx.x == 0) ticket = drawn;
    __syncthreads();
    return ticket;
  }
};
