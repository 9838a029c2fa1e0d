// The third pass, for rows too long for shared memory: the first stage of their transform, done in registers.
//
// It cuts row k into LAYERS pieces and leaves rows k + rows j of a matrix that is LAYERS times as high.
// Entry k LAYERS + v of the table is w^(k v), where w has the order rows LAYERS.
#include "butterflies.cuh"
#include "matrix.cuh"

template <bool DOWN> INLINE void layer_pass(const Matrix &matrix, const void *twiddle_table, void *work) {
  const u32 layer_points = matrix.points / LAYERS, offset = blockIdx.x * blockDim.x + threadIdx.x;
  const u32 in_strip = offset % matrix.strip_points / matrix.lanes, slot = in_strip / 2 / SHEETS * 2 + in_strip % 2;
  const u32 k = slot % 2 ? matrix.rows - slot / 2 : slot / 2;
  if (offset >= layer_points || k >= matrix.rows || row_slot(k, matrix.rows) != slot) return;  // padding

  const Array first = Array::at(work, matrix.points) + offset;
  const Array twiddles = Array::at(twiddle_table, matrix.rows * LAYERS) + k * LAYERS;
  const auto place = [&](int i, bool transformed) {
    return first + (transformed ? layer_of(k, i, matrix) : i) * layer_points;
  };
  Point x[LAYERS];
  UNROLLED for (int i = 0; i < LAYERS; i++)
    x[i] = DOWN ? unreduced(place(i, false).read(Plain())) : place(i, true).read(Plain());
  if (!DOWN) dft<LAYERS, -1>(x);
  UNROLLED for (int i = 1; i < LAYERS; i++) {
    const Factor w = (twiddles + i).read_factor(ReadOnly());
    x[i] = x[i] * (DOWN ? w : conjugate(w));
  }
  if (DOWN) dft<LAYERS, 1>(x);
  UNROLLED for (int i = 0; i < LAYERS; i++)
    place(i, DOWN).write(Plain(), DOWN ? x[i] : reduced(x[i]));
}

extern "C" __global__ void __launch_bounds__(THREADS)
    split_layers(Matrix matrix, const void *twiddle_table, void *work) {
  layer_pass<true>(matrix, twiddle_table, work);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    join_layers(Matrix matrix, const void *twiddle_table, void *work) {
  layer_pass<false>(matrix, twiddle_table, work);
}
