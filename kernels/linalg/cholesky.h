// Turns sums of products into their factor, by LDL. That loses twice the digits that rotations do,
// so it also judges whether the result can be trusted.
#pragma once

#include "linalg/tile.h"

namespace jwerm::JWERM_ISA {

class Cholesky {
 public:
  JWERM_FN Cholesky(int n, Arena& arena)
      : pivots_(arena.take(n)), probe_(arena.take(n)), shares_(arena.take(kPanel * n)) {}

  // Works in place on what `Gram::join` leaves. The rows had `shift` taken off, which the intercept
  // makes up for. Returns the lanes to trust.
  JWERM_FN Mask factorise(Factor to, V targets, const V* shift, int intercept) {
    to_ = to;
    const Index n = to.n;
    Index j = 0;
    for (; j < n % kPanel; ++j) panel<1>(j);
    for (; j < n; j += kPanel) panel<kPanel>(j);

    const V total = to.total();
    V condition{}, residuals = targets, slack = total;
    for (j = 0; j < n; ++j) {
      const V own = to.squares()[j], pivot = pivots_[j], inverse = to.inverse()[j];
      const V squares = j ? mul_add(shift[j] * total, shift[j] + 2 * to.row(0)[j], own) : own;
      to.squares()[j] = squares;
      // A column that is exactly constant leaves its pivot empty. Any other must be far from that.
      const Mask constant = own == 0;
      const V margin = mul_add(splat(-1e-16), squares + 1e-250, pivot);
      slack = pick(constant, slack, smaller(margin, slack));
      to.inverse()[j] = pick(constant, splat(kInfinity), inverse);
      condition = mul_add(probe_[j] * inverse, probe_[j], condition);
      residuals = mul_sub(pivot * to.row(j)[n], to.row(j)[n], residuals);
    }
    for (Index k = 1; intercept && k <= n; ++k) to.row(0)[k] += shift[k];
    // Rounding then moves a forecast by under 1e-11 of the target's spread, and 1e-8 of the noise.
    return slack > 0 && condition < kMostCondition && residuals >= 1e-11 * condition * targets;
  }

  // The lanes that are certain not to be trusted, from a factor of the same rows by other means.
  JWERM_FN static Mask would_fail(Factor f, int intercept) {
    V worst{};
    for (int j = intercept; j < f.n; ++j) {
      const V squares = f.squares()[j], mean = intercept ? f.row(0)[j] : V{};
      const V spread = mul_sub(mean * f.total(), mean, squares);
      worst = larger(pick(spread > 1e-8 * squares, spread * f.inverse()[j], V{}), worst);
    }
    return worst > 10 * kMostCondition;
  }

 private:
  static constexpr double kMostCondition = 3e4;
  static constexpr int kPanel = 3, kLockstep = kManyRegisters ? 6 : 3;

  // P rows of R, starting at j. The probe is one more column, of the others' sizes, with the signs
  // that make it grow most. As in LINPACK, its growth estimates the condition number.
  template <int P>
  JWERM_HOT void panel(Index j) {
    const Factor to = to_;
    V corner[P][P], probe[P] = {}, size[P], inverse[P];
    JWERM_UNROLL
    for (int a = 0; a < P; ++a) {
      JWERM_UNROLL
      for (int b = a; b < P; ++b) corner[a][b] = b > a ? to.row(j + a)[j + b] : to.squares()[j + a];
      size[a] = root(corner[a][a]);
    }
    const V* r = to.row(0) + j;
    V* const shares = shares_;
    for (Index i = 0, step = to.last; i < j; ++i, r += --step) {
      V above[P];
      JWERM_UNROLL
      for (int a = 0; a < P; ++a) above[a] = r[a];
      JWERM_UNROLL
      for (int a = 0; a < P; ++a) {
        const V share = shares[i * P + a] = above[a] * pivots_[i];
        probe[a] = mul_sub(above[a], probe_[i], probe[a]);
        JWERM_UNROLL
        for (int b = a; b < P; ++b) corner[a][b] = mul_sub(share, above[b], corner[a][b]);
      }
    }
    JWERM_UNROLL
    for (int a = 0; a < P; ++a) {
      pivots_[j + a] = corner[a][a];
      to.inverse()[j + a] = inverse[a] = 1 / larger(corner[a][a], splat(1e-300));
      probe_[j + a] = probe[a] += pick(probe[a] < 0, -size[a], size[a]);
      JWERM_UNROLL
      for (int b = a + 1; b < P; ++b) {
        const V cell = to.row(j + a)[j + b] = corner[a][b] * inverse[a];
        probe[b] = mul_sub(cell, probe[a], probe[b]);
        JWERM_UNROLL
        for (int c = b; c < P; ++c) corner[b][c] = mul_sub(cell, corner[a][c], corner[b][c]);
      }
    }
    Index k = j + P;
    if constexpr (P > 1) {
      for (; k + kLockstep <= to.n + 1; k += kLockstep)
        columns<P, kLockstep>(j, k, corner, inverse);
      if (kLockstep > 3 && k + 3 <= to.n + 1) columns<P, 3>(j, k, corner, inverse), k += 3;
    }
    for (; k <= to.n; ++k) columns<P, 1>(j, k, corner, inverse);
  }

  // C columns of that panel, starting at k.
  template <int P, int C>
  JWERM_HOT void columns(Index j, Index k, const V (&corner)[P][P], const V (&inverse)[P]) const {
    const Factor to = to_;
    V left[P][C];
    JWERM_UNROLL
    for (int a = 0; a < P; ++a) {
      JWERM_UNROLL
      for (int c = 0; c < C; ++c) left[a][c] = to.row(j + a)[k + c];
    }
    const V *r = to.row(0) + k, *share = shares_;
    for (Index i = 0, step = to.last; i < j; ++i, r += --step, share += P) {
      JWERM_UNROLL
      for (int c = 0; c < C; ++c) {
        const V above = in_register(r[c]);
        JWERM_UNROLL
        for (int a = 0; a < P; ++a) left[a][c] = mul_sub(share[a], above, left[a][c]);
      }
    }
    JWERM_UNROLL
    for (int a = 0; a < P; ++a) {
      JWERM_UNROLL
      for (int c = 0; c < C; ++c) {
        const V cell = to.row(j + a)[k + c] = left[a][c] * inverse[a];
        JWERM_UNROLL
        for (int b = a + 1; b < P; ++b) left[b][c] = mul_sub(corner[a][b], cell, left[b][c]);
      }
    }
  }

  V* pivots_;
  V* probe_;
  V* shares_;  // The panel's columns of R above it, times their pivots.
  Factor to_;
};

}  // namespace jwerm::JWERM_ISA
