// The rows of one convex fit, column by column. Lanes hold rows.
#pragma once

#include <algorithm>

#include "lanes.h"

namespace jwerm::JWERM_LEVEL {

inline double* reals(Arena& arena, Index count) {
  return reinterpret_cast<double*>(arena.take(count / kLanes + 1));
}

inline double dot(const double* a, const double* b, int n) {
  double sum = 0;
  for (int k = 0; k < n; ++k) sum += a[k] * b[k];
  return sum;
}

// The last vector is filled up with rows of no weight, and there is room for one vector more.
struct Columns {
  static constexpr Index kChunk = 1024 / kLanes;  // Vectors that stay in the cache together.

  int n;
  Index stride, size = 0;
  V *cells, *weight, *target, *scaled;

  Columns(int n, Index most_rows, Arena& arena)
      : n(n),
        stride((most_rows / kLanes + 2) | 9),
        cells(arena.take(n * stride)),
        weight(arena.take(stride)),
        target(arena.take(stride)),
        scaled(arena.take(kChunk)) {}

  V* column(int j) const { return cells + j * stride; }

  template <class F>
  JWERM_HOT double weighted_sum(F term) const {
    V sum{};
    for (Index i = 0; i < size; ++i) sum += weight[i] * term(i);
    return sum_lanes(sum);
  }

  // Adds to out[k], for k below `count`, the sum of v times column k over a chunk.
  void add_dots(const V* v, Index from, Index length, int count, double* out) const {
    for (int k = 0; k < count; k += 4) {
      const V* x[4];
      V sums[4] = {}, odd[4] = {};
      JWERM_UNROLL
      for (int c = 0; c < 4; ++c) x[c] = column(std::min(k + c, count - 1)) + from;
      Index i = 0;
      for (; i + 1 < length; i += 2) {
        JWERM_UNROLL
        for (int c = 0; c < 4; ++c) {
          sums[c] = mul_add(v[i], x[c][i], sums[c]);
          odd[c] = mul_add(v[i + 1], x[c][i + 1], odd[c]);
        }
      }
      JWERM_UNROLL
      for (int c = 0; c < 4; ++c) {
        if (i < length) sums[c] = mul_add(v[i], x[c][i], sums[c]);
        if (k + c < count) out[k + c] += sum_lanes(sums[c] + odd[c]);
      }
    }
  }

  // Adds X'v to `sums`, if v is given, and the lower triangle of X' diag(h) X to `products`.
  void add_products(const V* v, const V* h, double* sums, double* products) const {
    for (Index from = 0; from < size; from += kChunk) {
      const Index length = least(kChunk, size - from);
      if (v) add_dots(v + from, from, length, n, sums);
      for (int j = 0; j < n; ++j) {
        const V* x = column(j) + from;
        for (Index i = 0; i < length; ++i) scaled[i] = h[from + i] * x[i];
        add_dots(scaled, from, length, j + 1, products + j * n);
      }
    }
  }

  // The first `count` columns times b, over some vectors. `out` may be one of the columns.
  void combine(const double* b, int count, Index from, Index end, V* out) const {
    for (; from + 4 <= end; from += 4) {
      V sums[4] = {};
      for (int k = 0; k < count; ++k) {
        const V *x = column(k) + from, factor = splat(b[k]);
        JWERM_UNROLL
        for (int c = 0; c < 4; ++c) sums[c] = mul_add(factor, x[c], sums[c]);
      }
      JWERM_UNROLL
      for (int c = 0; c < 4; ++c) out[from + c] = sums[c];
    }
    for (; from < end; ++from) {
      V sum{};
      for (int k = 0; k < count; ++k) sum = mul_add(splat(b[k]), column(k)[from], sum);
      out[from] = sum;
    }
  }

  // Replaces each row x by Tx, for a lower triangle T.
  void transform(const double* T) const {
    for (Index from = 0; from < size; from += kChunk) {
      for (int j = n - 1; j >= 0; --j) {
        combine(T + j * n, j + 1, from, least(from + kChunk, size), column(j));
      }
    }
  }
};

// LDL' in place, from the lower triangle. `pivot(j, value)` may replace a pivot; 0 drops a column.
template <class Pivot>
void decompose(double* A, int n, double* work, Pivot pivot) {
  for (int j = 0; j < n; ++j) {
    double* row = A + j * n;
    for (int k = 0; k < j; ++k) {
      work[k] = row[k] - dot(work, A + k * n, k);
      row[k] = A[k * n + k] > 0 ? work[k] / A[k * n + k] : 0;
    }
    row[j] = pivot(j, row[j] - dot(work, row, j));
  }
}

}  // namespace jwerm::JWERM_LEVEL
