// Penalised and signed fits: from moments to normal equations, and from those to a factor.
#pragma once

#include "ball.h"
#include "factor.h"
#include "moments.h"

namespace jwerm::JWERM_LEVEL {

class Equations {
 public:
  // Signed weights and a radius need a single target.
  JWERM_FN Equations(Moments shape, int intercept, Arena& arena)
      : p_(shape.p),
        m_(shape.m),
        products_(shape.products()),
        intercept_(intercept),
        factor_{nullptr, p_ + intercept, m_ - 1 + intercept},
        a_(arena.take(products_)),
        reduced_(arena.take(products_)),
        mean_(arena.take(m_)),
        scale_(arena.take(m_)),
        floors_(arena.take(m_)),
        work_(arena.take(m_ + 1)),
        slopes_(arena.take(m_)),
        ball_(p_, arena) {
    factor_.cells = arena.take(factor_.size());
    if (factor_.cells) factor_.clear();
  }

  JWERM_HOT void set(Moments moments) {
    total_ = moments.total();
    solvable_ = total_ > 0;
    signed_ = false;
    copy(mean_, moments.mean(), m_);
    copy(a_, moments.scatter(), products_);
    if (!intercept_) add_outer(mean_, total_);
    for (int j = 0; j <= p_; ++j) scale_[j] = row(j)[j];
  }

  // Takes `tilt` times `negative` away from what `set` put there.
  JWERM_FN void subtract(Moments negative, V tilt) {
    signed_ = true;
    const V taken = tilt * negative.total(), left = total_ - taken;
    for (int i = 0; i < products_; ++i) a_[i] -= tilt * negative.scatter()[i];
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

  // `covariance(i)` is laid out like the products.
  template <class Covariance>
  JWERM_HOT void penalise(Covariance covariance, V ridge, V anchor) {
    for (int i = 0; i < products_; ++i) a_[i] = mul_add(anchor, covariance(i), a_[i]);
    for (int j = 0; j <= p_; ++j) {
      const V variance = covariance(triangle_row(m_, j) + j);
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
    for (int j = 0; j <= p_; ++j) {
      for (int k = j; k < m_; ++k) row(j)[k] = mul_add(weight * x[j < p_ ? j : k], x[k], row(j)[k]);
    }
  }

  // P cells of row j, less what the rows above account for.
  template <int P>
  JWERM_HOT void reduce(int j, int k) {
    V left[P];
    JWERM_UNROLL
    for (int c = 0; c < P; ++c) left[c] = row(j)[k + c];
    const V* above = reduced_ + k;
    for (int i = 0; i < j; above += m_ - ++i) {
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
    // Moments do not know their heaviest row, so they count as one, whatever its weight.
    factor_.heaviest() = total_;
    const V tolerance = squared_tolerance(total_), per_tolerance = 1 / squared_tolerance(splat(1));
    Mask unbounded{};
    for (int j = 0; j < p_; ++j) {
      for (int i = 0; i < j; ++i) work_[i] = slope_row(i)[j];
      int k = j;
      for (; k + 4 <= m_; k += 4) reduce<4>(j, k);
      if (k + 2 <= m_) reduce<2>(j, k), k += 2;
      if (k < m_) reduce<1>(j, k);

      const V* u = reduced_ + triangle_row(m_, j);
      V floor = floors_[j] = tolerance * total_ * mean_[j] * mean_[j] + 1e-12 * scale_[j] + 1e-250;
      const Mask dependent = u[j] < 1e-4 * scale_[j] && scale_[j] > 0;
      if (any(dependent)) {
        // Nearly a combination of earlier columns: it inherits their rounding error.
        back_substitute(factor_, j + intercept_, work_);
        for (int i = 0; i < j; ++i) {
          floor += pick(dependent, work_[i + intercept_] * work_[i + intercept_] * floors_[i], V{});
        }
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

  int p_, m_, products_, intercept_;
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
