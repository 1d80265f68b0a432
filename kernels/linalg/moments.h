// Weighted means and centred cross products of the features and the target.
#pragma once

#include "common/lanes.h"

namespace jwerm::JWERM_ISA {

// An upper triangle with its diagonal, stored row by row.
JWERM_HOT int triangle(int m) { return m * (m + 1) / 2; }
// Where row j of such a triangle would have its column 0.
JWERM_HOT int triangle_row(int m, int j) { return j * (2 * m - 1 - j) / 2; }

// With several targets, row p of the triangle holds their squares, and is its last.
struct Moments {
  V* cells;
  int p;  // Features.
  int m;  // Features and targets.

  JWERM_HOT int products() const { return triangle_row(m, p) + m; }
  JWERM_HOT int size() const { return 1 + m + products(); }
  JWERM_HOT V& total() const { return cells[0]; }
  JWERM_HOT V* mean() const { return cells + 1; }
  JWERM_HOT V* scatter() const { return cells + 1 + m; }

  // Calls visit(i, cell) for the i-th cell of the moments that target k would have alone.
  template <class Visit>
  JWERM_HOT void for_target(int k, Visit visit) const {
    for (int i = 0; i <= p; ++i) visit(i, cells[i]);
    visit(p + 1, mean()[p + k]);
    for (int j = 0, i = p + 2; j <= p; ++j) {
      V* row = scatter() + triangle_row(m, j);
      for (int c = j; c < p; ++c) visit(i++, row[c]);
      visit(i++, row[p + k]);
    }
  }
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
  int j = 0;
  // Two rows at a time share their loads of x, and halve the loops whose ends are hard to foresee.
  for (; j + 2 <= to.p; j += 2) {
    const V first = old * share * x[j], second = old * share * x[j + 1];
    const Index next = to.m - j - 1;
    *cell++ = mul_add(first, x[j], decay * *source++);
    for (int k = j + 1; k < to.m; ++k, ++cell, ++source) {
      const V value = x[k];
      cell[0] = mul_add(first, value, decay * source[0]);
      cell[next] = mul_add(second, value, decay * source[next]);
    }
    cell += next, source += next;
  }
  if (j < to.p) {
    const V scaled = old * share * x[j];
    for (int k = j; k < to.m; ++k) *cell++ = mul_add(scaled, x[k], decay * *source++);
  }
  for (int k = to.p; k < to.m; ++k) *cell++ = mul_add(old * share * x[k], x[k], decay * *source++);
}

// to = from + times * other, with x as scratch. `to` may be `from`.
JWERM_FN void merge(Moments to, Moments from, Moments other, V* x, V times) {
  copy(x, other.mean(), to.m);
  add_row(to, from, x, times * other.total(), splat(1));
  for (int i = 0; i < to.products(); ++i) to.scatter()[i] += times * other.scatter()[i];
}

JWERM_FN void age(Moments f, V decay) {
  f.total() *= decay;
  for (int i = 0; i < f.products(); ++i) f.scatter()[i] *= decay;
}

}  // namespace jwerm::JWERM_ISA
