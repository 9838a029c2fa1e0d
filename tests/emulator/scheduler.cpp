// Runs a grid: `resident` blocks at a time, each with a fibre for every CUDA thread.
#include <ucontext.h>

#include <memory>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "cuda.h"

thread_local Index threadIdx, blockIdx, blockDim, gridDim;
alignas(16) thread_local unsigned char shared_memory[227 * 1024];

namespace emulator {
namespace {
constexpr std::size_t STACK_BYTES = 128 * 1024;

// Threads that have returned no longer count, as on a GPU.
struct Barrier {
  unsigned alive = 0, arrived = 0, generation = 0;
  void release_if_complete() {
    if (arrived == alive) arrived = 0, generation++;
  }
};
struct Warp : Barrier {
  unsigned long long slots[2][32] = {};
};
struct Fibre {
  ucontext_t context;
  const Barrier *waits_at = nullptr;
  unsigned waits_in = 0;
  bool done = false;
};
struct Block {
  void (*body)(void **);
  void **arguments;
  ucontext_t scheduler;
  std::vector<Fibre> fibres;
  std::vector<Warp> warps;
  Barrier barrier;
};
thread_local Block *block;

void suspend() { swapcontext(&block->fibres[threadIdx.x].context, &block->scheduler); }

void arrive(Barrier &barrier) {
  Fibre &fibre = block->fibres[threadIdx.x];
  fibre.waits_at = &barrier, fibre.waits_in = barrier.generation;
  barrier.arrived++;
  barrier.release_if_complete();
  suspend();
}

void fibre_main() {
  block->body(block->arguments);
  block->fibres[threadIdx.x].done = true;
  for (Barrier *barrier : {&block->barrier, (Barrier *)&block->warps[threadIdx.x / 32]}) {
    barrier->alive--;
    barrier->release_if_complete();
  }
}

void run_block(Block state, char *stacks, std::mt19937 &random) {
  block = &state;
  state.fibres.resize(blockDim.x);
  state.warps.resize((blockDim.x + 31) / 32);
  state.barrier.alive = blockDim.x;
  for (unsigned thread = 0; thread < blockDim.x; thread++) {
    ucontext_t &context = state.fibres[thread].context;
    getcontext(&context);
    context.uc_stack = {stacks + thread * STACK_BYTES, 0, STACK_BYTES};
    context.uc_link = &state.scheduler;
    makecontext(&context, fibre_main, 0);
    state.warps[thread / 32].alive++;
  }
  std::memset(shared_memory, 0xff, sizeof shared_memory);  // NaN, for whoever reads before writing
  std::vector<unsigned> order(blockDim.x);
  std::iota(order.begin(), order.end(), 0);
  while (state.barrier.alive) {
    std::shuffle(order.begin(), order.end(), random);
    for (unsigned thread : order) {
      Fibre &fibre = state.fibres[thread];
      if (fibre.done || (fibre.waits_at && fibre.waits_at->generation == fibre.waits_in)) continue;
      fibre.waits_at = nullptr;
      threadIdx = {thread, 0, 0};
      swapcontext(&state.scheduler, &fibre.context);
    }
  }
}
}  // namespace

void yield() {
  std::this_thread::yield();
  suspend();
}

void block_barrier() { arrive(block->barrier); }

const unsigned long long *warp_exchange(unsigned long long value) {
  Warp &warp = block->warps[threadIdx.x / 32];
  unsigned long long *slots = warp.slots[warp.generation % 2];
  if (!warp.arrived) std::fill_n(slots, 32, 0);
  slots[threadIdx.x % 32] = value;
  arrive(warp);
  return slots;
}

void run(void (*body)(void **), void **arguments, unsigned blocks, unsigned threads, unsigned resident, unsigned seed) {
  std::vector<unsigned> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::mt19937(seed));
  std::atomic<unsigned> started = 0;
  std::vector<std::jthread> multiprocessors;
  for (unsigned number = 0; number < min(resident, blocks); number++)
    multiprocessors.emplace_back([&, number] {
      std::mt19937 random(seed + number);
      std::unique_ptr<char[]> stacks(new char[threads * STACK_BYTES]);
      gridDim = {blocks, 1, 1}, blockDim = {threads, 1, 1};
      for (unsigned next; (next = started++) < blocks;) {
        blockIdx = {order[next], 0, 0};
        run_block({body, arguments}, stacks.get(), random);
      }
    });
}
}  // namespace emulator
