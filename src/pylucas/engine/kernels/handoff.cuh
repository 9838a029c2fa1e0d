// Passes carries from each strip to the next, within one launch.
//
// A carry out does not depend on the carry in, so no chain forms. Each word carries the iteration's number above its
// value, so it needs no flag and no fence; every word is rewritten in every iteration, so an old one never matches.
#pragma once
#include "matrix.cuh"

#if NARROW
typedef u32 Sent;
#define BITS 31
#else
typedef u64 Sent;
#define BITS CARRY_BITS
#endif
struct Handoff {
  Sent *carries;
  Control *control;
  u32 iteration;

  static constexpr Sent VALUE_MASK = (Sent(1) << BITS) - 1;
  static constexpr u32 MOST_POLLS = 1 << 24;  // seconds, where the usual wait is a microsecond

  INLINE void send(u32 slot, u64 carry) const { post(carries + slot, Sent(Sent(iteration) << BITS | carry & VALUE_MASK)); }

  // Waits for the carries in slot(0) to slot(COUNT - 1). After a stall nobody waits, and the host discards the result.
  template <int COUNT, class Slot> INLINE void receive(const Slot &slot, i64 (&received)[COUNT]) const {
    const auto stale = [&](Sent word) { return (word ^ Sent(iteration) << BITS) & ~VALUE_MASK; };
    for (u32 polls = 1;; polls++) {
      Sent missing = 0;
      UNROLLED for (int i = 0; i < COUNT; i++) missing |= stale(received[i] = peek(carries + slot(i)));
      if (!missing) break;
#if POLL
      while (stale(peek(carries + slot(COUNT - 1))) && polls % 1024) polls++, rest();
#endif
      if (polls == MOST_POLLS) post(&control->stalled, 1u);
      if (polls % 1024 == 0 && peek(&control->stalled)) break;
      rest();
    }
    UNROLLED for (i64 &carry : received) carry = i64(u64(carry) << (64 - BITS)) >> (64 - BITS);
  }
};
