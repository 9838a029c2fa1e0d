// Kernels that expose the butterflies and the field arithmetic. A thread takes one case.
#include "butterflies.cuh"

template <int R> INLINE void transform(Array points) {
  Point x[R];
  for (int i = 0; i < R; i++) x[i] = (points + i).read(Plain());
  dft<R, 1>(x);
  for (int i = 0; i < R; i++) (points + i).write(Plain(), reduced(x[i]));
}

template <int... R> INLINE void transform_any(int radix, Array points) {
  ((radix == R ? transform<R>(points) : void()), ...);
}

extern "C" __global__ void butterflies(int radix, u32 cases, void *points) {
  for (u32 n = threadIdx.x; n < cases; n += blockDim.x)
    transform_any<ALL_RADICES>(radix, Array::at(points, cases * radix) + n * radix);
}

#if EXACT
// From a, which may be unreduced, and b, which is reduced: the results that the test lists.
extern "C" __global__ void operations(u32 cases, void *points) {
  for (u32 n = threadIdx.x; n < cases; n += blockDim.x) {
    const Array own = Array::at(points, 8 * cases) + 8 * n;
    const Point a = unreduced(own.read(Plain())), b = (own + 1).read(Plain());
    const Factor w = as_factor(b);
    const Point results[] = {a * w,
                             b * conjugate(w),
                             a * w.re,
                             square(a),
                             square_minus(a, b),
                             square_minus(b, a),
                             plus_one_quarter(quarter(b)),
                             conjugate_if(true, a)};
    for (int i = 0; i < 8; i++) (own + i).write(Plain(), reduced(results[i]));
  }
}
#endif
