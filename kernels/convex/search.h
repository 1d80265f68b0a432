// Finds the minimum on a sample: for one scheme, or for several that differ only in their
// penalties.
#pragma once

#include "convex/axes.h"
#include "convex/newton.h"
#include "convex/sample.h"

namespace jwerm::JWERM_ISA {

constexpr double kStandInRidge = 0.125;
// Below these pivots, a search needs whitened columns. With no penalty it must tell a flat
// direction from rounding.
constexpr double kWeakest = 1e-6, kWeakestIfFree = 1e-2;

// Some neighbouring schemes, and their fits to one series.
struct Group {
  const ConvexScheme* schemes;
  double* state;
  int n, count;

  Solution fit(int f) const { return {state + f * Solution::size(n), n}; }
  Group only(int f) const { return {schemes + f, state + f * Solution::size(n), n, 1}; }
};

inline bool has_kink(const LossForm& loss) {
  return loss.shape == LossShape::kClipped && loss.width == 0;
}

// A small fit is a chain of operations that wait for one another, so several in the lanes of a
// vector take little longer than one.
template <class Cell>
class Search {
 public:
  Search(const ConvexJob& job, Sample& sample, Arena& arena)
      : job_(job),
        n_(sample.columns.n),
        sample_(sample),
        axes_(n_, arena),
        newton_(sample.columns, arena),
        T_(n_, arena),
        transposed_(n_, arena),
        b_(zeros<Cell>(arena, n_)),
        work_(zeros<Cell>(arena, n_)) {}

  // A stand-in for a separable fit has more ridge. A separable fit is left as it was, and so are
  // several unless all converge.
  FitStatus run(const Group& group, Index q, bool is_stand_in) {
    const auto by_fit = [&](auto value) JWERM_INLINE {
      return as_cell<Cell>(by_lane([&](int l) JWERM_INLINE {
        return value(std::min(l / kLanesOfFit<Cell>, group.count - 1));
      }));
    };
    sample_.gather();
    const Cell anchor = by_fit([&](int f) { return group.schemes[f].anchor; });
    const Cell ridge =
        by_fit([&](int f) { return group.schemes[f].ridge + is_stand_in * kStandInRidge; });
    axes_.find(job_, q, anchor * sample_.excess, ridge * sample_.excess, sample_.products);

    const bool free = any(in_lanes(anchor + ridge) == 0);
    // A kink's narrow bend is never well conditioned. Several fits have no axes in common.
    const bool whitens =
        has_kink(job_.loss) || any(axes_.weakest < (free ? kWeakestIfFree : kWeakest));
    if (whitens && kFitsIn<Cell> > 1) return FitStatus::kUnconverged;
    pose();
    if (whitens) whiten(free);

    bool is_warm = true;
    for (int f = 0; f < group.count; ++f) is_warm &= group.fit(f).is_warm();
    FitStatus status = FitStatus::kUnconverged;
    for (int cold = !is_warm; cold < 2 && status == FitStatus::kUnconverged; ++cold) {
      for (int j = 0; j < n_; ++j) {
        b_[j] = by_fit([&](int f) { return !cold ? group.fit(f).b[j] : j ? 0 : cold_level(); });
      }
      status = descend(whitens, free);
    }
    if (status == FitStatus::kOk || (status == FitStatus::kUnconverged && kFitsIn<Cell> == 1)) {
      const bool stands_in = is_stand_in && status == FitStatus::kOk;
      record(group, stands_in ? FitStatus::kSeparable : status);
    }
    return status;
  }

 private:
  double typical() const {
    if (job_.loss.shape == LossShape::kClipped) return sample_.spread;
    const bool is_count = job_.loss.shape == LossShape::kPoisson && sample_.mean_target > 0;
    return is_count ? sample_.mean_target : 1;
  }

  double cold_level() const {
    if (!job_.intercept) return 0;
    if (job_.loss.shape == LossShape::kClipped) return sample_.some_target;
    return log(job_.loss.shape == LossShape::kGamma ? sample_.mean_target : typical());
  }

  // Gives Newton's method the problem on the centred columns.
  void pose() {
    Equations<Cell>& problem = newton_.equations;
    const double factor = penalty_factor(job_.loss, sample_.spread);
    problem.metric.assign(axes_.A);
    for (int j = 0, n = n_; j < n; ++j) {
      problem.inverse_pivots[j] = axes_.inverse_pivots[j], problem.pull[j] = factor * axes_.pull[j];
      Cell *const to = problem.Q[j], *const from = axes_.P[j];
      for (int k = 0; k < n; ++k) to[k] = factor * from[k];
    }
  }

  // Turns that problem and the rows onto the axes T, on which the metric is the identity.
  void whiten(bool free) {
    Equations<Cell>& problem = newton_.equations;
    T_.assign(axes_.inverse);
    for (int j = 0; j < n_; ++j) {
      scale(T_[j], n_, as_cell<Cell>(root(in_lanes(axes_.inverse_pivots[j]))));
      for (int k = 0; k <= j; ++k) transposed_[k][j] = T_[j][k];
    }
    for (int j = n_ - 1; j >= 0 && !free; --j) {  // Each row of Q is replaced after its last use.
      problem.Q.combine(T_[j], j + 1, work_);
      transposed_.combine(work_, n_, problem.Q[j]);
    }
    std::copy_n(problem.pull, n_, work_);
    transposed_.combine(work_, n_, problem.pull);
    problem.metric.clear();
    for (int j = 0; j < n_; ++j) {
      problem.metric[j][j] += 1;
      problem.inverse_pivots[j] = axes_.inverse_pivots[j] > 0 ? problem.metric[j][j] : 0;
    }
    if constexpr (kFitsIn<Cell> == 1) sample_.transform(T_);
  }

  // From `b_`, which gets the result.
  FitStatus descend(bool is_whitened, bool free) {
    Cell* const u = newton_.equations.u;
    if (is_whitened) {
      // The intercept is large beside the slopes' part, so its axis is kept apart.
      const Cell level = std::exchange(b_[0], Cell{});
      axes_.A.combine(b_, n_, work_);
      transposed_.combine(work_, n_, u);
      u[0] += as_cell<Cell>(root(in_lanes(axes_.A[0][0]))) * level;
    } else {
      for (int j = 0; j < n_; ++j) u[j] = axes_.A[j][j] > 0 ? b_[j] : 0;
    }
    const FitStatus status =
        newton_.run(job_.loss, sample_.total, typical(), sample_.some_target, free);
    if (is_whitened) {
      T_.combine(u, n_, b_);
    } else {
      std::copy_n(u, n_, b_);
    }
    return status;
  }

  void record(const Group& group, FitStatus status) const {
    for (int f = 0; f < group.count; ++f) {
      axes_.describe(f, group.fit(f), sample_.total, sample_.one_row);
    }
    axes_.shorten(b_);
    for (int f = 0; f < group.count; ++f) {
      const Solution fit = group.fit(f);
      for (int j = 0; j < n_; ++j) fit.searched_b[j] = fit.b[j] = of_fit(b_[j], f);
      const bool is_finite = std::isfinite(dot(fit.b, fit.b, n_));
      fit.searched_rows = fit.rows = is_finite ? sample_.end - sample_.first : 0;
      fit.status = double(status);
    }
  }

  const ConvexJob& job_;
  const int n_;
  Sample& sample_;
  Axes<Cell> axes_;
  Newton<Cell> newton_;
  Square<Cell> T_;  // Lower triangular. The axes that the rows leave empty are zero.
  Square<Cell> transposed_;
  Cell *b_, *work_;
};

}  // namespace jwerm::JWERM_ISA
