// The rows of one convex fit. Lanes hold rows.
#pragma once

#include <algorithm>

#include "convex/square.h"

namespace jwerm::JWERM_ISA {

// The rows lie in panels of one vector for each column, so that a pass reads memory in order. The
// last panel is filled up with rows of no weight, and there is room for one panel more.
struct Columns {
  static constexpr Index kChunk = 256 / kLanes;  // Panels that stay in the cache together.

  int n;
  Index room, size = 0;
  V *cells, *weight, *target;

  Columns(int n, Index most_rows, Arena& arena)
      : n(n),
        room((most_rows / kLanes + 2) | 9),
        cells(arena.take(n * room)),
        weight(arena.take(room)),
        target(arena.take(room)) {}

  V* panel(Index i) const { return cells + i * n; }

  template <class F>
  JWERM_HOT double weighted_sum(F term) const {
    V even{}, odd{};
    for (Index i = 1; i < size; i += 2) {
      even = mul_add(weight[i - 1], term(i - 1), even), odd = mul_add(weight[i], term(i), odd);
    }
    return sum_lanes(size % 2 ? mul_add(weight[size - 1], term(size - 1), even + odd) : even + odd);
  }

  // Over some panels, adds X'v to `sums` and the upper triangle of X' diag(h) X to `products`.
  void add_products(const V* v, const V* h, Index from, Index end, double* sums,
                    const Square& products) const {
    for (int j = 0; j < n; j += kSide) {
      with_constant<kSide>(n - j, [&](auto height) JWERM_INLINE {
        add_block<height, true>(v, h, from, end, j, j, sums, products);
        for (int k = 0; k < j; k += kSide) {
          add_block<height, false>(v, h, from, end, j, k, sums, products);
        }
      });
    }
  }

  template <class Visit>
  JWERM_HOT void by_chunks(Visit visit) const {
    for (Index from = 0; from < size; from += kChunk) visit(from, least(from + kChunk, size));
  }

  // The first `count` columns times b, over some panels. `put` may write to one of the columns.
  template <class Put>
  JWERM_HOT void combine(const double* b, int count, Index from, Index end, Put put) const {
    const int n = this->n;
    const V* x = panel(from);
    for (; from + 4 <= end; from += 4, x += 4 * n) {
      V sums[4] = {};
      for (int k = 0; k < count; ++k) {
        const V factor = splat(b[k]);
        JWERM_UNROLL
        for (int c = 0; c < 4; ++c) sums[c] = mul_add(factor, x[c * n + k], sums[c]);
      }
      JWERM_UNROLL
      for (int c = 0; c < 4; ++c) put(from + c, sums[c]);
    }
    for (; from < end; ++from, x += n) {
      V sum{};
      for (int k = 0; k < count; ++k) sum = mul_add(splat(b[k]), x[k], sum);
      put(from, sum);
    }
  }

  // Replaces each row x by Tx, for a lower triangle T.
  void transform(const Square& T) const {
    by_chunks([&](Index from, Index end) {
      for (int j = n - 1; j >= 0; --j) {
        combine(T[j], j + 1, from, end,
                [column = cells + j, n = n](Index i, V sum) { column[i * n] = sum; });
      }
    });
  }

 private:
  static constexpr int kSide = kLanes == 8 ? 5 : 3;  // Of a block that stays in the registers.

  template <int kHeight, bool kDiagonal>
  void add_block(const V* v, const V* h, Index from, Index end, int j, int k, double* sums,
                 const Square& products) const {
    V found[kHeight][kSide] = {}, plain[kHeight] = {};
    const V *x = panel(from) + j, *z = kDiagonal ? x : panel(from) + k;
    for (Index i = from; i < end; ++i, x += n, z += n) {
      JWERM_UNROLL
      for (int a = 0; a < kHeight; ++a) {
        const V scaled = h[i] * x[a];
        if (kDiagonal) plain[a] = mul_add(v[i], x[a], plain[a]);
        JWERM_UNROLL
        for (int b = 0; b < (kDiagonal ? a + 1 : kSide); ++b) {
          found[a][b] = mul_add(scaled, z[b], found[a][b]);
        }
      }
    }
    JWERM_UNROLL
    for (int a = 0; a < kHeight; ++a) {
      if (kDiagonal) sums[j + a] += sum_lanes(plain[a]);
      JWERM_UNROLL
      for (int b = 0; b < (kDiagonal ? a + 1 : kSide); ++b) {
        products[k + b][j + a] += sum_lanes(found[a][b]);
      }
    }
  }
};

}  // namespace jwerm::JWERM_ISA
