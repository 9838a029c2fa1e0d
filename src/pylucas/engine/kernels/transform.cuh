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

// Exact arithmetic takes four times the instructions, and unrolled it would wait on the instruction cache. So there
// rounds and lanes are loops, points pass through shared memory between them, and equal stages share their code.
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
    LOOPED for (u32 item = thread; item < COUNT; item += TEAM) work(item, item >= TEAM);
  } else {
    UNROLLED for (int round = 0; round * TEAM < COUNT; round++)
      if ((round + 1) * TEAM <= COUNT || thread < COUNT % TEAM) work(thread + round * TEAM, round > 0);
  }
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
        of[i] = product(of[centre], i > centre ? of[i - centre] : conjugate(of[centre - i]));
    }
  }

  template <int SIGN> INLINE void down(Point (&x)[R]) const {
    UNROLLED for (int i = 1; i < R; i++) x[i] = x[i] * of[i];
    dft<R, SIGN>(x);
  }

  // The inverse of down<SIGN>, times R.
  template <int SIGN> INLINE void up(Point (&x)[R]) const {
    dft<R, -SIGN>(x);
    UNROLLED for (int i = 1; i < R; i++) x[i] = x[i] * conjugate(of[i]);
  }
};

// The R slots of a butterfly. Points go down unreduced, since a product comes next; up, reduced.
template <int R> struct Slots {
  u32 first, step;

  INLINE void read(Point (&x)[R]) const {
    UNROLLED for (int i = 0; i < R; i++) x[i] = (tile() + first + i * step).read(Plain());
  }
  INLINE void write(const Point (&x)[R]) const {
    UNROLLED for (int i = 0; i < R; i++) (tile() + first + i * step).write(Plain(), x[i]);
  }
  template <int SIGN> INLINE void read_down(const Powers<R> &twiddles, Point (&x)[R]) const {
    read(x);
    twiddles.template down<SIGN>(x);
  }
  template <int SIGN> INLINE void write_up(const Powers<R> &twiddles, Point (&x)[R]) const {
    twiddles.template up<SIGN>(x);
    write(x);
  }

  // One body for both directions: the inverse transform is the forward one with its inputs in reverse.
  template <int SIGN, class LookUp> INLINE void either_way(bool down, const LookUp &twiddle) const {
    Point x[R];
    const u32 start = down ? first : first + R * step, stride = down ? step : -step;
    UNROLLED for (int i = 0; i < R; i++) x[i] = (tile() + (i ? start + i * stride : first)).read(Plain());
    LOOPED for (int phase = 0; phase < 2; phase++) {
      if (phase == down) {
        dft<R, SIGN>(x);
      } else {
        x[0] = reduced(unreduced(x[0]));
        UNROLLED for (int i = 1; i < R; i++) x[i] = unreduced(x[i]) * conjugate_if(UNITARY && !down, twiddle(i));
      }
      UNROLLED for (Point &point : x) point = as_stored(point);
    }
    write(x);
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

INLINE Slots<LAST_RADIX> cell_lane(u32 cell, u32 lane) { return {cell * CELL_SLOTS + lane, LANES}; }

template <int SIGN> SHARED_CODE void cell_in_place(u32 cell, bool down, Powers<LAST_RADIX> twiddles) {
  LOOPED for (u32 lane = 0; lane < LANES; lane++) cell_lane(cell, lane).either_way<SIGN>(down, [&](int i) { return twiddles.of[i]; });
}

// Takes a cell down through the last stage, into registers.
template <int SIGN> INLINE void cell_down(u32 cell, const Powers<LAST_RADIX> &twiddles, Cell &x) {
  if constexpr (COMPACT) {
    cell_in_place<SIGN>(cell, true, twiddles);
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
      cell_lane(cell, lane).read(x[lane]);
      UNROLLED for (Point &point : x[lane]) point = unreduced(point);
    }
  } else {
    UNROLLED for (int lane = 0; lane < LANES; lane++) cell_lane(cell, lane).read_down<SIGN>(twiddles, x[lane]);
  }
}

// Takes a cell back up; fill(lane, points) gives each lane, from the last to the first.
template <int SIGN, class Fill> INLINE void cell_up(u32 cell, const Powers<LAST_RADIX> &twiddles, const Fill &fill) {
  UNROLLED for (int lane = LANES - 1; lane >= 0; lane--) {
    Point x[LAST_RADIX];
    fill(lane, x);
    if constexpr (COMPACT) cell_lane(cell, lane).write(x);
    else cell_lane(cell, lane).write_up<SIGN>(twiddles, x);
  }
  if constexpr (COMPACT) cell_in_place<SIGN>(cell, false, twiddles);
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
  LOOPED while (true) {
    work(cell, prepared);
    cell += THREADS;
    if (CELLS <= THREADS || cell >= CELLS) return;
    prepared = prepare(cell);
  }
}

// A butterfly whose twiddles are staged, `stride` apart from entry `first` on.
template <int R, int SIGN> SHARED_CODE void staged_butterfly(Slots<R> slots, bool down, u32 first, u32 stride) {
  const auto twiddle = [&](int i) { return (staged_twiddles() + first + (i - 1) * stride).read_factor(Plain()); };
  if constexpr (COMPACT) {
    slots.template either_way<SIGN>(down, twiddle);
  } else {
    Powers<R> twiddles;
    twiddles.fill(twiddle);
    Point x[R];
    if (down) slots.template read_down<SIGN>(twiddles, x), slots.write(x);
    else slots.read(x), slots.template write_up<SIGN>(twiddles, x);
  }
}

template <int STAGE, int SIGN, bool DOWN> INLINE void inner_stage() {
  typedef Butterfly<STAGE> Inner;
  share<Inner::COUNT>([](Inner butterfly, bool) {
    staged_butterfly<Inner::R, SIGN>(butterfly, DOWN, Inner::TWIDDLES_BEFORE + butterfly.group, Inner::GROUPS);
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
