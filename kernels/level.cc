// Compiled once for each instruction set; see CMakeLists.txt.
#include "level.h"

#include "fences.h"
#include "mixer.h"
#include "task.h"

namespace jwerm::JWERM_LEVEL {

constexpr Index kBytes = sizeof(V);

const Level level = {
    kLanes,
    [](const SweepJob& job, Task task, void* scratch) {
      return kBytes * sweep(job, task, static_cast<V*>(scratch));
    },
    [](const FenceJob& job, void* scratch) {
      return kBytes * fence(job, static_cast<V*>(scratch));
    },
    [](const MixJob& job, void* scratch) { return kBytes * mix(job, static_cast<V*>(scratch)); },
};

#if JWERM_LANES == 1
// The covariance of all the rows known at each query. There is one, so it needs no lanes.
Index long_run(const LongRunJob& job, void* scratch) {
  const int m = job.features + 1;
  if (!scratch) return kBytes * m;
  V* x = static_cast<V*>(scratch);
  const Moments moments{job.state, m};
  for (Index row = 0, q = 0;; ++row) {
    for (; q < job.counts->queries && job.known[q] == row; ++q) {
      const V share = ratio_or_zero(1, moments.total());
      V* covariance = job.covariance + q * triangle(m);
      for (int i = 0; i < triangle(m); ++i) covariance[i] = moments.scatter()[i] * share;
    }
    if (row == job.counts->rows) return 0;
    copy(x, job.rows + row * m, m);
    add_row(moments, moments, x, job.weights[row], 1);
  }
}
#endif

}  // namespace jwerm::JWERM_LEVEL
