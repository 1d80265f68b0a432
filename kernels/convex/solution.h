// One fit's part of the state, and its answers to queries.
#pragma once

#include "convex/losses.h"
#include "convex/square.h"

namespace jwerm::JWERM_ISA {

// `Solution` in jwerm/numerics/layouts.py. Column 0 is the intercept's, and all zero without one.
struct Solution {
  int n;
  double &known, &rows, &status, &searched_rows;
  double *centre, *b, *searched_b, *kept, *blank, *axes;

  static Index size(int n) { return 4 + n * (5 + n); }

  Solution(double* cells, int n)
      : n(n),
        known(cells[0]),
        rows(cells[1]),
        status(cells[2]),
        searched_rows(cells[3]),
        centre(cells + 4),
        b(centre + n),
        searched_b(b + n),
        kept(searched_b + n),
        blank(kept + n),
        axes(blank + n) {}

  bool is_warm() const { return rows > 0 && FitStatus(status) != FitStatus::kUnconverged; }

  void recentre(const double* to) const {
    double level = b[0];
    for (int j = 1; j < n; ++j) level += b[j] * (to[j] - centre[j]), centre[j] = to[j];
    b[0] = level;
  }

  // Gives a scheme's queries their scores, which `respond` turns into predictions. `x` is scratch.
  void answer(const ConvexJob& job, Index scheme, Index from, Index end, double* x) const {
    const bool reads_axes = job.leverage || dot(kept, kept, n) < n;
    x[0] = job.intercept;
    for (Index q = from, at = scheme * job.capacity + from; q < end; ++q, ++at) {
      const double* const query = job.queries + q * (n - 1);
      double score = rows > 0 ? job.intercept * b[0] : kNaN, leverage = 0;
      for (int j = 1; j < n; ++j) score += (x[j] = query[j - 1] - centre[j]) * b[j];
      for (int j = 0; j < n && reads_axes; ++j) {
        if (kept[j] && !job.leverage) continue;
        const double along = dot(axes + j * n, x, n);
        leverage += kept[j] ? along * along : fabs(along) > 1 ? kInfinity : 0;
      }
      job.predictions[at] = score;
      job.shrunk[at] = score == score && leverage == kInfinity;
      job.status[at] = std::int8_t(status);
      if (job.leverage) job.leverage[at] = score == score ? leverage : kNaN;
      if (job.coefficients) write_coefficients(job, job.coefficients + at * n);
      if (job.marks && job.marks[q] >= 0) {
        write_coefficients(job, job.marked + (job.marks[q] * job.schemes + scheme) * n);
      }
    }
  }

 private:
  void write_coefficients(const ConvexJob& job, double* out) const {
    for (int j = 0; j < n; ++j) {
      const bool is_known = rows > 0 && !(blank[j] && job.blanks);
      out[j] = !is_known ? kNaN : j ? b[j] : b[0] - dot(b, centre, n);
    }
  }
};

inline void respond(LossShape shape, double* scores, Index count) {
  for (; count > 0; scores += kLanes, count -= kLanes) {
    const V predictions = response(shape, padded(scores, count, 0));
    for (int l = 0; l < least(kLanes, count); ++l) scores[l] = lane(predictions, l);
  }
}

}  // namespace jwerm::JWERM_ISA
