// Penalised and signed fits: from moments to normal equations, and from those to a factor.
#pragma once

#include "linalg/factor.h"
#include "linalg/moments.h"
#include "linalg/trust_region.h"

namespace jwerm::JWERM_ISA {

// A pivot below this share of its column's size is nearly a combination of earlier columns.
constexpr double kDependent = 1e-4;

// The rounding error in a column's own sum of squares. `noise` is the squared tolerance times the
// total weight.
JWERM_HOT V floor_for(V noise, V mean, V scale) {
  return mul_add(noise * mean, mean, mul_add(splat(1e-12), scale, splat(1e-250)));
}

// Positive if a pivot is more than rounding error with no closer look.
JWERM_HOT V clearance(V pivot, V floor, V scale) {
  return pivot - larger(floor, kDependent * scale);
}

class PenalisedEquations {
 public:
  // Signed weights and a radius need a single target.
  JWERM_FN PenalisedEquations(Moments shape, int intercept, Arena& arena)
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
        bounds_(arena.take(m_)),
        multipliers_(arena.take(m_)),
        work_(arena.take(m_ + 1)),
        slopes_(arena.take(m_)),
        trust_region_(p_, arena) {
    factor_.cells = arena.take(factor_.size());
    if (factor_.cells) factor_.clear();
  }

  JWERM_HOT void set(Moments moments) {
    refer_to(moments);
    copy(a_, source_, products_);
    source_ = a_;
    if (!intercept_) add_outer(mean_, total_);
    for (int j = 0; j <= p_; ++j) scale_[j] = row(j)[j];
  }

  // The same as `set` and `penalise`, without a copy, for a fit with an intercept and no radius.
  JWERM_HOT void set(Moments moments, const double* covariance, V ridge, V anchor) {
    refer_to(moments);
    covariance_ = covariance, ridge_ = ridge, anchor_ = anchor;
    for (int j = 0, at = 0; j < p_; at += m_ - j++) {
      scale_[j] = source_[at] + (ridge + anchor) * covariance[at];
    }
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
  static constexpr int kBlock = !kUnrolls     ? 2
                                : kLanes == 8 ? 4
                                              : 3;  // Its square fills the registers.

  JWERM_HOT void refer_to(Moments moments) {
    total_ = moments.total();
    solvable_ = total_ > 0;
    signed_ = false;
    copy(mean_, moments.mean(), m_);
    source_ = moments.scatter();
    covariance_ = nullptr;
  }

  JWERM_HOT V* row(int j) const { return a_ + triangle_row(m_, j); }
  JWERM_HOT V* slope_row(int j) const { return factor_.row(j + intercept_) + intercept_; }

  JWERM_FN void add_outer(const V* x, V weight) {
    for (int j = 0; j <= p_; ++j) {
      for (int k = j; k < m_; ++k) row(j)[k] = mul_add(weight * x[j < p_ ? j : k], x[k], row(j)[k]);
    }
  }

  // Cells of R rows from j and C columns from k, as the problem has them.
  template <int R, int C, bool kUpper = false>
  JWERM_HOT void load(V (&cells)[R][C], Index j, Index k) const {
    Index at = triangle_row(m_, j) + k;
    const Index aside = kUpper ? p_ - (k + R) : 0;
    JWERM_UNROLL
    for (int a = 0; a < R; at += m_ - j - ++a) {
      const V* own = opaque(source_ + at);
      JWERM_UNROLL
      for (int c = kUpper ? a : 0; c < C; ++c) cells[a][c] = own[c < R ? c : c + aside];
      if (!covariance_) continue;
      const double* shared = opaque(covariance_ + at);
      JWERM_UNROLL
      for (int c = kUpper ? a : 0; c < C; ++c) {
        cells[a][c] = mul_add(anchor_, splat(shared[c < R ? c : c + aside]), cells[a][c]);
      }
      if (kUpper) cells[a][a] += ridge_ * shared[a];
    }
  }

  // Finds R rows from j and C columns from k of the factor, in registers. If they start on the
  // diagonal it also finds the pivots, and the last column is the first target's.
  template <int R, int C, bool kDiagonal>
  JWERM_HOT void block(Index j, Index k) {
    V u[R][C];
    load<R, C, kDiagonal>(u, j, k);
    V *r = slope_row(0) + j, *reduced = reduced_ + k;
    Index step = m_ - 1;
    const Index aside = kDiagonal ? p_ - (k + R) : 0;
    for (Index i = 0; i < j; ++i, reduced += step, r += --step) {
      V left[R];
      JWERM_UNROLL
      for (int a = 0; a < R; ++a) left[a] = in_register(r[a]);
      JWERM_UNROLL
      for (int c = 0; c < C; ++c) {
        const V above = in_register(reduced[c < R ? c : c + aside]);
        JWERM_UNROLL
        for (int a = 0; a < R; ++a) {
          if (!kDiagonal || a <= c) u[a][c] = mul_sub(left[a], above, u[a][c]);
        }
      }
    }
    JWERM_UNROLL
    for (int a = 0; a < R; ++a, reduced += step, r += --step) {
      const V multiplier = kDiagonal ? pivot(j + a, u[a][a]) : multipliers_[j + a];
      V *own = opaque(r + (k - j)), left[C > R ? C : R];
      JWERM_UNROLL
      for (int c = kDiagonal ? a + 1 : 0; c < C; ++c) {
        reduced[c < R ? c : c + aside] = u[a][c];
        own[c < R ? c : c + aside] = left[c] = u[a][c] * multiplier;
      }
      JWERM_UNROLL
      for (int b = a + 1; b < R; ++b) {
        if (!kDiagonal) left[b] = r[b];
        JWERM_UNROLL
        for (int c = kDiagonal ? b : 0; c < C; ++c) u[b][c] = mul_sub(left[b], u[a][c], u[b][c]);
      }
    }
  }

  // Rows j to j + R of the factor.
  template <int R>
  JWERM_COLD void panel(Index j) {
    block<R, R + 1, true>(j, j);
    for (Index k = j + R, end = p_; k < m_; k = end + 1, end = m_) {
      for (; (end - k) % kBlock; ++k) block<R, 1, false>(j, k);
      for (; k < end; k += kBlock) block<R, kBlock, false>(j, k);
    }
  }

  // Takes u as pivot j, if it is more than rounding error. Returns its inverse, or else zero.
  JWERM_HOT V pivot(Index j, V u) {
    if (__builtin_expect(all(clearance(u, floors_[j], scale_[j]) > 0), 1)) {
      return multipliers_[j] = factor_.inverse()[j + intercept_] = 1 / u;
    }
    return doubtful_pivot(int(j), u);
  }

  JWERM_COLD V doubtful_pivot(int j, V u) {
    V floor = floors_[j];
    const Mask dependent = u < kDependent * scale_[j] && scale_[j] > 0;
    if (any(dependent) && (any(u <= floor && dependent) || !all(!dependent || u > most_floor(j)))) {
      // Nearly a combination of earlier columns: it inherits their rounding error.
      back_substitute(factor_, j + intercept_, work_);
      for (int i = 0; i < j; ++i) {
        floor += pick(dependent, work_[i + intercept_] * work_[i + intercept_] * floors_[i], V{});
      }
    }
    const Mask live = u > floor;
    factor_.inverse()[j + intercept_] = pick(live, 1 / u, splat(kInfinity));
    factor_.squares()[j + intercept_] = squares_for(pick(live, floors_[j], floor));
    if (signed_ && !all(live)) judge_flat(j, u, floor);
    return multipliers_[j] = pick(live, 1 / u, V{});
  }

  // At least the floor that pivot j inherits, by the triangle inequality. Finding it for every
  // pivot costs what the exact floor does for one.
  JWERM_FN V most_floor(int j) {
    for (; bounded_ <= j; ++bounded_) {
      V bound = root(floors_[bounded_]);
      const V* r = slope_row(0) + bounded_;
      for (int i = 0; i < bounded_; r += m_ - 1 - ++i)
        bound = mul_add(magnitude(*r), bounds_[i], bound);
      bounds_[bounded_] = bound;
    }
    return 2 * bounds_[j] * bounds_[j];
  }

  // A flat direction is harmless only if nothing else slopes along it.
  JWERM_FN void judge_flat(int j, V u, V floor) {
    unbounded_ = unbounded_ || u < -floor;
    const Mask flat = !(u > floor) && !unbounded_;
    for (int k = j + 1; k < m_ && any(flat); ++k) {
      V slope = row(j)[k];
      for (int i = 0; i < j; ++i) {
        slope = mul_sub(slope_row(i)[j], reduced_[triangle_row(m_, i) + k], slope);
      }
      unbounded_ = unbounded_ || (flat && slope * slope > 100 * floor * (scale_[k] + 1e-250));
    }
  }

  // Chosen so that the factor's own tests of rounding error agree with those here.
  JWERM_HOT static V squares_for(V floor) { return floor * (1 / squared_tolerance(splat(1))); }

  // LDL without pivoting. Returns the lanes whose objective is unbounded below.
  JWERM_FN Mask decompose() {
    if (intercept_) {
      factor_.squares()[0] = total_;
      factor_.inverse()[0] = 1 / total_;
      copy(factor_.row(0) + 1, mean_, m_);
    }
    // Moments do not know their heaviest row, so they count as one, whatever its weight.
    factor_.heaviest() = total_;
    const V noise = squared_tolerance(total_) * total_;
    for (int j = 0; j < p_; ++j) {
      floors_[j] = floor_for(noise, mean_[j], scale_[j]);
      factor_.squares()[j + intercept_] = squares_for(floors_[j]);
    }
    unbounded_ = Mask{}, bounded_ = 0;
    // The odd rows go first, where they have least above them. `judge_flat` needs whole rows above.
    int j = 0;
    for (const int odd = signed_ ? p_ : p_ % kBlock; j < odd; ++j) panel<1>(j);
    for (; j < p_; j += kBlock) panel<kBlock>(j);
    return unbounded_;
  }

  // Moves each fit that leaves the trust region onto its edge. Returns the lanes still unbounded.
  JWERM_FN Mask confine(V radius, Mask unbounded) {
    back_substitute(factor_, factor_.n, work_);
    V length{};
    for (int j = intercept_; j < factor_.n; ++j) length += work_[j] * work_[j];
    const Mask binds = radius < kInfinity && (unbounded || length > radius * radius);
    if (!any(binds)) return unbounded;
    const V multiplier = pick(binds, trust_region_.solve(a_, radius, unbounded, slopes_), V{});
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
  V* scale_;        // The size against which each pivot is judged.
  V* floors_;       // The rounding error in each column's own sum of squares.
  V* bounds_;       // On the roots of the first `bounded_` floors, with what they inherit.
  V* multipliers_;  // Each pivot's inverse, or zero if it is empty.
  V* work_;
  V* slopes_;
  TrustRegion trust_region_;
  const V* source_ = nullptr;           // The products: `a_`, or the moments' own.
  const double* covariance_ = nullptr;  // If given, the penalties have yet to be added to them.
  V total_{}, ridge_{}, anchor_{};
  Mask solvable_{}, unbounded_{};
  bool signed_ = false;
  int bounded_ = 0;
};

}  // namespace jwerm::JWERM_ISA
