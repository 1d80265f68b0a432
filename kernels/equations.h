// Penalised and signed fits: from moments to normal equations, and from those to a factor.
#pragma once

#include "ball.h"
#include "factor.h"
#include "moments.h"

namespace jwerm::JWERM_LEVEL {

class Equations {
 public:
  JWERM_FN Equations(int p, int intercept, Arena& arena)
      : p_(p),
        m_(p + 1),
        intercept_(intercept),
        factor_{arena.take(Factor::size(p + intercept)), p + intercept},
        a_(arena.take(triangle(m_))),
        reduced_(arena.take(triangle(m_))),
        mean_(arena.take(m_)),
        scale_(arena.take(m_)),
        floors_(arena.take(m_)),
        work_(arena.take(m_ + 1)),
        slopes_(arena.take(m_)),
        ball_(p, arena) {}

  JWERM_HOT void set(Moments moments) {
    total_ = moments.total();
    solvable_ = total_ > 0;
    signed_ = false;
    copy(mean_, moments.mean(), m_);
    copy(a_, moments.scatter(), triangle(m_));
    if (!intercept_) add_outer(mean_, total_);
    for (int j = 0; j < m_; ++j) scale_[j] = row(j)[j];
  }

  // Takes `tilt` times `negative` away from what `set` put there.
  JWERM_FN void subtract(Moments negative, V tilt) {
    signed_ = true;
    const V taken = tilt * negative.total(), left = total_ - taken;
    for (int i = 0; i < triangle(m_); ++i) a_[i] -= tilt * negative.scatter()[i];
    if (intercept_) {
      solvable_ = left > 1e-12 * total_;  // Otherwise the intercept has no minimum.
      const V share = ratio_or_zero(taken, left);
      for (int k = 0; k < m_; ++k) {
        work_[k] = negative.mean()[k] - mean_[k];
        mean_[k] -= share * work_[k];
      }
      add_outer(work_, -total_ * share);
      total_ = left;
    } else {
      add_outer(negative.mean(), -taken);
      total_ += taken;
      solvable_ = total_ > 0;
    }
    // Rounding error follows the size of both parts, however well they cancel.
    for (int j = 0; j < m_; ++j) scale_[j] += scale_[j] - row(j)[j];
  }

  JWERM_HOT void penalise(const double* covariance, V ridge, V anchor) {
    for (int i = 0; i < triangle(m_); ++i) a_[i] = mul_add(anchor, splat(covariance[i]), a_[i]);
    for (int j = 0; j < m_; ++j) {
      const double variance = covariance[triangle_row(m_, j) + j];
      row(j)[j] += ridge * variance;
      scale_[j] += (ridge + anchor) * variance;
    }
  }

  // The factor of the problem. Its total weight is zero in lanes that have no minimiser.
  JWERM_FN Factor solve(V radius) {
    Mask unbounded = decompose();
    if (any(radius < kInfinity)) unbounded = confine(radius, unbounded);
    factor_.total() = pick(solvable_ && !unbounded, total_, V{});
    return factor_;
  }

 private:
  JWERM_HOT V* row(int j) const { return a_ + triangle_row(m_, j); }
  JWERM_HOT V* slope_row(int j) const { return factor_.row(j + intercept_) + intercept_; }

  JWERM_FN void add_outer(const V* x, V weight) {
    for (int j = 0; j < m_; ++j) {
      for (int k = j; k < m_; ++k) row(j)[k] = mul_add(weight * x[j], x[k], row(j)[k]);
    }
  }

  // P cells of row j, less what the rows above account for.
  template <int P>
  JWERM_HOT void reduce(int j, int k) {
    V left[P];
    JWERM_UNROLL
    for (int c = 0; c < P; ++c) left[c] = row(j)[k + c];
    const V* above = reduced_ + k;
    for (int i = 0; i < j; above += p_ - i++) {
      JWERM_UNROLL
      for (int c = 0; c < P; ++c) left[c] = mul_add(-work_[i], above[c], left[c]);
    }
    JWERM_UNROLL
    for (int c = 0; c < P; ++c) reduced_[triangle_row(m_, j) + k + c] = left[c];
  }

  // LDL without pivoting. Returns the lanes whose objective is unbounded below.
  JWERM_FN Mask decompose() {
    if (intercept_) {
      factor_.squares()[0] = total_;
      factor_.inverse()[0] = 1 / total_;
      copy(factor_.row(0) + 1, mean_, m_);
    }
    const V tolerance = squared_tolerance(total_), per_tolerance = 1 / tolerance;
    Mask unbounded{};
    for (int j = 0; j < p_; ++j) {
      for (int i = 0; i < j; ++i) work_[i] = slope_row(i)[j];
      int k = j;
      for (; k + 4 <= m_; k += 4) reduce<4>(j, k);
      if (k + 2 <= m_) reduce<2>(j, k), k += 2;
      if (k < m_) reduce<1>(j, k);

      const V* u = reduced_ + triangle_row(m_, j);
      V floor = floors_[j] = tolerance * total_ * mean_[j] * mean_[j] + 1e-12 * scale_[j] + 1e-250;
      if (any(u[j] < 1e-4 * scale_[j] && scale_[j] > 0)) {
        // Nearly a combination of earlier columns: it inherits their rounding error.
        back_substitute(factor_, j + intercept_, work_);
        for (int i = 0; i < j; ++i)
          floor += work_[i + intercept_] * work_[i + intercept_] * floors_[i];
      }
      const Mask live = u[j] > floor;
      const V inverse = 1 / u[j], multiplier = pick(live, inverse, V{});
      factor_.inverse()[j + intercept_] = pick(live, inverse, splat(kInfinity));
      // Chosen so that the factor's own tests of rounding error agree with this one.
      factor_.squares()[j + intercept_] = pick(live, floors_[j], floor) * per_tolerance;
      V* r = slope_row(j);
      for (k = j + 1; k < m_; ++k) r[k] = u[k] * multiplier;
      if (!signed_ || all(live)) continue;
      // A flat direction is harmless only if nothing else slopes along it.
      unbounded = unbounded || u[j] < -floor;
      for (k = j + 1; k < m_; ++k) {
        unbounded = unbounded || (!live && u[k] * u[k] > 100 * floor * (scale_[k] + 1e-250));
      }
    }
    return unbounded;
  }

  // Moves onto the ball each fit that leaves it. Returns the lanes that are still unbounded.
  JWERM_FN Mask confine(V radius, Mask unbounded) {
    back_substitute(factor_, factor_.n, work_);
    V length{};
    for (int j = intercept_; j < factor_.n; ++j) length += work_[j] * work_[j];
    const Mask binds = radius < kInfinity && (unbounded || length > radius * radius);
    if (!any(binds)) return unbounded;
    const V multiplier = pick(binds, ball_.solve(a_, radius, unbounded, slopes_), V{});
    for (int j = 0; j < p_; ++j) row(j)[j] += multiplier;
    decompose();
    for (int j = 0; j < p_; ++j) {
      V* r = slope_row(j);
      V target = slopes_[j];
      for (int k = j + 1; k < p_; ++k) target = mul_add(r[k], slopes_[k], target);
      r[p_] = pick(binds, target, r[p_]);
    }
    return unbounded && !binds;
  }

  int p_, m_, intercept_;
  Factor factor_;
  V* a_;        // Cross products of (features, target), penalties included.
  V* reduced_;  // D times R.
  V* mean_;
  V* scale_;   // The size against which each pivot is judged.
  V* floors_;  // The rounding error in each column's own sum of squares.
  V* work_;
  V* slopes_;
  Ball ball_;
  V total_{};
  Mask solvable_{};
  bool signed_ = false;
};

}  // namespace jwerm::JWERM_LEVEL
