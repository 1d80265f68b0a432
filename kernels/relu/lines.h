// A table whose lines are whole vectors, and the product of two such tables in registers.
#pragma once

#include "common/lanes.h"

namespace jwerm::JWERM_ISA {

class Lines {
 public:
  // So many lines of so many vectors are summed at once, which fills the registers.
  static constexpr int kAtOnce = kLanes == 8 ? 8 : 4, kVectors = 3;

  JWERM_HOT static Index padded(Index count) { return (count + kAtOnce - 1) / kAtOnce * kAtOnce; }

  // An odd size keeps the lines from all falling into one set of the cache.
  Lines(Index count, Index columns, Arena& arena)
      : count_(count), size_(padded(columns) / kLanes | 1), cells_(arena.take(count * size_)) {}

  JWERM_HOT double* operator[](Index i) const { return reinterpret_cast<double*>(vectors(i)); }
  JWERM_HOT V* vectors(Index i) const { return cells_ + i * size_; }
  JWERM_HOT Index stride() const { return size_ * kLanes; }

  void clear() const { fill(cells_, count_ * size_, V{}); }

  // Merges `kAtOnce` lines of left' * right into those from `first` on, in the vectors that hold
  // the columns from `begin` to `end`. Both factors have `depth` lines, which in `left` are
  // `stride` apart. `right` has as many columns as this table.
  template <class Merge>
  JWERM_HOT void multiply(Index first, Index begin, Index end, const double* left, Index stride,
                          const Lines& right, Index depth, Merge merge) const {
    const Index size = size_, stop = (end + kLanes - 1) / kLanes;
    V* const to = vectors(first);
    const V* const from = right.cells_;
    for (Index at = begin / kLanes; at < stop; at += kVectors) {
      with_constant<kVectors>(int(stop - at), [&](auto vectors) JWERM_INLINE {
        constexpr int n = decltype(vectors)::value;
        V sums[kAtOnce][n] = {};
        for (Index k = 0; k < depth; ++k) {
          JWERM_UNROLL
          for (int j = 0; j < kAtOnce; ++j) {
            const V factor = splat(left[k * stride + j]);
            JWERM_UNROLL
            for (int i = 0; i < n; ++i)
              sums[j][i] = mul_add(factor, from[k * size + at + i], sums[j][i]);
          }
        }
        JWERM_UNROLL
        for (int j = 0; j < kAtOnce; ++j) {
          V* const own = to + j * size + at;
          JWERM_UNROLL
          for (int i = 0; i < n; ++i) own[i] = merge(own[i], sums[j][i]);
        }
      });
    }
  }

 private:
  Index count_, size_;
  V* cells_;
};

}  // namespace jwerm::JWERM_ISA
