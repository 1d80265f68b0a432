// Newton's equations for the sums over some rows, plus a penalty of u'Qu / 2 - pull'u.
#pragma once

#include "convex/columns.h"

namespace jwerm::JWERM_ISA {

template <class Cell>
class Equations {
 public:
  // The problem, which is given for the columns as they stand.
  Cell *u, *pull;
  Square<Cell> Q;
  Square<Cell> metric;   // The columns' products with the penalty.
  Cell* inverse_pivots;  // Of the metric. Where one is zero, the coefficient stands still.

  // The step, the rate at which it descends, and the penalty's derivatives along it.
  Cell* step;
  Cell descent{}, penalty_slope{}, penalty_curvature{};

  Equations(int n, Arena& arena)
      : u(zeros<Cell>(arena, n)),
        pull(zeros<Cell>(arena, n)),
        Q(n, arena),
        metric(n, arena),
        inverse_pivots(zeros<Cell>(arena, n)),
        step(zeros<Cell>(arena, n)),
        n_(n),
        H_(n, arena),
        diagonal_(zeros<Cell>(arena, n)),
        inverses_(zeros<Cell>(arena, n)),
        penalty_gradient_(zeros<Cell>(arena, n)),
        downhill_(zeros<Cell>(arena, n)),
        work_(zeros<Cell>(arena, n)) {}

  void solve(const Sums& sums) {
    const int n = n_;
    const Square<Cell> H = H_, Q = this->Q;
    Q.combine(u, n, penalty_gradient_);
    for (int j = 0; j < n; ++j) {
      penalty_gradient_[j] -= pull[j];
      work_[j] = downhill_[j] = -(sum_by_fit<Cell>(sums.plain(j)) + penalty_gradient_[j]);
      const V* const products = sums.products(j);
      for (int k = 0; k <= j; ++k) H[k][j] = Q[j][k] + sum_by_fit<Cell>(products[k]);
      diagonal_[j] = H[j][j];
    }
    const auto pivot = [&](int j, Cell value) {
      const Cell least = 1e-15 * diagonal_[j] + 1e-300;
      return inverse_pivots[j] > 0 ? (value > least ? value : least) : 0;
    };
    H.decompose(inverses_, pivot, [](int, int, Cell) {});
    H.solve(inverses_, work_, step);
    Q.combine(step, n, work_);
    descent = dot(downhill_, step, n);
    penalty_slope = dot(penalty_gradient_, step, n), penalty_curvature = dot(work_, step, n);
  }

  // The least curvature, along the step or at a pivot, on the scale of the metric.
  V flattest() const {
    metric.combine(step, n_, work_);
    V least = in_lanes(descent / dot(work_, step, n_));
    for (int j = 0; j < n_; ++j) {  // A column that stands still gives NaN, which is passed over.
      least = smaller(in_lanes(inverse_pivots[j] / inverses_[j]), least);
    }
    return least;
  }

  // How much rounding in the Hessian may change the gradient after the step, for rows of weight 1.
  V blur() const {
    V steepest{}, squares{};
    for (int j = 0; j < n_; ++j) {
      steepest = larger(in_lanes(diagonal_[j] / metric[j][j]), steepest);
      squares += step[j] * step[j] * metric[j][j];
    }
    return 1e-15 * steepest * root(squares);
  }

 private:
  const int n_;
  Square<Cell> H_;
  Cell *diagonal_, *inverses_, *penalty_gradient_, *downhill_, *work_;
};

}  // namespace jwerm::JWERM_ISA
