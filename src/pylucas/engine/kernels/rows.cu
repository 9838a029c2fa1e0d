// The row pass: finishes the forward transform, multiplies pointwise, and starts the inverse.
//
// A tile is row k and the conjugate of row -k. Both get the twiddles w_M^(k c) and the same transform, which leaves
// a = Z(f) and b = conj Z(-f) side by side. The points pack a real sequence, whose square has the transform
// a^2 - T and b^2 - T there, with T = (1 + w_M^f) (a - b)^2 / 4.
#include "matrix.cuh"
#include "transform.cuh"

// w_M^(k c) factors over the digits of c, so it merges into the stages' twiddles: input i of stage s gains
// w_M^(k span(s) i), which is entry factors_before(s) + i of row k's factors.
constexpr int factors_before(int stage) { return stage ? factors_before(stage - 1) + radix(stage - 1) : 0; }
constexpr int FACTORS = factors_before(LAST + 1), DIRECTIONS = UNITARY ? 1 : 2;
constexpr int DOWN = 0, UP = DIRECTIONS - 1;

struct Rows {
  Matrix matrix;
  const void *twiddle_table, *factor_table;

  INLINE u32 all() const { return matrix.rows * matrix.layers; }
  INLINE u32 tiles() const { return all() / 2 + 1; }
  INLINE bool has_partner(u32 k) const { return k != 0 && 2 * k != all(); }

  INLINE Array factors(u32 k, int direction = DOWN) const {
    return Array::at(factor_table, tiles() * DIRECTIONS * FACTORS) + (k * DIRECTIONS + direction) * FACTORS;
  }

  template <int STAGE> INLINE Factor twiddle(u32 k, int direction, u32 i, u32 group) const {
    constexpr int FACTORS_BEFORE = factors_before(STAGE), TWIDDLES_BEFORE = twiddles_before(STAGE), GROUPS = groups(STAGE);
    const Factor of_row = (factors(k, direction) + (FACTORS_BEFORE + i)).read_factor(ReadOnly());
    if constexpr (STAGE == 0) return of_row;
    const Array table = Array::at(twiddle_table, DIRECTIONS * TWIDDLES) + direction * TWIDDLES;
    return as_factor(as_point((table + (TWIDDLES_BEFORE + (i - 1) * GROUPS + group)).read_factor(ReadOnly())) * of_row);
  }

  template <int STAGE> INLINE auto twiddles(u32 k, int direction, u32 group) const {
    Powers<radix(STAGE)> powers;
    powers.template fill<bool(CHAIN & (STAGE ? 2 : 1))>([&](int i) { return twiddle<STAGE>(k, direction, i, group); });
    return powers;
  }

  INLINE void stage_twiddles(u32 k, int direction) const {
    repeat<1, LAST>([&](auto stage) {
      constexpr int STAGE = decltype(stage)::value;
      typedef Butterfly<STAGE> Inner;
      share<(Inner::R - 1) * Inner::GROUPS>([&](u32 entry, int) {
        const Factor w = twiddle<STAGE>(k, direction, entry / Inner::GROUPS + 1, entry % Inner::GROUPS);
        (staged_twiddles() + (Inner::TWIDDLES_BEFORE + entry)).write(Plain(), w);
      });
    });
  }

  // The offset of a row's first point.
  INLINE u32 start(u32 row) const {
    if (matrix.layers == 1) return row_slot(row, matrix.rows) * matrix.lanes;
    const u32 k = row % matrix.rows, layer = layer_of(k, row / matrix.rows, matrix);
    return layer * (matrix.points / matrix.layers) + row_slot(k, matrix.rows) * matrix.lanes;
  }

  INLINE auto locator(Array points, u32 k) const {
    const u32 lane_bits = __ffs(matrix.lanes) - 1, strip_points = matrix.strip_points;
    const Array row = points + start(threadIdx.x % 2 && k ? all() - k : k);
    return [=](const Outer &butterfly, int i) {
      const u32 strip = butterfly.offset >> lane_bits, lane = butterfly.offset - (strip << lane_bits);
      return row + (strip * strip_points + lane) + i * ((Outer::SPAN >> lane_bits) * strip_points);
    };
  }

  // DRAM likes long pieces: each of four consecutive tiles prefetches all four's rows, in a quarter of the strips.
  INLINE void prefetch(Array points, u32 k) const {
    const u32 ahead = k + matrix.lookahead, first = ahead & ~3u, strips = matrix.strips / 4;
    if (!matrix.lookahead || 2 * ahead >= matrix.rows) return;
    for (u32 strip = threadIdx.x; strip < strips; strip += THREADS) {
      const Array piece = points + ((ahead % 4 * strips + strip) * matrix.strip_points + lower_slot(first) * matrix.lanes);
      piece.each_plane(piece, [&](auto *start, auto *) { prefetch_to_l2(start, 8 * matrix.lanes * sizeof *start); });
    }
  }
};

// Takes tile k down to its transform, and calls use(cell, points, twiddles of the last stage) on each cell.
template <bool COPIED, class Use>
INLINE void rows_down(const Rows &rows, const Streamed &stream, Array points, u32 k, const Use &use) {
  const auto locate = rows.locator(points, k);
  if (COPIED) rows.stage_twiddles(k, DOWN);
  share_looping<Outer::COUNT>([&](Outer butterfly) {
    Point x[Outer::R];
    take_in<COPIED>(stream, butterfly, locate, x);
    UNROLLED for (Point &point : x) point = conjugate_if(butterfly.lane, point);
    rows.twiddles<0>(k, DOWN, 0).template down<1>(x);
    butterfly.write(x);
  });
  if (!COPIED) rows.stage_twiddles(k, DOWN);
  rows.prefetch(points, k);
  inner_stages_down<1>();

  Powers<LAST_RADIX> twiddles[CELL_ROUNDS];
  share<CELLS>([&](u32 cell, int round) { twiddles[round] = rows.twiddles<LAST>(k, DOWN, cell); });
  cell_barrier();
  if (!UNITARY) rows.stage_twiddles(k, UP);
  share<CELLS>([&](u32 cell, int round) {
    Cell x;
    read_cell(cell, x);
    UNROLLED for (auto &lane : x) twiddles[round].down<1>(lane);
    use(cell, x, twiddles[round]);
  });
}

// Calls product(j, (1 + w_M^f) / 4) for each output j of a cell, and takes the cell back up through the last stage.
// The stage's first twiddle is w_M^f for j = 0.
template <class Product>
INLINE void pointwise(const Rows &rows, u32 k, u32 cell, Cell &x, const Powers<LAST_RADIX> &down, const Product &product) {
  const Point root = quarter(as_point(down.of[1]));
  repeat<0, LAST_RADIX>([&](auto j) {
    constexpr int J = decltype(j)::value, QUADRANTS = LAST_RADIX % 4 ? LAST_RADIX % 2 ? 1 : 2 : 4, EACH = LAST_RADIX / QUADRANTS;
    product(J, as_factor(plus_one_quarter(times_root<J / EACH, QUADRANTS>(times_any_root<J % EACH, LAST_RADIX>(root)))));
  });
  const Powers<LAST_RADIX> up = UNITARY ? down : rows.twiddles<LAST>(k, UP, cell);
  UNROLLED for (auto &lane : x) up.up<1>(lane);
  write_cell(cell, x);
}

// Brings tile k back up to memory, and returns the next ticket.
template <bool COPY_NEXT>
INLINE u32 rows_up(const Rows &rows, const Streamed &stream, Array points, u32 k, Tickets &tickets) {
  tickets.draw();
  inner_stages_up<1>();
  const u32 next = tickets.announce();
  const bool more = next < tickets.tiles;
  if (more && threadIdx.x < FACTORS) {
    const Array factor = rows.factors(next) + threadIdx.x;
    factor.each_plane(factor, [](auto *line, auto *) { prefetch_to_l1(line); });
  }
  const auto locate = rows.locator(points, k), locate_next = rows.locator(points, next);
  share_looping<Outer::COUNT>([&](Outer butterfly) {
    Point x[Outer::R];
    butterfly.read(x);
    if (COPY_NEXT && more) start_copies(stream, butterfly, locate_next);
    rows.twiddles<0>(k, UP, 0).template up<1>(x);
    // Where the length has an odd factor that weights cannot divide by, this stage's inverse twiddles do.
    x[0] = UNITARY ? reduced(x[0]) : x[0] * rows.twiddle<0>(k, UP, 0, 0);
    if (!butterfly.lane || rows.has_partner(k))
      UNROLLED for (int i = 0; i < Outer::R; i++) locate(butterfly, i).write(stream, conjugate_if(butterfly.lane, x[i]));
  });
  return next;
}

// Calls work(k, tickets), which returns the next k, until no tile is left. The first block to find none has time to spare.
template <class Start, class Work>
INLINE void each_row_tile(const Rows &rows, Control *control, const Start &start, const Work &work) {
  Tickets tickets{&control->row_tickets, rows.tiles()};
  tickets.draw();
  u32 k = tickets.announce();
  await_previous_kernel();
  if (k < tickets.tiles) start(k);
  while (k < tickets.tiles) k = work(k, tickets);
  if (k == tickets.tiles && threadIdx.x == 0) control->advance(rows.matrix);
}

#if !MULTIPLY
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    square_rows(Matrix matrix, Control *control, const void *twiddle_table, const void *factor_table, void *work) {
  const Rows rows{matrix, twiddle_table, factor_table};
  const Array points = Array::at(work, matrix.points);
  const Streamed stream(work, matrix.kept_bytes, matrix.points * 16);
  const auto start = [&](u32 k) {
    if (EARLY_COPY) share_looping<Outer::COUNT>([&](Outer butterfly) { start_copies(stream, butterfly, rows.locator(points, k)); });
  };
  each_row_tile(rows, control, start, [&](u32 k, Tickets &tickets) {
    rows_down<EARLY_COPY>(rows, stream, points, k, [&](u32 cell, Cell &x, const Powers<LAST_RADIX> &twiddles) {
      pointwise(rows, k, cell, x, twiddles, [&](int j, Factor coefficient) {
        const Point a = reduced(x[0][j]), b = reduced(x[1][j]), t = square(a - b) * coefficient;
        x[0][j] = square_minus(a, t), x[1][j] = square_minus(b, t);
      });
    });
    return rows_up<EARLY_COPY>(rows, stream, points, k, tickets);
  });
}
#else
// With c and d from the other operand, the product is a c - T and b d - T, with T = (1 + w_M^f) (a - b) (c - d) / 4.
// Each thread parks c and d in its own part of `scratch`, which has room for a tile for every block.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    multiply_rows(Matrix matrix, Control *control, const void *twiddle_table, const void *factor_table, void *work,
                  void *other, void *scratch) {
  const Rows rows{matrix, twiddle_table, factor_table};
  const Array points = Array::at(work, matrix.points);
  const Array parked = Array::at(scratch, gridDim.x * LANES * LENGTH) + blockIdx.x * LANES * LENGTH;
  const auto parking = [&](u32 cell, int lane, int j) { return parked + ((lane * LAST_RADIX + j) * CELLS + cell); };
  const Streamed stream(work, matrix.kept_bytes, matrix.points * 16);
  each_row_tile(rows, control, [](u32) {}, [&](u32 k, Tickets &tickets) {
    rows_down<false>(rows, stream, Array::at(other, matrix.points), k, [&](u32 cell, Cell &x, const Powers<LAST_RADIX> &) {
      UNROLLED for (int j = 0; j < LAST_RADIX; j++)
        UNROLLED for (int lane = 0; lane < LANES; lane++) parking(cell, lane, j).write(Plain(), reduced(x[lane][j]));
    });
    __syncthreads();
    rows_down<false>(rows, stream, points, k, [&](u32 cell, Cell &x, const Powers<LAST_RADIX> &twiddles) {
      pointwise(rows, k, cell, x, twiddles, [&](int j, Factor coefficient) {
        const Point a = x[0][j], b = x[1][j], c = parking(cell, 0, j).read(Plain()), d = parking(cell, 1, j).read(Plain());
        const Point t = (a - b) * as_factor(c - d) * coefficient;
        x[0][j] = a * as_factor(c) - t, x[1][j] = b * as_factor(d) - t;
      });
    });
    return rows_up<false>(rows, stream, points, k, tickets);
  });
}
#endif
