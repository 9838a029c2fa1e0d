// The ntt engine's third pass, for rows too long for shared memory: a first stage of their transform, in registers.
//
// Each row K of a matrix of BEFORE layers is cut into CUTS pieces, which leaves the rows K + BEFORE SHEET_ROWS j of one
// that is CUTS times as high. Group K of the table has the powers of w^K, where the order of w is that new height.
// Row -K is held as i times its conjugate, so it takes the same steps as row K.
#include "matrix.cuh"

template <bool DOWN> INLINE void layer_pass(const void *table, void *work) {
  constexpr int R = CUTS;
  constexpr u32 PIECE_STRIPS = STRIPS / BEFORE / R, GROUPS = BEFORE * SHEET_ROWS;
  const u32 thread = blockIdx.x * blockDim.x + threadIdx.x, point = thread % STRIP_POINTS;
  const u32 layer = thread / STRIP_POINTS / PIECE_STRIPS, strip = thread / STRIP_POINTS % PIECE_STRIPS;
  if (layer >= BEFORE || point >= 2 * SHEETS * SHEET_ROWS) return;
  const u32 row = size_of_row(point / 2 % SHEET_ROWS) + SHEET_ROWS * layer;

  each_field([&](auto field) INLINED {
    typedef decltype(field) Field;
    const auto place = [&](int i) { return strip_points<Field>(work, (layer * R + i) * PIECE_STRIPS + strip) + point; };
    const auto twiddles = Twiddles<Field, R, 0>::template look_up<GROUPS>(part<Field>(table, (R - 1) * GROUPS), row);
    Points<Field, R> x;
    UNROLLED for (int i = 0; i < R; i++)
      x.of[i] = *place(i);
    if constexpr (DOWN) twiddles.template down_in_place<1>(x);
    else twiddles.template up_in_place<1>(x);
    UNROLLED for (int i = 0; i < R; i++)
      *place(i) = x.of[i];
  });
}

extern "C" __global__ void __launch_bounds__(THREADS) split_layers(const void *table, void *work) {
  layer_pass<true>(table, work);
}

extern "C" __global__ void __launch_bounds__(THREADS) join_layers(const void *table, void *work) {
  layer_pass<false>(table, work);
}
