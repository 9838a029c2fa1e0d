// The ntt engine's column pass: finishes the inverse transform, turns products into digits, and starts the next forward
// transform. A tile is a strip of two columns in all FIELDS, so each row of it is a chunk of four adjacent words.
#define NARROW_PLANE (32 * LENGTH)
#include "remainders.cuh"
#include "runs.cuh"
#include "tile.cuh"

typedef Butterfly<0> Outer;  // the stage that meets global memory
constexpr u32 TABLE_ENTRIES = (first_group(ODD_STAGES, LAST) + 7) / 8 * 64;

constexpr bool has_twiddles(int stage) { return stage > ODD_STAGES; }
constexpr Form form_before(int stage) { return has_twiddles(stage) ? TO_MULTIPLY : TO_ADD; }

struct Tables {
  const void *twiddles;
  const RowWeight *rows;  // in the order of ChunkSlots, and then a round of padding
  const StripWeights *strips;
};

// A first-stage butterfly, and where its points lie in a strip. Threads follow the order of memory.
//
// With sheets, a butterfly has the same row of several. Without, neighbouring threads have rows that are each other's
// negatives, and these lie side by side if the second thread is mirrored: it takes its points from the other end.
struct OuterPlaces {
  static constexpr u32 PERIOD = ODD_STAGES ? SHEET_ROWS : Outer::SPAN;
  u32 item;
  Outer butterfly;
  bool is_mirrored;
  u32 near, far, middle;  // without sheets: the offsets of points 0, R - 1 and R / 2, as the thread takes them

  INLINE explicit OuterPlaces(u32 item)
      : item(item), butterfly(item % 2, item / 2 / PERIOD * PERIOD + row_in_slot(item / 2 % PERIOD, PERIOD)),
        is_mirrored(!ODD_STAGES && item / 2 % 2) {
    const u32 first = 4 * butterfly.position + item % 2, last = 4 * (PERIOD - butterfly.position) + 2 + item % 2;
    near = is_mirrored ? last : first, far = is_mirrored ? first : last;
    middle = item < 2 ? 2 + item : far + (Outer::R / 2 - 1) * 4 * PERIOD;
  }

  INLINE u32 base(int i) const {
    return ODD_STAGES ? item : 2 * i < Outer::R ? near : 2 * i == Outer::R ? middle : far;
  }
  static constexpr u32 step(int i) {
    return Outer::SPAN * (ODD_STAGES          ? 2 * i
                          : 2 * i < Outer::R  ? 4 * i
                          : 2 * i == Outer::R ? 0
                                              : 4 * (Outer::R - 1 - i));
  }

  // Between the order in which the thread takes the points and the butterfly's own, in either direction.
  template <class Points> INLINE Points ordered(const Points &x) const {
    Points result;
    UNROLLED for (int i = 0; i < Outer::R; i++)
      result.of[i] = is_mirrored ? x.of[Outer::R - 1 - i] : x.of[i];
    return result;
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

  template <class Field> INLINE typename Field::Stored *points(u32 strip) const {
    return part<Field>(work, POINTS) + strip * STRIP_POINTS;
  }

  template <int STAGE, class Field> INLINE Twiddles<Field, radix(STAGE)> twiddles(u32 item) const {
    const u32 group = Butterfly<STAGE>(item).group % Constant<sheet_groups(STAGE)>();
    return Twiddles<Field, radix(STAGE)>::look_up(part<Field>(tables.twiddles, TABLE_ENTRIES),
                                                  Constant<first_group(STAGE, LAST)>() + group);
  }

  INLINE void fetch(u32 strip) {
    if (items(0) % THREADS) fetch_nothing();
    share_unrolled<items(0)>([&](u32 item, int round) INLINED {
      const OuterPlaces places(item);
      each_field([&](auto field) INLINED {
        UNROLLED for (int i = 0; i < Outer::R; i++)
          fetched(field)[round].of[i] = load_passing(points<decltype(field)>(strip) + places.base(i) + places.step(i));
      });
    });
  }

  INLINE void fetch_nothing() {
    each_field([&](auto field) INLINED {
      UNROLLED for (auto &points : fetched(field))
        forget(points);
    });
  }

  template <int STAGE, bool DOWN, class Field> INLINE void butterfly(u32 item) const {
    if constexpr (has_twiddles(STAGE)) {
      const auto w = twiddles<STAGE, Field>(item);
      Butterfly<STAGE>(item).template in_place<Field>([&](auto &x) INLINED {
        if constexpr (DOWN) w.template down_in_place<-1>(x);
        else w.template up_in_place<-1>(x);
      });
    } else {
      constexpr int SIGN = DOWN ? -1 : 1;
      constexpr Form TO = DOWN ? form_before(STAGE + 1) : TO_ADD;
      Butterfly<STAGE>(item).template in_place<Field>([](auto &x) INLINED { x.template transform<SIGN, TO>(); });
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
    share_unrolled<items(0)>([&](u32 item, int round) INLINED {
      const OuterPlaces places(item);
      each_field([&](auto field) INLINED {
        Points<decltype(field), Outer::R> x[] = {places.ordered(fetched(field)[round])};
        x[0].template transform<-1, form_before(1)>();
        places.butterfly.write(x);
      });
    });
    repeat<1, LAST + 1>([&](auto stage) INLINED {
      barrier_after<decltype(stage)::value - 1>();
      inner_stage<decltype(stage)::value, true>();
    });
  }

  // Takes the tile up through all stages, to a strip of the work array.
  INLINE void up(u32 strip) const {
    repeat<0, LAST>([&](auto from_last) INLINED {
      inner_stage<LAST - decltype(from_last)::value, false>();
      barrier_after<LAST - decltype(from_last)::value - 1>();
    });
    share<items(0)>([&](u32 item) INLINED {
      const OuterPlaces places(item);
      each_field([&](auto field) INLINED {
        typedef decltype(field) Field;
        Points<Field, Outer::R> x[1];
        places.butterfly.read(x);
        x[0].template transform<1, TO_MULTIPLY>();
        const auto results = places.ordered(x[0]);
        UNROLLED for (int i = 0; i < Outer::R; i++)
          store_passing(points<Field>(strip) + places.base(i) + places.step(i), results.of[i]);
      });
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

// The points of a row in the transformed tile. Row number `item` has the place item % SHEET_ROWS in a sheet, and the
// number of its first point is item / SHEET_ROWS modulo SHEETS. So each column moves it on by one sheet.
struct ChunkSlots {
  u32 offsets61[2], offsets31[2];

  INLINE ChunkSlots(u32 item, u32 strip) {
    // Only the low bits are swizzled, and they are mostly the same in all of a thread's rows.
    constexpr u32 SWIZZLED = SHEET_ROWS < 64 ? SHEET_ROWS : 64;
    const u32 low = (THREADS % SWIZZLED ? item : threadIdx.x) % SWIZZLED,
              middle = item % SHEET_ROWS / SWIZZLED * SWIZZLED;
    UNROLLED for (int lane = 0; lane < 2; lane++) {
      const u32 rest = 16 * (middle + sheet_start(item / SHEET_ROWS + 2 * strip % SHEETS + lane));
      offsets61[lane] = opaque(offset_of<Field61>(lane, low) + rest);
      offsets31[lane] = opaque(offset_of<Field31>(lane, low) + rest);
    }
  }

  INLINE ChunkPoints read() const {
    ChunkPoints points;
    UNROLLED for (int lane = 0; lane < 2; lane++) {
      points.mod61[lane] = slot<Field61>(offsets61[lane]);
      if (FIELDS == 2) points.mod31[lane] = slot<Field31>(offsets31[lane]);
    }
    return points;
  }

  INLINE void write(const ChunkPoints &points) const {
    UNROLLED for (int lane = 0; lane < 2; lane++) {
      slot<Field61>(offsets61[lane]) = points.mod61[lane];
      if (FIELDS == 2) slot<Field31>(offsets31[lane]) = points.mod31[lane];
    }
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

// Everything between the two transforms. A thread has the same rows of every strip.
//
// The last block's carries go one row down, so it and the first block list them by row, and the others by item.
struct Carrying {
  static constexpr int ROUNDS = rounds(LENGTH);
  Tables tables;
  Control *control;
  Ends<Chunk::Digits> ends;
  Chunk::Digits *parked;
  Handoff handoff;
  u32 subtracting_strip;
  int factor;
  Roundoff roundoff;

  INLINE RowWeight row_weight(u32 item) const {
    const uint2 weight = __ldg((const uint2 *)tables.rows + item);
    return {weight.x, weight.y};
  }

  // A register's digits lie strip by strip.
  INLINE static u32 in_register(const Visit &visit, RowWeight weight) { return visit.strip() * LENGTH + weight.row(); }

  // For a visit that does not begin at the work array: brings its digits into the tile, and any carries that they lack.
  INLINE void fetch_digits(const Visit &visit, i64 (&carries)[ROUNDS + 1]) const {
    share_unrolled<LENGTH>([&](u32 item, int) {
      const Chunk::Digits digits =
          *(visit.is_second() ? parked + item : ends.source + in_register(visit, row_weight(item)));
      ChunkSlots(item, visit.strip()).put(digits);
    });
    if (!visit.is_second()) return;
    const auto slot = [&](int round) {
      const u32 item = (threadIdx.x + round * THREADS) % LENGTH;
      return blockIdx.x ? item : row_weight(item).row();
    };
    i64 received[ROUNDS];
    handoff.receive(slot, received);
    UNROLLED for (int round = 0; round < ROUNDS; round++)
      carries[round] = received[round];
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
  INLINE void carry_row(const Visit &visit, u32 item, RowWeight weight, const StripWeights &weights, i64 &carry) {
    const ChunkSlots slots(item, visit.strip());
    Chunk chunk(weight, weights);
    if (visit.reads_work()) {
      carry = chunk.normalise(slots.read(), carry, TRIPLES ? factor : 1, roundoff);
      if (visit.sends()) handoff.send(blockIdx.x + 1 == gridDim.x ? (weight.row() + 1) % LENGTH : item, carry);
      if (visit.strip() == subtracting_strip) subtract(weight.row(), chunk);
    } else {
      slots.get(chunk.digits);
      chunk.absorb(carry);
    }
    if (visit.writes_work()) slots.write(chunk.weighted());
    else *(visit.parks() ? parked + item : ends.target + in_register(visit, weight)) = chunk.digits;
  }

  // What a row needs from memory is loaded a round ahead.
  INLINE void carry_strip(const Visit &visit, i64 (&carries)[ROUNDS + 1]) {
    StripWeights weights;
    UNROLLED for (int j = 0; j <= WORDS; j++)
      ((uint4 *)weights.of)[j] = __ldg((const uint4 *)tables.strips[visit.strip()].of + j);
    u32 item = opaque(threadIdx.x);
    RowWeight next_weight = row_weight(item);
    i64 next_carry = carries[0];
    __syncthreads();
    if (!visit.reads_work()) fetch_digits(visit, carries), next_carry = carries[0];
    LOOPED for (u32 round = 0; item < LENGTH; round++, item += THREADS) {
      const RowWeight weight = next_weight;
      i64 carry = next_carry;
      next_weight = row_weight(item + THREADS), next_carry = carries[round + 1];
      carry_row(visit, item, weight, weights, carry);
      carries[round] = carry;
    }
  }
};

// Where it pays, a strip is fetched EARLY: before the one in hand goes back up.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    carry_columns(Control *control, const void *twiddles, const RowWeight *rows, const StripWeights *strips,
                  i64 *handed, Chunk::Digits *parked, void *work, Ends<Chunk::Digits> ends, u32 shift) {
  const Tables tables{twiddles, rows, strips};
  Columns columns{tables, work};
  Visit visit(STRIPS, ends);
  await_previous_kernel();
  if (EARLY && visit.reads_work()) columns.fetch(visit.strip());
  Carrying carrying{tables,
                    control,
                    ends,
                    parked + blockIdx.x * LENGTH,
                    {handed, LENGTH, control, peek(&control->iteration)},
                    peek(&control->strip),
                    TRIPLES ? control->factor_of_columns() : 1};
  const int known_roundoff = peek(&control->roundoff);
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) control->prepare_rows(ends.source, shift);
  i64 carries[Carrying::ROUNDS + 1] = {};
  LOOPED for (; visit.exists(); visit.index++) {
    if (visit.reads_work()) {
      if (!EARLY) columns.fetch(visit.strip());
      columns.down();
    }
    carrying.carry_strip(visit, carries);
    if (EARLY && visit.next_reads_work()) columns.fetch(visit.strip() + 1);
    else columns.fetch_nothing();
    __syncthreads();
    if (visit.writes_work()) columns.up(visit.strip());
  }
  if (carrying.roundoff.upper_half() > known_roundoff) atomicMax(&control->roundoff, carrying.roundoff.upper_half());
}
