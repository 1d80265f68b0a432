// Weighted means and centred cross products of the features and the target.
#pragma once

#include "lanes.h"

namespace jwerm::JWERM_LEVEL {

// An upper triangle with its diagonal, stored row by row.
JWERM_HOT int triangle(int m) { return m * (m + 1) / 2; }
// Where row j of such a triangle would have its column 0.
JWERM_HOT int triangle_row(int m, int j) { return j * (2 * m - 1 - j) / 2; }

struct Moments {
  V* cells;
  int m;  // Features, plus one for the target.

  JWERM_HOT static int size(int m) { return 1 + m + triangle(m); }
  JWERM_HOT V& total() const { return cells[0]; }
  JWERM_HOT V* mean() const { return cells + 1; }
  JWERM_HOT V* scatter() const { return cells + 1 + m; }
};

// to = decay * from + weight * x. Overwrites x; `to` may be `from`.
JWERM_HOT void add_row(Moments to, Moments from, V* x, V weight, V decay) {
  const V old = decay * from.total(), share = ratio_or_zero(weight, old + weight);
  to.total() = old + weight;
  for (int k = 0; k < to.m; ++k) {
    const V value = x[k], mean = from.mean()[k];
    x[k] = value - mean;
    // A stale mean must leave no trace, or a constant column would not look constant.
    to.mean()[k] = pick(share < 1, mul_add(share, x[k], mean), value);
  }
  const V* source = from.scatter();
  V* cell = to.scatter();
  for (int j = 0; j < to.m; ++j) {
    const V scaled = old * share * x[j];
    for (int k = j; k < to.m; ++k) *cell++ = mul_add(scaled, x[k], decay * *source++);
  }
}

// to = from + other, with x as scratch. `to` may be `from`.
JWERM_FN void merge(Moments to, Moments from, Moments other, V* x) {
  copy(x, other.mean(), to.m);
  add_row(to, from, x, other.total(), splat(1));
  for (int i = 0; i < triangle(to.m); ++i) to.scatter()[i] += other.scatter()[i];
}

JWERM_FN void age(Moments f, V decay) {
  f.total() *= decay;
  for (int i = 0; i < triangle(f.m); ++i) f.scatter()[i] *= decay;
}

}  // namespace jwerm::JWERM_LEVEL
