// Keeps a fit to full history fresh between searches, by one Newton step from the last of them.
// `_stepped` in jwerm/numerics/convex.py is the reference.
#pragma once

#include "convex/axes.h"
#include "convex/newton.h"
#include "convex/sample.h"

namespace jwerm::JWERM_ISA {

constexpr double kSearchGrowth = 16;
constexpr Index kCheckedRows = 32;

// Every step starts from the same point, so the old rows' derivatives are summed only once.
class Stepper {
 public:
  Stepper(const ConvexJob& job, Sample& sample, Arena& arena)
      : job_(job),
        n_(job.features + 1),
        sample_(sample),
        axes_(n_, arena),
        old_(n_, arena),
        all_(n_, arena),
        H_(n_, arena),
        gradient_(zeros<double>(arena, n_)),
        step_(zeros<double>(arena, n_)),
        work_(zeros<double>(arena, n_)) {}

  // Returns whether the step was short enough to trust. If not, the fit must be searched for.
  bool step(const Solution& fit, const ConvexScheme& scheme, const Span& span, Index q) {
    const Index first = span.row + job_.oldest[q], end = sample_.end_of(span, q);
    const double rows = end - first, news = span.first_row + job_.known[q] - fit.known;
    const bool is_trusted =
        FitStatus(fit.status) == FitStatus::kOk && fit.rows > 0 &&
        (rows - fit.searched_rows) * kSearchGrowth < fit.searched_rows &&
        find_step(fit, scheme, first, end, q) &&
        reach(fit, most(first, end - Index(news) - kCheckedRows), end) <= scheme.longest_step;
    if (!is_trusted) return summed_ = 0, false;
    for (int j = 0; j < n_; ++j) fit.b[j] = fit.searched_b[j] + step_[j];
    fit.rows = rows;
    return true;
  }

 private:
  // Fails if the rank has changed.
  bool find_step(const Solution& fit, const ConvexScheme& scheme, Index first, Index end, Index q) {
    if (!summed_) old_.clear();
    const Index whole = (end - first) / kLanes * kLanes;
    add(fit, first + std::exchange(summed_, whole), first + whole, old_);
    all_.assign(old_);
    add(fit, first + whole, end, all_);
    all_.fold_products(H_);

    const double factor = penalty_factor(job_.loss, sample_.spread_at(q));
    axes_.find(job_, q, factor * scheme.anchor, factor * scheme.ridge, H_);
    axes_.P.combine(fit.searched_b, n_, gradient_);
    for (int j = 0; j < n_; ++j) gradient_[j] += sum_lanes(all_.plain(j)) - axes_.pull[j];
    int rank = 0;
    for (int j = 0; j < n_; ++j) {
      work_[j] = -dot(axes_.inverse[j], gradient_, j + 1) * axes_.inverse_pivots[j];
      rank += axes_.inverse_pivots[j] > 0;
    }
    axes_.inverse.combine(work_, n_, step_);
    axes_.shorten(step_);
    return rank == dot(fit.kept, fit.kept, n_);
  }

  void add(const Solution& fit, Index first, Index end, const Sums& sums) {
    const bool is_clipped = job_.loss.shape == LossShape::kClipped;
    for (; first < end; first += kChunk * kLanes) {
      sample_.take(first, least(first + kChunk * kLanes, end), fit.centre);
      const Slices<double> rows = sample_.columns;
      V scores[kChunk];
      rows.combine(fit.searched_b, n_, 0, rows.size(),
                   [&](Index i, V sum) { scores[i] = is_clipped ? sum - rows.target(i) : sum; });
      add_derivatives(rows, job_.loss, 0, 0, rows.size(), scores, sums);
    }
  }

  // How far the step moves the scores of some rows.
  double reach(const Solution& fit, Index first, Index end) {
    sample_.take(first, end, fit.centre);
    const Slices<double> rows = sample_.columns;
    V longest{};
    rows.combine(step_, n_, 0, rows.size(), [&](Index i, V move) {
      longest = larger(longest, pick(rows.weight(i) > 0, magnitude(move), V{}));
    });
    return std::isfinite(dot(step_, step_, n_)) ? -lowest_lane(-longest) : kInfinity;
  }

  const ConvexJob& job_;
  const int n_;
  Sample& sample_;
  Axes<double> axes_;
  Sums old_, all_;
  Index summed_ = 0;  // The rows in `old_`, which are whole panels.
  Square<double> H_;
  double *gradient_, *step_, *work_;
};

}  // namespace jwerm::JWERM_ISA
