// The ntt engine's column pass: finishes the inverse transform, turns products into digits, and starts the next forward
// transform. A tile is a strip of two columns in all FIELDS, so each row of it is a chunk of four adjacent words.
#define NARROW_PLANE (32 * LENGTH)
#include "remainders.cuh"
#include "runs.cuh"
#include "tile.cuh"

typedef Butterfly<0> Outer;  // the stage that meets global memory

constexpr u32 GROUPS = (first_group(ODD_STAGES, LAST) + 7) / 8 * 8, POWERS = 7;  // of the table of twiddles

constexpr bool has_twiddles(int stage) { return stage > ODD_STAGES; }
constexpr Form form_before(int stage) { return has_twiddles(stage) ? TO_MULTIPLY : TO_ADD; }

struct Tables {
  const void *twiddles;
  const RowWeight *rows;  // in the order of ChunkSlots, and then two rounds of padding
  const StripWeights *strips;
};

// A sheet's first stage has a butterfly for each r from -SHEET_SPAN / 2 up, which takes the rows r + SHEET_SPAN i. So
// the next stage's twiddles are centred.
//
// A butterfly with r < 0 is mirrored: it takes i times the conjugates of the rows r - SHEET_SPAN i, which gives i times
// the conjugates of its results. The work array has negative rows in just that form. So every butterfly swaps the parts
// of the upper half of its inputs, and the next stage those of its lower half, and no thread has to choose.
constexpr u32 SHEET_SPAN = span(ODD_STAGES);
constexpr int centre(int stage) { return stage == ODD_STAGES + 1 ? radix(stage) / 2 : 0; }

template <int STAGE, class Points> INLINE void swap_where_needed(Points &points) {
  if constexpr (STAGE == ODD_STAGES) points.template swap_parts<radix(STAGE) / 2>();
  else points.template swap_parts<0, centre(STAGE)>();
}

// The position in a sheet of the tile for the row in this slot of the work array.
INLINE u32 position_of_slot(u32 slot) {
  const u32 raised = SHEET_SPAN / 2 + (slot % 2 ? -size_of_row(slot) : size_of_row(slot));
  const u32 butterfly = raised % SHEET_SPAN, rest = raised - butterfly;
  return butterfly + (butterfly < SHEET_SPAN / 2 ? -rest : rest) % SHEET_ROWS;
}

// A first-stage butterfly, and where its points lie in a strip. Threads follow the order of memory. With sheets, a
// butterfly has the same row of several. Without, butterflies r and -r are neighbours.
struct OuterPlaces {
  // The offsets of points 0, R - 1 and R / 2. With sheets, only the first is used.
  u32 near, far, middle;
  Outer butterfly;

  INLINE explicit OuterPlaces(u32 item)
      : near(!ODD_STAGES && item / 2 == 1 ? item + 2 * Outer::SPAN : item),
        far(4 * Outer::SPAN + 2 + 2 * (item % 2) - near),
        middle(item < 2 ? 2 + item : far + (Outer::R / 2 - 1) * 4 * Outer::SPAN),
        butterfly(item % 2, ODD_STAGES ? item / 2 / SHEET_ROWS * SHEET_ROWS + position_of_slot(item / 2 % SHEET_ROWS)
                                       : Outer::SPAN / 2 + (item / 2 % 2 ? -(near / 4) : near / 4)) {}

  INLINE u32 base(int i) const { return ODD_STAGES || 2 * i < Outer::R ? near : 2 * i == Outer::R ? middle : far; }
  static constexpr u32 step(int i) {
    return Outer::SPAN * (ODD_STAGES          ? 2 * i
                          : 2 * i < Outer::R  ? 4 * i
                          : 2 * i == Outer::R ? 0
                                              : 4 * (Outer::R - 1 - i));
  }
};

struct Columns {
  Tables tables;
  void *work;
  // The next strip's points for the first stage, which can be on their way while this strip is finished.
  Points<Field61, Outer::R> fetched61[rounds(items(0))];
  Points<Field31, Outer::R> fetched31[rounds(items(0))];

  INLINE auto &fetched(Field61) { return fetched61; }
  INLINE auto &fetched(Field31) { return fetched31; }

  template <int STAGE, class Field> INLINE auto twiddles(u32 item) const {
    const u32 group = Butterfly<STAGE>(item).group % Constant<sheet_groups(STAGE)>();
    return Twiddles<Field, radix(STAGE), centre(STAGE)>::template look_up<GROUPS>(
        part<Field>(tables.twiddles, POWERS * GROUPS), Constant<first_group(STAGE, LAST)>() + group);
  }

  // work(places, field, round) for each butterfly of the first stage. With threads enough, each has only one field.
  static constexpr bool FIELDS_APART = FIELDS == 2 && 2 * items(0) <= THREADS && items(0) % 32 == 0;

  template <bool IS_UNROLLED, class Work> INLINE static void each_outer(const Work &work) {
    const auto both_fields = [&](u32 item, int round = 0) INLINED {
      const OuterPlaces places(item);
      each_field([&](auto field) INLINED { work(places, field, round); });
    };
    if constexpr (FIELDS_APART) {
      const u32 thread = opaque(threadIdx.x), second = thread - (THREADS - items(0));
      if (thread < items(0)) work(OuterPlaces(thread), Field61(), 0);
      else if (second < items(0)) work(OuterPlaces(second), Field31(), 0);
    } else if constexpr (IS_UNROLLED) share_unrolled<items(0)>(both_fields);
    else share<items(0)>(both_fields);
  }

  // Loads the points from FROM up to TO of each butterfly. If they are not `wanted`, all threads load the same few.
  template <int FROM = 0, int TO = Outer::R> INLINE void fetch(u32 strip, bool wanted = true) {
    if (items(0) % THREADS) fetch_nothing<FROM, TO>();
    each_outer<true>([&](const OuterPlaces &places, auto field, int round) INLINED {
      const auto *const points = strip_points<decltype(field)>(work, strip);
      UNROLLED for (int i = FROM; i < TO; i++)
        fetched(field)[round].of[i] = load_work(points + (wanted ? places.base(i) : 0) + places.step(i));
    });
  }

  template <int FROM = 0, int TO = Outer::R> INLINE void fetch_nothing() {
    each_field([&](auto field) INLINED {
      UNROLLED for (auto &points : fetched(field))
        repeat<FROM, TO>([&](int i) { forget(points.of[i]); });
    });
  }

  template <int STAGE, bool DOWN, class Points> INLINE static void without_twiddles(Points &x) {
    if constexpr (DOWN) swap_where_needed<STAGE>(x), x.template transform<-1, form_before(STAGE + 1)>();
    else x.template transform<1, STAGE ? TO_ADD : TO_MULTIPLY>(), swap_where_needed<STAGE>(x);
  }

  template <int STAGE, bool DOWN, class Field> INLINE void butterfly(u32 item) const {
    if constexpr (has_twiddles(STAGE)) {
      const auto w = twiddles<STAGE, Field>(item);
      Butterfly<STAGE>(item).template in_place<Field>([&](auto &x) INLINED {
        if constexpr (DOWN) swap_where_needed<STAGE>(x), w.template down_in_place<-1>(x);
        else w.template up_in_place<-1>(x), swap_where_needed<STAGE>(x);
      });
    } else {
      Butterfly<STAGE>(item).template in_place<Field>([](auto &x) INLINED { without_twiddles<STAGE, DOWN>(x); });
    }
  }

  // Where there are threads to spare, the first ones take the field modulo Q61 and the last ones the other, in whole
  // pairs of warps. That loads the schedulers more evenly.
  template <int STAGE, bool DOWN> INLINE void inner_stage() const {
    constexpr u32 ITEMS = items(STAGE), SPARE = THREADS > ITEMS ? (THREADS - ITEMS) / 64 * 64 : 0;
    if constexpr (FIELDS == 2 && SPARE > 0) {
      const u32 thread = opaque(threadIdx.x);
      if (thread < ITEMS) butterfly<STAGE, DOWN, Field61>(thread);
      if (thread - SPARE < ITEMS) butterfly<STAGE, DOWN, Field31>(thread - SPARE);
    } else {
      share<ITEMS>([&](u32 item) INLINED {
        each_field([&](auto field) INLINED { butterfly<STAGE, DOWN, decltype(field)>(item); });
      });
    }
  }

  // Takes the fetched strip down through all stages.
  INLINE void down() {
    each_outer<true>([&](const OuterPlaces &places, auto field, int round) INLINED {
      Points<decltype(field), Outer::R> x[] = {fetched(field)[round]};
      without_twiddles<0, true>(x[0]);
      places.butterfly.write(x);
    });
    repeat<1, LAST + 1>([&](auto stage) INLINED {
      barrier_after<decltype(stage)::value - 1>();
      inner_stage<decltype(stage)::value, true>();
    });
  }

  // Takes the tile up through all stages, to a strip of the work array. If it `goes_on`, the next strip is wanted.
  INLINE void up(u32 strip, bool goes_on) {
    repeat<0, LAST>([&](auto from_last) INLINED {
      constexpr int DONE = decltype(from_last)::value;
      if (EARLY && IN_PARTS) fetch<DONE * Outer::R / LAST, (DONE + 1) * Outer::R / LAST>(strip + goes_on, goes_on);
      inner_stage<LAST - DONE, false>();
      barrier_after<LAST - DONE - 1>();
    });
    each_outer<false>([&](const OuterPlaces &places, auto field, int) INLINED {
      typedef decltype(field) Field;
      Points<Field, Outer::R> x[1];
      places.butterfly.read(x);
      without_twiddles<0, false>(x[0]);
      UNROLLED for (int i = 0; i < Outer::R; i++)
        store_work(strip_points<Field>(work, strip) + places.base(i) + places.step(i), x[0].of[i]);
    });
  }
};

// The first position of the sheet that holds point n, for n < 2^10.
template <int STAGE = 0> INLINE u32 sheet_start(u32 n) {
  if constexpr (STAGE == ODD_STAGES) {
    return 0;
  } else {
    constexpr u32 R = radix(STAGE), SPAN = span(STAGE);
    return (n - (n * (0x10000 / R + 1) >> 16) * R) * SPAN + sheet_start<STAGE + 1>(n);
  }
}

// A thread has the same rows of every strip, one in each round. Where it can, a warp takes the very rows that it has in
// the last stage, so that it need not wait for the others before or after carrying.
constexpr bool OWN_ROWS = SHEETS == 1 && item_points(LAST) == 8 && items(LAST) == THREADS;
constexpr u32 ROUNDS = rounds(LENGTH), ROW_STEP = OWN_ROWS ? 32 : THREADS;
INLINE u32 first_item() {
  const u32 thread = opaque(threadIdx.x);
  return OWN_ROWS ? thread + thread / 32 * 32 * (ROUNDS - 1) : thread;
}

INLINE void barrier_of_rows(bool is_beside_last_stage) {
  if (OWN_ROWS && is_beside_last_stage) __syncwarp();
  else __syncthreads();
}

// The points of a row in the transformed tile. Row number `item` has the place item % SHEET_ROWS in a sheet, and the
// number of its first point is item / SHEET_ROWS modulo SHEETS. So each column moves it on by one sheet.
struct ChunkSlots {
  u32 offsets61[2], offsets31[2];

  // For a thread's item number `first` + `round` ROW_STEP.
  INLINE ChunkSlots(u32 first, u32 round, u32 strip) {
    // Only the low bits are swizzled, and they are mostly the same in all of a thread's rows.
    constexpr u32 SWIZZLED = SHEET_ROWS < SWIZZLED_POSITIONS ? SHEET_ROWS : SWIZZLED_POSITIONS;
    const u32 item = first + round * ROW_STEP, low = (ROW_STEP % SWIZZLED ? item : threadIdx.x) % SWIZZLED;
    const auto offset = [&](auto field, int lane) INLINED {
      typedef decltype(field) Field;
      if (OWN_ROWS) return offset_of<Field>(lane, first) ^ 16 * swizzled(round * ROW_STEP);
      const u32 sheet = sheet_start(item / SHEET_ROWS + 2 * strip % SHEETS + lane);
      return opaque(offset_of<Field>(lane, low) + 16 * (sheet + item % SHEET_ROWS / SWIZZLED * SWIZZLED));
    };
    UNROLLED for (int lane = 0; lane < 2; lane++)
      offsets61[lane] = offset(Field61(), lane), offsets31[lane] = offset(Field31(), lane);
  }

  // Without sheets, the two points modulo Q31 are neighbours, and one access serves both.
  INLINE ChunkPoints read() const {
    ChunkPoints points;
    UNROLLED for (int lane = 0; lane < 2; lane++) {
      points.mod61[lane] = slot<Field61>(offsets61[lane]);
      if (FIELDS == 2 && SHEETS > 1) points.mod31[lane] = slot<Field31>(offsets31[lane]);
    }
    if (FIELDS == 2 && SHEETS == 1) {
      const uint4 both = slot<Field61>(offsets31[0]);
      points.mod31[0] = {both.x, both.y}, points.mod31[1] = {both.z, both.w};
    }
    return points;
  }

  INLINE void write(const ChunkPoints &points) const {
    UNROLLED for (int lane = 0; lane < 2; lane++) {
      slot<Field61>(offsets61[lane]) = points.mod61[lane];
      if (FIELDS == 2 && SHEETS > 1) slot<Field31>(offsets31[lane]) = points.mod31[lane];
    }
    if (FIELDS == 2 && SHEETS == 1)
      slot<Field61>(offsets31[0]) = {points.mod31[0].x, points.mod31[0].y, points.mod31[1].x, points.mod31[1].y};
  }

  // The slots modulo Q61 can also hold the row's digits.
  INLINE void put(const Chunk::Digits &digits) const {
    UNROLLED for (int i = 0; i < sizeof digits / 16; i++)
      slot<Field61>(offsets61[i]) = ((const uint4 *)&digits)[i];
  }
  INLINE void get(Chunk::Digits &digits) const {
    UNROLLED for (int i = 0; i < sizeof digits / 16; i++)
      ((uint4 *)&digits)[i] = slot<Field61>(offsets61[i]);
  }
};

// Everything between the two transforms.
//
// The carries into the first run go one row down, so they are listed by row, and the others by item.
struct Carrying {
  Tables tables;
  Control *control;
  Ends<Chunk::Digits> ends;
  void *work;
  Handoff handoff;
  u32 subtracting_strip;
  int factor;
  Roundoff roundoff;

  INLINE RowWeight row_weight(u32 item) const {
    const uint2 weight = load_here((const uint2 *)tables.rows + item);
    return {weight.x, weight.y};
  }

  // A register's digits lie strip by strip.
  INLINE static u32 in_register(const Visit &visit, RowWeight weight) { return visit.strip() * LENGTH + weight.row(); }

  INLINE Chunk::Digits *parked(const Visit &visit) const {
    return (Chunk::Digits *)strip_points<Field61>(work, visit.strip());
  }

  // For a visit that does not begin at the work array: brings its digits into the tile, and any carries that they lack.
  // Another block may have written both, so they must not come from L1. All loads are under way at once.
  INLINE void fetch_digits(const Visit &visit, i64 (&carries)[ROUNDS]) const {
    const u32 first = first_item();
    const auto item = [&](int round) { return min(first + round * ROW_STEP, u32(LENGTH - 1)); };
    Chunk::Digits digits[ROUNDS];
    i64 received[ROUNDS];
    UNROLLED for (int round = 0; round < ROUNDS; round++) {
      const RowWeight weight = row_weight(item(round));
      const Chunk::Digits *const from =
          visit.is_second() ? parked(visit) + item(round) : ends.source + in_register(visit, weight);
      UNROLLED for (int i = 0; i < sizeof *from / 16; i++)
        ((uint4 *)&digits[round])[i] = __ldcg((const uint4 *)from + i);
      const u32 run = visit.parked_run();
      received[round] = __ldcg(handoff.carries + run * LENGTH + (run ? item(round) : weight.row()));
    }
    UNROLLED for (int round = 0; round < ROUNDS; round++) {
      if (first + round * ROW_STEP < LENGTH) ChunkSlots(first, round, visit.strip()).put(digits[round]);
      carries[round] = visit.is_second() ? received[round] : 0;
    }
    if (visit.is_second()) handoff.reset(visit);
  }

  // The Lucas-Lehmer step's subtraction. It leaves one digit at most twice its usual size.
  INLINE void subtract(u32 row, Chunk &chunk) const {
    if (peek(&control->row) != row) return;
    const u32 word = peek(&control->word);
    const Digit power = Digit(1) << peek(&control->bit);
    UNROLLED for (int j = 0; j < WORDS; j++)
      chunk.digits.of[j] -= word == j ? power : 0;
  }

  // `carry` comes from this row of the strip before, and goes on to the next.
  INLINE void carry_row(const Visit &visit, u32 item, const ChunkSlots &slots, RowWeight weight,
                        const StripWeights &weights, i64 &carry) {
    Chunk chunk(weight, weights);
    if (visit.reads_work()) {
      carry = chunk.normalise(slots.read(), carry, TRIPLES ? factor : 1, roundoff);
      const u32 next = Visit::next_run();
      if (visit.sends()) handoff.carries[next ? next * LENGTH + item : (weight.row() + 1) % LENGTH] = carry;
      if (visit.strip() == subtracting_strip) subtract(weight.row(), chunk);
    } else {
      slots.get(chunk.digits);
      chunk.absorb(carry);
    }
    if (visit.writes_work()) slots.write(chunk.weighted());
    else *(visit.parks() ? parked(visit) + item : ends.target + in_register(visit, weight)) = chunk.digits;
  }

  // A row's weight is loaded a round ahead. The carries move up a place in each round: indexed by it, they would leave
  // the registers.
  INLINE void carry_strip(const Visit &visit, i64 (&carries)[ROUNDS]) {
    StripWeights weights;
    UNROLLED for (int j = 0; j <= WORDS; j++)
      ((uint4 *)weights.of)[j] = load_here((const uint4 *)tables.strips[visit.strip()].of + j);
    const u32 first = first_item();
    RowWeight next_weight = row_weight(first);
    barrier_of_rows(visit.reads_work());
    if (!visit.reads_work()) fetch_digits(visit, carries);
    LOOPED for (u32 round = 0, item = first; round < ROUNDS; round++, item += ROW_STEP) {
      const RowWeight weight = next_weight;
      i64 carry = carries[0];
      next_weight = row_weight(item + ROW_STEP);
      if (LENGTH % THREADS == 0 || item < LENGTH)
        carry_row(visit, item, ChunkSlots(first, round, visit.strip()), weight, weights, carry);
      repeat<1, ROUNDS>([&](int i) { carries[i - 1] = carries[i]; });
      carries[ROUNDS - 1] = carry;
    }
  }
};

// Where it pays, a strip is fetched EARLY: before the one in hand goes back up, or IN_PARTS on that way.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    carry_columns(Control *control, const void *twiddles, const RowWeight *rows, const StripWeights *strips,
                  i64 *handed, u32 *states, void *work, Ends<Chunk::Digits> ends, u32 shift) {
  const Tables tables{twiddles, rows, strips};
  Columns columns{tables, work};
  Visit visit(STRIPS, ends);
  if (EARLY && visit.reads_work()) columns.fetch(visit.strip());
  const Handoff handoff{handed, states};
  Carrying carrying{
      tables, control, ends, work, handoff, peek(&control->strip), TRIPLES ? control->factor_of_columns() : 1};
  const int known_roundoff = peek(&control->roundoff);
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) control->prepare_rows(ends.source, shift);
  i64 carries[ROUNDS] = {};
  LOOPED for (; visit.index < visit.stop; visit.index++) {
    if (visit.reads_work()) {
      if (!EARLY) columns.fetch(visit.strip());
      columns.down();
    }
    carrying.carry_strip(visit, carries);
    if (EARLY && visit.next_reads_work() && !(IN_PARTS && visit.writes_work())) columns.fetch(visit.strip() + 1);
    else columns.fetch_nothing();
    barrier_of_rows(visit.writes_work());
    if (visit.parks()) handoff.announce_parking();
    if (visit.writes_work()) columns.up(visit.strip(), visit.next_reads_work());
    if (visit.sends() && !visit.has_source) handoff.settle(visit);
  }
  if (carrying.roundoff.upper_half() > known_roundoff) atomicMax(&control->roundoff, carrying.roundoff.upper_half());
}
