// As much of CUDA C++ as TVM's float32 and integer kernels need. It includes no standard header, so
// that g++ is quick.
#include "threads.h"

#define __global__
#define __launch_bounds__(...)
#define __shared__ static
#define alignas(...)
#define CUDART_INF_F __builtin_inff()
#define CUDART_INF __builtin_inf()

using int64_t = long;
using uint64_t = unsigned long;
using uint = unsigned;
using uchar = unsigned char;

#define VECTORS(name, type)                                                            \
  struct name##2 { type x, y; };                                                       \
  struct name##4 { type x, y, z, w; };                                                 \
  inline name##2 make_##name##2(type x, type y) { return {x, y}; }                     \
  inline name##4 make_##name##4(type x, type y, type z, type w) { return {x, y, z, w}; }
VECTORS(float, float)
VECTORS(int, int)
VECTORS(longlong, long)
VECTORS(ushort, unsigned short)

template <typename T> T max(T a, T b) { return a > b ? a : b; }
template <typename T> T min(T a, T b) { return a < b ? a : b; }

extern "C" {
float expf(float);
float sqrtf(float);
float fabsf(float);
double exp(double);
double fabs(double);
double tanh(double);
}

// With --use_fast_math, tanhf is an approximation. This one is good to 14 bits.
inline float tanhf(float x) {
  float exact = tanh(x), scaled = exact * 1025.0f;
  return FAST_MATH ? scaled - (scaled - exact) : exact;
}

template <typename T> T Shuffle(T value, int lane) {
  unsigned long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = Exchange(bits, lane);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

inline unsigned __activemask() { return ~0u; }

template <typename T> T __shfl_sync(unsigned, T value, int lane, int width) {
  return Shuffle(value, Lane() / width * width + lane % width);
}

template <typename T> T __shfl_down_sync(unsigned, T value, int delta, int width) {
  return Shuffle(value, Lane() % width + delta < width ? Lane() + delta : Lane());
}
