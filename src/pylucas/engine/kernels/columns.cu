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

struct Columns {
  Matrix matrix;
  Control *control;
  const void *twiddle_table;
  const Weight *cell_weights, *strip_weights;
  Sent *carries;
  void *work;

  INLINE Array points(u32 strip) const { return Array::at(work, matrix.points) + strip * matrix.strip_points; }
  INLINE Factor twiddle(u32 entry) const { return (Array::at(twiddle_table, TWIDDLES) + entry).read_factor(ReadOnly()); }
  INLINE u32 strip(u32 ticket) const { return ticket == matrix.strips ? 0 : ticket; }

  INLINE Powers<LAST_RADIX> twiddles(u32 cell) const {
    Powers<LAST_RADIX> powers;
    powers.fill<bool(CHAIN & 2)>([&](int i) { return twiddle(STAGED_TWIDDLES + (i - 1) * CELLS + cell); });
    return powers;
  }

  INLINE auto locator(u32 ticket) const {
    const Array first = points(strip(ticket));
    return [=](const Outer &butterfly, int i) {
      const u32 row = butterfly.offset, later = i * Outer::SPAN;
      if (2 * (later + Outer::SPAN) <= LENGTH) return first + (lower_slot(row) * LANES + butterfly.lane) + 2 * later * LANES;
      if (2 * later >= LENGTH) return first + (upper_slot(row, LENGTH) * LANES + butterfly.lane) - 2 * later * LANES;
      return first + (row_slot(row + later, LENGTH) * LANES + butterfly.lane);
    };
  }

  INLINE void prefetch(u32 ticket) const {
    if (threadIdx.x || !matrix.lookahead || ticket + matrix.lookahead >= matrix.strips) return;
    const Array ahead = points(ticket + matrix.lookahead);
    ahead.each_plane(ahead, [](auto *start, auto *) { prefetch_to_l2(start, (LENGTH + 2) * LANES * sizeof *start); });
  }
};

// Where a pass begins and ends: at a register's digits, or, for a null pointer, at the work array.
struct Ends {
  const Digit *source;
  Digit *target;
};

// Digits lie strip by strip, and within a strip in the order of their rows.
INLINE u32 digit_slot(u32 strip, u32 cell, int i) { return (strip * LENGTH + cell_frequency(cell) + i * CELLS) * WORDS; }
INLINE u32 carry_slot(u32 strip, u32 cell, u32 i) { return strip * LENGTH + i * CELLS + cell; }

// The chunks of one cell, between the two transforms.
struct Words {
  Chunk chunks[LAST_RADIX];
  Weight weight;

  template <class Visit> INLINE void each(const Visit &visit) {
    UNROLLED for (int i = 0; i < LAST_RADIX; i++)
      UNROLLED for (int j = 0; j < WORDS; j++) visit(chunks[i], i, j);
  }
};

INLINE void receive_carries(const Columns &columns, const Handoff &handoff, u32 ticket, u32 cell, i64 (&carries)[LAST_RADIX]) {
  if (ticket < columns.matrix.strips) {
    handoff.receive([&](int i) { return carry_slot(ticket - 1, cell, 0) + i * CELLS; }, carries);
    return;
  }
  // Ticket 0 must have read strip 0 before this ticket overwrites it, and its carries prove that it has.
  handoff.receive([&](int i) { return carry_slot(0, cell, i); }, carries);
  const u32 frequency = cell_frequency(cell), above = cell_of_frequency((frequency + CELLS - 1) % CELLS);
  handoff.receive([&](int i) { return carry_slot(ticket - 1, above, frequency ? i : (i + LAST_RADIX - 1) % LAST_RADIX); }, carries);
}

// Takes a strip of products down to digits, with the Lucas-Lehmer subtraction and the carries from the strip before.
template <bool MEASURE>
INLINE void products_to_digits(const Columns &columns, const WordWeights &weights, const Streamed &stream, u32 ticket,
                               Words (&words)[CELL_ROUNDS], Roundoff &roundoff) {
  const u32 strip = columns.strip(ticket);
  const auto locate = columns.locator(ticket);
  share_looping<Outer::COUNT>([&](Outer butterfly) {
    Point x[Outer::R];
    take_in<EARLY_COPY>(stream, butterfly, locate, x);
    dft<Outer::R, -1>(x);
    butterfly.write(x);
  });
  columns.prefetch(ticket);
  inner_stages_down<-1>();

  const Handoff handoff{columns.carries, columns.control, peek(&columns.control->iteration)};
  const bool subtracts = peek(&columns.control->strip) == strip;
  Powers<LAST_RADIX> twiddles[CELL_ROUNDS];
  share<CELLS>([&](u32 cell, int round) {
    twiddles[round] = columns.twiddles(cell);
    words[round].weight = combine(columns.cell_weights[cell], columns.strip_weights[strip], columns.matrix.words);
  });
  cell_barrier();
  share<CELLS>([&](u32 cell, int round) {
    Cell x;
    read_cell(cell, x);
    UNROLLED for (auto &lane : x) twiddles[round].down<-1>(lane);
    UNROLLED for (int i = 0; i < LAST_RADIX; i++) {
      Point row[LANES];
      UNROLLED for (int lane = 0; lane < LANES; lane++) row[lane] = x[lane][i];
      const u64 carry = words[round].chunks[i].template normalise<MEASURE>(row, weights.of[i], words[round].weight, roundoff);
      if (ticket < columns.matrix.strips) handoff.send(carry_slot(strip, cell, 0) + i * CELLS, carry);
    }
  });
  if (ticket == 0) return;
  share<CELLS>([&](u32 cell, int round) {
    Words &mine = words[round];
    if (subtracts) {
      const u32 row = peek(&columns.control->row) - cell_frequency(cell), word = peek(&columns.control->word);
      const Digit power = Digit(1) << peek(&columns.control->bit);
      if (row % CELLS == 0)
        mine.each([&](Chunk &chunk, int i, int j) { chunk.add(j, row == i * CELLS && word == j ? -power : 0, weights.of[i], mine.weight); });
    }
    i64 carries[LAST_RADIX];
    receive_carries(columns, handoff, ticket, cell, carries);
    UNROLLED for (int i = 0; i < LAST_RADIX; i++) mine.chunks[i].absorb(carries[i], weights.of[i], mine.weight);
  });
}

INLINE void load_digits(const Columns &columns, const WordWeights &weights, const Digit *source, u32 strip, Words (&words)[CELL_ROUNDS]) {
  share<CELLS>([&](u32 cell, int round) {
    Words &mine = words[round];
    mine = {{}, combine(columns.cell_weights[cell], columns.strip_weights[strip], columns.matrix.words)};
    mine.each([&](Chunk &chunk, int i, int j) { chunk.add(j, source[digit_slot(strip, cell, i) + j], weights.of[i], mine.weight); });
  });
  __syncthreads();  // the tile before has left shared memory
}

INLINE void store_digits(const WordWeights &weights, Digit *target, u32 strip, Words (&words)[CELL_ROUNDS]) {
  share<CELLS>([&](u32 cell, int round) {
    Words &mine = words[round];
    mine.each([&](Chunk &chunk, int i, int j) { target[digit_slot(strip, cell, i) + j] = chunk.digit(j, weights.of[i], mine.weight); });
  });
}

// Brings digits up through all stages but the first.
INLINE void digits_to_transform(const Columns &columns, const WordWeights &weights, const Words (&words)[CELL_ROUNDS]) {
  share<CELLS>([&](u32 cell, int round) {
    const Powers<LAST_RADIX> twiddles = columns.twiddles(cell);
    Cell x;
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
      UNROLLED for (int i = 0; i < LAST_RADIX; i++) x[lane][i] = words[round].chunks[i].weighted(lane, weights.of[i], words[round].weight);
      twiddles.up<-1>(x[lane]);
    }
    write_cell(cell, x);
  });
  inner_stages_up<-1>();
}

template <bool MEASURE> INLINE void column_pass(const Columns &columns, const WordWeights &weights, Ends ends) {
  const Streamed stream(columns.work, columns.matrix.kept_bytes, columns.matrix.points * 16);
  Tickets tickets{&columns.control->column_tickets, columns.matrix.strips + !ends.source};
  tickets.draw();
  share<STAGED_TWIDDLES>([&](u32 entry, int) { (staged_twiddles() + entry).write(Plain(), columns.twiddle(entry)); });
  u32 ticket = tickets.announce();
  await_previous_kernel();

  const auto copy_early = [&](const Outer &butterfly, u32 ticket) {
    if (EARLY_COPY && !ends.source && ticket < tickets.tiles) start_copies(stream, butterfly, columns.locator(ticket));
  };
  share_looping<Outer::COUNT>([&](Outer butterfly) { copy_early(butterfly, ticket); });
  Roundoff roundoff;
  while (ticket < tickets.tiles) {
    Words words[CELL_ROUNDS];
    if (ends.source) load_digits(columns, weights, ends.source, ticket, words);
    else products_to_digits<MEASURE>(columns, weights, stream, ticket, words, roundoff);
    const bool complete = ends.source || ticket != 0, transforms = complete && !ends.target;
    tickets.draw();
    if (transforms) digits_to_transform(columns, weights, words);
    else if (complete) store_digits(weights, ends.target, columns.strip(ticket), words);

    const auto locate = columns.locator(ticket);
    ticket = tickets.announce();
    share_looping<Outer::COUNT>([&](Outer butterfly) {
      Point x[Outer::R];
      butterfly.read(x);
      copy_early(butterfly, ticket);
      if (!transforms) return;
      dft<Outer::R, 1>(x);
      UNROLLED for (int i = 0; i < Outer::R; i++) locate(butterfly, i).write(stream, reduced(x[i]));
    });
  }
  if (MEASURE && roundoff.upper_half() > peek(&columns.control->roundoff)) atomicMax(&columns.control->roundoff, roundoff.upper_half());
}

// Most iterations: from the work array to itself, measuring nothing.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    carry_columns(Matrix matrix, Control *control, const void *twiddle_table, const Weight *cell_weights,
                  const Weight *strip_weights, Sent *carries, WordWeights weights, void *work) {
  column_pass<false>({matrix, control, twiddle_table, cell_weights, strip_weights, carries, work}, weights, {});
}

// The others. One that starts from a register also sets the shift for the iterations that follow.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    measure_columns(Matrix matrix, Control *control, const void *twiddle_table, const Weight *cell_weights,
                    const Weight *strip_weights, Sent *carries, WordWeights weights, void *work, const Digit *source,
                    Digit *target, u32 shift) {
  if (source && blockIdx.x == 0 && threadIdx.x == 0) control->shift = shift;
  column_pass<true>({matrix, control, twiddle_table, cell_weights, strip_weights, carries, work}, weights, {source, target});
}
