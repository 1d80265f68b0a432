#include "dispatch/schedule.h"

#include <algorithm>
#include <thread>

#define JWERM_ISA planning
#define JWERM_LANES 1
#include "decay/blocks.h"
#include "linalg/unrolled_penalised.h"

namespace jwerm {
namespace {

// Up to here a series is swept in one piece, whose rounding is the same however it is fed.
constexpr Index kShort = 4096;
// Lanes share a schedule only if the refit cadence divides this. A power of two would also put all
// their rows in one set of the cache.
constexpr Index kBlock = 1080;

}  // namespace

Schedule::Schedule(const SweepJob& job, const InstructionSet& isa, int threads) {
  using planning::Blocks;
  // Blocks add each row twice, which pays if one vector would hold the whole grid.
  // A panel fills the lanes by itself, and the scan carries no derivatives.
  const bool cuts = job.forgetting == Forgetting::kDecay && job.series == 1 &&
                    job.schemes <= isa.lanes && !job.direction;
  const Span span = cuts ? job.spans[0] : Span{};
  Blocks blocks(job, {std::max(kShort - span.first_row, kBlock), kBlock, 256}, span.rows);
  if (blocks.count() == 1) {
    add_sweep(job, isa, threads);
    return;
  }
  memory_.reset(new char[blocks.bytes()]);
  blocks.place(memory_.get());
  bytes_ = blocks.cells() * sizeof(double);
  for (Index block = 0; block < blocks.count(); ++block) blocks.cut(block);
  for (Index i = 0; i < blocks.count() * job.schemes; ++i) blocks.clear(i);
  // Narrow penalised fits have code for one series at a time that is five times as fast.
  const bool apart = job.solver == Solver::kPenalised && job.features <= planning::kNarrow &&
                     isa.lanes < 5 * job.schemes;
  add_sweep(blocks.summaries(), isa, threads, apart);
  for (int pass = 0; pass < blocks.passes(); ++pass) {
    for (Index i = 0, after = steps(); i < blocks.items(pass); ++i) {
      const auto scan = [=](void* scratch) { blocks.scan(pass, i, static_cast<double*>(scratch)); };
      steps_.push_back({scan, after});
    }
  }
  add_sweep(blocks.sweeps(), isa, threads, apart);
  for (Index scheme = 0, after = steps(); scheme < job.schemes; ++scheme) {
    steps_.push_back({[=](void*) { blocks.finish(scheme); }, after});
  }
}

void Schedule::add_sweep(const SweepJob& given, const InstructionSet& isa, int threads,
                         bool apart) {
  const SweepJob& job = jobs_.emplace_back(given);
  const Index after = steps();
  for (const Task& task : plans_.emplace_back(plan(job, isa.lanes, threads, apart)).tasks) {
    bytes_ = std::max(bytes_, isa.sweep(job, task, nullptr));
    steps_.push_back({[&](void* scratch) { isa.sweep(job, task, scratch); }, after});
  }
}

void Schedule::run(Index step, void* scratch) {
  // The wait is for less than one task, which is over before a sleeping thread would wake.
  while (done_ < steps_[step].after) std::this_thread::yield();
  steps_[step].work(scratch);
  ++done_;
}

}  // namespace jwerm
