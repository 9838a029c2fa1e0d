// Weights, the Chinese remainder theorem and carries in integers, for one cell: LAST_RADIX chunks of WORDS words.
//
// Word n has the weight 2^(e(n) / N), where e(n) = -n p mod N; modulo 2^k - 1 that is a rotation by e(n) / N mod k.
// e(n) is the sum of the cell's e and the word's, less N where that sum reaches N: which takes one off the rotation.
// Weights are also divided by the transform's scale. A square then has the same weight as its factors, and the same
// rotation, to the right, removes it.
#pragma once
#include "tile.cuh"

constexpr int WORDS = 2 * LANES;
typedef i64 Digit;

struct Rotation {
  u32 wide, narrow;  // 1 to 61, and 1 to 31
};

struct __align__(16) Weight {
  u32 numerator;
  Rotation rotation;
};

// For word j <= WORDS of chunk i: its first bit and its rotations are one less once e(cell) reaches `threshold`.
struct WordWeight {
  u32 threshold, first_bit;
  Rotation rotation;
};

struct WordWeights {
  WordWeight of[LAST_RADIX][WORDS + 1];
};

// a + b + minus_wraps, where the last is 0 or -1.
INLINE Rotation added(Rotation a, Rotation b, int minus_wraps) {
  return {smaller_with(a.wide + b.wide + minus_wraps - 1, -61) + 1,
          smaller_with(a.narrow + b.narrow + minus_wraps - 1, -31) + 1};
}

// The weight of the sum of two word numbers.
INLINE Weight combine(Weight a, Weight b, u32 words) {
  const bool wraps = a.numerator + b.numerator >= words;
  return {a.numerator + b.numerator - wraps * words, added(a.rotation, b.rotation, -wraps)};
}

// Nothing is rounded, but a product is known only modulo Q61 Q31, so it must stay within half of that. Its share of
// that modulus stands in for round-off: it grows with the bits of a word in the same way, and 0.5 is certain loss.
struct Roundoff {
  int largest = 0;  // in units of Q61

  INLINE int upper_half() const {
    return largest ? (__float_as_uint(float(largest)) >> 3) + (1023 - 127 - 31 << 20) : 0;
  }
};

// A product is below 2^91, and below 2^(2 b + 17) for words of b bits.
constexpr int CARRY_BITS = 62;

struct Chunk {
  Digit digits[WORDS];

  INLINE static int minus_wraps(const WordWeight &word, const Weight &cell) {
    return int(word.threshold - 1 - cell.numerator) >> 31;
  }

  INLINE static Rotation rotation(const WordWeight &word, const Weight &cell) {
    return added(cell.rotation, word.rotation, minus_wraps(word, cell));
  }

  INLINE static u32 bits(int j, const WordWeight *words, const Weight &cell) {
    return words[j + 1].first_bit - words[j].first_bit + minus_wraps(words[j + 1], cell) - minus_wraps(words[j], cell);
  }

  // Sets digit j to the value's low bits, centred on zero, and returns the rest. LONG_WORDS have over 32 bits.
  INLINE i64 take(int j, i64 value, u32 bits) {
    if (LONG_WORDS) {
      const Halves whole(value);
      const int high = int(whole.high << 64 - bits) >> 64 - bits;
      digits[j] = Halves(whole.low, high).whole();
      return int(whole.high - high) >> bits - 32;
    }
    digits[j] = i64(u64(value) << 64 - bits) >> 64 - bits;
    return (value >> bits) + (Halves(digits[j]).high >> 31);
  }

  // With r modulo Q61 and s modulo Q31, the product is r + Q61 t for t = (s - r) / Q61 = 2 (r - s) modulo Q31.
  // The last butterfly leaves at most 5 units, so a rotation to the right leaves r under 2^63.
  template <bool MEASURE>
  INLINE u64 normalise(const Point (&x)[LANES], const WordWeight *words, const Weight &cell, Roundoff &roundoff) {
    static_assert(LAST_RADIX <= 4);
    i64 carry = 0;
    UNROLLED for (int j = 0; j < WORDS; j++) {
      const Rotation right = rotation(words[j], cell);
      const Real weighted = j % 2 ? x[j / 2].im : x[j / 2].re;
      const Halves r(rotated_wide(non_negative(weighted), 61 - right.wide));
      const u32 narrow_r = settled(settled(__funnelshift_r(r.low, r.high, 31), SUMMED) + (r.low & Q31), SUMMED);
      const u32 difference = settled(narrow_r - rotated_narrow(settled(weighted), 31 - right.narrow), SIGNED);
      const int t = 2 * difference - (difference + (1 << 29) >> 30) * Q31;  // centred on zero
      if (MEASURE) roundoff.largest = max(roundoff.largest, max(t, -t));
      const u32 size = bits(j, words, cell);
      const i64 rest = take(j, r.whole() - t + carry, size);
      carry = LONG_WORDS ? multiply_add(t, 1 << 61 - size, rest) : rest + (u64(t) << 61 - size);
    }
    return carry;
  }

  // Passes a carry through RIPPLE words; the next takes what is left, which the planner keeps far below its base.
  INLINE void absorb(i64 carry, const WordWeight *words, const Weight &cell) {
    UNROLLED for (int j = 0; j < RIPPLE; j++)
      carry = take(j, digits[j] + carry, bits(j, words, cell));
    digits[RIPPLE] += carry;
  }

  INLINE static Digit power_of_two(u32 bit, int chunk_bit) { return Digit(1) << bit; }
  INLINE void set(int j, Digit digit, const WordWeight *, const Weight &) { digits[j] = digit; }
  INLINE Digit digit(int j, const WordWeight *, const Weight &) const { return digits[j]; }

  // Digits are below 2^44 in size, so adding Q61 makes them positive and leaves them reduced.
  INLINE Point weighted(int lane, const WordWeight *words, const Weight &cell) const {
    const auto weigh = [&](int j) {
      const Rotation left = rotation(words[j], cell);
      const Halves digit(digits[j]);
      const u32 narrow = settled(__funnelshift_r(digit.low, digit.high, 31), SIGNED) + (digit.low & Q31);
      return Real{rotated_wide(digits[j] + Q61, left.wide), rotated_narrow(settled(narrow, SUMMED), left.narrow), 0, 1,
                  SETTLED};
    };
    return {weigh(2 * lane), weigh(2 * lane + 1)};
  }
};
