// One fit's penalty, and the axes on which that and the rows' products sum to the identity.
#pragma once

#include <algorithm>

#include "convex/square.h"

namespace jwerm::JWERM_ISA {

constexpr double kRank = 1e-12, kSpan = 1e-5;

// `Solution` in jwerm/numerics/layouts.py. Column 0 is the intercept's, and all zero without one.
struct Solution {
  double &known, &rows, &status, &searched_rows;
  double *centre, *b, *searched_b, *kept, *blank, *axes;

  static Index size(int n) { return 4 + n * (5 + n); }

  Solution(double* cells, int n)
      : known(cells[0]),
        rows(cells[1]),
        status(cells[2]),
        searched_rows(cells[3]),
        centre(cells + 4),
        b(centre + n),
        searched_b(b + n),
        kept(searched_b + n),
        blank(kept + n),
        axes(blank + n) {}
};

// What frees a penalty from the target's units, times two for its derivative.
inline double penalty_factor(const LossForm& loss, double spread) {
  if (loss.shape != LossShape::kClipped) return loss.shape == LossShape::kPoisson ? 2 * spread : 2;
  return 2 * (loss.width > 0 ? fmin(1, loss.high / spread) : 1 / spread);
}

class Axes {
 public:
  Square P;  // The penalty is b'Pb - 2 pull'b.
  double* pull;
  Square A;  // The products with the penalty.
  Square T;  // Lower triangular. The axes that the rows leave empty are zero.
  double* kept;
  double weakest = 0;  // The least pivot that was kept, in standardised units.

  Axes(int n, Arena& arena)
      : P(n, arena),
        pull(reals(arena, n)),
        A(n, arena),
        T(n, arena),
        kept(reals(arena, n)),
        n_(n),
        factor_(n, arena),
        inverse_(n, arena),
        work_(reals(arena, n)) {}

  void penalise(const ConvexJob& job, Index q, double anchor, double ridge) {
    const double* S = job.long_run + q * (n_ * (n_ + 1) / 2);
    for (int j = 1; j < n_; ++j) {
      work_[j] = (anchor + ridge) * *S;  // The ridge is no part of the pull.
      for (int k = j; k < n_; ++k) P[j][k] = P[k][j] = anchor * *S++;
      ++S;
    }
    fill(as_vectors(pull), vectors_for(n_), V{});
    if (anchor > 0) P.combine(job.anchors + q * n_, n_, pull);
    for (int j = 1; j < n_; ++j) P[j][j] = work_[j];
  }

  void whiten(const Square& products) {
    A.assign_sum(products, P);
    factor_.assign(A);
    inverse_.clear();
    for (int j = 0; j < n_; ++j) inverse_[j][j] = 1;
    weakest = 1;
    const auto pivot = [&](int j, double value) {
      const double* axis = inverse_[j];
      double length = 0;  // In standardised units. Rounding in the pivot grows with it.
      for (int k = 0; k <= j; ++k) length += axis[k] * axis[k] * A[k][k];
      if (!(kept[j] = value > kRank * length)) return 0.0;
      weakest = std::min(weakest, value / length);
      return value;
    };
    factor_.decompose(work_, pivot, [inverse = inverse_](int k, int j, double multiple) {
      inverse.subtract(j, multiple, inverse[k]);
    });
    T.assign(inverse_);
    for (int j = 0; j < n_; ++j) scale(T[j], n_, sqrt(work_[j]));
  }

  // Gives a fit these axes. Each empty one is filled in, at the length beyond which a row is new.
  void describe(const Solution& fit, double total, double one_row) const {
    const double size = sqrt(one_row);
    for (int j = 0; j < n_; ++j) {
      fit.kept[j] = kept[j], fit.blank[j] = 0;
      double* axis = fit.axes + j * n_;
      for (int k = 0; k < n_; ++k) axis[k] = T[j][k] * size;
      if (kept[j]) continue;
      const double squares = A[j][j], *null = inverse_[j];
      double shift = 0, shifts = 0;
      for (int k = 1; k <= j; ++k) {
        axis[k] = null[k] / (kSpan * sqrt(squares / total) + 1e-150);
        if (k < j && null[k] * null[k] * A[k][k] <= kSpan * kSpan * squares) continue;
        fit.blank[k] = 1;
        shift += null[k] * fit.centre[k], shifts += fabs(null[k] * fit.centre[k]);
      }
      if (fabs(shift) > kSpan * shifts) fit.blank[0] = 1;
    }
  }

  // Of all the coefficients that give the rows the same scores, takes the shortest in standardised
  // units. This uses up the empty axes.
  void shorten(double* b) const {
    const auto inner = [&](const double* x, const double* y) {
      double sum = 0;
      for (int k = 0; k < n_; ++k) sum += x[k] * y[k] * A[k][k];
      return sum;
    };
    const auto remove = [&](double* from, const double* part) {
      const double length = inner(part, part), share = length > 0 ? inner(from, part) / length : 0;
      for (int k = 0; k < n_; ++k) from[k] -= share * part[k];
    };
    for (int j = 0; j < n_; ++j) {
      if (kept[j]) continue;
      for (int i = 0; i < j; ++i) {
        if (!kept[i]) remove(inverse_[j], inverse_[i]);
      }
      remove(b, inverse_[j]);
    }
  }

 private:
  int n_;
  Square factor_, inverse_;  // Of A = LDL', DL' and the inverse of L.
  double* work_;
};

}  // namespace jwerm::JWERM_ISA
