// A CUDA thread's sweep for plain least squares on a narrow design: the factor is in registers, and
// the forecasts leave in runs that a warp stores together. Anything unusual takes the general code.
#pragma once

#include "sweep/sweep.h"

namespace jwerm::JWERM_ISA {

constexpr int kWarp = 32;

// Forecasts on their way to adjacent places.
struct Run {
  double* to;
  Index count;
  double values[kWarp + 1];  // An odd size spreads a warp's runs over the banks of shared memory.
};

JWERM_HOT void store_runs(const Run* runs, int thread) {
  for (const Run* run = runs; run < runs + kWarp; ++run) {
    if (thread < run->count) run->to[thread] = run->values[thread];
  }
}

class Runner {
 public:
  static constexpr int kMostPivots = 10;

  static bool suits(const SweepJob& job) {
    const int n = job.features + job.intercept;
    return job.forgetting == Forgetting::kDecay && job.solver == Solver::kLeastSquares && n > 0 &&
           n <= kMostPivots && !job.leverage && !job.coefficients && !job.factors;
  }

  // `fit` counts the schemes of one series after another. With no memory it only measures.
  JWERM_FN Runner(const SweepJob& job, Index fit, Arena& arena)
      : series_(fit / job.schemes),
        s_(job, {fit % job.schemes, 1, &series_}, arena),
        state_(fit * s_.size),
        summary_(arena.take(s_.size)),
        done_(!summary_ || series_ >= job.series) {
    if (done_) return;
    s_.source.open();
    s_.end = s_.source.lead.queries;
    rate_ = s_.source.setting(&Scheme::memory);
    for (int i = 0; i < s_.size; ++i) summary_[i] = read_state(job.state_in, &state_, i);
  }

  // Fills the run, and returns whether there is more to do. The job's flags must have been cleared.
  JWERM_FN bool advance(Run& run) {
    const SweepJob& job = s_.job;
    const Source& source = s_.source;
    run.count = 0;
    if (done_) return false;
    run.to = job.predictions + source.scheme(0) * job.capacity + source.lead.query + s_.q;
    while (run.count < kWarp && !done_) {
      if (take_ordinary(run)) continue;
      if (s_.q < s_.end && source.known[s_.q] == row_) {
        s_.q = s_.writer.answer(s_.summariser.solve(summary_, s_.q), s_.q, s_.q + 1);
        run.values[run.count] = run.to[run.count];
        ++run.count;
      } else if (row_ < source.lead.rows) {
        const V gap = source.gap(row_), weight = source.load(row_++, s_.x);
        s_.summariser.add(summary_, summary_, s_.x, weight, {gap, decay_over(gap)});
      } else {
        for (int i = 0; i < s_.size; ++i) write_state(job.state_out, &state_, i, summary_[i]);
        done_ = true;
      }
    }
    return !done_;
  }

 private:
  JWERM_HOT V decay_over(V gap) const { return gap == 0 ? splat(1) : exponential(-rate_ * gap); }

  // Takes the ordinary rows and queries that come next, and returns whether there were any.
  JWERM_HOT bool take_ordinary(Run& run) {
    const Index row = row_, q = s_.q;
    // Short stretches let a warp's threads meet again soon after one of them has left the path.
    Index end = least(row + kWarp, s_.source.lead.rows);
    const auto attempt = [&](auto n) { return in_registers<decltype(n)::value>(run, end); };
    while (!with_constant<kMostPivots>(s_.job.features + s_.job.intercept, attempt)) {
    }
    return row_ > row || s_.q > q;
  }

  // Goes as far as row `end`. A row that proves unusual has spoilt the registers by then: nothing
  // is kept, `end` becomes that row, and the result is false.
  template <int N>
  JWERM_COLD bool in_registers(Run& run, Index& end) {
    constexpr int kSize = 3 + 2 * N + N * (N + 1) / 2;
    const SweepJob& job = s_.job;
    const Span span = s_.source.lead;
    V cells[kSize], x[N + 1];
    JWERM_UNROLL
    for (int i = 0; i < kSize; ++i) cells[i] = summary_[i];
    const Factor f{cells, N, N};
    const auto load = [&](const double* features) JWERM_INLINE {
      JWERM_UNROLL
      for (int k = 0; k < N; ++k)
        x[k] = splat(k == 0 && job.intercept ? 1 : features[k - job.intercept]);
    };
    Index row = row_, q = span.query + s_.q, count = run.count;
    double gap = 0;
    V decay = splat(1), growth = decay;
    const auto asked = [&] { return q < span.query + span.queries && job.known[q] == row; };
    for (;; ++row) {
      for (; count < kWarp && asked() && is_whole<N>(f) && !(job.marks && job.marks[q] >= 0); ++q) {
        load(job.query(q));
        run.values[count++] = lane(as_output(forecast<N>(f, x)), 0);
      }
      if (row == end || asked()) break;
      const Index at = span.row + row;
      if (const double own = job.gaps ? job.gaps[at] : 1; own != gap) {
        gap = own, decay = decay_over(splat(gap)), growth = 1 / decay;
      }
      load(job.row(at));
      x[N] = splat(job.target(at));
      if (!add<N>(f, x, splat(job.weights[at]), decay, growth)) return end = row, false;
    }
    JWERM_UNROLL
    for (int i = 0; i < kSize; ++i) summary_[i] = cells[i];
    row_ = row, s_.q = q - span.query, run.count = count;
    return true;
  }

  template <int N>
  JWERM_HOT static bool is_whole(Factor f) {
    bool whole = f.total() > 0;
    JWERM_UNROLL
    for (int j = 0; j < N; ++j) whole &= f.inverse()[j] < kInfinity;
    return whole;
  }

  // Bit for bit as `eliminate`.
  template <int N>
  JWERM_HOT static V forecast(Factor f, V* x) {
    x[N] = V{};
    JWERM_UNROLL
    for (int j = 0; j < N; ++j) {
      JWERM_UNROLL
      for (int k = j + 1; k <= N; ++k) x[k] = mul_add(-x[j], f.row(j)[k], x[k]);
    }
    return 0 - x[N];
  }

  // The usual case of `add_row`. Returns whether it was one.
  template <int N>
  JWERM_HOT static bool add(Factor f, V* x, V weight, V decay, V growth) {
    f.total() = mul_add(decay, f.total(), weight);
    f.heaviest() = larger(decay * f.heaviest(), weight);
    JWERM_UNROLL
    for (int k = 0; k < N; ++k) {
      f.squares()[k] = mul_add(decay, f.squares()[k], weight > 0 ? weight * x[k] * x[k] : V{});
      f.inverse()[k] *= growth;
    }
    if (!(weight > 0)) return true;
    V t = 1 / weight;
    const V caution = caution_for(f.total(), t);
    bool usual = true;
    JWERM_UNROLL
    for (int j = 0; j < N; ++j) {
      const V z = x[j], pull = z * f.inverse()[j], next = mul_add(pull, z, t), share = 1 / next;
      const V keep = t * share, gain = pull * share;
      usual &= mul_add(-caution * next, f.squares()[j], z * z) > 0;
      f.inverse()[j] *= keep;
      t = next;
      JWERM_UNROLL
      for (int k = j + 1; k <= N; ++k) {
        const V r = f.row(j)[k];
        f.row(j)[k] = mul_add(keep, r, gain * x[k]);
        x[k] = mul_add(-z, r, x[k]);
      }
    }
    return usual;
  }

  Index series_;
  Sweep<LeastSquares> s_;
  Index state_;  // Its first cell in the job's states.
  V* summary_;
  bool done_;
  Index row_ = 0;
  V rate_{};
};

}  // namespace jwerm::JWERM_ISA
