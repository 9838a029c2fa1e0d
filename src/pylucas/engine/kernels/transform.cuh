// The skeleton of both passes. A block holds a tile: LANES sequences of LENGTH points, in shared memory. It takes them
// down through the stages of RADICES, works on the transform, and brings them back up. Every stage is in place and the
// way up retraces the way down, so nothing is ever reordered.
//
// Before stage s the tile is groups(s) independent groups. A group that will yield the frequencies f modulo groups(s)
// multiplies input i of every butterfly by w_LENGTH^(i span(s) f). Twiddles thus depend on the group alone, and are
// many only in the last stage, where one thread serves all lanes with them.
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

// In the last stage a thread takes a cell: one butterfly of every lane. Cells are padded to an odd size, so that
// neighbouring threads meet different banks.
constexpr int CELLS = groups(LAST), CELL_SLOTS = LANES * LAST_RADIX | 1, TILE_SLOTS = CELLS * CELL_SLOTS;
typedef Point Cell[LANES][LAST_RADIX];

// The twiddle for input i > 0 of group g is entry twiddles_before(stage) + (i - 1) groups(stage) + g of the table.
constexpr int twiddles_before(int stage) { return groups(stage) - radix(0); }
constexpr int TWIDDLES = twiddles_before(LAST + 1), STAGED_TWIDDLES = twiddles_before(LAST);

constexpr int radix_sum(int stages) { return stages ? radix_sum(stages - 1) + radix(stages - 1) : 0; }
constexpr int SPARE_SLOTS = (EXACT ? 4 : 2) * radix_sum(LAST + 1);
INLINE Array tile() { return Array::at(shared_memory, TILE_SLOTS + STAGED_TWIDDLES + SPARE_SLOTS); }
INLINE Array staged_twiddles() { return tile() + TILE_SLOTS; }  // for the stages between the first and the last
INLINE Array spare_slots() { return staged_twiddles() + STAGED_TWIDDLES; }

// Output j of cell g is frequency cell_frequency(g) + j CELLS: the digits of g, reversed.
template <int STAGE = LAST> INLINE u32 cell_frequency(u32 cell) {
  if constexpr (STAGE == 0) return 0;
  else return cell % Constant<radix(STAGE - 1)>() * Constant<groups(STAGE - 1)>() +
              cell_frequency<STAGE - 1>(cell / Constant<radix(STAGE - 1)>());
}

template <int STAGE = 0> INLINE u32 cell_of_frequency(u32 frequency) {
  if constexpr (STAGE == LAST) return 0;
  else return frequency % Constant<radix(STAGE)>() * Constant<CELLS / groups(STAGE + 1)>() +
              cell_of_frequency<STAGE + 1>(frequency / Constant<radix(STAGE)>());
}

// work(item, round) for COUNT items, shared among the block's first TEAM threads.
template <int COUNT, int TEAM = THREADS, class Work> INLINE void share(const Work &work) {
  const u32 thread = opaque(threadIdx.x);
  UNROLLED for (int round = 0; round * TEAM < COUNT; round++)
    if ((round + 1) * TEAM <= COUNT || thread < COUNT % TEAM) work(thread + round * TEAM, round);
}

// The powers 1 to R - 1 of a twiddle. In floating point only powers 1, 2 and the multiples of 5 are looked up: the products
// w^(5m) w^(+-d) share two of their four multiplications, and cost less than loads.
template <int R> struct Powers {
  Factor of[R];

  static constexpr bool looked_up(int i) { return EXACT || i <= 2 || i % 5 == 0 || (i + 2) / 5 * 5 >= R; }

  template <class LookUp> INLINE void fill(const LookUp &look_up) {
    UNROLLED for (int i = 1; i < R; i++)
      if (looked_up(i)) of[i] = look_up(i);
    UNROLLED for (int i = 1; i < R; i++) {
      const int centre = (i + 2) / 5 * 5;
      if (!looked_up(i))
        of[i] = as_factor(as_point(of[centre]) * (i > centre ? of[i - centre] : conjugate(of[centre - i])));
    }
  }

  template <int SIGN> INLINE void down(Point (&x)[R]) const {
    UNROLLED for (int i = 1; i < R; i++) x[i] = x[i] * of[i];
    dft<R, SIGN>(x);
  }

  // The inverse of down<SIGN>, times R. Where twiddles are UNITARY these are the same powers; else their inverses.
  template <int SIGN> INLINE void up(Point (&x)[R]) const {
    dft<R, -SIGN>(x);
    UNROLLED for (int i = 1; i < R; i++) x[i] = x[i] * (UNITARY ? conjugate(of[i]) : of[i]);
  }
};

// One lane's butterfly in a stage before the last. Points go down unreduced, since a product comes next; up, reduced.
template <int STAGE> struct Butterfly {
  static constexpr int R = radix(STAGE), SPAN = span(STAGE), GROUPS = groups(STAGE), COUNT = LANES * LENGTH / R;
  static constexpr int STEP = SPAN / LAST_RADIX * CELL_SLOTS, TWIDDLES_BEFORE = twiddles_before(STAGE);
  u32 lane, offset, group;
  Array first;

  INLINE Butterfly(u32 item) {
    const u32 within = STAGE ? item % (LANES * SPAN) : item;
    lane = item % LANES, offset = within / LANES, group = STAGE ? item / (LANES * SPAN) : 0;
    first = tile() + (group * (R * STEP) + within + within / (LANES * LAST_RADIX) * (CELL_SLOTS - LANES * LAST_RADIX));
  }
  INLINE Array slot(int i) const { return first + i * STEP; }
  INLINE void read(Point (&x)[R]) const { UNROLLED for (int i = 0; i < R; i++) x[i] = slot(i).read(Plain()); }
  INLINE void write(const Point (&x)[R]) const { UNROLLED for (int i = 0; i < R; i++) slot(i).write(Plain(), x[i]); }
  INLINE Powers<R> twiddles() const {
    Powers<R> powers;
    powers.fill(
        [&](int i) { return (staged_twiddles() + (TWIDDLES_BEFORE + (i - 1) * GROUPS + group)).read_factor(Plain()); });
    return powers;
  }
};
typedef Butterfly<0> Outer;  // the stage that meets global memory

INLINE void read_cell(u32 cell, Cell &x) {
  UNROLLED for (int i = 0; i < LAST_RADIX; i++)
    UNROLLED for (int lane = 0; lane < LANES; lane++)
      x[lane][i] = unreduced((tile() + (cell * CELL_SLOTS + i * LANES + lane)).read(Plain()));
}

INLINE void write_cell(u32 cell, int lane, const Point (&x)[LAST_RADIX]) {
  UNROLLED for (int i = 0; i < LAST_RADIX; i++) (tile() + (cell * CELL_SLOTS + i * LANES + lane)).write(Plain(), reduced(x[i]));
}

// Between the last two stages. If a group has as many cells as it has threads in the stage before, and these lie in
// one warp, they exchange points only among themselves.
INLINE void cell_barrier() {
  constexpr int TEAM = LANES * LAST_RADIX, RADIX_BEFORE = radix(LAST - 1);
  if constexpr (UNITARY && LAST > 1 && RADIX_BEFORE == TEAM && 32 % TEAM == 0) __syncwarp();
  else __syncthreads();
}

// work(cell, prepare(cell)) for every cell, after the barrier. A thread's first cell is prepared while it would wait.
template <class Prepare, class Work> INLINE void each_cell(const Prepare &prepare, const Work &work) {
  u32 cell = opaque(threadIdx.x);
  auto prepared = prepare(CELLS < THREADS ? min(cell, u32(CELLS - 1)) : cell);
  cell_barrier();
  if (CELLS < THREADS && cell >= CELLS) return;
  _Pragma("unroll 1") while (true) {
    work(cell, prepared);
    cell += THREADS;
    if (CELLS <= THREADS || cell >= CELLS) return;
    prepared = prepare(cell);
  }
}

// The stages between the first and the last. The way down follows a __syncthreads(), and the way up precedes one.
template <int SIGN> INLINE void inner_stages_down() {
  repeat<1, LAST>([&](auto stage) {
    typedef Butterfly<decltype(stage)::value> Inner;
    if (stage > 1) __syncthreads();
    share<Inner::COUNT>([&](Inner butterfly, int) {
      Point x[Inner::R];
      butterfly.read(x);
      UNROLLED for (Point &point : x) point = unreduced(point);
      butterfly.twiddles().template down<SIGN>(x);
      butterfly.write(x);
    });
  });
}

template <int SIGN> INLINE void inner_stages_up() {
  repeat<1, LAST>([&](auto from_last) {
    typedef Butterfly<LAST - decltype(from_last)::value> Inner;
    if (from_last == 1) cell_barrier();
    else __syncthreads();
    share<Inner::COUNT>([&](Inner butterfly, int) {
      Point x[Inner::R];
      butterfly.read(x);
      butterfly.twiddles().template up<SIGN>(x);
      x[0] = reduced(x[0]);
      butterfly.write(x);
    });
  });
}
