// Compiled once for each instruction set; see CMakeLists.txt.
#include "dispatch/instruction_set.h"

#include "convex/convex.h"
#include "dispatch/task.h"
#include "online/fences.h"
#include "online/mixer.h"
#if JWERM_LANES == 1
#include "testing/loops.h"
#endif

namespace jwerm::JWERM_ISA {

constexpr Index kBytes = sizeof(V);

// Each chain counts its own multiply-adds. Twelve keep two units of latency 4 to 6 busy.
static double peak(Index rounds) {
  constexpr int kChains = 12;
  volatile double unknown = 1;
  const V one = splat(unknown);
  V counts[kChains], all{};
  JWERM_UNROLL
  for (V& count : counts) count = splat(unknown - 1);
  for (Index round = 0; round < rounds; ++round) {
    JWERM_UNROLL
    for (V& count : counts) count = mul_add(count, one, one);
  }
  JWERM_UNROLL
  for (const V& count : counts) all += count;
  return sum_lanes(all);
}

const InstructionSet isa = {
    kLanes,
    [](const SweepJob& job, Task task, void* scratch) {
      return kBytes * sweep(job, task, static_cast<V*>(scratch));
    },
    [](const FenceJob& job, void* scratch) {
      return kBytes * fence(job, static_cast<V*>(scratch));
    },
    [](const MixJob& job, void* scratch) { return kBytes * mix(job, static_cast<V*>(scratch)); },
    [](const ConvexJob& job, Index series, Index scheme, void* scratch) {
      return kBytes * minimise(job, series, scheme, static_cast<V*>(scratch));
    },
    peak,
};

#if JWERM_LANES == 1
bool sweep_as_gpu(const SweepJob& job) {
  Loops device;
  return Threads(device, job).run();
}

// The covariance of all the rows known at each query. There is one, so it needs no lanes.
Index long_run(const LongRunJob& job, void* scratch) {
  const int m = job.features + 1;
  if (!scratch) return kBytes * m;
  V* x = static_cast<V*>(scratch);
  const Moments moments{job.state, job.features, m};
  double& count = job.state[moments.size()];
  for (Index row = 0, q = job.span.query;; ++row) {
    for (; q < job.span.query + job.span.queries && job.known[q] == row; ++q) {
      const V share = ratio_or_zero(1, count);
      V* covariance = job.covariance + q * triangle(m);
      for (int i = 0; i < triangle(m); ++i) covariance[i] = moments.scatter()[i] * share;
      job.mean_weight[q] = ratio_or_zero(moments.total(), count);
    }
    if (row == job.span.rows) return 0;
    const double weight = job.weights[job.span.row + row];
    copy(x, job.rows + (job.span.row + row) * m, m);
    add_row(moments, moments, x, weight, 1);
    count += weight > 0;
  }
}
#endif

}  // namespace jwerm::JWERM_ISA
