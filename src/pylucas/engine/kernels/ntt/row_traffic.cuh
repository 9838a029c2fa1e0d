// Where the tiles of the ntt engine's row pass lie in the work array, and how their points travel from and to it.
// A tile has rows k and -k of one sheet, in one field.
#pragma once
#include "tile.cuh"

constexpr u32 ROWS = SHEET_ROWS * LAYERS, TILES_OF_SHEET = ROWS / 2 + 1, TILES = TILES_OF_SHEET * SHEETS;

typedef Butterfly<0> Outer;  // the stage that meets global memory

// A thread has at most one item in a stage. One that has none gets the last, so that it need not branch round loads.
template <int STAGE> INLINE u32 own_item() {
  static_assert(items(STAGE) <= THREADS);
  const u32 thread = opaque(threadIdx.x);
  return items(STAGE) < THREADS ? min(thread, u32(items(STAGE) - 1)) : thread;
}

// Neighbouring tiles are neighbours in memory.
struct TilePlace {
  u32 number, k, sheet;

  INLINE static TilePlace of(u32 number) {
    const u32 sheet = SHEETS > 1 ? opaque(number) / TILES_OF_SHEET : 0;
    return {number, number - sheet * TILES_OF_SHEET, sheet};
  }

  // The same tile. What depends on it is worked out anew, where the compiler would keep and spill that.
  INLINE TilePlace afresh() const { return {opaque(number), opaque(k), opaque(sheet)}; }

  INLINE bool exists() const { return number < TILES; }
  INLINE bool has_partner() const { return k % (ROWS / 2) != 0; }

  // The rest is about this thread's butterfly of the first stage. The third pass leaves row r + SHEET_ROWS j in the
  // slot of r, in a layer of its own.
  INLINE static u32 lane() { return Outer(own_item<0>()).lane; }
  INLINE u32 row() const { return lane() ? (ROWS - k) % ROWS : k; }
  INLINE u32 slot() const {
    return LAYERS > 1 ? slot_of_row(row() % SHEET_ROWS) : has_partner() ? 2 * k + lane() : k > 0;
  }

  // The second lane wants its points' parts swapped, as the odd slots have them. That nearly always fits.
  INLINE bool may_need_swapping() const { return LAYERS > 1 || !has_partner(); }
  INLINE bool needs_swapping() const { return slot() % 2 != lane(); }

  // Of the first point in the work array, in eights of bytes.
  template <class Field> INLINE u32 offset() const {
    const u32 column = Outer(own_item<0>()).position, point = (sheet * SHEET_ROWS + slot()) * 2 + column % 2;
    const u32 strip = layer_of(row() % SHEET_ROWS, row() / SHEET_ROWS) * (LENGTH / 2) + column / 2;
    return strip * (STRIP_BYTES / 8) + (Field::BITS == 61 ? 2 * point : 2 * STRIP_POINTS + point);
  }
};

// A thread's points on their way from and to the work array. They lie in scattered pieces, and a multiprocessor can
// have few of those under way: more would hold up its shared memory too. So one tile's results are stored during the
// next one's way down, and that one's successor is loaded during its way up, a part in each stage.
struct Traffic {
  static constexpr int PARTS = LAST + 1;
  static constexpr u32 STEP = Outer::SPAN / 2 * (STRIP_BYTES / 8);

  u64 *work;
  uint4 in[Outer::R], out[Outer::R];  // a point modulo Q31 takes the first half of its place
  u64 *source, *target;
  int target_bits = 0;  // of the field that is to be stored, if any

  template <class Field> INLINE static typename Field::Stored &as(uint4 &z) { return (typename Field::Stored &)z; }

  template <int FROM, int TO, class Move> INLINE static void each(const Move &move) {
    repeat<FROM * Outer::R / PARTS, TO * Outer::R / PARTS>(move);
  }

  // Loads are never skipped, which spares branches. With no tile left, a block's threads all load the same few points.
  // A tile modulo Q31 can be loaded as if it were modulo Q61: each point then comes with its neighbour.
  template <class Field, class LoadedAs> INLINE void aim_loads(TilePlace tile) {
    constexpr u32 SIZE = sizeof(typename LoadedAs::Stored) / 8;
    source = work + opaque(tile.exists() ? tile.offset<Field>() / SIZE * SIZE : blockIdx.x % SHEET_ROWS * 4);
  }
  INLINE void drop_neighbours() {
    if (Outer(own_item<0>()).position % 2) repeat<0, Outer::R>([&](int i) { in[i] = swapped(in[i]); });
  }

  template <class Field, int FROM, int TO = FROM + 1> INLINE void load() {
    each<FROM, TO>([&](int i) { as<Field>(in[i]) = load_work((typename Field::Stored *)(source + i * STEP)); });
  }

  // A row that is its own negative lies in both lanes, and only one of them stores it.
  template <class Field> INLINE void aim_stores(TilePlace tile) {
    const bool has_item = items(0) == THREADS || threadIdx.x < items(0);
    target = work + opaque(tile.offset<Field>());
    target_bits = has_item && (tile.has_partner() || !tile.needs_swapping()) ? Field::BITS : 0;
  }

  // While a tile modulo Q31 is under way, the one before may be of either field.
  template <class Field, int FROM, int TO = FROM + 1> INLINE void store() {
    each<FROM, TO>([&](int i) {
      store_work((uint4 *)(target + i * STEP), out[i], target_bits == 61);
      if (Field::BITS == 31) store_work((uint2 *)(target + i * STEP), as<Field31>(out[i]), target_bits == 31);
    });
  }
};
