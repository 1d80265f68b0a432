// Newton's method for one convex fit. jwerm/numerics/newton.py is the reference and explains it.
#pragma once

#include "convex/columns.h"
#include "convex/losses.h"

namespace jwerm::JWERM_ISA {

constexpr double kKink = 1e-8, kBalance = 1e-9, kSettled = 1e-3, kFlat = 1e-10, kFloor = 1e-13,
                 kFinest = 1e-3;

// Minimises the weighted loss plus u'Qu / 2 - pull'u, on columns that are about orthonormal.
class Newton {
 public:
  double *u, *pull;
  Square Q;

  Newton(const Columns& rows, Arena& arena)
      : u(reals(arena, rows.n)),
        pull(reals(arena, rows.n)),
        Q(rows.n, arena),
        rows_(rows),
        n_(rows.n),
        H_(n_, arena),
        inverses_(reals(arena, n_)),
        penalty_gradient_(reals(arena, n_)),
        gradient_(reals(arena, n_)),
        step_(reals(arena, n_)),
        work_(reals(arena, n_)),
        score_(arena.take(rows.room)),
        move_(arena.take(rows.room)),
        slope_(arena.take(rows.room)),
        curvature_(arena.take(rows.room)) {}

  // `typical` is the size of a smooth loss's curvature, or for a clipped one that of the targets'
  // changes in the long run. `reference` is one of them. Only a `free` fit can be separable.
  FitStatus run(const LossForm& loss, const double* kept, double total, double typical,
                double reference, bool free) {
    loss_ = loss, kept_ = kept, total_ = total;
    rows_.combine(u, n_, 0, rows_.size, [score = score_](Index i, V sum) { score[i] = sum; });
    if (loss.shape != LossShape::kClipped) return smooth(typical, free);
    for (Index i = 0; i < rows_.size; ++i) score_[i] -= rows_.target[i];
    const auto change = [&](Index i) { return rows_.target[i] - reference; };
    const double spread = typical_size(change, [&](Index i) {
      return pick(rows_.weight[i] > 0 && change(i) != 0, splat(1), V{});
    });
    FitStatus status = FitStatus::kOk;
    double before = kInfinity;
    for (int round = 0; round < 4; ++round) {
      const double error = typical_size([&](Index i) { return score_[i]; },
                                        [&](Index i) { return rows_.weight[i]; });
      const double size = fmax(error, kFinest * (spread > 0 ? spread : typical));
      const double width = fmax(loss.width, kKink * size / (loss.high - loss.low));
      if (!(width < before / 10)) break;
      loss_.width = before = width;
      status = kinked();
    }
    return status;
  }

 private:
  FitStatus smooth(double typical, bool free) {
    for (int iteration = 0; iteration < 100; ++iteration) {
      if (free && loss_.shape == LossShape::kLogistic && splits()) return FitStatus::kSeparable;
      const double descent = direction(1e-14 * typical);
      const double flattest = fmin(flattest_, descent / dot(step_, step_, n_));
      if (free && flattest < kFlat * typical && descent < 1e-8 * typical * total_) {
        return FitStatus::kSeparable;
      }
      if (reach_ <= kSettled || descent <= 1e-20 * typical * total_) return take(1);
      take(search(descent, 0.1));
    }
    return FitStatus::kUnconverged;
  }

  FitStatus kinked() {
    const double floor = kFloor / loss_.width;
    for (int iteration = 0; iteration < 200 + 30 * n_; ++iteration) {
      const double descent = direction(floor);
      V imbalance{}, force{};
      for (Index i = 0; i < rows_.size; ++i) {
        const V after = rows_.weight[i] * derivatives(loss_, score_[i] + move_[i], V{}, V{}).slope;
        imbalance += magnitude(after - slope_[i] - curvature_[i] * move_[i]);
        force += magnitude(slope_[i]) + magnitude(after);
      }
      // Beside a narrow bend, rounding blurs a penalty's curvature, and so spoils long steps.
      const double blur = 1e-15 * steepest_ * sqrt(total_ * dot(step_, step_, n_));
      if (sum_lanes(imbalance) + blur <= kBalance * sum_lanes(force)) return take(1);
      take(search(descent, 1e-3));
    }
    return FitStatus::kUnconverged;
  }

  // A typical size of the values, which a minority of huge ones does not move. Zero if none has
  // weight.
  template <class Value, class Weight>
  double typical_size(Value value, Weight weight) const {
    const auto up_to = [&](double cap) {
      V sum{}, total{};
      for (Index i = 0; i < rows_.size; ++i) {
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
    for (Index i = 0; i < rows_.size; ++i) {
      const V y = rows_.target[i];
      if (!all(rows_.weight[i] == 0 || (y == 1 && score_[i] > 0) || (y == 0 && score_[i] < 0))) {
        return false;
      }
    }
    return true;
  }

  // With a loop of its own for each shape of loss.
  template <class Score, class Visit>
  JWERM_HOT void for_derivatives(Index from, Index end, Score score, Visit visit) const {
    const auto loop = [&, target = rows_.target](LossShape shape) JWERM_INLINE {
      const LossForm loss{shape, loss_.low, loss_.high, loss_.width};
      for (Index first = from; first < end; first += 32) {
        V powers[32];  // In one loop, each row's long chain of operations would hold up the next.
        const Index count = least(32, end - first);
        for (Index i = 0; i < count; ++i) powers[i] = power_for(shape, score(first + i));
        for (Index i = first; i < first + count; ++i) {
          visit(i, derivatives(loss, score(i), powers[i - first], target[i]));
        }
      }
    };
    if (loss_.shape == LossShape::kClipped) return loop(LossShape::kClipped);
    if (loss_.shape == LossShape::kGamma) return loop(LossShape::kGamma);
    loss_.shape == LossShape::kPoisson ? loop(LossShape::kPoisson) : loop(LossShape::kLogistic);
  }

  // Finds the Newton step and what it does to the scores. Returns the rate at which it descends.
  double direction(double floor) {
    H_.assign(Q);
    Q.combine(u, n_, penalty_gradient_);
    for (int j = 0; j < n_; ++j) gradient_[j] = penalty_gradient_[j] -= pull[j];
    rows_.by_chunks([&](Index from, Index end) {
      for_derivatives(
          from, end, [score = score_](Index i) { return score[i]; },
          [=, weight = rows_.weight, slope = slope_, curvature = curvature_](Index i,
                                                                             Derivatives at) {
            slope[i] = weight[i] * at.slope, curvature[i] = weight[i] * (at.curvature + floor);
          });
      rows_.add_products(slope_, curvature_, from, end, gradient_, H_);
    });
    flattest_ = kInfinity, steepest_ = 0;
    for (int j = 0; j < n_; ++j) steepest_ = std::max(steepest_, work_[j] = H_[j][j]);
    const auto pivot = [&](int j, double value) {
      if (kept_[j]) flattest_ = std::min(flattest_, value);
      return kept_[j] ? std::max(1e-15 * work_[j] + 1e-300, value) : 0;
    };
    H_.decompose(inverses_, pivot, [](int, int, double) {});
    for (int v = 0; v < vectors_for(n_); ++v) as_vectors(work_)[v] = -as_vectors(gradient_)[v];
    H_.solve(inverses_, work_, step_);
    Q.combine(step_, n_, work_);
    penalty_slope_ = dot(penalty_gradient_, step_, n_), penalty_curvature_ = dot(work_, step_, n_);
    V longest{};
    rows_.combine(step_, n_, 0, rows_.size,
                  [&, moves = move_, weight = rows_.weight](Index i, V move) {
                    moves[i] = move;
                    longest = larger(longest, pick(weight[i] > 0, magnitude(move), V{}));
                  });
    reach_ = -lowest_lane(-longest);
    return -dot(gradient_, step_, n_);
  }

  // A length of step at which all but a share of the descent is gone.
  double search(double descent, double share) const {
    const bool is_smooth = loss_.shape != LossShape::kClipped;
    if (is_smooth && reach_ < 0.5) return 1;  // So short a step is sure to descend.
    double low = 0, high = kInfinity, t = 1;
    for (int trial = 0; trial < 120 && !(high - low <= 1e-15 * low); ++trial) {
      V slopes{}, curvatures{};
      for_derivatives(
          0, rows_.size, [&](Index i) { return mul_add(splat(t), move_[i], score_[i]); },
          [&](Index i, Derivatives at) {
            const V lever = rows_.weight[i] * move_[i];
            slopes = mul_add(lever, at.slope, slopes);
            curvatures = mul_add(lever * move_[i], at.curvature, curvatures);
          });
      const double slope = sum_lanes(slopes) + penalty_slope_ + t * penalty_curvature_;
      const bool overshot = is_smooth && slope > 0 && t * reach_ > 2;
      if (fabs(slope) <= share * descent && !overshot) return t;
      (slope < 0 ? low : high) = t;
      const double newton = t - slope / (sum_lanes(curvatures) + penalty_curvature_);
      if (high == kInfinity) {
        t = fmin(fmax(newton, 2 * t), 32 * t);
      } else if (newton > low && newton < high && trial % 3 != 2 && !(is_smooth && low == 0)) {
        t = newton;
      } else {
        t = low == 0 ? high / 8 : high > 4 * low ? sqrt(low * high) : (low + high) / 2;
      }
    }
    return low;
  }

  FitStatus take(double t) {
    for (int j = 0; j < n_; ++j) u[j] += t * step_[j];
    for (Index i = 0; i < rows_.size; ++i) score_[i] = mul_add(splat(t), move_[i], score_[i]);
    return FitStatus::kOk;
  }

  const Columns& rows_;
  const int n_;
  Square H_;
  double *inverses_, *penalty_gradient_, *gradient_, *step_, *work_;
  V *score_, *move_;       // For a clipped loss, scores are kept less their targets.
  V *slope_, *curvature_;  // Weighted.
  LossForm loss_{};
  const double* kept_ = nullptr;
  double total_ = 0, reach_ = 0, flattest_ = 0, steepest_ = 0;
  double penalty_slope_ = 0, penalty_curvature_ = 0;
};

}  // namespace jwerm::JWERM_ISA
