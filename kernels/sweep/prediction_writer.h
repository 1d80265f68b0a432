// From a factor to the job's outputs: forecasts, leverage, coefficients and the factor itself.
#pragma once

#include "linalg/rank.h"
#include "sweep/source.h"

namespace jwerm::JWERM_ISA {

class PredictionWriter {
 public:
  JWERM_FN PredictionWriter(const Source& source, Arena& arena)
      : source_(source),
        job_(source.job),
        n_(job_.features + job_.intercept),
        targets_(source.task.targets),
        shrunk_{nullptr, n_, n_ + targets_ - 1},
        x_(arena.take(n_ + targets_)),
        far_(arena.take(n_ + targets_)),
        b_(arena.take(n_ * targets_)),
        work_(arena.take(n_)) {
    shrunk_.cells = arena.take(shrunk_.size());
  }

  // Whether the outputs need a whole factor for every origin.
  JWERM_HOT bool need_factors() const { return job_.coefficients || job_.factors; }

  // Call this when the lanes get other queries.
  JWERM_HOT void restart() { next_mark_ = -1; }

  // Queries must be asked about in order.
  JWERM_HOT bool is_marked(Index q) { return job_.marks && unmarked(q) == 0; }

  // How many queries from q on are not marked.
  JWERM_HOT Index unmarked(Index q) {
    if (next_mark_ < q) next_mark_ = job_.marks ? source_.next_mark(q) : source_.lead.queries;
    return next_mark_ - q;
  }

  // Stores the coefficients behind a marked query. No forecast depends on whether it is marked.
  JWERM_COLD void record(Factor f, Index q) {
    solve_coefficients(f, f.full_rank());
    const int width = job_.features + 1;
    for (int k = 0; k < targets_; ++k) {
      double* to[kLanes];
      for (int l = 0; l < kLanes; ++l) {
        const Index mark = source_.mark(l, k, q);
        to[l] =
            mark < 0 ? nullptr : job_.marked + (mark * job_.schemes + source_.scheme(l)) * width;
      }
      for (int j = 0; j < width; ++j) {
        const V value = coefficient(k, j, f.total() > 0);
        for (int l = 0; l < kLanes; ++l) {
          if (to[l]) to[l][j] = lane(value, l);
        }
      }
    }
  }

  // Answers the queries from q that share its origin, and returns the one after them.
  JWERM_FN Index answer(Factor f, Index q, Index end) {
    const Mask fitted = f.total() > 0;
    const bool full_rank = f.full_rank();
    bool have_shrunk = false;
    if (job_.coefficients) solve_coefficients(f, full_rank);
    for (const Index origin = source_.known[q]; q < end && source_.known[q] == origin; ++q) {
      if (is_marked(q)) record(f, q);
      const V first = eliminate(f, source_.load_query(q, x_));
      Mask outside{};
      V leverage{};
      if (job_.leverage || !full_rank) {
        const Mask real = fitted && first == first;
        leverage = pick(real, leverage_of(f, x_, work_), splat(kNaN));
        outside = leverage == kInfinity;
      }
      if (any(outside)) {
        if (!have_shrunk) shrink(shrunk_, f, job_.intercept, far_);
        have_shrunk = true;
        eliminate(shrunk_, source_.load_query(q, far_));
      }
      for (int k = 0; k < targets_; ++k) {
        V forecast = k ? forecast_of(f, x_, k) : first;
        if (any(outside)) {
          forecast = pick(outside, forecast_of(shrunk_, far_, k), forecast);
          source_.store(job_.shrunk, q, k, pick(outside, splat(1), V{}));
        }
        source_.store(job_.predictions, q, k, pick(fitted, forecast, splat(kNaN)));
        if (job_.leverage) source_.store(job_.leverage, q, k, leverage);
        if (job_.coefficients) store_coefficients(q, k, fitted);
        if (job_.factors) store_factor(f, q, k);
      }
    }
    return q;
  }

 private:
  JWERM_FN void solve_coefficients(Factor f, bool full_rank) {
    for (int k = 0; k < targets_; ++k) back_substitute(f, n_ + k, b_ + k * n_);
    if (full_rank) return;
    fill(far_, n_, V{});
    blank_unidentified(f, job_.intercept, far_, x_, work_);
    for (int i = 0; i < targets_ * n_; ++i) b_[i] += far_[i % n_];
  }

  // The intercept is the first, whether or not it is fitted.
  JWERM_HOT V coefficient(int target, int k, Mask fitted) const {
    const int j = k - 1 + job_.intercept;
    return pick(fitted, j < 0 ? V{} : b_[target * n_ + j], splat(kNaN));
  }

  JWERM_FN void store_coefficients(Index q, int target, Mask fitted) const {
    for (int k = 0; k <= job_.features; ++k) {
      source_.store(job_.coefficients + k, q, target, coefficient(target, k, fitted),
                    job_.features + 1);
    }
  }

  JWERM_FN void store_factor(Factor f, Index q, int target) const {
    const int size = Factor{nullptr, n_, n_}.size();
    if (targets_ == 1) return source_.store_cells(job_.factors, q, f.cells, size);
    f.for_target(target,
                 [&](int i, V cell) { source_.store(job_.factors + i, q, target, cell, size); });
  }

  const Source& source_;
  const SweepJob& job_;
  int n_, targets_;
  Factor shrunk_;
  V* x_;
  V* far_;  // A query's coordinates in the shrunk factor.
  V* b_;
  V* work_;
  Index next_mark_ = -1;
};

}  // namespace jwerm::JWERM_ISA
