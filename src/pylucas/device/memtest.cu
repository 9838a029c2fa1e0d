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
  const unsigned first = blockIdx.x * blockDim.x + threadIdx.x, stride = gridDim.x * blockDim.x;
  // Two loops, so that no store meets a word whose load is still under way.
  unsigned long long wrong = 0;
  if (pass)
    for (unsigned i = first; i < count; i += stride) wrong += words[i] != ~(pattern_word(pattern, first_place + i) ^ inversion);
  if (wrong) atomicAdd(wrong_words, wrong);
  for (unsigned i = first; i < count; i += stride) words[i] = pattern_word(pattern, first_place + i) ^ inversion;
}
