// The rows of a convex fit, and the passes over them.
#pragma once

#include "convex/square.h"

namespace jwerm::JWERM_ISA {

// Lanes hold rows. They lie in panels of one vector for each column, so that a pass reads memory in
// order. The last panel is filled up with rows of no weight, and there is room for one panel more.
struct Columns {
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
};

// X'v and the lower triangle of X' diag(h) X, with their lanes not yet added up.
class Sums {
 public:
  Sums(int n, Arena& arena) : n_(n), size_(n * (n + 3) / 2), cells_(arena.take(size_)) {}

  V* products(int j) const { return cells_ + j * (j + 3) / 2; }
  V& plain(int j) const { return products(j)[j + 1]; }

  void clear() const { fill(cells_, size_, V{}); }
  void assign(const Sums& other) const { copy(cells_, other.cells_, size_); }

  void fold_products(const Square<double>& to) const {
    for (int j = 0; j < n_; ++j) {
      for (int k = 0; k <= j; ++k) to[j][k] = to[k][j] = sum_lanes(products(j)[k]);
    }
  }

 private:
  int n_, size_;
  V* cells_;
};

constexpr Index kChunk = 32;  // Slices that stay in the cache together.

// The columns as the fits in a cell read them. A slice is the rows that fill one fit's lanes, which
// for a single fit is a panel.
template <class Cell>
class Slices {
 public:
  static constexpr int kFits = kFitsIn<Cell>, kRows = kLanesOfFit<Cell>;

  Slices(const Columns& rows) : rows_(rows) {}

  Index size() const { return rows_.size * kFits; }
  JWERM_HOT V weight(Index i) const { return read(numbers(rows_.weight) + i * kRows); }
  JWERM_HOT V target(Index i) const { return read(numbers(rows_.target) + i * kRows); }

  // From the last to the first. Other passes go forwards, so each starts on rows that are in cache.
  template <class Visit>
  JWERM_HOT void by_chunks(Visit visit) const {
    for (Index end = size(); end > 0; end -= kChunk) visit(most(end - kChunk, 0), end);
  }

  // Over some slices, with which v and h begin. How slices are shared among calls changes no bit.
  void add_products(const V* v, const V* h, Index from, Index end, const Sums& sums) const {
    for (int j = 0; j < rows_.n; j += kSide) {
      with_constant<kSide>(rows_.n - j, [&](auto height) JWERM_INLINE {
        add_block<height, true>(v, h, from, end, j, j, sums);
        for (int k = 0; k < j; k += kSide) add_block<height, false>(v, h, from, end, j, k, sums);
      });
    }
  }

  // The first `count` columns times b, over some slices. `put` may write to a column.
  template <class Put>
  JWERM_HOT void combine(const Cell* b, int count, Index from, Index end, Put put) const {
    const auto some = [&](auto number) JWERM_INLINE {
      constexpr int kSlices = number;
      V sums[kSlices] = {};
      const double* x[kSlices];
      JWERM_UNROLL
      for (int c = 0; c < kSlices; ++c) x[c] = slice(from + c);
      for (int k = 0; k < count; ++k) {
        const V factor = in_lanes(b[k]);
        JWERM_UNROLL
        for (int c = 0; c < kSlices; ++c) sums[c] = mul_add(factor, cell(x[c], k), sums[c]);
      }
      JWERM_UNROLL
      for (int c = 0; c < kSlices; ++c) put(from + c, sums[c]);
      from += kSlices;
    };
    while (from + 8 <= end) some(std::integral_constant<int, 8>{});
    while (from < end) some(std::integral_constant<int, kFits>{});
  }

 private:
  static constexpr int kSide = kLanes == 8 ? 5 : 3;  // Of a block that stays in the registers.

  JWERM_HOT static const double* numbers(const V* v) { return reinterpret_cast<const double*>(v); }

  JWERM_HOT static V read(const double* rows) {
#ifdef __AVX512DQ__
    if constexpr (kRows == 2) return _mm512_maskz_broadcast_f64x2(0xFF, _mm_load_pd(rows));
#endif
    return kFits == 1 ? *reinterpret_cast<const V*>(rows)
                      : by_lane([&](int l) JWERM_INLINE { return rows[l % kRows]; });
  }

  JWERM_HOT const double* slice(std::size_t i) const {
    return numbers(rows_.panel(i / kFits)) + i % kFits * kRows;
  }

  JWERM_HOT static V cell(const double* slice, Index j) { return read(slice + j * kLanes); }

  template <int kHeight, bool kDiagonal>
  void add_block(const V* v, const V* h, Index from, Index end, int j, int k,
                 const Sums& sums) const {
    V found[kHeight][kSide], plain[kHeight];
    const auto each = [&](auto visit) JWERM_INLINE {
      JWERM_UNROLL
      for (int a = 0; a < kHeight; ++a) {
        V* const kept = sums.products(j + a) + k;
        if (kDiagonal) visit(plain[a], kept[a + 1]);
        JWERM_UNROLL
        for (int b = 0; b < (kDiagonal ? a + 1 : kSide); ++b) visit(found[a][b], kept[b]);
      }
    };
    each([](V& held, V kept) JWERM_INLINE { held = kept; });
    for (Index i = from; i < end; ++i, ++v, ++h) {
      const double *x = slice(i) + j * kLanes, *z = kDiagonal ? x : slice(i) + k * kLanes;
      JWERM_UNROLL
      for (int a = 0; a < kHeight; ++a) {
        const V scaled = *h * cell(x, a);
        if (kDiagonal) plain[a] = mul_add(*v, cell(x, a), plain[a]);
        JWERM_UNROLL
        for (int b = 0; b < (kDiagonal ? a + 1 : kSide); ++b) {
          found[a][b] = mul_add(scaled, cell(z, b), found[a][b]);
        }
      }
    }
    each([](V held, V& kept) JWERM_INLINE { kept = held; });
  }

  const Columns rows_;  // A copy stays in registers while vectors are written.
};

}  // namespace jwerm::JWERM_ISA
