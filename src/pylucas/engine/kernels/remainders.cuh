// Weights, the Chinese remainder theorem and carries in integers, for one cell: LAST_RADIX chunks of WORDS words.
//
// Word n has the weight 2^(e(n) / N), where e(n) = -n p mod N; modulo 2^k - 1 that is a rotation by e(n) / N mod k.
// e(n) is the sum of the cell's e and the word's, less N where that sum reaches N: which takes one off the rotation.
#pragma once
#include "tile.cuh"

constexpr int WORDS = 2 * LANES;
typedef i64 Digit;

struct Rotation {
  u32 wide, narrow;
};

struct __align__(16) Weight {
  u32 numerator;
  Rotation forward, inverse;  // to the left, and to the right
};

// For word j <= WORDS of chunk i: its first bit and its rotations are one less once e(cell) reaches `threshold`.
struct WordWeight {
  u32 threshold, first_bit;
  Rotation rotation;  // 1 to 61, and 1 to 31
};

struct WordWeights {
  WordWeight of[LAST_RADIX][WORDS + 1];
};

// a + b - wraps, for a below the fields' sizes and b - wraps from 0 to them.
INLINE Rotation added(Rotation a, Rotation b, bool wraps) {
  const u32 wide = a.wide + b.wide - wraps, narrow = a.narrow + b.narrow - wraps;
  return {min(wide, wide - 61), min(narrow, narrow - 31)};
}

// The weight of the sum of two word numbers.
INLINE Weight combine(Weight a, Weight b, u32 words) {
  const bool wraps = a.numerator + b.numerator >= words;
  const auto sum = [&](Rotation x, Rotation y) {
    return added(x, {y.wide ? y.wide : 61, y.narrow ? y.narrow : 31}, wraps);
  };
  return {a.numerator + b.numerator - wraps * words, sum(a.forward, b.forward), sum(a.inverse, b.inverse)};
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

  INLINE static bool wraps(const WordWeight &word, const Weight &cell) { return cell.numerator >= word.threshold; }

  INLINE static u32 bits(int j, const WordWeight *words, const Weight &cell) {
    return words[j + 1].first_bit - words[j].first_bit + wraps(words[j], cell) - wraps(words[j + 1], cell);
  }

  // Sets digit j to the value's low bits, centred on zero, and returns the rest.
  INLINE i64 take(int j, i64 value, u32 bits) {
    digits[j] = i64(u64(value) << 64 - bits) >> 64 - bits;
    return value - digits[j] >> bits;
  }

  // With r modulo Q61 and s modulo Q31, the product is r + Q61 t for t = (s - r) / Q61 = 2 (r - s) modulo Q31.
  template <bool MEASURE>
  INLINE u64 normalise(const Point (&x)[LANES], const WordWeight *words, const Weight &cell, Roundoff &roundoff) {
    i64 carry = 0;
    UNROLLED for (int j = 0; j < WORDS; j++) {
      const Rotation right = added(cell.inverse, words[j].rotation, wraps(words[j], cell));
      const Real product = rotated(reduced(j % 2 ? x[j / 2].im : x[j / 2].re), 61 - right.wide, 31 - right.narrow);
      const u32 difference = narrowed(narrowed_short(product.wide) + (product.narrow ^ Q31)),
                doubled = narrowed(2 * difference);
      const int t = doubled > Q31 / 2 ? doubled - Q31 : doubled;
      if (MEASURE) roundoff.largest = max(roundoff.largest, max(t, -t));
      const u32 size = bits(j, words, cell);
      carry = take(j, product.wide - t + carry, size) + (u64(t) << 61 - size);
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

  // Digits are below 2^44 in size, so adding Q61, or Q31 2^14, makes them positive.
  INLINE Point weighted(int lane, const WordWeight *words, const Weight &cell) const {
    const auto weigh = [&](int j) {
      const Rotation left = added(cell.forward, words[j].rotation, wraps(words[j], cell));
      return rotated({digits[j] + Q61, narrowed_short(digits[j] + (u64(Q31) << 14)), 0, 1}, left.wide, left.narrow);
    };
    return {weigh(2 * lane), weigh(2 * lane + 1)};
  }
};
