// The rows of one convex fit, column by column. Lanes hold rows.
#pragma once

#include <algorithm>
#include <array>

#include "common/lanes.h"

namespace jwerm::JWERM_ISA {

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
  static constexpr Index kChunk = 256 / kLanes;  // Vectors that stay in the cache together.

  int n;
  Index stride, size = 0;
  V *cells, *weight, *target;

  Columns(int n, Index most_rows, Arena& arena)
      : n(n),
        stride((most_rows / kLanes + 2) | 9),
        cells(arena.take(n * stride)),
        weight(arena.take(stride)),
        target(arena.take(stride)) {}

  V* column(int j) const { return cells + j * stride; }

  template <class F>
  JWERM_HOT double weighted_sum(F term) const {
    V even{}, odd{};
    for (Index i = 1; i < size; i += 2) {
      even = mul_add(weight[i - 1], term(i - 1), even), odd = mul_add(weight[i], term(i), odd);
    }
    return sum_lanes(size % 2 ? mul_add(weight[size - 1], term(size - 1), even + odd) : even + odd);
  }

  // Over some vectors, adds X'v to `sums` and the lower triangle of X' diag(h) X to `products`.
  void add_products(const V* v, const V* h, Index from, Index end, double* sums,
                    double* products) const {
    for (int j = 0; j < n; j += 3) {
      for (int k = 0; k < j; k += 3) add_block<false>(v, h, from, end, j, k, sums, products);
      add_block<true>(v, h, from, end, j, j, sums, products);
    }
  }

  template <class Visit>
  JWERM_HOT void by_chunks(Visit visit) const {
    for (Index from = 0; from < size; from += kChunk) visit(from, least(from + kChunk, size));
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
    by_chunks([&](Index from, Index end) {
      for (int j = n - 1; j >= 0; --j) combine(T + j * n, j + 1, from, end, column(j));
    });
  }

 private:
  using Three = std::array<const V*, 3>;

  Three three(int j) const {
    return {column(j), column(std::min(j + 1, n - 1)), column(std::min(j + 2, n - 1))};
  }

  template <bool kDiagonal>
  void add_block(const V* v, const V* h, Index from, Index end, int j, int k, double* sums,
                 double* products) const {
    const Three x = three(j), z = three(k);
    V found[3][3] = {}, plain[3] = {};
    for (Index i = from; i < end; ++i) {
      JWERM_UNROLL
      for (int a = 0; a < 3; ++a) {
        const V scaled = h[i] * x[a][i];
        if (kDiagonal) plain[a] = mul_add(v[i], x[a][i], plain[a]);
        JWERM_UNROLL
        for (int b = 0; b < (kDiagonal ? a + 1 : 3); ++b) {
          found[a][b] = mul_add(scaled, (kDiagonal ? x : z)[b][i], found[a][b]);
        }
      }
    }
    JWERM_UNROLL
    for (int a = 0; a < 3; ++a) {
      if (kDiagonal && j + a < n) sums[j + a] += sum_lanes(plain[a]);
      JWERM_UNROLL
      for (int b = 0; b < (kDiagonal ? a + 1 : 3); ++b) {
        if (j + a < n) products[(j + a) * n + k + b] += sum_lanes(found[a][b]);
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

}  // namespace jwerm::JWERM_ISA
