// Passes carries from each strip to the next, within one launch.
//
// A carry out does not depend on the carry in, so no chain forms. Every 64-bit pair that crosses has the iteration's
// parity in its top bit, so it needs no flag and no fence; all are rewritten in every iteration, so an old one never
// matches. A cell sends the low 31 bits of each carry in half a pair, and packs the high bits into a few more.
#pragma once
#include "control.cuh"
#include "rounding.cuh"

// Hands out tiles in order, whatever the order in which blocks start and however few are resident: whoever holds a
// ticket knows that every earlier one is held by a running block. Each block draws one ticket too many and ends, and
// the last of those wraps the counter to 0 for the next launch.
struct Tickets {
  u32 *counter;
  u32 tiles;

  // Drawing and announcing are apart, so that the atomic's latency is hidden. Announcing is a barrier.
  INLINE u32 draw() const { return draw_number(counter, tiles + gridDim.x - 1); }
  INLINE u32 announce(u32 drawn) const {
    __shared__ u32 ticket;
    if (threadIdx.x == 0) ticket = drawn;
    __syncthreads();
    return ticket;
  }
};

constexpr int HIGH_BITS = CARRY_BITS - 31, HIGHS_PER_WORD = 31 / HIGH_BITS;
constexpr int PAIRS = (LAST_RADIX + (LAST_RADIX + HIGHS_PER_WORD - 1) / HIGHS_PER_WORD + 1) / 2;

// The carries of one cell, as they cross.
struct Parcel {
  u32 words[2 * PAIRS] = {};

  INLINE void put(int i, u64 carry) {
    words[i] = carry;
    words[LAST_RADIX + i / HIGHS_PER_WORD] |= (u32(carry >> 31) & (1u << HIGH_BITS) - 1)
                                              << i % HIGHS_PER_WORD * HIGH_BITS;
  }
  INLINE i64 carry(int i) const {
    const int high =
        int(words[LAST_RADIX + i / HIGHS_PER_WORD] << 32 - (i % HIGHS_PER_WORD + 1) * HIGH_BITS) >> 32 - HIGH_BITS;
    return i64(u64(high >> 1) << 32 | __funnelshift_r(words[i] << 1, high, 1));
  }
};

struct Handoff {
  u64 *parcels;
  Control *control;
  u32 parity;  // in the top bit

  INLINE u64 *place(u32 ticket, u32 cell) const { return parcels + (ticket * (PAIRS * CELLS) + cell); }

  INLINE void send(u32 ticket, u32 cell, const Parcel &parcel) const {
    UNROLLED for (int pair = 0; pair < PAIRS; pair++)
      post(place(ticket, cell) + pair * CELLS,
           u64(parcel.words[2 * pair + 1] & 0x7fffffff | parity) << 32 | parcel.words[2 * pair]);
  }

  INLINE Parcel receive(u32 ticket, u32 cell) const {
    Parcel parcel;
    LOOPED for (u32 polls = 1;; polls++) {
      u32 stale = 0;
      UNROLLED for (int pair = 0; pair < PAIRS; pair++) {
        const u64 both = peek(place(ticket, cell) + pair * CELLS);
        parcel.words[2 * pair] = both, parcel.words[2 * pair + 1] = both >> 32;
        stale |= parcel.words[2 * pair + 1] ^ parity;
      }
      if (int(stale) >= 0 || !control->keeps_waiting(polls)) return parcel;
    }
  }
};
