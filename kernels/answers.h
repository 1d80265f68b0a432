// From a factor to the job's outputs: forecasts, leverage and coefficients.
#pragma once

#include <cstring>

#include "rank.h"

namespace jwerm::JWERM_LEVEL {

class Answers {
 public:
  JWERM_FN Answers(const SweepJob& job, Task task, Arena& arena)
      : job_(job),
        task_(task),
        n_(job.features + job.intercept),
        shrunk_{arena.take(Factor::size(n_)), n_},
        x_(arena.take(n_ + 1)),
        b_(arena.take(n_)),
        work_(arena.take(n_)) {}

  JWERM_FN void clear_flags(Index low, Index high) const {
    for (int l = 0; l < task_.count; ++l) {
      memset(job_.shrunk + (task_.first + l) * job_.capacity + low, 0, high - low);
    }
  }

  // Answers the queries from q that share its origin, and returns the one after them.
  JWERM_FN Index answer(Factor f, Index q, Index end) {
    const Mask fitted = f.total() > 0;
    const bool full_rank = f.full_rank();
    bool have_shrunk = false;
    if (job_.coefficients) solve_coefficients(f, full_rank);
    for (const Index origin = job_.known[q]; q < end && job_.known[q] == origin; ++q) {
      V forecast = eliminate(f, load(q, x_));
      Mask outside{};
      if (job_.leverage || !full_rank) {
        const V leverage = leverage_of(f, x_, work_);
        const Mask real = fitted && forecast == forecast;
        outside = real && leverage == kInfinity;
        store_leverage(q, pick(real, leverage, splat(kNaN)));
      }
      if (any(outside)) {
        if (!have_shrunk) shrink(shrunk_, f, job_.intercept, x_);
        have_shrunk = true;
        forecast = pick(outside, eliminate(shrunk_, load(q, x_)), forecast);
      }
      store_forecast(q, pick(fitted, forecast, splat(kNaN)), outside);
      if (job_.coefficients) store_coefficients(q, fitted);
    }
    return q;
  }

  JWERM_HOT void store_forecast(Index q, V forecast, Mask outside) const {
    store(job_.predictions, q, forecast);
    if (any(outside)) store(job_.shrunk, q, pick(outside, splat(1), V{}));
  }

  JWERM_HOT void store_leverage(Index q, V leverage) const {
    if (job_.leverage) store(job_.leverage, q, leverage);
  }

  JWERM_HOT V* load(Index q, V* to) const {
    return broadcast(to, job_.queries + q * job_.features, job_.features, job_.intercept);
  }

 private:
  template <class T>
  JWERM_HOT void store(T* to, Index q, V value, Index width = 1) const {
    const Index stride = job_.capacity * width;
    to += task_.first * stride + q * width;
    JWERM_UNROLL
    for (int l = 0; l < kLanes; ++l) {
      if (l < task_.count) to[l * stride] = T(lane(value, l));
    }
  }

  JWERM_FN void solve_coefficients(Factor f, bool full_rank) {
    back_substitute(f, n_, b_);
    if (!full_rank) blank_unidentified(f, job_.intercept, b_, x_, work_);
  }

  JWERM_FN void store_coefficients(Index q, Mask fitted) const {
    for (int k = 0; k <= job_.features; ++k) {
      const int j = k - 1 + job_.intercept;
      const V value = j < 0 ? V{} : b_[j];
      store(job_.coefficients + k, q, pick(fitted, value, splat(kNaN)), job_.features + 1);
    }
  }

  const SweepJob& job_;
  Task task_;
  int n_;
  Factor shrunk_;
  V* x_;
  V* b_;
  V* work_;
};

}  // namespace jwerm::JWERM_LEVEL
