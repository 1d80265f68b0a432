// A stand-in for a GPU, which runs its threads one after another. The `scalar` instruction set
// sweeps on it, so that any processor tests the decomposition and the indexing of the CUDA build.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <memory>
#include <vector>

#include "cuda/threads.h"

namespace jwerm::JWERM_ISA {

class Loops {
 public:
  // Small, so that tests reach the cases in which a thread takes several items.
  const Index threads = 50, bytes = Index{1} << 23;

  // It has too little memory for all its threads, so that tests reach the second attempt.
  void* allocate(Index count, Index size) {
    if (count == threads) return nullptr;
    return held_.emplace_back(std::malloc(count * size), &std::free).get();
  }
  void clear(bool* flags, Index count) { std::fill_n(flags, count, false); }

  // Backwards, which shows up a thread that needs the work of an earlier one.
  template <class Work>
  void launch(const Work& work, Grid grid) {
    for (Index thread = (grid.threads + kWarp - 1) / kWarp * kWarp; thread--;) {
      run_thread(work, grid, thread);
    }
  }

  void launch_warps(const SweepJob& job, Index warps) {
    std::vector<std::vector<V>> local(kWarp, std::vector<V>(kLocalCells));
    Run runs[kWarp];
    while (warps--) {
      std::deque<Runner> warp;
      for (int thread = 0; thread < kWarp; ++thread) {
        Arena arena{local[thread].data()};
        warp.emplace_back(job, warps * kWarp + thread, arena);
      }
      for (bool more = true; more;) {
        more = false;
        for (int thread = 0; thread < kWarp; ++thread) more |= warp[thread].advance(runs[thread]);
        for (int thread = 0; thread < kWarp; ++thread) store_runs(runs, thread);
      }
    }
  }

 private:
  std::vector<std::unique_ptr<void, void (*)(void*)>> held_;
};

bool sweep_as_gpu(const SweepJob& job) {
  Loops device;
  return Threads(device, job).run();
}

}  // namespace jwerm::JWERM_ISA
