// A ridge regression from its sums of products, by Cholesky's method in panels of lines.
// jwerm/numerics/relu.py is the reference. Lanes hold columns.
#pragma once

#include <algorithm>

#include "relu/lines.h"

namespace jwerm::JWERM_ISA {

class Ridge {
 public:
  Ridge(const RidgeJob& job, Arena& arena)
      : job_(job),
        used_(arena.take_records<Index>(job.columns)),
        factor_(Lines::padded(job.columns), job.columns + 1, arena),
        solution_(1, job.columns + 1, arena) {}

  void run() {
    read();
    const bool is_definite = factorise();
    std::fill_n(job_.coefficients, job_.columns, is_definite ? 0 : kNaN);
    if (is_definite) solve();
  }

 private:
  // The end of the vectors that hold the used columns, and the target after them.
  Index end() const { return count_ / kLanes + 1; }

  void read() {
    for (Index j = 0; j < job_.columns; ++j) {
      if (job_.penalties[j] < kInfinity) used_[count_++] = j;
    }
    for (Index i = 0; i < Lines::padded(count_); ++i)
      fill(factor_.vectors(i), Lines::padded(count_ + 1) / kLanes, V{});
    for (Index i = 0; i < count_; ++i) {
      const double* from = job_.products + (1 + used_[i]) * (1 + job_.columns) + 1;
      double* const line = factor_[i];
      for (Index k = i; k < count_; ++k) line[k] = from[used_[k]];
      line[i] += job_.penalties[used_[i]];
      line[count_] = job_.products[1 + used_[i]];
    }
  }

  bool factorise() const {
    for (Index first = 0; first < count_; first += Lines::kAtOnce) {
      factor_.multiply(first, first, count_ + 1, factor_[0] + first, factor_.stride(), factor_,
                       first, [](V old, V sum) JWERM_INLINE { return old - sum; });
      const Index last = least(first + Lines::kAtOnce, count_), begin = first / kLanes;
      for (Index i = first; i < last; ++i) {
        if (!(factor_[i][i] > 0)) return false;
        const double scale = 1 / std::sqrt(factor_[i][i]);
        V* const line = factor_.vectors(i);
        for (Index v = begin, stop = end(); v < stop; ++v) line[v] *= scale;
        for (Index k = i + 1; k < last; ++k) {
          const V multiple = splat(factor_[i][k]);
          V* const below = factor_.vectors(k);
          for (Index v = begin, stop = end(); v < stop; ++v)
            below[v] = mul_sub(multiple, line[v], below[v]);
        }
      }
    }
    return true;
  }

  // With -1 for the target, the solution is orthogonal to each line of the factor.
  void solve() const {
    solution_.clear();
    solution_[0][count_] = -1;
    for (Index i = count_ - 1; i >= 0; --i) {
      V sum{};
      for (Index v = end() - 1; v >= i / kLanes; --v)
        sum = mul_add(factor_.vectors(i)[v], solution_.vectors(0)[v], sum);
      job_.coefficients[used_[i]] = solution_[0][i] = -sum_lanes(sum) / factor_[i][i];
    }
  }

  const RidgeJob& job_;
  Index *used_, count_ = 0;
  Lines factor_, solution_;
};

inline Index ridge(const RidgeJob& job, V* scratch) {
  Arena arena{scratch};
  Ridge regression(job, arena);
  if (scratch) regression.run();
  return arena.used;
}

}  // namespace jwerm::JWERM_ISA
