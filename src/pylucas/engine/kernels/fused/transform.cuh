// The skeleton of the fused engine's passes. A block takes its tile down through the stages, works on the transform,
// and brings it back up. Every stage is in place and the way up retraces the way down, so nothing is ever reordered.
#pragma once
#include "tile.cuh"

// work(item, whether it is not the thread's first) for COUNT items, shared among the block's first TEAM threads.
template <int COUNT, int TEAM = THREADS, class Work> INLINE void share(const Work &work) {
  const u32 thread = opaque(threadIdx.x);
  UNROLLED for (int round = 0; round * TEAM < COUNT; round++)
    if ((round + 1) * TEAM <= COUNT || thread < COUNT % TEAM) work(thread + round * TEAM, round > 0);
}

// The powers 1 to R - 1 of a twiddle. Only powers 1, 2 and the multiples of 5 are looked up: the products
// w^(5m) w^(+-d) share two of their four multiplications, and cost less than loads.
template <int R> struct Powers {
  Point of[R];

  static constexpr bool looked_up(int i) { return i <= 2 || i % 5 == 0 || (i + 2) / 5 * 5 >= R; }

  template <class LookUp> INLINE explicit Powers(const LookUp &look_up) {
    UNROLLED for (int i = 1; i < R; i++)
      if (looked_up(i)) of[i] = look_up(i);
    UNROLLED for (int i = 1; i < R; i++) {
      const int centre = (i + 2) / 5 * 5;
      if (!looked_up(i)) of[i] = of[centre] * (i > centre ? of[i - centre] : conjugate(of[centre - i]));
    }
  }

  template <int SIGN> INLINE void down(Point (&x)[R]) const {
    UNROLLED for (int i = 1; i < R; i++)
      x[i] = x[i] * of[i];
    dft<R, SIGN>(x);
  }

  // The inverse of down<SIGN>, times R.
  template <int SIGN> INLINE void up(Point (&x)[R]) const {
    dft<R, -SIGN>(x);
    UNROLLED for (int i = 1; i < R; i++)
      x[i] = x[i] * conjugate(of[i]);
  }
};

// The R slots of a butterfly. Adding `first` to the pointer lets the rest of each address be a constant.
template <int R> struct Slots {
  u32 first, step;

  INLINE void read(Point (&x)[R]) const {
    UNROLLED for (int i = 0; i < R; i++)
      x[i] = (tile() + first)[i * step];
  }
  INLINE void write(const Point (&x)[R]) const {
    UNROLLED for (int i = 0; i < R; i++)
      (tile() + first)[i * step] = x[i];
  }
};

// One lane's butterfly in a stage before the last.
template <int STAGE> struct Butterfly : Slots<radix(STAGE)> {
  static constexpr int R = radix(STAGE), SPAN = span(STAGE), GROUPS = groups(STAGE), COUNT = LANES * LENGTH / R;
  static constexpr int STEP = SPAN / LAST_RADIX * CELL_SLOTS, TWIDDLES_BEFORE = twiddles_before(STAGE);
  u32 lane, offset, group;

  INLINE Butterfly(u32 item) {
    const u32 within = STAGE ? item % (LANES * SPAN) : item;
    lane = item % LANES, offset = within / LANES, group = STAGE ? item / (LANES * SPAN) : 0;
    this->first = group * (R * STEP) + within + within / (LANES * LAST_RADIX) * (CELL_SLOTS - LANES * LAST_RADIX);
    this->step = STEP;
  }
};
typedef Butterfly<0> Outer;  // the stage that meets global memory

INLINE Slots<LAST_RADIX> cell_slots(u32 cell, u32 lane) { return {cell * CELL_SLOTS + lane, LANES}; }

// Takes a cell down through the last stage, into registers.
template <int SIGN> INLINE void cell_down(u32 cell, const Powers<LAST_RADIX> &twiddles, Cell &x) {
  UNROLLED for (int lane = 0; lane < LANES; lane++)
    cell_slots(cell, lane).read(x[lane]), twiddles.down<SIGN>(x[lane]);
}

// Takes a lane of a cell back up.
template <int SIGN>
INLINE void lane_up(u32 cell, int lane, const Powers<LAST_RADIX> &twiddles, Point (&x)[LAST_RADIX]) {
  twiddles.up<SIGN>(x);
  cell_slots(cell, lane).write(x);
}

// Between the last two stages. If a group has as many cells as it has threads in the stage before, and these lie in
// one warp, they exchange points only among themselves.
INLINE void cell_barrier() {
  constexpr int TEAM = LANES * LAST_RADIX, RADIX_BEFORE = radix(LAST - 1);
  if constexpr (LAST > 1 && RADIX_BEFORE == TEAM && 32 % TEAM == 0) __syncwarp();
  else __syncthreads();
}

// work(cell, prepare(cell)) for every cell, after the barrier. A thread's first cell is prepared while it would
// wait.
template <class Prepare, class Work> INLINE void each_cell(const Prepare &prepare, const Work &work) {
  u32 cell = opaque(threadIdx.x);
  auto prepared = prepare(CELLS < THREADS ? min(cell, u32(CELLS - 1)) : cell);
  cell_barrier();
  if (CELLS < THREADS && cell >= CELLS) return;
  LOOPED while (true) {
    work(cell, prepared);
    cell += THREADS;
    if (CELLS <= THREADS || cell >= CELLS) return;
    prepared = prepare(cell);
  }
}

template <int STAGE, int SIGN, bool DOWN> INLINE void inner_stage() {
  typedef Butterfly<STAGE> Inner;
  share<Inner::COUNT>([](Inner butterfly, bool) {
    const Point *const staged = staged_twiddles() + Inner::TWIDDLES_BEFORE + butterfly.group * (Inner::R - 1);
    const Powers<Inner::R> twiddles([&](int i) { return staged[i - 1]; });
    Point x[Inner::R];
    butterfly.read(x);
    DOWN ? twiddles.template down<SIGN>(x) : twiddles.template up<SIGN>(x);
    butterfly.write(x);
  });
}

// The stages between the first and the last. The way down follows a __syncthreads(), and the way up precedes one.
template <int SIGN> INLINE void inner_stages_down() {
  repeat<1, LAST>([](auto stage) {
    if (stage > 1) __syncthreads();
    inner_stage<decltype(stage)::value, SIGN, true>();
  });
}

template <int SIGN> INLINE void inner_stages_up() {
  repeat<1, LAST>([](auto from_last) {
    if (from_last == 1) cell_barrier();
    else __syncthreads();
    inner_stage<LAST - decltype(from_last)::value, SIGN, false>();
  });
}
