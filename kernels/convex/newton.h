// Newton's method for convex fits. jwerm/numerics/newton.py is the reference and explains it.
#pragma once

#include "convex/equations.h"
#include "convex/losses.h"

namespace jwerm::JWERM_ISA {

constexpr double kKink = 1e-8, kBalance = 1e-9, kSettled = 1e-3, kFlat = 1e-10, kFloor = 1e-13,
                 kFinest = 1e-3;

// Visits one chunk's derivatives, with a loop of its own for each shape of loss.
template <class Cell, class Score, class Visit>
JWERM_HOT void for_derivatives(const Slices<Cell>& rows, const LossForm& form, Index from,
                               Index end, Score score, Visit visit) {
  const auto loop = [&](LossShape shape) JWERM_INLINE {
    const LossForm loss{shape, form.low, form.high, form.width};
    const bool is_smooth = shape != LossShape::kClipped;
    V powers[kChunk];  // In one loop, each row's long chain of operations would hold up the next.
    for (Index i = from; i < end && is_smooth; ++i) powers[i - from] = power_for(shape, score(i));
    for (Index i = from; i < end; ++i) {
      visit(i, derivatives(loss, score(i), is_smooth ? powers[i - from] : V{}, rows.target(i)));
    }
  };
  if (form.shape == LossShape::kClipped) return loop(LossShape::kClipped);
  if (form.shape == LossShape::kGamma) return loop(LossShape::kGamma);
  form.shape == LossShape::kPoisson ? loop(LossShape::kPoisson) : loop(LossShape::kLogistic);
}

// Adds one chunk's gradient and Hessian to the sums, with each row's curvature raised by `floor`.
template <class Cell>
void add_derivatives(const Slices<Cell> rows, const LossForm& loss, double floor, Index from,
                     Index end, const V* scores, const Sums& sums) {
  V slope[kChunk], curvature[kChunk];
  for_derivatives(
      rows, loss, from, end, [&](Index i) { return scores[i - from]; },
      [&](Index i, Derivatives at) JWERM_INLINE {
        slope[i - from] = rows.weight(i) * at.slope;
        curvature[i - from] = rows.weight(i) * (at.curvature + floor);
      });
  rows.add_products(slope, curvature, from, end, sums);
}

// Minimises the weighted loss plus a penalty. Of several fits, one that has converged waits for the
// others.
template <class Cell>
class Newton {
  using Rows = Slices<Cell>;

 public:
  Equations<Cell> equations;

  Newton(const Columns& columns, Arena& arena)
      : equations(columns.n, arena),
        columns_(columns),
        n_(columns.n),
        sums_(n_, arena),
        score_(arena.take(columns.room * Rows::kFits)),
        move_(arena.take(columns.room * Rows::kFits)) {}

  // `typical` is the size of a smooth loss's curvature, or for a clipped one that of the targets'
  // changes in the long run. `reference` is one of them. Only a `free` fit can be separable.
  FitStatus run(const LossForm& loss, double total, double typical, double reference, bool free) {
    loss_ = loss, total_ = total;
    const Rows rows = columns_;
    const auto keep = [&, score = score_](Index i, V sum) JWERM_INLINE { score[i] = sum; };
    rows.combine(equations.u, n_, 0, rows.size(), keep);
    if (loss.shape != LossShape::kClipped) return smooth(typical, free);
    V largest{};
    for (Index i = 0; i < rows.size(); ++i) {
      score_[i] -= rows.target(i);
      largest =
          larger(largest, larger(magnitude(score_[i]), magnitude(rows.target(i) - reference)));
    }
    const double rounding = kKink / (loss.high - loss.low);
    if (all(rounding * larger(largest, splat(typical)) <= loss.width)) return kinked();
    if (kFitsIn<Cell> > 1) return FitStatus::kUnconverged;  // Each needs a bend of its own.

    const auto change = [&](Index i) { return rows.target(i) - reference; };
    const double spread = typical_size(
        change, [&](Index i) { return pick(rows.weight(i) > 0 && change(i) != 0, splat(1), V{}); });
    FitStatus status = FitStatus::kOk;
    double before = kInfinity;
    for (int round = 0; round < 4; ++round) {
      const double error =
          typical_size([&](Index i) { return score_[i]; }, [&](Index i) { return rows.weight(i); });
      const double size = fmax(error, kFinest * (spread > 0 ? spread : typical));
      const double width = fmax(loss.width, rounding * size);
      if (!(width < before / 10)) break;
      loss_.width = before = width;
      status = kinked();
    }
    return status;
  }

 private:
  FitStatus smooth(double typical, bool free) {
    const Rows rows = columns_;
    is_open_ = V{} == 0;
    for (int iteration = 0; iteration < 100; ++iteration) {
      if (free && loss_.shape == LossShape::kLogistic && splits()) return FitStatus::kSeparable;
      V longest{};
      find_step(1e-14 * typical, [&](Index i, V move) JWERM_INLINE {
        longest = larger(longest, pick(rows.weight(i) > 0, magnitude(move), V{}));
      });
      const V reach = largest_by_fit<Cell>(longest), descent = in_lanes(equations.descent);
      if (free && any(descent < 1e-8 * typical * total_) &&
          any(equations.flattest() < kFlat * typical)) {
        return FitStatus::kSeparable;
      }
      const Mask is_last = reach <= kSettled || descent <= 1e-20 * typical * total_;
      // A short step is sure to descend.
      take(search(!(is_last || reach < 0.5), 0.1, reach), is_last);
      if (!any(is_open_)) return FitStatus::kOk;
    }
    return FitStatus::kUnconverged;
  }

  FitStatus kinked() {
    const Rows rows = columns_;
    const LossForm loss{LossShape::kClipped, loss_.low, loss_.high, loss_.width};
    const double floor = kFloor / loss.width;
    is_open_ = V{} == 0;
    for (int iteration = 0; iteration < 200 + 30 * n_; ++iteration) {
      V imbalance{}, force{};
      find_step(floor, [&, score = score_](Index i, V move) JWERM_INLINE {
        const Derivatives before = derivatives(loss, score[i], V{}, V{});
        const V after = derivatives(loss, score[i] + move, V{}, V{}).slope;
        const V surprise = after - before.slope - (before.curvature + floor) * move;
        imbalance = mul_add(rows.weight(i), magnitude(surprise), imbalance);
        force = mul_add(rows.weight(i), magnitude(before.slope) + magnitude(after), force);
      });
      // Beside a narrow bend, rounding blurs a penalty's curvature, and so spoils long steps.
      const V blur = equations.blur() * sqrt(total_);
      const Mask is_last =
          sum_by_fit<Cell>(imbalance) + blur <= in_lanes(kBalance * sum_by_fit<Cell>(force));
      take(search(!is_last, 1e-3, V{}), is_last);
      if (!any(is_open_)) return FitStatus::kOk;
    }
    return FitStatus::kUnconverged;
  }

  // A typical size of the values, which a minority of huge ones does not move. Zero if none has
  // weight.
  template <class Value, class Weight>
  double typical_size(Value value, Weight weight) const {
    const auto up_to = [&](double cap) {
      V sum{}, total{};
      for (Index i = 0, size = Rows(columns_).size(); i < size; ++i) {
        sum += weight(i) * smaller(magnitude(value(i)), splat(cap)), total += weight(i);
      }
      return sum_lanes(sum) / fmax(sum_lanes(total), 1e-300);
    };
    double size = up_to(kInfinity);
    for (int pass = 0; pass < 60; ++pass) {
      const double less = up_to(size);
      if (less >= size / 2) break;
      size = less;
    }
    return size;
  }

  // Whether the scores already put every row on its own side.
  bool splits() const {
    const Rows rows = columns_;
    for (Index i = 0; i < rows.size(); ++i) {
      const V y = rows.target(i);
      if (!all(rows.weight(i) == 0 || (y == 1 && score_[i] > 0) || (y == 0 && score_[i] < 0))) {
        return false;
      }
    }
    return true;
  }

  // Finds the Newton step, and visits what it does to the scores.
  template <class Visit>
  JWERM_HOT void find_step(double floor, Visit visit) {
    const Rows rows = columns_;
    sums_.clear();
    rows.by_chunks([&](Index from, Index end) JWERM_INLINE {
      add_derivatives(rows, loss_, floor, from, end, score_ + from, sums_);
    });
    equations.solve(sums_);
    rows.combine(equations.step, n_, 0, rows.size(),
                 [&, moves = move_](Index i, V move) JWERM_INLINE { visit(i, moves[i] = move); });
  }

  // For the fits that want it, a length of step at which all but a share of the descent is gone.
  // The others get 1, or 0 once they have converged. A smooth loss gives the `reach` of a whole
  // step.
  V search(Mask is_wanted, double share, V reach) const {
    const Rows rows = columns_;
    V low{}, high = splat(kInfinity), t = pick(is_open_, splat(1), V{});
    is_wanted = is_wanted && is_open_;
    for (int trial = 0; any(is_wanted); ++trial) {
      V slopes{}, curvatures{};
      rows.by_chunks([&](Index from, Index end) JWERM_INLINE {
        for_derivatives(
            rows, loss_, from, end, [&](Index i) { return mul_add(t, move_[i], score_[i]); },
            [&](Index i, Derivatives at) JWERM_INLINE {
              const V lever = rows.weight(i) * move_[i];
              slopes = mul_add(lever, at.slope, slopes);
              curvatures = mul_add(lever * move_[i], at.curvature, curvatures);
            });
      });
      const V slope =
          sum_by_fit<Cell>(slopes) + equations.penalty_slope + t * equations.penalty_curvature;
      const Mask has_overshot = slope > 0 && t * reach > 2;
      is_wanted =
          is_wanted && (has_overshot || !(magnitude(slope) <= in_lanes(share * equations.descent)));
      if (!any(is_wanted)) break;
      low = pick(slope < 0, t, low), high = pick(slope < 0, high, t);
      const V newton = t - slope / (sum_by_fit<Cell>(curvatures) + equations.penalty_curvature);
      // The last case that holds gives the next length. Every third trial bisects.
      V next = pick(high > 4 * low, root(low * high), (low + high) / 2);
      next = pick(low == 0, high / 8, next);
      if (trial % 3 != 2) {
        next = pick(newton > low && newton < high && (low > 0 || reach == 0), newton, next);
      }
      next = pick(high == kInfinity, smaller(larger(newton, 2 * t), 32 * t), next);
      const Mask is_spent = high - low <= 1e-15 * low || splat(trial) == 119;
      t = pick(is_wanted, pick(is_spent, low, next), t);
      is_wanted = is_wanted && !is_spent;
    }
    return t;
  }

  void take(V t, Mask is_last) {
    for (int j = 0; j < n_; ++j) equations.u[j] += as_cell<Cell>(t) * equations.step[j];
    is_open_ = is_open_ && !is_last;
    // Only a clipped loss may go on, with a narrower bend.
    if (!any(is_open_) && loss_.shape != LossShape::kClipped) return;
    V *const score = score_, *const move = move_;
    for (Index i = 0, size = Rows(columns_).size(); i < size; ++i) {
      score[i] = mul_add(t, move[i], score[i]);
    }
  }

  const Columns& columns_;
  const int n_;
  Sums sums_;
  V *score_, *move_;  // For a clipped loss, scores are kept less their targets.
  LossForm loss_{};
  double total_ = 0;
  Mask is_open_{};  // The fits that have not converged.
};

}  // namespace jwerm::JWERM_ISA
