// A fit's penalty, and the axes on which that and the rows' products sum to the identity.
#pragma once

#include "convex/solution.h"

namespace jwerm::JWERM_ISA {

constexpr double kRank = 1e-12, kSpan = 1e-5;

// What frees a penalty from the target's units, times two for its derivative.
inline double penalty_factor(const LossForm& loss, double spread) {
  if (loss.shape != LossShape::kClipped) return loss.shape == LossShape::kPoisson ? 2 * spread : 2;
  return 2 * (loss.width > 0 ? fmin(1, loss.high / spread) : 1 / spread);
}

template <class Cell>
class Axes {
 public:
  Square<Cell> P;  // The penalty is b'Pb - 2 pull'b.
  Cell* pull;
  Square<Cell> A;        // The products with the penalty, which is LDL'.
  Square<Cell> inverse;  // Of L. Its rows are the axes, at any length.
  Cell* inverse_pivots;  // Of D. Zero for an axis that the rows leave empty.
  V weakest{};           // The least pivot of any other, in standardised units.

  Axes(int n, Arena& arena)
      : P(n, arena),
        pull(zeros<Cell>(arena, n)),
        A(n, arena),
        inverse(n, arena),
        inverse_pivots(zeros<Cell>(arena, n)),
        n_(n),
        factor_(n, arena) {}

  // Takes the penalty at a query.
  void find(const ConvexJob& job, Index q, Cell anchor, Cell ridge,
            const Square<double>& products) {
    const int n = n_;
    const Square<Cell> P = this->P, A = this->A, inverse = this->inverse, factor = factor_;
    const double *S = job.long_run + q * (n * (n + 1) / 2), *const anchors = job.anchors + q * n;
    std::fill_n(pull, n, Cell{});
    for (int j = 1; j < n; ++j, ++S) {
      P[j][j] = (anchor + ridge) * *S;  // The ridge is no part of the pull.
      for (int k = j; k < n; ++k, ++S) {
        if (k > j) P[j][k] = P[k][j] = anchor * *S;
        if (job.anchors) pull[k] += anchor * (*S * anchors[j]);
        if (job.anchors && k > j) pull[j] += anchor * (*S * anchors[k]);
      }
    }
    for (int j = 0; j < n; ++j) {
      for (int k = 0; k < n; ++k) factor[j][k] = A[j][k] = P[j][k] + products[j][k];
    }
    inverse.clear();
    for (int j = 0; j < n; ++j) inverse[j][j] += 1;
    weakest = splat(1);
    const auto pivot = [&](int j, Cell value) {
      Cell length{};  // In standardised units. Rounding in the pivot grows with it.
      for (int k = 0; k <= j; ++k) length += inverse[j][k] * inverse[j][k] * A[k][k];
      const auto is_kept = value > kRank * length;
      weakest = smaller(in_lanes(is_kept ? value / length : 1), weakest);
      return is_kept ? value : 0;
    };
    factor.decompose(inverse_pivots, pivot, [&](int k, int j, Cell multiple) {
      inverse.subtract(j, multiple, inverse[k], 0, j + 1);
    });
  }

  // Gives a fit its axes. An empty one has the length at which a row lies outside the span.
  void describe(int f, const Solution& fit, double total, double one_row) const {
    const auto own = [=](const Cell& cell) {
      return reinterpret_cast<const double*>(&cell)[f * kLanesOfFit<Cell>];
    };
    const int n = n_;
    for (int j = 0; j < n; ++j) {
      const Cell* const along = inverse[j];
      const double size = sqrt(one_row * own(inverse_pivots[j])), squares = own(A[j][j]);
      double* const axis = fit.axes + j * n;
      for (int k = 0; k < n; ++k) axis[k] = own(along[k]) * size;
      fit.blank[j] = 0;
      if ((fit.kept[j] = own(inverse_pivots[j]) > 0)) continue;
      double shift = 0, shifts = 0;
      for (int k = 1; k <= j; ++k) {
        const double part = own(along[k]);
        axis[k] = part / (kSpan * sqrt(squares / total) + 1e-150);
        if (k < j && part * part * own(A[k][k]) <= kSpan * kSpan * squares) continue;
        fit.blank[k] = 1;
        shift += part * fit.centre[k], shifts += fabs(part * fit.centre[k]);
      }
      if (fabs(shift) > kSpan * shifts) fit.blank[0] = 1;
    }
  }

  // Of all the coefficients that give the rows the same scores, takes the shortest in standardised
  // units. This uses up the empty axes.
  void shorten(Cell* b) const {
    const auto inner = [&](const Cell* x, const Cell* y) {
      Cell sum{};
      for (int k = 0; k < n_; ++k) sum += x[k] * y[k] * A[k][k];
      return sum;
    };
    const auto remove_if_empty = [&](int j, Cell* from) {
      if (all(in_lanes(inverse_pivots[j]) > 0)) return;
      const Cell length = inner(inverse[j], inverse[j]);
      const Cell share =
          inverse_pivots[j] == 0 && length > 0 ? inner(from, inverse[j]) / length : 0;
      for (int k = 0; k < n_; ++k) from[k] -= share * inverse[j][k];
    };
    for (int j = 0; j < n_; ++j) {
      if (all(in_lanes(inverse_pivots[j]) > 0)) continue;
      for (int i = 0; i < j; ++i) remove_if_empty(i, inverse[j]);
      remove_if_empty(j, b);
    }
  }

 private:
  int n_;
  Square<Cell> factor_;
};

}  // namespace jwerm::JWERM_ISA
