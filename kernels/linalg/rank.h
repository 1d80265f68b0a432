// What a factor can and cannot say when some of its pivots are empty.
#pragma once

#include "linalg/factor.h"

namespace jwerm::JWERM_ISA {

// Leverage of a row from its coordinates z; infinite if the row lies outside the factor's span.
JWERM_FN V leverage_of(Factor f, const V* z, V* work) {
  const V noise = f.noise();
  V leverage{};
  for (int j = 0; j < f.n; ++j) {
    const V square = z[j] * z[j], inverse = f.inverse()[j];
    const Mask filled = inverse < kInfinity;
    if (!all(filled)) {
      const V stray = pick(filled, V{}, square / (1 / f.heaviest() + leverage));
      leverage = pick(is_signal(f, j, stray, V{}, noise, work), splat(kInfinity), leverage);
    }
    leverage += pick(filled, square * inverse, V{});
  }
  return leverage;
}

// Sum of squares of column k about its mean, or about zero without an intercept.
JWERM_FN V spread_of(Factor f, int intercept, int k) {
  V spread = 1 / f.inverse()[k];
  for (int j = intercept; j < k; ++j) spread += f.row(j)[k] * f.row(j)[k] / f.inverse()[j];
  return spread;
}

// Writes to `out` the same problem under a vanishing ridge on standardised slopes. Of all the
// least-squares fits that picks the shortest, and it gives a constant column no effect.
JWERM_FN void shrink(Factor out, Factor f, int intercept, V* x) {
  copy(out.cells, f.cells, f.size());
  const V tolerance = squared_tolerance(f.rows());
  // Last column first: every empty pivot is then filled by its own penalty, not by rounding error.
  for (int k = f.n - 1; k >= intercept; --k) {
    const V spread = spread_of(f, intercept, k), squares = f.squares()[k];
    const V ridge = pick(spread > tolerance * squares, 1e-12 * spread, squares + 1e-200);
    fill(x + k, f.last + 1 - k, V{});
    add_from_column(out, out, k, x, 1 / ridge, V{});
  }
}

// Sets to NaN each coefficient in b that differs between one least-squares fit and another.
// `null` and `spread` are scratch.
JWERM_FN void blank_unidentified(Factor f, int intercept, V* b, V* null, V* spread) {
  for (int k = 0; k < f.n; ++k) spread[k] = spread_of(f, intercept, k);
  const V tolerance = 100 * squared_tolerance(f.rows());
  for (int k = 0; k < f.n; ++k) {
    const Mask empty = !(f.inverse()[k] < kInfinity);
    if (!any(empty)) continue;
    b[k] = pick(empty, splat(kNaN), b[k]);
    // Column k is a combination of earlier ones; those with a real part in it are lost too.
    const V floor = mul_add(tolerance, f.squares()[k], 1e-14 * spread[k]);
    for (int j = k - 1; j >= 0; --j) {
      V part = f.row(j)[k];
      for (int i = j + 1; i < k; ++i) part = mul_add(-f.row(j)[i], null[i], part);
      const Mask involved = part * part * spread[j] > floor;
      null[j] = pick(involved, part, V{});
      b[j] = pick(empty && involved, splat(kNaN), b[j]);
    }
  }
}

}  // namespace jwerm::JWERM_ISA
