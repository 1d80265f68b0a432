// What the sweeps over time have in common: a learner, its answers, and the rows of the job.
#pragma once

#include "answers.h"
#include "learners.h"

namespace jwerm::JWERM_LEVEL {

template <class Learner>
struct Sweep {
  const SweepJob& job;
  Lanes lanes;
  Learner learner;
  Answers answers;
  int size;  // Cells in a summary.
  V* x;
  Index q = 0, end = 0;  // The queries still to be answered.

  // Construction reads no array, so that the host can size a device's scratch memory.
  JWERM_FN Sweep(const SweepJob& job, Task task, Arena& arena)
      : job(job),
        lanes{job, task},
        learner(job, arena),
        answers(job, task, arena),
        size(learner.size()),
        x(arena.take(job.features + 2)) {}

  JWERM_FN void start() {
    learner.configure(lanes);
    q = job.counts->queries * lanes.task.piece / lanes.task.pieces;
    end = job.counts->queries * (lanes.task.piece + 1) / lanes.task.pieces;
    answers.clear_flags(q, end);
  }

  JWERM_HOT V weight(Index row) const { return splat(job.weights[row]); }

  JWERM_HOT V* load(Index row, V* to, int stride = 1) const {
    const int m = job.features + 1;
    return broadcast(to, job.rows + row * m, m, job.intercept, stride);
  }

  // Adds the row in x with no decay, and returns whichever summary now holds the result.
  JWERM_FN V* add(V* to, V* from, V weight) {
    if (!any(weight != 0)) return from;
    learner.add(to, from, x, weight, splat(1));
    return to;
  }

  // Answers the next query, and any more from the same origin.
  JWERM_HOT void answer(V* summary) { q = answers.answer(learner.solve(summary, q), q, end); }
};

// Exponential, expanding and Brown weights: one summary, carried from call to call.
template <class Learner>
JWERM_FN void sweep_decay(Sweep<Learner>& s, V* summary) {
  const SweepJob& job = s.job;
  for (int i = 0; i < s.size; ++i) {
    summary[i] = by_lane([&](int l) { return job.state_in[s.lanes.scheme(l) * s.size + i]; });
  }
  const V decay = s.lanes.setting(&Scheme::memory);
  const Index rows = job.counts->rows;
  for (Index row = 0;; ++row) {
    const bool asked = s.q < s.end && job.known[s.q] == row;
    const bool weighted = row < rows && job.weights[row] > 0;
    if constexpr (Learner::kIsFactor) {
      // Adding a row eliminates it, which gives its forecast for nothing.
      const Factor factor = s.learner.solve(summary, s.q);
      if (asked && weighted && job.counts->query_is_next_row && !job.leverage &&
          !job.coefficients && factor.full_rank() && all(factor.total() > 0)) {
        const V forecast = s.learner.add(summary, summary, s.load(row, s.x), s.weight(row), decay);
        s.answers.store_forecast(s.q++, forecast, Mask{});
        continue;
      }
    }
    if (asked) s.answer(summary);
    if (row == rows) break;
    if (weighted) {
      s.learner.add(summary, summary, s.load(row, s.x), s.weight(row), decay);
    } else {
      s.learner.pass(summary, s.x, decay);
    }
  }
  for (int l = 0; l < s.lanes.task.count; ++l) {
    double* state = job.state_out + s.lanes.scheme(l) * s.size;
    for (int i = 0; i < s.size; ++i) state[i] = lane(summary[i], l);
  }
}

// Any age profile: refitted from the rows at every origin.
template <class Learner>
JWERM_FN void sweep_profile(Sweep<Learner>& s, V* summary) {
  const SweepJob& job = s.job;
  while (s.q < s.end) {
    const Index origin = job.known[s.q];
    s.learner.clear(summary);
    for (Index age = 0; age < least(origin, job.ages); ++age) {
      const V share =
          by_lane([&](int l) { return job.profiles[s.lanes.scheme(l) * job.ages + age]; });
      s.load(origin - 1 - age, s.x);
      s.add(summary, summary, share * s.weight(origin - 1 - age));
    }
    s.answer(summary);
  }
}

}  // namespace jwerm::JWERM_LEVEL
