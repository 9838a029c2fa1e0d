// The ntt engine's row pass: finishes the forward transform, multiplies pointwise, and starts the inverse.
//
// The fields never meet here, so a tile holds only one, and a block takes first its tiles modulo Q61 and then its tiles
// modulo Q31.
//
// A tile's lanes are row k and the conjugate of row -k. Both get the twiddles w_M^(k c), for M points in a sheet, and
// the same transform, which leaves a = Z(f) and b = conj Z(-f) side by side. The points pack a real sequence, whose
// square has the transform a^2 - T and b^2 - T there, with T = (1 + w_M^f) (a - b)^2 / 4. Swapping the parts of a
// point is cheaper than conjugating it, and gives i times the conjugate; so the second lane holds i b.
//
// Going down, each stage's twiddles are centred on point R / 4. That multiplies each group's polynomial by a power of
// x, and so the product by the square of that power, which twiddles centred on point R / 2 take out on the way up.
#define ODD_STAGES 0
#define NARROW_PLANE 0
#include "control.cuh"
#include "row_traffic.cuh"

template <class Field, int STAGE> using DownTwiddles = Twiddles<Field, radix(STAGE), radix(STAGE) / 4>;
template <class Field, int STAGE> using UpTwiddles = Twiddles<Field, radix(STAGE), radix(STAGE) / 4 * 2>;

// w_M^(k c) factors over the digits of c, so it merges into the stages' twiddles, and each k has a table of its own.
// That leaves out the last stage, whose many twiddles are made from w_M^k and a table of w_LENGTH^f. After the stages'
// groups come two more. One has the first stage's twiddles over SHEETS, which weights cannot divide by, for the way up,
// and lastly 1 / SHEETS itself. The other has w_M^k.
constexpr u32 UP_GROUP = first_group(0, LAST - 1) + 1, ROOT_GROUP = UP_GROUP + 1;
constexpr u32 GROUPS = (ROOT_GROUP / 8 + 1) * 8, POWERS = 5, TABLE_ENTRIES = POWERS * GROUPS;

typedef Butterfly<LAST> Cell;  // the last stage, in which a thread has both lanes
static_assert(Cell::LANES == 2);

struct Tables {
  const void *rows;   // TABLE_ENTRIES for each k
  const void *roots;  // w_LENGTH^f for each cell, then each sheet's root of odd order, which completes w_M^f
};

template <class Field> struct RowTile {
  typedef typename Field::Stored Stored;
  typedef DownTwiddles<Field, LAST> CellTwiddles;
  TilePlace place;
  Tables tables;

  INLINE const Stored *table() const {
    return part<Field>(tables.rows, TILES_OF_SHEET * TABLE_ENTRIES) + place.k * TABLE_ENTRIES;
  }
  INLINE Factor<Field> entry(u32 index) const { return as_factor(load_here(table() + index)); }
  INLINE Factor<Field> root(u32 index) const {
    return as_factor(__ldg(part<Field>(tables.roots, groups(LAST) + SHEETS) + index));
  }

  template <template <class, int> class Direction, int STAGE> INLINE auto own_twiddles() const {
    const u32 group = STAGE ? Butterfly<STAGE>(own_item<STAGE>()).group : 0;
    return Direction<Field, STAGE>::template look_up<GROUPS>(table(), Constant<first_group(STAGE, LAST - 1)>() + group);
  }

  INLINE CellTwiddles cell_twiddles(u32 cell) const {
    CellTwiddles w;
    const auto first = as_point(root(cell)) * entry(ROOT_GROUP);
    w.power[1] = as_factor(first);
    if constexpr (Cell::R == 4) w.power[2] = as_factor(square(first));
    return w;
  }

  // Makes this the tile to load.
  template <class LoadedAs> INLINE void queue_up(Traffic &traffic) const {
    constexpr u32 EACH = 64 / sizeof(Stored);
    traffic.aim_loads<Field, LoadedAs>(place);
    if (place.exists()) share<TABLE_ENTRIES / EACH>([&](u32 piece) { prefetch_piece(table() + piece * EACH); });
  }

  // Takes the loaded tile down through all stages. For each cell it calls use(cell, a, b, twiddles of the last stage),
  // where a and b list the outputs of the lanes.
  template <class Use> INLINE void down(Traffic &traffic, const Use &use) const {
    // Modulo Q31 a stage is too short to hide the wait for its twiddles, and there are registers for those of all.
    constexpr bool AT_ONCE = Field::BITS == 31;
    const auto first = own_twiddles<DownTwiddles, 0>();
    const auto later = tabulate<AT_ONCE ? LAST - 1 : 0>(
        [&](auto before) INLINED { return own_twiddles<DownTwiddles, decltype(before)::value + 1>(); });
    share<items(0)>([&](u32 item) INLINED {
      Points<Field, Outer::R> x[1];
      UNROLLED for (int i = 0; i < Outer::R; i++)
        x[0].of[i] = traffic.as<Field>(traffic.in[i]);
      // This runs once or never. An `if` would become selections that every tile pays for.
      LOOPED for (u32 left = opaque(u32(place.may_need_swapping())); left; left--)
        if (place.afresh().needs_swapping()) x[0].swap_parts();
      first.template down_in_place<1>(x[0]);
      Outer(item).write(x);
    });
    traffic.store<Field, 1>();
    repeat<1, LAST>([&](auto stage) INLINED {
      constexpr int STAGE = decltype(stage)::value;
      DownTwiddles<Field, STAGE> w;
      if constexpr (AT_ONCE) w = later[Constant<STAGE - 1>()];
      else w = own_twiddles<DownTwiddles, STAGE>();
      barrier_after<STAGE - 1>();
      share<items(STAGE)>([&](u32 item) INLINED {
        Butterfly<STAGE>(item).template in_place<Field>([&](auto &x) INLINED { w.template down_in_place<1>(x); });
      });
      traffic.store<Field, 1 + STAGE>();
    });
    const CellTwiddles w = cell_twiddles(own_item<LAST>());
    barrier_after<LAST - 1>();
    share<items(LAST)>([&](u32 cell) INLINED {
      Points<Field, Cell::R> x[2];
      Cell(cell).read(x);
      const auto a = w.template down<1>(x[0]), i_b = w.template down<1>(x[1]);
      use(cell, a, tabulate<Cell::R>([&](auto j) { return times_eighth_root<2>(i_b[j]); }), w);
    });
  }

  // For each output j of a cell, product(j, scale) lists the new a and b, where scale(z) = -(1 + w_M^f) z / 4. Takes
  // those up through the last stage, whose first twiddle is w_M^f for j = 0.
  template <class Product> INLINE void pointwise(u32 cell, const CellTwiddles &w, const Product &product) const {
    Factor<Field> first = w.power[1];
    if constexpr (SHEETS > 1) first = as_factor(scaled(as_point(first), root(groups(LAST) + place.sheet).re));
    const auto pairs = tabulate<Cell::R>([&](auto j) INLINED {
      return product(j, [&](auto z) INLINED {
        return halved<2>(times_eighth_root<4 + 8 / Cell::R *decltype(j)::value>(z * first) - z);
      });
    });
    const auto a = tabulate<Cell::R>([&](auto j) { return nth<0>(pairs[j]); });
    const auto i_b = tabulate<Cell::R>([&](auto j) { return times_eighth_root<-2>(nth<1>(pairs[j])); });
    UpTwiddles<Field, LAST> back;
    repeat<1, CellTwiddles::POWERS + 1>([&](int n) { back.power[n] = w.power[n]; });
    const Points<Field, Cell::R> x[] = {back.template up<1>(a), back.template up<1>(i_b)};
    Cell(cell).write(x);
  }

  // From the last stage's output towards the work array. A stage's twiddles are asked for before its barrier, and
  // before the slow loads that they would otherwise queue behind.
  INLINE void up(Traffic &traffic) const {
    repeat<1, LAST>([&](auto from_last) INLINED {
      constexpr int STAGE = LAST - decltype(from_last)::value;
      const auto w = own_twiddles<UpTwiddles, STAGE>();
      traffic.load<Field, LAST - 1 - STAGE>();
      barrier_after<STAGE>();
      share<items(STAGE)>([&](u32 item) INLINED {
        Butterfly<STAGE>(item).template in_place<Field>([&](auto &x) INLINED { w.template up_in_place<1>(x); });
      });
    });
    const auto last = UpTwiddles<Field, 0>::template look_up<GROUPS>(table(), UP_GROUP);
    const auto over_sheets = SHEETS > 1 ? entry(UP_GROUP + (POWERS - 1) * GROUPS).re : typename Field::Scalar();
    traffic.load<Field, LAST - 1>();
    __syncthreads();
    traffic.load<Field, LAST>();
    Points<Field, Outer::R> x[1];
    Outer(own_item<0>()).read(x);
    last.template up_in_place<1>(x[0]);
    auto &untwiddled = x[0].of[Outer::R / 4 * 2];
    if constexpr (SHEETS > 1) untwiddled = stored<TO_ADD>(scaled(as_point<TO_ADD>(untwiddled), over_sheets));
    if (LAYERS > 1 && place.needs_swapping()) x[0].swap_parts();
    UNROLLED for (int i = 0; i < Outer::R; i++)
      traffic.as<Field>(traffic.out[i]) = x[0].of[i];
    traffic.aim_stores<Field>(place);
    traffic.store<Field, 0>();
  }

  // A point of a transformed value, which lies in the order in which the threads hold it.
  INLINE Stored *in_transform(const void *transform, u32 cell, int lane, int j) const {
    return part<Field>(transform, TILES * 2 * LENGTH) + (place.number * 2 * LENGTH + cell) +
           (2 * j + lane) * groups(LAST);
  }
};

// Calls begin(tile) on each of this block's tiles and middle(tile, cell, a, b, twiddles) on their cells, and takes them
// back up if it `returns`.
//
// Blocks take tiles in turn. So some have one fewer modulo Q61, and these `lighter` ones begin with two more modulo
// Q31, which take about half as long.
template <class Begin, class Middle>
INLINE void row_pass(Control *control, Tables tables, void *work, bool returns, const Begin &begin,
                     const Middle &middle) {
  const u32 lighter = (gridDim.x - TILES % gridDim.x) % gridDim.x, turn = (blockIdx.x + lighter) % gridDim.x;
  const auto first_narrow = [&] { return TilePlace::of(opaque(turn < lighter ? turn : 2 * lighter + blockIdx.x)); };
  Traffic traffic{(u64 *)work};
  const auto queue_up = [&](auto field, TilePlace place) INLINED {
    typedef decltype(field) Field;
    if (FIELDS == 1 || Field::BITS == 31 || place.exists())
      RowTile<Field>{place, tables}.template queue_up<Field>(traffic);
    else RowTile<Field31>{first_narrow(), tables}.queue_up<Field61>(traffic);
  };
  const auto each_tile = [&](auto field, TilePlace place, u32 extra) INLINED {
    typedef decltype(field) Field;
    LOOPED while (place.exists()) {
      const RowTile<Field> tile{place, tables};
      const TilePlace next = TilePlace::of(place.number < extra       ? place.number + extra
                                           : place.number < 2 * extra ? 2 * extra + blockIdx.x
                                                                      : place.number + gridDim.x);
      begin(tile);
      tile.down(traffic, [&](const auto &...of_cell) INLINED { middle(tile, of_cell...); });
      queue_up(field, next.afresh());
      forget(traffic.out);
      if (returns) RowTile<Field>{place.afresh(), tables}.up(traffic);
      else traffic.load<Field, 0, Traffic::PARTS>(), __syncthreads();
      place = next.afresh();
    }
  };
  queue_up(Field61(), TilePlace::of(blockIdx.x));
  traffic.load<Field61, 0, Traffic::PARTS>();
  forget(traffic.out), forget(traffic.target);
  if (returns && blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) control->prepare_columns();
  each_tile(Field61(), TilePlace::of(blockIdx.x), 0);
  if constexpr (FIELDS == 2) {
    traffic.drop_neighbours();
    __syncthreads();
    each_tile(Field31(), first_narrow(), lighter);
    traffic.store<Field31, 1, Traffic::PARTS>();
  } else {
    traffic.store<Field61, 1, Traffic::PARTS>();
  }
}

#if !MULTIPLY
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    square_rows(Control *control, const void *row_tables, const void *roots, void *work) {
  const auto middle = [](const auto &tile, u32 cell, const auto &a, const auto &b, const auto &w) INLINED {
    tile.pointwise(cell, w, [&](auto j, const auto &scale) INLINED {
      const auto t = scale(square(a[j] - b[j]));
      return list(square_plus(a[j], t), square_plus(b[j], t));
    });
  };
  row_pass(control, {row_tables, roots}, work, true, [](const auto &) {}, middle);
}
#else
// With a `target`, this only stores the transform there. Otherwise it multiplies by the factor of the control record's
// step: with c and d from that, the product is a c - T and b d - T, where T = (1 + w_M^f) (a - b) (c - d) / 4.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    multiply_rows(Control *control, const void *row_tables, const void *roots, void *work, void *target) {
  const Step step = target ? Step{} : control->step_of_rows();
  const auto begin = [&](const auto &tile) {
    constexpr u32 EACH = 64 / sizeof *tile.table();
    share<(2 * LENGTH + EACH - 1) / EACH>([&](u32 piece) {
      if (step.plus) prefetch_piece(tile.in_transform(step.plus, piece * EACH, 0, 0));
      if (step.minus) prefetch_piece(tile.in_transform(step.minus, piece * EACH, 0, 0));
    });
  };
  const auto middle = [&](const auto &tile, u32 cell, const auto &a, const auto &b, const auto &w) INLINED {
    if (target) {
      repeat<0, Cell::R>([&](auto j) INLINED {
        store_passing(tile.in_transform(target, cell, 0, j), stored<TO_ADD>(a[j]));
        store_passing(tile.in_transform(target, cell, 1, j), stored<TO_ADD>(b[j]));
      });
      return;
    }
    const auto other = [&](int lane, int j) INLINED {
      const auto plus = load_passing(tile.in_transform(step.plus, cell, lane, j));
      const auto minus = step.minus ? load_passing(tile.in_transform(step.minus, cell, lane, j)) : decltype(plus){};
      return as_point<TO_ADD>(plus) - as_point<TO_ADD>(minus);
    };
    tile.pointwise(cell, w, [&](auto j, const auto &scale) INLINED {
      const auto c = other(0, j), d = other(1, j);
      const auto t = scale((a[j] - b[j]) * as_factor(c - d));
      return list(a[j] * as_factor(c) + t, b[j] * as_factor(d) + t);
    });
  };
  row_pass(control, {row_tables, roots}, work, !target, begin, middle);
}
#endif
