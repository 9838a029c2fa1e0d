// The row pass: finishes the forward transform, multiplies pointwise, and starts the inverse.
//
// A tile is row k and the conjugate of row -k. Both get the twiddles w_M^(k c) and the same transform, which leaves
// a = Z(f) and b = conj Z(-f) side by side. The points pack a real sequence, whose square has the transform
// a^2 - T and b^2 - T there, with T = (1 + w_M^f) (a - b)^2 / 4.
#include "matrix.cuh"
#include "transform.cuh"

// w_M^(k c) factors over the digits of c, so it merges into the stages' twiddles: input i of stage s gains
// w_M^(k span(s) i), which is entry radix_sum(s) + i of row k's factors.
constexpr int FACTORS = radix_sum(LAST + 1), DIRECTIONS = UNITARY ? 1 : 2;
constexpr int DOWN = 0, UP = DIRECTIONS - 1;

// Compact code sends the first stage through shared memory too, if it can then share the second's instructions.
constexpr bool OUTER_IS_STAGED = COMPACT && LAST > 1 && radix(0) == radix(1);

static_assert(2 * DIRECTIONS * FACTORS <= SPARE_SLOTS);

struct Rows {
  Matrix matrix;
  const void *twiddle_table, *factor_table;
  u32 k = blockIdx.x, parity = 0;  // the tile in hand, and which half of the spare slots has its factors

  INLINE u32 all() const { return matrix.rows * matrix.layers; }
  INLINE u32 tiles() const { return all() / 2 + 1; }
  INLINE bool has_partner() const { return k != 0 && 2 * k != all(); }
  INLINE bool kept() const { return 128 * k < matrix.kept * all(); }
  INLINE u32 factors(int direction) const { return STAGED_TWIDDLES + (parity * DIRECTIONS + direction) * FACTORS; }
  INLINE void next() { k += gridDim.x, parity ^= 1; }

  INLINE void fetch_factors(u32 tile, u32 half) const {
    if (tile >= tiles()) return;
    const Array table = Array::at(factor_table, tiles() * DIRECTIONS * FACTORS);
    share<DIRECTIONS * FACTORS>([&](u32 entry, bool) {
      (spare_slots() + (half * DIRECTIONS * FACTORS + entry))
          .each_plane(table + (tile * DIRECTIONS * FACTORS + entry),
                      [](auto *to, auto *from) { start_copy(to, from); });
    });
  }

  template <int STAGE> INLINE Factor twiddle(int direction, u32 i, u32 group) const {
    constexpr int FACTORS_BEFORE = radix_sum(STAGE), TWIDDLES_BEFORE = twiddles_before(STAGE), GROUPS = groups(STAGE);
    const Factor of_row = (staged_twiddles() + (factors(direction) + FACTORS_BEFORE + i)).read_factor(Plain());
    const Array table = Array::at(twiddle_table, DIRECTIONS * TWIDDLES) + direction * TWIDDLES;
    if constexpr (STAGE == 0) return of_row;
    else return product((table + (TWIDDLES_BEFORE + (i - 1) * GROUPS + group)).read_factor(ReadOnly()), of_row);
  }

  template <int STAGE> INLINE auto twiddles(int direction, u32 group) const {
    Powers<radix(STAGE)> powers;
    powers.fill([&](int i) { return twiddle<STAGE>(direction, i, group); });
    return powers;
  }

  template <int TEAM> INLINE void stage_twiddles(int direction) const {
    repeat<1, LAST>([&](auto stage) {
      constexpr int STAGE = decltype(stage)::value;
      typedef Butterfly<STAGE> Inner;
      share<(Inner::R - 1) * Inner::GROUPS, TEAM>([&](u32 entry, bool) {
        const Factor w = twiddle<STAGE>(direction, entry / Inner::GROUPS + 1, entry % Inner::GROUPS);
        (staged_twiddles() + (Inner::TWIDDLES_BEFORE + entry)).write(Plain(), w);
      });
    });
  }

  // The offset of a row's first point.
  INLINE u32 start(u32 row) const {
    if (matrix.layers == 1) return row_slot(row, matrix.rows) * matrix.lanes;
    const u32 lowest = row % matrix.rows, layer = layer_of(lowest, row / matrix.rows, matrix);
    return layer * (matrix.points / matrix.layers) + row_slot(lowest, matrix.rows) * matrix.lanes;
  }

  // Calls visit(i, place) for each point of a butterfly.
  template <class Visit> INLINE void locate(void *work, const Outer &butterfly, const Visit &visit) const {
    const u32 lane_bits = __ffs(matrix.lanes) - 1, step = opaque((Outer::SPAN >> lane_bits) * matrix.strip_points);
    const u32 first = start(butterfly.lane && k ? all() - k : k) +
                      (butterfly.offset >> lane_bits) * matrix.strip_points + (butterfly.offset & matrix.lanes - 1);
    UNROLLED for (int i = 0; i < Outer::R; i++)
      visit(i, Array::at(work, matrix.points) + (first + i * step));
  }

  // DRAM likes long pieces: each of four consecutive tiles prefetches all four's rows, in a quarter of the strips.
  template <int TEAM> INLINE void prefetch(void *work) const {
    const u32 ahead = k + matrix.rows_ahead, first = ahead & ~3u, strips = matrix.strips / 4;
    if (!matrix.rows_ahead || 2 * ahead >= matrix.rows || 128 * ahead < matrix.kept * all()) return;
    LOOPED for (u32 piece = opaque(threadIdx.x); piece < 4 * strips; piece += TEAM) {
      const u32 offset =
          (ahead % 4 * strips + piece / 4) * matrix.strip_points + lower_slot(first + piece % 4) * matrix.lanes;
      const Array place = Array::at(work, matrix.points) + offset;
      place.each_plane(place, [](auto *start, auto *) { prefetch_piece(start); });
    }
  }
};

// Takes the tile down through all stages but the last, and calls use(cell, twiddles of the last stage) on each cell.
template <class Use> INLINE void rows_down(const Rows &rows, void *work, const Use &use) {
  constexpr int LOADERS = Outer::COUNT < THREADS ? Outer::COUNT : THREADS;
  constexpr bool ALONE = BLOCKS == 1;  // then no other block has work for the time that the loads take
  if (!ALONE) rows.stage_twiddles<THREADS>(DOWN);
  share<Outer::COUNT, THREADS, (COMPACT && !OUTER_IS_STAGED)>([&](Outer butterfly, bool again) {
    Point x[Outer::R];
    const Streamed stream(rows.kept(), rows.matrix.lingers);
    rows.locate(work, butterfly, [&](int i, Array place) { x[i] = place.read(stream); });
    if (ALONE && !again) rows.stage_twiddles<LOADERS>(DOWN), rows.prefetch<LOADERS>(work);
    UNROLLED for (Point &point : x)
      point = conjugate_if(butterfly.lane, point);
    if (!OUTER_IS_STAGED) rows.twiddles<0>(DOWN, 0).template down<1>(x);
    butterfly.write(x);
  });
  if constexpr (OUTER_IS_STAGED)
    share<Outer::COUNT>(
        [&](Outer butterfly, bool) { staged_butterfly<Outer::R, 1, true>(butterfly, rows.factors(DOWN) + 1, 1); });
  if (!ALONE) rows.prefetch<THREADS>(work);
  __syncthreads();
  rows.fetch_factors(rows.k + gridDim.x, !rows.parity);
  inner_stages_down<1>();
  each_cell([&](u32 cell) { return rows.twiddles<LAST>(DOWN, cell); }, use);
  if (!UNITARY) rows.stage_twiddles<THREADS>(UP);
}

// Takes a cell down through the last stage and back up. Between, it calls product(j, a, b, (1 + w_M^f) / 4) for each
// output j; the stage's first twiddle is w_M^f for j = 0.
template <class Product>
INLINE void pointwise(const Rows &rows, u32 cell, const Powers<LAST_RADIX> &down, const Product &product) {
  Point root = quarter(as_point(down.of[1]));
  if constexpr (COMPACT) {
    cell_in_place<1, true>(cell, down);
    LOOPED for (int j = 0; j < LAST_RADIX; j++) {
      const Slots<LANES> pair{cell * CELL_SLOTS + j * LANES, 1};
      Point x[LANES];
      pair.read(x);
      product(j, x[0] = unreduced(x[0]), x[1] = unreduced(x[1]), as_factor(plus_one_quarter(root)));
      pair.write({reduced(x[0]), reduced(x[1])});
      root = reduced(times_root<1, LAST_RADIX>(root));
    }
    cell_in_place<1, false>(cell, UNITARY ? down : rows.twiddles<LAST>(UP, cell));
  } else {
    constexpr int TURNS = LAST_RADIX % 4 ? 2 : 4, EACH = LAST_RADIX / TURNS;  // half and quarter turns are free
    Cell x;
    cell_down<1>(cell, down, x);
    repeat<0, LAST_RADIX>([&](auto j) {
      constexpr int J = decltype(j)::value;
      product(J, x[0][J], x[1][J],
              as_factor(plus_one_quarter(times_root<J / EACH, TURNS>(times_root<J % EACH, LAST_RADIX>(root)))));
    });
    UNROLLED for (int lane = LANES - 1; lane >= 0; lane--)
      cell_lane(cell, lane).write_up<1>(down, x[lane]);
  }
}

INLINE void rows_up(const Rows &rows, void *work) {
  inner_stages_up<1>();
  finish_copies();
  __syncthreads();
  share<Outer::COUNT>([&](Outer butterfly, bool) {
    Point x[Outer::R];
    if constexpr (OUTER_IS_STAGED) staged_butterfly<Outer::R, 1, false>(butterfly, rows.factors(UP) + 1, 1);
    butterfly.read(x);
    if (!OUTER_IS_STAGED) rows.twiddles<0>(UP, 0).template up<1>(x);
    // Where the length has an odd factor that weights cannot divide by, this stage's inverse twiddles do.
    x[0] = UNITARY ? reduced(x[0]) : x[0] * rows.twiddle<0>(UP, 0, 0);
    if (butterfly.lane && !rows.has_partner()) return;
    rows.locate(work, butterfly, [&](int i, Array place) {  // L2 keeps the strips with which the column pass will start
      place.write(Streamed(64 * i < rows.matrix.kept * Outer::R), reduced(conjugate_if(butterfly.lane, x[i])));
    });
  });
}

// Blocks take tiles in turn. The first to find none has time to spare for the control record.
template <class Work> INLINE void each_row_tile(Rows &rows, Control *control, const Work &work) {
  rows.fetch_factors(rows.k, rows.parity);
  finish_copies();
  __syncthreads();
  await_previous_kernel();
  if (BLOCKS > 1 && rows.matrix.stagger) stagger(BLOCKS / 2 * THREADS / 32, rows.matrix.stagger);
  for (; rows.k < rows.tiles(); rows.next()) work();
  if (rows.k == rows.tiles() && threadIdx.x == 0) control->advance(rows.matrix);
}

#if !MULTIPLY
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    square_rows(Matrix matrix, Control *control, const void *twiddle_table, const void *factor_table, void *work) {
  Rows rows{matrix, twiddle_table, factor_table};
  each_row_tile(rows, control, [&] {
    rows_down(rows, work, [&](u32 cell, const Powers<LAST_RADIX> &twiddles) {
      pointwise(rows, cell, twiddles, [](int, Point &a, Point &b, Factor coefficient) {
        a = reduced(a), b = reduced(b);
        const Point t = square(a - b) * coefficient;
        a = square_minus(a, t), b = square_minus(b, t);
      });
    });
    rows_up(rows, work);
  });
}
#else
// With c and d from the other operand, the product is a c - T and b d - T, with T = (1 + w_M^f) (a - b) (c - d) / 4.
// Each thread parks c and d in its own part of `scratch`, which has room for a tile for every block.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    multiply_rows(Matrix matrix, Control *control, const void *twiddle_table, const void *factor_table, void *work,
                  void *other, void *scratch) {
  Rows rows{matrix, twiddle_table, factor_table};
  const Array parked = Array::at(scratch, gridDim.x * LANES * LENGTH) + blockIdx.x * LANES * LENGTH;
  const auto parking = [&](u32 cell, int lane, int j) { return parked + ((lane * LAST_RADIX + j) * CELLS + cell); };
  each_row_tile(rows, control, [&] {
    rows_down(rows, other, [&](u32 cell, const Powers<LAST_RADIX> &twiddles) {
      Cell x;
      cell_down<1>(cell, twiddles, x);
      UNROLLED for (int j = 0; j < LAST_RADIX; j++)
        UNROLLED
        for (int lane = 0; lane < LANES; lane++) parking(cell, lane, j).write(Plain(), reduced(x[lane][j]));
    });
    finish_copies();
    __syncthreads();
    rows_down(rows, work, [&](u32 cell, const Powers<LAST_RADIX> &twiddles) {
      pointwise(rows, cell, twiddles, [&](int j, Point &a, Point &b, Factor coefficient) {
        const Point c = parking(cell, 0, j).read(Plain()), d = parking(cell, 1, j).read(Plain());
        const Point t = (a - b) * as_factor(c - d) * coefficient;
        a = a * as_factor(c) - t, b = b * as_factor(d) - t;
      });
    });
    rows_up(rows, work);
  });
}
#endif
