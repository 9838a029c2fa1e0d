// The row pass: finishes the forward transform, multiplies pointwise, and starts the inverse.
//
// A tile is row k and the conjugate of row -k. Both get the twiddles w_M^(k c) and the same transform, which leaves
// a = Z(f) and b = conj Z(-f) side by side. The points pack a real sequence, whose square has the transform
// a^2 - T and b^2 - T there, with T = (1 + w_M^f) (a - b)^2 / 4.
#include "matrix.cuh"
#include "transform.cuh"

// w_M^(k c) factors over the digits of c, so it merges into the stages' twiddles: input i of stage s gains
// w_M^(k span(s) i), which is entry radix_sum(s) + i of a tile's factors. With sheets, M stands for a sheet's points
// here, and more entries follow: the first stage's over SHEETS, which weights cannot divide by, for the way up; and a
// quarter of the sheet's odd root, which completes w_M^f.
constexpr int UP_FACTORS = SHEETS > 1 ? radix_sum(LAST + 1) : 0, ODD_ROOT = UP_FACTORS + radix(0);
constexpr int FACTORS = SHEETS > 1 ? ODD_ROOT + 1 : radix_sum(LAST + 1);

// Blocks take tiles in turn, which can leave one multiprocessor with more than its share; or they draw each late in the
// one before, which costs a wait.
__shared__ u32 drawn_tile;

static_assert(2 * FACTORS <= SPARE_SLOTS);

struct Rows {
  Matrix matrix;
  const void *twiddle_table, *factor_table;
  u32 tile = blockIdx.x, parity = 0;  // the tile in hand, and which half of the spare slots has its factors

  INLINE u32 k() const { return tile / SHEETS; }
  INLINE u32 all() const { return matrix.rows * matrix.layers; }
  INLINE u32 tiles() const { return (all() / 2 + 1) * SHEETS; }
  INLINE bool has_partner() const { return k() != 0 && 2 * k() != all(); }
  INLINE bool kept(u32 tile) const { return 128 * tile < matrix.kept * all() * SHEETS; }
  INLINE u32 factors() const { return STAGED_TWIDDLES + parity * FACTORS; }
  INLINE Factor factor(u32 entry) const { return (staged_twiddles() + (factors() + entry)).read_factor(Plain()); }
  INLINE void next() { tile = matrix.draws ? drawn_tile : tile + gridDim.x, parity ^= 1; }

  template <int TEAM = THREADS> INLINE void fetch_factors(u32 tile, u32 half) const {
    if (tile >= tiles()) return;
    const Array table = Array::at(factor_table, tiles() * FACTORS);
    share<FACTORS, TEAM>([&](u32 entry, bool) {
      (spare_slots() + (half * FACTORS + entry)).each_plane(table + (tile * FACTORS + entry), [](auto *to, auto *from) {
        start_copy(to, from);
      });
    });
  }

  // For the first warp. Each tile draws once, so the last to do so wraps the counter to 0 for the next launch.
  INLINE void draw(Control *control) const {
    if (threadIdx.x == 0) drawn_tile = gridDim.x + atomicInc(&control->row_tickets, tiles() - 1);
    __syncwarp();
    fetch_factors<32>(drawn_tile, !parity);
  }

  // An entry of a stage's twiddles, which is for input i.
  template <int STAGE> INLINE Factor twiddle(u32 entry, u32 i) const {
    constexpr int FACTORS_BEFORE = radix_sum(STAGE), TWIDDLES_BEFORE = twiddles_before(STAGE);
    const Factor of_row = factor(FACTORS_BEFORE + i);
    return product((Array::at(twiddle_table, TWIDDLES) + (TWIDDLES_BEFORE + entry)).read_factor(ReadOnly()), of_row);
  }

  INLINE Powers<Outer::R> outer_twiddles(u32 first) const {
    Powers<Outer::R> powers;
    powers.fill([&](int i) { return factor(first + i); });
    return powers;
  }

  INLINE Powers<LAST_RADIX> cell_twiddles(u32 cell) const {
    Powers<LAST_RADIX> powers;
    powers.fill([&](int i) { return twiddle<LAST>((i - 1) * CELLS + cell, i); });
    return powers;
  }

  template <int TEAM> INLINE void stage_twiddles() const {
    repeat<1, LAST>([&](auto stage) {
      constexpr int STAGE = decltype(stage)::value;
      typedef Butterfly<STAGE> Inner;
      share<(Inner::R - 1) * Inner::GROUPS, TEAM>([&](u32 entry, bool) {
        const Factor w = twiddle<STAGE>(entry, entry % (Inner::R - 1) + 1);
        (staged_twiddles() + (Inner::TWIDDLES_BEFORE + entry)).write(Plain(), w);
      });
    });
  }

  // The offset of a row's first point.
  INLINE u32 start(u32 row) const {
    const auto offset = [&](u32 row) { return in_sheet(row_slot(row, matrix.rows), tile % SHEETS) * matrix.lanes; };
    if (matrix.layers == 1) return offset(row);
    const u32 lowest = row % matrix.rows, layer = layer_of(lowest, row / matrix.rows, matrix);
    return layer * (matrix.points / matrix.layers) + offset(lowest);
  }

  // Calls visit(i, place) for each point of a butterfly.
  template <class Visit> INLINE void locate(void *work, const Outer &butterfly, const Visit &visit) const {
    const u32 lane_bits = __ffs(matrix.lanes) - 1, step = opaque((Outer::SPAN >> lane_bits) * matrix.strip_points);
    const u32 first = start(butterfly.lane && k() ? all() - k() : k()) +
                      (butterfly.offset >> lane_bits) * matrix.strip_points + (butterfly.offset & matrix.lanes - 1);
    UNROLLED for (int i = 0; i < Outer::R; i++)
      visit(i, Array::at(work, matrix.points) + (first + i * step));
  }

  // DRAM likes long pieces: each of four consecutive tiles prefetches all four's rows, in a quarter of the strips.
  template <int TEAM> INLINE void prefetch(void *work) const {
    const u32 ahead = tile + matrix.rows_ahead, first = ahead & ~3u, strips = matrix.strips / 4;
    if (!matrix.rows_ahead || 2 * ahead >= matrix.rows * SHEETS || kept(ahead)) return;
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
  if (!ALONE) rows.stage_twiddles<THREADS>();
  share<Outer::COUNT>([&](Outer butterfly, bool again) {
    Point x[Outer::R];
    const Streamed stream(rows.kept(rows.tile), rows.matrix.lingers);
    rows.locate(work, butterfly, [&](int i, Array place) { x[i] = unreduced(place.read(stream)); });
    if (ALONE && !again) rows.stage_twiddles<LOADERS>(), rows.prefetch<LOADERS>(work);
    UNROLLED for (Point &point : x)
      point = conjugate_if(butterfly.lane, point);
    rows.outer_twiddles(0).down<1>(x);
    butterfly.write(x);
  });
  if (!ALONE) rows.prefetch<THREADS>(work);
  __syncthreads();
  if (!rows.matrix.draws) rows.fetch_factors(rows.tile + gridDim.x, !rows.parity);
  inner_stages_down<1>();
  each_cell([&](u32 cell) { return rows.cell_twiddles(cell); }, use);
}

// Takes a cell down through the last stage and back up. Between, it calls product(j, a, b, (1 + w_M^f) / 4) for each
// output j; the stage's first twiddle is w_M^f for j = 0.
template <class Product>
INLINE void pointwise(const Rows &rows, u32 cell, const Powers<LAST_RADIX> &down, const Product &product) {
  Point root = SHEETS > 1 ? as_point(down.of[1]) * rows.factor(ODD_ROOT).re : quarter(as_point(down.of[1]));
  if constexpr (COMPACT) {
    cell_in_place<1, true>({cell}, down);
    LOOPED for (int j = 0; j < LAST_RADIX; j++) {
      const Slots<LANES> pair{cell * CELL_SLOTS + j * LANES, 1};
      Point x[LANES];
      pair.read_unreduced(x);
      product(j, x[0], x[1], as_factor(plus_one_quarter(root)));
      pair.write({reduced(x[0]), reduced(x[1])});
      root = reduced(times_root<1, LAST_RADIX>(root));
    }
    cell_in_place<1, false>({cell}, down);
  } else {
    constexpr int TURNS = LAST_RADIX % 4 ? 2 : 4, EACH = LAST_RADIX / TURNS;  // half and quarter turns are free
    Cell x;
    cell_down<1>({cell}, down, x);
    repeat<0, LAST_RADIX>([&](auto j) {
      constexpr int J = decltype(j)::value;
      product(J, x[0][J], x[1][J],
              as_factor(plus_one_quarter(times_root<J / EACH, TURNS>(times_root<J % EACH, LAST_RADIX>(root)))));
    });
    UNROLLED for (int lane = LANES - 1; lane >= 0; lane--)
      CellSlots{cell}.lane(lane).write_up<1>(down, x[lane]);
  }
}

INLINE void rows_up(const Rows &rows, void *work, Control *control) {
  if (rows.matrix.draws && threadIdx.x < 32) rows.draw(control);
  inner_stages_up<1>();
  finish_copies();
  __syncthreads();
  share<Outer::COUNT>([&](Outer butterfly, bool) {
    Point x[Outer::R];
    butterfly.read(x);
    rows.outer_twiddles(UP_FACTORS).up<1>(x);
    x[0] = SHEETS > 1 ? x[0] * rows.factor(UP_FACTORS).re : reduced(x[0]);
    if (butterfly.lane && !rows.has_partner()) return;
    rows.locate(work, butterfly, [&](int i, Array place) {  // L2 keeps the strips with which the column pass will start
      place.write(Streamed(64 * i < rows.matrix.kept * Outer::R), reduced(conjugate_if(butterfly.lane, x[i])));
    });
  });
}

// The block that finds the first tile past the end has time to spare for the control record.
template <class Work> INLINE void each_row_tile(Rows &rows, Control *control, const Work &work) {
  rows.fetch_factors(rows.tile, rows.parity);
  finish_copies();
  __syncthreads();
  await_previous_kernel();
  if (BLOCKS > 1 && rows.matrix.stagger) stagger(BLOCKS / 2 * THREADS / 32, rows.matrix.stagger);
  for (; rows.tile < rows.tiles(); rows.next()) work();
  if (rows.tile == rows.tiles() && threadIdx.x == 0) control->advance(rows.matrix);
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
    rows_up(rows, work, control);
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
      cell_down<1>({cell}, twiddles, x);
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
    rows_up(rows, work, control);
  });
}
#endif
