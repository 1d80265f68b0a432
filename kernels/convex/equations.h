// Newton's equations for the sums over some rows plus u'Qu / 2 - pull'u: of one fit, or of several.
#pragma once

#include "convex/columns.h"

namespace jwerm::JWERM_ISA {

// What is known of a step without the rows. Each fit's lanes hold its own.
struct Step {
  V descent;                           // The rate at which the objective falls along it.
  V penalty_slope, penalty_curvature;  // Along it.
  V squared_length;                    // These three are in whitened units.
  V flattest, steepest;                // Of the curvatures.
};

JWERM_HOT V least_pivot(V diagonal) { return 1e-15 * diagonal + 1e-300; }

// One fit, on whitened columns. Lanes hold the cells of a row of the Hessian.
class OneFit {
 public:
  static constexpr int kFits = 1;

  double *u, *pull;
  Square Q;
  const double* kept = nullptr;  // The other coefficients stand still.

  OneFit(int n, Arena& arena)
      : u(reals(arena, n)),
        pull(reals(arena, n)),
        Q(n, arena),
        n_(n),
        H_(n, arena),
        inverses_(reals(arena, n)),
        penalty_gradient_(reals(arena, n)),
        gradient_(reals(arena, n)),
        step_(reals(arena, n)),
        work_(reals(arena, n)) {}

  auto coefficients() const {
    return [u = u](int j) { return splat(u[j]); };
  }
  auto steps() const {
    return [step = step_](int j) { return splat(step[j]); };
  }

  Step solve(const Sums& sums) {
    Q.combine(u, n_, penalty_gradient_);
    double flattest = kInfinity, steepest = 0;
    H_.assign(Q);
    for (int j = 0; j < n_; ++j) {
      gradient_[j] = sum_lanes(sums.plain(j)) + (penalty_gradient_[j] -= pull[j]);
      for (int k = 0; k <= j; ++k) H_[k][j] += sum_lanes(sums.products(j)[k]);
      steepest = std::max(steepest, work_[j] = H_[j][j]);
    }
    const auto pivot = [&](int j, double value) {
      if (kept[j]) flattest = std::min(flattest, value);
      return kept[j] ? std::max(lane(least_pivot(splat(work_[j])), 0), value) : 0;
    };
    H_.decompose(inverses_, pivot, [](int, int, double) {});
    for (int v = 0; v < vectors_for(n_); ++v) as_vectors(work_)[v] = -as_vectors(gradient_)[v];
    H_.solve(inverses_, work_, step_);
    Q.combine(step_, n_, work_);
    const auto along = [&](const double* v) { return splat(dot(v, step_, n_)); };
    return {-along(gradient_), along(penalty_gradient_), along(work_),
            along(step_),      splat(flattest),          splat(steepest)};
  }

  void take(V t) {
    for (int j = 0; j < n_; ++j) u[j] += lane(t, 0) * step_[j];
  }

 private:
  const int n_;
  Square H_;
  double *inverses_, *penalty_gradient_, *gradient_, *step_, *work_;
};

// Penalised fits of the same rows, each in its own lanes. A small system is a chain of operations
// that wait for one another, so several take no longer than one. They share the centred columns,
// which cannot be whitened for all, and so must be well conditioned.
class SeveralFits {
 public:
  static constexpr int kFits = kLanes < 4 ? kLanes : 4;
  static constexpr int kMostColumns = 32;  // Beyond, one fit's own cells fill the lanes better.

  V *u, *pull;
  V* Q;        // Row after row.
  V* squares;  // Of each column with its penalty. Zero if its coefficient stands still.

  SeveralFits(int n, Arena& arena)
      : u(arena.take(n)),
        pull(arena.take(n)),
        Q(arena.take(n * n)),
        squares(arena.take(n)),
        n_(n),
        L_(arena.take(n * n)),
        inverses_(arena.take(n)),
        step_(arena.take(n)),
        work_(arena.take(n)) {}

  auto coefficients() const {
    return [u = u](int j) { return u[j]; };
  }
  auto steps() const {
    return [step = step_](int j) { return step[j]; };
  }

  Step solve(const Sums& sums) {
    const int n = n_;
    V *const L = L_, *const step = step_, *const scaled = work_;
    V descent{}, slope{};
    // Row by row, the Hessian becomes LDL', and the step becomes minus the gradient divided by L.
    for (int j = 0; j < n; ++j) {
      V* const row = L + j * n;
      const V diagonal = Slices<kFits>::sum(sums.products(j)[j]) + Q[j * n + j];
      V pivot = diagonal, right = pull[j] - Slices<kFits>::sum(sums.plain(j));
      for (int k = 0; k < n; ++k) right = mul_sub(Q[j * n + k], u[k], right);
      for (int k = 0; k < j; ++k) {
        V cell = Slices<kFits>::sum(sums.products(j)[k]) + Q[j * n + k];
        for (int i = 0; i < k; ++i) cell = mul_sub(scaled[i], L[k * n + i], cell);
        const V multiple = row[k] = (scaled[k] = cell) * inverses_[k];
        pivot = mul_sub(multiple, cell, pivot), right = mul_sub(multiple, step[k], right);
      }
      inverses_[j] = pick(squares[j] > 0, 1 / larger(pivot, least_pivot(diagonal)), V{});
      step[j] = right;
      descent = mul_add(right * inverses_[j], right, descent);
    }
    for (int j = n - 1; j >= 0; --j) {
      V rest = step[j] * inverses_[j];
      for (int k = n - 1; k > j; --k) rest = mul_sub(L[k * n + j], step[k], rest);
      step[j] = rest;
    }
    V curvature{}, length{};
    for (int j = 0; j < n; ++j) {
      V moved{};
      for (int k = 0; k < n; ++k) moved = mul_add(Q[j * n + k], step[k], moved);
      slope += moved * u[j] - pull[j] * step[j];
      curvature = mul_add(moved, step[j], curvature);
      length = mul_add(step[j] * step[j], squares[j], length);
    }
    return {descent, slope, curvature, length, splat(kInfinity), splat(2)};
  }

  void take(V t) {
    for (int j = 0; j < n_; ++j) u[j] = mul_add(t, step_[j], u[j]);
  }

 private:
  const int n_;
  V *L_, *inverses_, *step_, *work_;
};

}  // namespace jwerm::JWERM_ISA
