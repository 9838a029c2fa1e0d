// The skeleton of both passes. A block takes its tile down through the stages, works on the transform, and brings it
// back up. Every stage is in place and the way up retraces the way down, so nothing is ever reordered.
#pragma once
#include "tile.cuh"

// Exact arithmetic takes four times the instructions, and unrolled its two passes would overflow the instruction cache.
// So there rounds and lanes are loops, points pass through shared memory between them, and equal stages share their
// code.
constexpr bool COMPACT = EXACT;
#if EXACT
#define SHARED_CODE __device__ __noinline__
#else
#define SHARED_CODE INLINE
#endif

SHARED_CODE Factor product(Factor a, Factor b) { return as_factor(as_point(a) * b); }

// work(item, whether it is not the thread's first) for COUNT items, shared among the block's first TEAM threads.
template <int COUNT, int TEAM = THREADS, bool LOOP = COMPACT, class Work> INLINE void share(const Work &work) {
  const u32 thread = opaque(threadIdx.x);
  if constexpr (LOOP && COUNT > TEAM) {
    LOOPED for (u32 item = thread; item < COUNT; item += TEAM)
      work(item, item >= TEAM);
  } else {
    UNROLLED for (int round = 0; round * TEAM < COUNT; round++)
      if ((round + 1) * TEAM <= COUNT || thread < COUNT % TEAM) work(thread + round * TEAM, round > 0);
  }
}

// The powers 1 to R - 1 of a twiddle. In floating point only powers 1, 2 and the multiples of 5 are looked up: the
// products w^(5m) w^(+-d) share two of their four multiplications, and cost less than loads.
template <int R> struct Powers {
  Factor of[R];

  static constexpr bool looked_up(int i) { return EXACT || i <= 2 || i % 5 == 0 || (i + 2) / 5 * 5 >= R; }

  template <class LookUp> INLINE void fill(const LookUp &look_up) {
    UNROLLED for (int i = 1; i < R; i++)
      if (looked_up(i)) of[i] = look_up(i);
    UNROLLED for (int i = 1; i < R; i++) {
      const int centre = (i + 2) / 5 * 5;
      if (!looked_up(i)) of[i] = product(of[centre], i > centre ? of[i - centre] : conjugate(of[centre - i]));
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

// The R slots of a butterfly. Points go down unreduced, since a product comes next; up, reduced.
template <int R> struct Slots {
  u32 first, step;

  INLINE void read(Point (&x)[R]) const {
    UNROLLED for (int i = 0; i < R; i++)
      x[i] = (tile() + first + i * step).read(Plain());
  }
  INLINE void read_unreduced(Point (&x)[R]) const {
    read(x);
    UNROLLED for (Point &point : x)
      point = unreduced(point);
  }
  INLINE void write(const Point (&x)[R]) const {
    UNROLLED for (int i = 0; i < R; i++)
      (tile() + first + i * step).write(Plain(), x[i]);
  }
  template <int SIGN> INLINE void read_down(const Powers<R> &twiddles, Point (&x)[R]) const {
    read_unreduced(x);
    twiddles.template down<SIGN>(x);
  }
  template <int SIGN> INLINE void write_up(const Powers<R> &twiddles, Point (&x)[R]) const {
    twiddles.template up<SIGN>(x);
    x[0] = reduced(x[0]);
    write(x);
  }
  template <int SIGN, bool DOWN> INLINE void in_place(const Powers<R> &twiddles) const {
    Point x[R];
    if constexpr (DOWN) read_down<SIGN>(twiddles, x), write(x);
    else read(x), write_up<SIGN>(twiddles, x);
  }
  // With no twiddles.
  template <int SIGN, bool DOWN> INLINE void in_place() const {
    Point x[R];
    DOWN ? read_unreduced(x) : read(x);
    dft<R, DOWN ? SIGN : -SIGN>(x);
    UNROLLED for (Point &point : x)
      point = DOWN ? point : reduced(point);
    write(x);
  }
};

// An odd first stage takes one row of each sheet, so threads can have its rows in the order of memory: 0, the
// middle one, 1, -1, 2, -2 and so on.
INLINE u32 in_memory_order(u32 item) {
  const u32 slot = item / LANES % SHEET_ROWS;
  const u32 row = slot % 2 == 0 ? slot / 2 : slot == 1 ? SHEET_ROWS / 2 : SHEET_ROWS - slot / 2;
  return item + (row - slot) * LANES;
}

// One lane's butterfly in a stage before the last.
template <int STAGE> struct Butterfly : Slots<radix(STAGE)> {
  static constexpr int R = radix(STAGE), SPAN = span(STAGE), GROUPS = sheet_groups(STAGE), COUNT = LANES * LENGTH / R;
  static constexpr int STEP = SPAN / LAST_RADIX * CELL_SLOTS, TWIDDLES_BEFORE = twiddles_before(STAGE);
  u32 lane, offset, group;

  INLINE Butterfly(u32 item) {
    if (STAGE == 0 && ODD_STAGES) item = in_memory_order(item);
    const u32 within = STAGE ? item % (LANES * SPAN) : item;
    lane = item % LANES, offset = within / LANES, group = STAGE ? item / (LANES * SPAN) : 0;
    this->first = group * (R * STEP) + within + within / (LANES * LAST_RADIX) * (CELL_SLOTS - LANES * LAST_RADIX);
    this->step = STEP;
  }
};
typedef Butterfly<0> Outer;  // the stage that meets global memory

// Where a thread finds its cell. With sheets, each lane lies in that of its own points, the first of which is `point`;
// and as a sheet's frequencies are the cell's modulo a power of two, output j is in slot j SHEETS.
struct CellSlots {
  u32 cell, point = 0;

  INLINE Slots<LAST_RADIX> lane(u32 lane) const {
    return {(ODD_STAGES ? sheet_start(point + lane) + cell % SHEET_CELLS : cell) * CELL_SLOTS + lane, LANES};
  }
  static constexpr int slot(int j) { return j * (CELLS / SHEET_CELLS) % LAST_RADIX; }
};

template <int SIGN, bool DOWN> INLINE void cell_in_place(CellSlots cell, const Powers<LAST_RADIX> &twiddles) {
  LOOPED for (u32 lane = 0; lane < LANES; lane++)
    cell.lane(lane).in_place<SIGN, DOWN>(twiddles);
}

// Takes a cell down through the last stage, into registers.
template <int SIGN> INLINE void cell_down(CellSlots cell, const Powers<LAST_RADIX> &twiddles, Cell &x) {
  if (COMPACT) cell_in_place<SIGN, true>(cell, twiddles);
  UNROLLED for (int lane = 0; lane < LANES; lane++) {
    Point slots[LAST_RADIX];
    COMPACT ? cell.lane(lane).read_unreduced(slots) : cell.lane(lane).read_down<SIGN>(twiddles, slots);
    UNROLLED for (int j = 0; j < LAST_RADIX; j++)
      x[lane][j] = slots[cell.slot(j)];
  }
}

// Takes a cell back up; fill(lane, points) gives each lane, from the last to the first.
template <int SIGN, class Fill>
INLINE void cell_up(CellSlots cell, const Powers<LAST_RADIX> &twiddles, const Fill &fill) {
  UNROLLED for (int lane = LANES - 1; lane >= 0; lane--) {
    Point x[LAST_RADIX], slots[LAST_RADIX];
    fill(lane, x);
    UNROLLED for (int j = 0; j < LAST_RADIX; j++)
      slots[cell.slot(j)] = x[j];
    COMPACT ? cell.lane(lane).write(slots) : cell.lane(lane).write_up<SIGN>(twiddles, slots);
  }
  if (COMPACT) cell_in_place<SIGN, false>(cell, twiddles);
}

// Between the last two stages. If a group has as many cells as it has threads in the stage before, and these lie in
// one warp, they exchange points only among themselves.
INLINE void cell_barrier() {
  constexpr int TEAM = LANES * LAST_RADIX, RADIX_BEFORE = radix(LAST - 1);
  if constexpr (!ODD_STAGES && LAST > 1 && RADIX_BEFORE == TEAM && 32 % TEAM == 0) __syncwarp();
  else __syncthreads();
}

// work(cell, prepare(cell)) for every cell, after the barrier. A thread's first cell is prepared while it would wait.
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

// A butterfly whose twiddles are staged, from entry `first` on.
template <int R, int SIGN, bool DOWN> SHARED_CODE void staged_butterfly(Slots<R> slots, u32 first) {
  Powers<R> twiddles;
  twiddles.fill([&](int i) { return (staged_twiddles() + first + (i - 1)).read_factor(Plain()); });
  slots.template in_place<SIGN, DOWN>(twiddles);
}

template <int STAGE, int SIGN, bool DOWN> INLINE void inner_stage() {
  typedef Butterfly<STAGE> Inner;
  share<Inner::COUNT>([](Inner butterfly, bool) {
    if constexpr (STAGE <= ODD_STAGES) {
      butterfly.template in_place<SIGN, DOWN>();
    } else {
      const u32 group = ODD_STAGES ? butterfly.group % Inner::GROUPS : butterfly.group;
      staged_butterfly<Inner::R, SIGN, DOWN>(butterfly, Inner::TWIDDLES_BEFORE + group * (Inner::R - 1));
    }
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
