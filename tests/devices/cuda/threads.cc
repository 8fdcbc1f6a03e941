// Runs a block's threads as coroutines. A warp runs as far as it can before the next one starts, and
// a thread runs until its next barrier or shuffle, so a missing barrier changes the result.
#include "threads.h"

#include <setjmp.h>
#include <signal.h>
#include <ucontext.h>

Dim3 threadIdx, blockIdx;
alignas(1024) unsigned char dynamic_shared_memory[kMostSharedBytes];

namespace {

enum State { kReady, kAtBarrier, kDone };

struct Thread {
  ucontext_t context;
  State state;
  unsigned long offered;
  char stack[64 << 10];
};

Thread threads[1024];
ucontext_t scheduler;
sigjmp_buf on_fault;
unsigned current;
Kernel running;
void** its_arguments;

void Yield(State state) {
  threads[current].state = state;
  swapcontext(&threads[current].context, &scheduler);
}

void Start() {
  running(its_arguments);
  Yield(kDone);
}

// Gives each ready thread of a warp one turn. Returns whether any had one.
bool Step(const Dim3& block, unsigned warp, bool is_reversed) {
  bool has_run = false;
  for (int turn = 0; turn < kWarpSize; ++turn) {
    current = warp * kWarpSize + (is_reversed ? kWarpSize - 1 - turn : turn);
    if (current < block.size() && threads[current].state == kReady) {
      threadIdx = block.at(current);
      swapcontext(&scheduler, &threads[current].context);
      has_run = true;
    }
  }
  return has_run;
}

void RunBlock(const Dim3& block, bool is_reversed) {
  for (unsigned number = 0; number < block.size(); ++number) {
    Thread& thread = threads[number];
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack, 0, sizeof thread.stack};
    makecontext(&thread.context, Start, 0);
    thread.state = kAtBarrier;
  }
  const unsigned warps = (block.size() + kWarpSize - 1) / kWarpSize;
  for (bool is_waiting = true; is_waiting;) {
    is_waiting = false;
    for (unsigned number = 0; number < block.size(); ++number) {
      if (threads[number].state == kAtBarrier) threads[number].state = kReady, is_waiting = true;
    }
    for (unsigned turn = 0; turn < warps; ++turn) {
      while (Step(block, is_reversed ? warps - 1 - turn : turn, is_reversed)) {
      }
    }
  }
}

}  // namespace

void __syncthreads() { Yield(kAtBarrier); }

int Lane() { return current % kWarpSize; }

unsigned long Exchange(unsigned long value, int lane) {
  threads[current].offered = value;
  Yield(kReady);
  unsigned long taken = threads[current - Lane() + lane].offered;
  Yield(kReady);
  return taken;
}

bool RunGrid(const Grid& grid, Kernel kernel, void** arguments, bool is_reversed) {
  running = kernel, its_arguments = arguments;
  struct sigaction catching = {}, earlier;
  catching.sa_handler = [](int) { siglongjmp(on_fault, 1); };
  sigaction(SIGSEGV, &catching, &earlier);
  const bool has_faulted = sigsetjmp(on_fault, 1);
  for (unsigned turn = 0; !has_faulted && turn < grid.grid.size(); ++turn) {
    blockIdx = grid.grid.at(is_reversed ? grid.grid.size() - 1 - turn : turn);
    RunBlock(grid.block, is_reversed);
  }
  sigaction(SIGSEGV, &earlier, nullptr);
  return !has_faulted;
}
