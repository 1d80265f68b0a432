// The covariance of all the rows known at each query. There is one, so it needs no lanes.
#define JWERM_ISA scalar
#define JWERM_LANES 1

#include "online/long_run.h"

#include "linalg/moments.h"

namespace jwerm::scalar {

Index long_run(const LongRunJob& job, void* scratch) {
  const int m = job.features + 1;
  if (!scratch) return sizeof(V) * m;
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

}  // namespace jwerm::scalar
