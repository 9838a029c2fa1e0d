// Moving inversions: each pass compares a word with what the pass before wrote, then writes its complement,
// so that every bit is stored as both 0 and 1 and every write toggles every line.

// The value of the word at this place in the whole tested memory, before any inversion.
__device__ unsigned long long pattern_word(unsigned pattern, unsigned long long place) {
  switch (pattern) {
    case 0: return 0;
    case 1: return place & 1 ? 0xAAAAAAAAAAAAAAAAull : 0x5555555555555555ull;
    case 2: return 1ull << place % 64;
    case 3: return place << 32 | place;  // two addresses that reach one cell disagree
  }
  // Noise: odd multipliers and xor-shifts are bijections, so no two places hold the same word.
  unsigned long long noise = (place + 1) * 0x9E3779B97F4A7C15ull;
  noise = (noise ^ noise >> 30) * 0xBF58476D1CE4E5B9ull;
  return noise ^ noise >> 27;
}

// Pass 0 only writes. `wrong_words` counts the mismatches.
extern "C" __global__ void check_and_invert(unsigned long long *words, unsigned count, unsigned long long first_place,
                                            unsigned pattern, unsigned long long pass, unsigned long long *wrong_words) {
  const unsigned long long inversion = pass & 1 ? ~0ull : 0;
  unsigned long long wrong = 0;
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    const unsigned long long next = pattern_word(pattern, first_place + i) ^ inversion;
    if (pass) wrong += words[i] != ~next;
    words[i] = next;
  }
  if (wrong) atomicAdd(wrong_words, wrong);
}
