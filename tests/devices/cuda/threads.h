// What the stand-in driver and its kernels share.
#pragma once

constexpr int kWarpSize = 32, kMostSharedBytes = 99 << 10;

struct Dim3 {
  unsigned x, y, z;
  unsigned size() const { return x * y * z; }
  Dim3 at(unsigned number) const { return {number % x, number / x % y, number / x / y}; }
};

// The start of CUlaunchConfig.
struct Grid {
  Dim3 grid, block;
};

using Kernel = void (*)(void** arguments);

extern Dim3 threadIdx, blockIdx;
alignas(1024) extern unsigned char dynamic_shared_memory[kMostSharedBytes];

// Returns false if a thread touches memory that is not mapped.
bool RunGrid(const Grid& grid, Kernel kernel, void** arguments, bool is_reversed);
void __syncthreads();
int Lane();
// Gives the calling thread's value to its warp, and returns that of `lane`.
unsigned long Exchange(unsigned long value, int lane);
