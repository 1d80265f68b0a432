// Weighted sums of products of columns. A row costs them a third of what it costs a factor, and two
// sets join by addition. They lose twice the digits, so they serve only well-conditioned problems.
#pragma once

#include "tile.h"

namespace jwerm::JWERM_LEVEL {

// A view of an upper triangle. The one target is its last column.
struct Gram {
  V* cells;
  Index n;  // Columns before the target.

  JWERM_HOT int size() const { return int(2 + (n + 1) * (n + 2) / 2); }
  JWERM_HOT V& total() const { return cells[0]; }
  JWERM_HOT V& heaviest() const { return cells[1]; }
  // Indexed by column; columns j to n exist.
  JWERM_HOT V* row(Index j) const { return cells + 2 + (j * (2 * n + 1 - j) >> 1); }
};

// Adds a tile's products to P rows of the triangle, starting at j.
template <int P>
JWERM_HOT void add_products(Gram to, Gram from, const V* cells, const V* weights, Index j) {
  V weighted[P][kTile];
  const V* old[P];
  V* row[P];
  JWERM_UNROLL
  for (int a = 0; a < P; ++a) {
    old[a] = from.row(j + a);
    row[a] = to.row(j + a);
    JWERM_UNROLL
    for (int m = 0; m < kTile; ++m) weighted[a][m] = weights[m] * cells[(j + a) * kTile + m];
  }
  const auto column = [&](Index k, int rows) JWERM_INLINE {
    V sums[P];
    JWERM_UNROLL
    for (int m = 0; m < kTile; ++m) {
      const V x = cells[k * kTile + m];
      JWERM_UNROLL
      for (int a = 0; a < P; ++a) {
        if (a < rows) sums[a] = mul_add(weighted[a][m], x, m ? sums[a] : old[a][k]);
      }
    }
    JWERM_UNROLL
    for (int a = 0; a < P; ++a) {
      if (a < rows) row[a][k] = sums[a];
    }
  };
  JWERM_UNROLL
  for (int a = 1; a < P; ++a) column(j + a - 1, a);
  for (Index k = j + P - 1; k <= to.n; ++k) column(k, P);
}

// to = from + a tile of rows. `to` may be `from`.
JWERM_FN void add_tile(Gram to, Gram from, const V* cells, const V* weights) {
  V total = from.total(), heaviest = from.heaviest();
  JWERM_UNROLL
  for (int m = 0; m < kTile; ++m) {
    total += weights[m];
    heaviest = larger(heaviest, weights[m]);
  }
  to.total() = total;
  to.heaviest() = heaviest;
  Index j = 0;
  if constexpr (kRoomy) {
    for (; j + 2 <= to.n; j += 3) add_products<3>(to, from, cells, weights, j);
  }
  for (; j <= to.n; ++j) add_products<1>(to, from, cells, weights, j);
}

// Makes the factor of two sets of products, by LDL, and judges whether it can be trusted.
class Cholesky {
 public:
  JWERM_FN Cholesky(int n, Arena& arena)
      : pivots_(arena.take(n)), probe_(arena.take(n)), shares_(arena.take(kPanel * n)) {}

  // The rows had `shift` taken off, which the intercept makes up for. Returns the lanes to trust.
  JWERM_FN Mask factorise(Factor to, Gram a, Gram b, const V* shift, int intercept) {
    to_ = to, a_ = a, b_ = b;
    const Index n = to.n;
    Index j = 0;
    for (; j < n % kPanel; ++j) panel<1>(j);
    for (; j < n; j += kPanel) panel<kPanel>(j);

    const V total = to.total() = a.total() + b.total(), targets = given(n, n);
    to.heaviest() = larger(a.heaviest(), b.heaviest());
    V condition{}, residuals = targets, slack = total;
    for (j = 0; j < n; ++j) {
      const V own = given(j, j), pivot = pivots_[j], inverse = to.inverse()[j];
      const V squares = mul_add(shift[j], mul_add(shift[j], total, 2 * given(0, j)), own);
      to.squares()[j] = squares;
      // A column that is exactly constant leaves its pivot empty. Any other must be far from that.
      const Mask constant = own == 0;
      const V margin = mul_add(splat(-1e-16), squares + 1e-250, pivot);
      slack = pick(constant, slack, smaller(margin, slack));
      to.inverse()[j] = pick(constant, splat(kInfinity), inverse);
      condition = mul_add(probe_[j] * inverse, probe_[j], condition);
      residuals = mul_add(-pivot * to.row(j)[n], to.row(j)[n], residuals);
    }
    for (Index k = 1; intercept && k <= n; ++k) to.row(0)[k] += shift[k];
    // Rounding then moves a forecast by under 1e-11 of the target's spread, and 1e-8 of the noise.
    return slack > 0 && condition < 3e4 && residuals >= 1e-11 * condition * targets;
  }

 private:
  static constexpr int kPanel = 3, kAbreast = kRoomy ? 6 : 3;

  JWERM_HOT V given(Index j, Index k) const { return a_.row(j)[k] + b_.row(j)[k]; }

  // P rows of R, starting at j. The probe is one more column, of the others' sizes, with the signs
  // that make it grow most. As in LINPACK, its growth estimates the condition number.
  template <int P>
  JWERM_HOT void panel(Index j) {
    const Factor to = to_;
    V corner[P][P], probe[P] = {}, size[P], inverse[P];
    JWERM_UNROLL
    for (int a = 0; a < P; ++a) {
      JWERM_UNROLL
      for (int b = a; b < P; ++b) corner[a][b] = given(j + a, j + b);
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
        probe[a] = mul_add(-above[a], probe_[i], probe[a]);
        JWERM_UNROLL
        for (int b = a; b < P; ++b) corner[a][b] = mul_add(-share, above[b], corner[a][b]);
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
        probe[b] = mul_add(-cell, probe[a], probe[b]);
        JWERM_UNROLL
        for (int c = b; c < P; ++c) corner[b][c] = mul_add(-cell, corner[a][c], corner[b][c]);
      }
    }
    Index k = j + P;
    if constexpr (P > 1) {
      for (; k + kAbreast <= to.n + 1; k += kAbreast) columns<P, kAbreast>(j, k, corner, inverse);
      if (kAbreast > 3 && k + 3 <= to.n + 1) columns<P, 3>(j, k, corner, inverse), k += 3;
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
      for (int c = 0; c < C; ++c) left[a][c] = given(j + a, k + c);
    }
    const V *r = to.row(0) + k, *share = shares_;
    for (Index i = 0, step = to.last; i < j; ++i, r += --step, share += P) {
      JWERM_UNROLL
      for (int c = 0; c < C; ++c) {
        JWERM_UNROLL
        for (int a = 0; a < P; ++a) left[a][c] = mul_add(-share[a], r[c], left[a][c]);
      }
    }
    JWERM_UNROLL
    for (int a = 0; a < P; ++a) {
      JWERM_UNROLL
      for (int c = 0; c < C; ++c) {
        const V cell = to.row(j + a)[k + c] = left[a][c] * inverse[a];
        JWERM_UNROLL
        for (int b = a + 1; b < P; ++b) left[b][c] = mul_add(-corner[a][b], cell, left[b][c]);
      }
    }
  }

  V* pivots_;
  V* probe_;
  V* shares_;  // The panel's columns of R above it, times their pivots.
  Factor to_;
  Gram a_{}, b_{};
};

}  // namespace jwerm::JWERM_LEVEL
