// The last factor of one series' intervals. jwerm/numerics/correction.py is the reference.
#pragma once

#include <algorithm>
#include <cmath>

#include "common/job.h"

namespace jwerm {

struct CorrectionJob {
  Span span;
  Index levels;
  const double* misses;  // (levels)
  const Index* learnt;   // (outcomes)
  const double* errors;  // (outcomes)
  const double* steps;   // (outcomes)
  const Index* asked;    // (queries)
  const Index* known;    // (queries)
  double* widths;        // (rows, levels)
  double* correction;    // (levels)
  double* pending;       // (levels)
};

// `factors` is scratch memory for each level.
inline void correct(const CorrectionJob& job, double* factors) {
  constexpr Index kBatch = 64;
  constexpr double kLowest = -1, kHighest = 3;
  const Span span = job.span;
  for (Index l = 0; l < job.levels; ++l) factors[l] = std::exp(job.correction[l]);
  for (Index i = 0, q = span.query;; ++i) {
    for (; q < span.query + span.queries && job.known[q] == i; ++q) {
      double* const own = job.widths + job.asked[q] * job.levels;
      for (Index l = 0; l < job.levels; ++l) own[l] *= factors[l];
      for (Index l = 1; l < job.levels; ++l) own[l] = std::max(own[l], own[l - 1]);
    }
    if (i == span.rows) return;
    const Index at = span.row + i;
    const double* issued = job.widths + job.learnt[at] * job.levels;
    for (Index l = 0; l < job.levels; ++l) {
      job.pending[l] += job.steps[at] * ((job.errors[at] > issued[l]) - job.misses[l]);
      if ((span.first_row + i + 1) % kBatch) continue;
      job.correction[l] = std::clamp(job.correction[l] + job.pending[l], kLowest, kHighest);
      factors[l] = std::exp(job.correction[l]);
      job.pending[l] = 0;
    }
  }
}

}  // namespace jwerm
