// A sweep as a GPU runs it, with one scheme of one series or block of time to a thread.
//
// A Device has `threads` and `bytes`, the most that it runs at once and that scratch memory should
// take; `allocate(count, size)`, which may give null; `clear`; `launch(work, grid)`, which calls
// `run_thread` for each thread; and `launch_warps(job, warps)`. ffi/device.h has the real one, and
// testing/loops.h a stand-in.
#pragma once

#include "cuda/warp.h"
#include "decay/blocks.h"
#include "dispatch/task.h"

namespace jwerm::JWERM_ISA {

// Scratch memory up to this size is a thread's local array, which CUDA interleaves across a warp.
constexpr Index kLocalCells = (1 << 14) / sizeof(V);

struct Grid {
  Index items, threads;
  Index cells;  // Of scratch memory for each thread,
  V* scratch;   // or null if it is local.
};

template <class Work>
JWERM_HOT void run_thread(const Work& work, const Grid& grid, Index thread) {
  V local[kLocalCells];
  V* const scratch = grid.scratch ? grid.scratch + thread * grid.cells : local;
  for (Index i = thread; thread < grid.threads && i < grid.items; i += grid.threads) {
    work(i, scratch);
  }
}

// Neighbouring threads have the same rows, and differ in their schemes. Windows of different sizes
// would branch differently, so there they are pieces of one scheme.
struct SweepWork {
  SweepJob job;
  Index pieces;

  JWERM_HOT void operator()(Index i, V* scratch) const {
    const Index series = i / (job.schemes * pieces), place = i % (job.schemes * pieces);
    const bool by_scheme = job.forgetting == Forgetting::kWindow;
    const Index scheme = by_scheme ? place / pieces : place % job.schemes;
    const Index piece = by_scheme ? place % pieces : place / job.schemes;
    sweep(job, {scheme, 1, &series, 1, 1, int(piece), int(pieces)}, scratch);
  }
};

struct BlockWork {
  enum Step { kCut, kScan, kFinish };
  Blocks blocks;
  Step step;
  int pass = 0;

  JWERM_HOT void operator()(Index i, V* scratch) const {
    if (step == kScan) return blocks.scan(pass, i, scratch);
    if (step == kFinish) return blocks.finish(i);
    if (i < blocks.spans()) blocks.cut(i);
    blocks.clear(i);
  }
};

template <class Device>
class Threads {
 public:
  Threads(Device& device, const SweepJob& job) : device_(device), job_(job) {}

  // Returns false if memory ran out.
  bool run() {
    const Index length = job_.features < 16 ? 256 : most(1024, 16 * job_.features);
    const Index schemes = job_.schemes;
    Blocks blocks(job_, {length, length, 4}, rows_to_cut());
    const Index fits = job_.series * blocks.count() * schemes;
    if (!fits) return true;
    Arena arena{nullptr};
    if (Runner::suits(job_)) Runner(job_, 0, arena);
    narrow_ = Runner::suits(job_) && arena.used <= kLocalCells;
    if (narrow_) device_.clear(job_.shrunk, schemes * job_.capacity);

    grid_.cells = most(narrow_ ? 0 : sweep(job_, {0, 1, nullptr}, nullptr), blocks.cells());
    const Index bytes = grid_.cells > kLocalCells ? grid_.cells * sizeof(V) : 0;
    // Only the blocks hold states of dual numbers.
    const bool is_cut = blocks.count() > 1 || job_.direction;
    if (is_cut) {
      void* const memory = device_.allocate(1, blocks.bytes());
      if (!memory) return false;
      blocks.place(memory);
    }
    if (!choose_threads(fits, bytes)) return false;
    if (!is_cut) return sweep_all(job_), true;

    launch(BlockWork{blocks, BlockWork::kCut}, fits);
    sweep_all(blocks.summaries());
    for (int pass = 0; pass < blocks.passes(); ++pass) {
      launch(BlockWork{blocks, BlockWork::kScan, pass}, blocks.items(pass));
    }
    sweep_all(blocks.sweeps());
    launch(BlockWork{blocks, BlockWork::kFinish}, blocks.fits());
    return true;
  }

 private:
  // How many rows of each series get blocks of time. A panel is cut if it would leave half of the
  // threads idle. Its spans are on the device, so there is room for four times the mean length.
  Index rows_to_cut() const {
    if (job_.forgetting != Forgetting::kDecay || !job_.series) return 0;
    if (job_.series > 1 && 2 * job_.series * job_.schemes > device_.threads) return 0;
    return least(job_.length, 4 * job_.length / job_.series);
  }

  // Takes so many bytes for each thread. If the device cannot spare them, half as many threads try.
  bool choose_threads(Index fits, Index bytes) {
    Index threads = most(1, least(device_.threads, device_.bytes / most(bytes, 1)));
    for (; threads; threads = grid_.threads / 2) {
      // With no state to carry, any queries make a piece.
      if (job_.forgetting != Forgetting::kDecay) {
        // Each piece of a window sums its rows afresh, so fewer threads do less work in all.
        const Index wanted = job_.forgetting == Forgetting::kWindow ? threads / 4 : threads;
        pieces_ = most(1, least(job_.capacity / job_.series / 64, wanted / fits));
      }
      grid_.threads = least(threads, fits * pieces_);
      if (bytes) grid_.scratch = static_cast<V*>(device_.allocate(grid_.threads, bytes));
      if (!bytes || grid_.scratch) return true;
    }
    return false;
  }

  template <class Work>
  void launch(const Work& work, Index items) {
    device_.launch(work, Grid{items, least(items, grid_.threads), grid_.cells, grid_.scratch});
  }

  void sweep_all(const SweepJob& job) {
    const Index fits = job.series * job.schemes;
    if (narrow_) return device_.launch_warps(job, (fits + kWarp - 1) / kWarp);
    launch(SweepWork{job, pieces_}, fits * pieces_);
  }

  Device& device_;
  const SweepJob& job_;
  Grid grid_{};
  Index pieces_ = 1;
  bool narrow_ = false;
};

}  // namespace jwerm::JWERM_ISA
