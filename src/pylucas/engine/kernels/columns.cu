// The column pass: finishes the inverse transform, turns products into digits, and starts the next forward transform.
//
// A tile is a strip of LANES columns, so each row of it is a chunk of adjacent words, whose carry goes to the same row
// of the next strip. Strip 0 needs the carries of the last strip, one row up. So ticket 0 only sends its carries, and
// one more ticket after the last does strip 0 again, in full.
#if EXACT
#include "remainders.cuh"
#else
#include "rounding.cuh"
#endif
#include "handoff.cuh"
#include "transform.cuh"

constexpr bool OUTER_LOOPS = COMPACT && Outer::R > 4;  // a small butterfly with no twiddles is short even when exact

// Where a pass begins and ends: at a register's digits, or, for a null pointer, at the work array.
struct Ends {
  const Digit *source;
  Digit *target;
};

struct Columns {
  Matrix matrix;
  Control *control;
  const void *twiddle_table;
  const Weight *cell_weights, *strip_weights;
  u64 *parcels;
  void *work;

  INLINE u32 strip(u32 ticket) const { return ticket == matrix.strips ? 0 : ticket; }
  INLINE bool kept(u32 strip) const { return 64 * strip < matrix.kept * matrix.strips; }
  INLINE Array points(u32 strip) const { return Array::at(work, matrix.points) + strip * matrix.strip_points; }
  INLINE Factor twiddle(u32 entry) const {
    return (Array::at(twiddle_table, TWIDDLES) + entry).read_factor(ReadOnly());
  }

  INLINE Powers<LAST_RADIX> twiddles(u32 cell) const {
    Powers<LAST_RADIX> powers;
    powers.fill([&](int i) { return twiddle(STAGED_TWIDDLES + (i - 1) * CELLS + cell); });
    return powers;
  }

  // Calls visit(i, place) for each point of a butterfly.
  template <class Visit> INLINE void locate(u32 strip, const Outer &butterfly, const Visit &visit) const {
    const auto place = [&](u32 slot) { return points(strip) + (slot * LANES + butterfly.lane); };
    const u32 row = butterfly.offset, first = in_sheet(row_slot(row % SHEET_ROWS, SHEET_ROWS), row / SHEET_ROWS);
    UNROLLED for (int i = 0; i < Outer::R; i++) {
      const u32 later = i * Outer::SPAN;
      if (SHEETS > 1) visit(i, place(first) + 2 * later / SHEET_ROWS * LANES);
      else if (2 * (later + Outer::SPAN) <= LENGTH) visit(i, place(lower_slot(row)) + 2 * later * LANES);
      else if (2 * later >= LENGTH) visit(i, place(upper_slot(row, LENGTH)) - 2 * later * LANES);
      else visit(i, place(row_slot(row + later, LENGTH)));
    }
  }

  // Whether a butterfly's point i is in the rows with which the row pass will start.
  INLINE bool is_early(const Outer &butterfly, int i) const {
    const u32 row = butterfly.offset % SHEET_ROWS;
    return SHEETS > 1 ? 128 * min(row, SHEET_ROWS - row) < matrix.kept * SHEET_ROWS
                      : 128 * min(i, Outer::R - 1 - i) < matrix.kept * Outer::R;
  }

  INLINE CellSlots slots(u32 strip, u32 cell) const {
    return {cell, (cell_frequency(cell) * matrix.strips + strip) * LANES};
  }

  INLINE void prefetch(u32 ticket) const {
    const u32 ahead = ticket + matrix.strips_ahead;
    if (threadIdx.x || !matrix.strips_ahead || ahead >= matrix.strips || kept(ahead)) return;
    points(ahead).each_plane(points(ahead), [](auto *start, auto *) {
      prefetch_stretch(start, (LENGTH + 2 * SHEETS) * LANES * sizeof *start);
    });
  }
};

// This launch's copy of what every tile needs from the control record.
__shared__ u32 parity, subtracting_strip;
__shared__ Weight strip_weight;

// Digits lie strip by strip, and within a strip in the order of their rows.
INLINE u32 digit_slot(u32 strip, u32 cell, int i) {
  return (strip * LENGTH + cell_frequency(cell) + i * CELLS) * WORDS;
}

// The words of one cell, between the two transforms.
struct Words {
  Chunk chunks[LAST_RADIX];
  Weight weight;

  template <class Visit> INLINE void each(const Visit &visit) {
    UNROLLED for (int i = 0; i < LAST_RADIX; i++) UNROLLED
      for (int j = 0; j < WORDS; j++) visit(chunks[i], i, j);
  }
};

// Takes a strip from memory through the first stage.
INLINE void columns_down(const Columns &columns, u32 ticket) {
  const u32 strip = columns.strip(ticket);
  share<Outer::COUNT, THREADS, OUTER_LOOPS>([&](Outer butterfly, bool) {
    Point x[Outer::R];
    const Streamed stream(columns.kept(strip), columns.matrix.lingers);
    columns.locate(strip, butterfly, [&](int i, Array place) { x[i] = place.read(stream); });
    dft<Outer::R, -1>(x);
    butterfly.write(x);
  });
  columns.prefetch(ticket);
}

// Takes a cell down to its products, turns them into digits, and returns the carries.
template <bool MEASURE>
INLINE Parcel make_digits(const WordWeights &weights, CellSlots cell, const Powers<LAST_RADIX> &twiddles, Words &words,
                          Roundoff &roundoff) {
  Cell x;
  cell_down<-1>(cell, twiddles, x);
  Parcel parcel;
  UNROLLED for (int i = 0; i < LAST_RADIX; i++) {
    Point row[LANES];
    UNROLLED for (int lane = 0; lane < LANES; lane++)
      row[lane] = x[lane][i];
    parcel.put(i, words.chunks[i].template normalise<MEASURE>(row, weights.of[i], words.weight, roundoff));
  }
  return parcel;
}

// The Lucas-Lehmer step's subtraction, if it falls in this cell. It leaves one digit at most twice its usual size.
INLINE void subtract(const Control *control, u32 cell, Words &words) {
  if (peek(&control->row) != cell_frequency(cell)) return;
  const u32 word = peek(&control->word);
  const auto power = Chunk::power_of_two(peek(&control->bit), peek(&control->chunk_bit));
  words.each([&](Chunk &chunk, int i, int j) { chunk.digits[j] -= word == i * WORDS + j ? power : 0; });
}

INLINE void absorb_carries(const Columns &columns, const WordWeights &weights, u32 ticket, u32 cell, Words &words) {
  const Handoff handoff{columns.parcels, columns.control, parity};
  u32 sender = cell;
  if (ticket == columns.matrix.strips) {
    // Ticket 0 must have read strip 0 before this ticket overwrites it, and its carries prove that it has.
    handoff.receive(0, cell);
    sender = cell_of_frequency((cell_frequency(cell) + CELLS - 1) % CELLS);
  }
  Parcel parcel = handoff.receive(ticket - 1, sender);
  if (ticket == columns.matrix.strips && cell == 0) {  // the row above each of cell 0's is in the chunk before
    Parcel rotated;
    UNROLLED for (int i = 0; i < LAST_RADIX; i++)
      rotated.put((i + 1) % LAST_RADIX, parcel.carry(i));
    parcel = rotated;
  }
  words.weight.numerator = opaque(words.weight.numerator);
  UNROLLED for (int i = 0; i < LAST_RADIX; i++)
    words.chunks[i].absorb(parcel.carry(i), weights.of[i], words.weight);
}

// Weights a cell's digits and takes them up through the last stage. The lanes that no carry reaches go first, while
// the carries are on their way.
template <class Absorb>
INLINE void weigh_digits(const Columns &columns, const WordWeights &weights, CellSlots cell, Words &words,
                         const Absorb &absorb) {
  cell_up<-1>(cell, columns.twiddles(cell.cell), [&](int lane, Point(&x)[LAST_RADIX]) {
    if (lane == RIPPLE / 2) absorb();
    UNROLLED for (int i = 0; i < LAST_RADIX; i++)
      x[i] = words.chunks[i].weighted(lane, weights.of[i], words.weight);
  });
}

// What a thread looks up for a cell.
struct Prepared {
  Powers<LAST_RADIX> twiddles;
  Weight weight;
};

// Everything between the two transforms, for one cell. Ticket 0 stops once its carries are sent.
template <bool MEASURE>
INLINE void carry_cell(const Columns &columns, const WordWeights &weights, Ends ends, u32 ticket, u32 cell,
                       const Prepared &prepared, Roundoff &roundoff) {
  const u32 strip = columns.strip(ticket);
  const CellSlots slots = columns.slots(strip, cell);
  Words words;
  words.weight = prepared.weight;
  if (ends.source) {
    words.each([&](Chunk &chunk, int i, int j) {
      chunk.set(j, ends.source[digit_slot(strip, cell, i) + j], weights.of[i], words.weight);
    });
  } else {
    const Parcel carries = make_digits<MEASURE>(weights, slots, prepared.twiddles, words, roundoff);
    Handoff{columns.parcels, columns.control, parity}.send(ticket, cell, carries);
    if (ticket == 0) return;
    if (strip == subtracting_strip) subtract(columns.control, cell, words);
  }
  weigh_digits(columns, weights, slots, words, [&] {
    if (!ends.source) absorb_carries(columns, weights, ticket, cell, words);
  });
  if (ends.target)
    words.each([&](Chunk &chunk, int i, int j) {
      ends.target[digit_slot(strip, cell, i) + j] = chunk.digit(j, weights.of[i], words.weight);
    });
}

// Takes a strip through the first stage to memory. L2 is asked to keep the rows with which the row pass will start.
INLINE void columns_up(const Columns &columns, u32 strip) {
  share<Outer::COUNT, THREADS, OUTER_LOOPS>([&](Outer butterfly, bool) {
    Point x[Outer::R];
    butterfly.read(x);
    dft<Outer::R, 1>(x);
    columns.locate(strip, butterfly,
                   [&](int i, Array place) { place.write(Streamed(columns.is_early(butterfly, i)), x[i]); });
  });
}

template <bool MEASURE> INLINE void column_pass(const Columns &columns, const WordWeights &weights, Ends ends) {
  Control *const control = columns.control;
  const Tickets tickets{&control->tickets, columns.matrix.strips + !ends.source};
  const u32 first = tickets.draw();
  share<STAGED_TWIDDLES>([&](u32 entry, bool) { (staged_twiddles() + entry).write(Plain(), columns.twiddle(entry)); });
  u32 ticket = tickets.announce(first);
  await_previous_kernel();
  if (threadIdx.x == 0) parity = peek(&control->iteration) << 31, subtracting_strip = peek(&control->strip);

  Roundoff roundoff;
  while (ticket < tickets.tiles) {
    const u32 strip = columns.strip(ticket);
    const bool transforms = (ends.source || ticket != 0) && !ends.target;
    if (threadIdx.x < sizeof(Weight) / 16)
      start_copy((uint4 *)&strip_weight + threadIdx.x, (const uint4 *)(columns.strip_weights + strip) + threadIdx.x);
    if (!ends.source) columns_down(columns, ticket);
    finish_copies();
    __syncthreads();
    if (!ends.source) inner_stages_down<-1>();
    const auto prepare = [&](u32 cell) {
      return Prepared{columns.twiddles(cell), combine(columns.cell_weights[cell], strip_weight, columns.matrix.words)};
    };
    each_cell(prepare, [&](u32 cell, const Prepared &prepared) {
      carry_cell<MEASURE>(columns, weights, ends, ticket, cell, prepared, roundoff);
    });
    const u32 next = tickets.draw();
    if (transforms) inner_stages_up<-1>();
    ticket = tickets.announce(next);
    if (transforms) columns_up(columns, strip);
  }
  if (MEASURE && roundoff.upper_half() > peek(&control->roundoff)) atomicMax(&control->roundoff, roundoff.upper_half());
}

#if !ENDS
// From the work array to itself, in carry_columns or, with MEASURE_ROUNDOFF, measure_columns.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    KERNEL(Matrix matrix, Control *control, const void *twiddle_table, const Weight *cell_weights,
           const Weight *strip_weights, u64 *parcels, WordWeights weights, void *work) {
  column_pass<MEASURE_ROUNDOFF>({matrix, control, twiddle_table, cell_weights, strip_weights, parcels, work}, weights,
                                {});
}
#else
// The first and last passes of a run of squarings. The first also sets the shift.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    end_columns(Matrix matrix, Control *control, const void *twiddle_table, const Weight *cell_weights,
                const Weight *strip_weights, u64 *parcels, WordWeights weights, void *work, const Digit *source,
                Digit *target, u32 shift) {
  if (source && blockIdx.x == 0 && threadIdx.x == 0) control->shift = shift;
  column_pass<true>({matrix, control, twiddle_table, cell_weights, strip_weights, parcels, work}, weights,
                    {source, target});
}
#endif
