// The sums of products of a ReLU layer's columns. jwerm/numerics/relu.py is the reference.
// Lanes hold columns. The units are made for a few rows at a time, and never leave the cache.
#pragma once

#include "common/lanes.h"

namespace jwerm::JWERM_ISA {

class ReluProducts {
 public:
  ReluProducts(const ReluProductJob& job, Arena& arena)
      : job_(job),
        columns_(job.linear + job.units),
        padded_((columns_ + kLines - 1) / kLines * kLines),
        // An odd length keeps the lines from all falling into one set of the cache.
        size_(padded_ / kLanes | 1),
        weights_(arena.take(job.inputs * size_)),
        inputs_(arena.take_records<double>(job.inputs * kRows)),
        tile_(arena.take(kRows * size_)),
        sums_(arena.take(padded_ * size_)) {}

  void run() {
    fill(weights_, job_.inputs * size_, V{});
    for (Index u = 0; u < job_.units; ++u) {
      for (Index k = 0; k < job_.inputs; ++k)
        line(weights_, k)[job_.linear + u] = job_.weights[u * job_.inputs + k];
    }
    fill(tile_, kRows * size_, V{});
    fill(sums_, padded_ * size_, V{});
    for (Index first = 0; first < job_.rows; first += kRows) {
      const Index rows = least(kRows, job_.rows - first);
      write_tile(first, rows);
      for (Index j = 0; j < padded_; j += kLines) {  // Only the lower triangle.
        multiply(sums_ + j * size_, 0, (j + kLines) / kLanes, line(tile_, 0) + j, size_ * kLanes,
                 tile_, rows, [](V old, V sum) JWERM_INLINE { return old + sum; });
      }
    }
    for (Index j = 0; j < columns_; ++j) {
      for (Index k = 0; k <= j; ++k)
        job_.products[j * columns_ + k] = job_.products[k * columns_ + j] = line(sums_, j)[k];
    }
  }

 private:
  static constexpr Index kRows = 64;
  // So many lines of so many vectors are summed at once, which fills the registers.
  static constexpr int kLines = kLanes == 8 ? 8 : 4, kVectors = 3;

  JWERM_HOT double* line(V* table, Index i) const {
    return reinterpret_cast<double*>(table + i * size_);
  }

  // Gives each of some rows a line of the tile: its linear columns, and then its units.
  void write_tile(Index first, Index rows) {
    for (Index k = 0; k < job_.inputs; ++k) {
      const double* from = job_.input_values + k * job_.rows + first;
      std::memcpy(inputs_ + k * kRows, from, rows * sizeof(double));
      for (Index i = rows; i < kRows; ++i) inputs_[k * kRows + i] = 0;
    }
    for (Index i = 0; i < rows; i += kLines) {
      multiply(tile_ + i * size_, job_.linear / kLanes, padded_ / kLanes, inputs_ + i, kRows,
               weights_, job_.inputs, [](V, V sum) JWERM_INLINE { return larger(V{}, sum); });
    }
    for (Index k = 0; k < job_.linear; ++k) {
      const double* from = job_.linear_values + k * job_.rows + first;
      for (Index i = 0; i < rows; ++i) line(tile_, i)[k] = from[i];
    }
  }

  // Merges `kLines` lines of left' * right into those of `to`, in the vectors from begin to end.
  // Both factors have `depth` lines, and those of `left` are `stride` apart.
  template <class Merge>
  JWERM_HOT void multiply(V* to, Index begin, Index end, const double* left, Index stride,
                          const V* right, Index depth, Merge merge) const {
    const Index size = size_;
    for (Index at = begin; at < end; at += kVectors) {
      with_constant<kVectors>(int(end - at), [&](auto vectors) JWERM_INLINE {
        constexpr int n = decltype(vectors)::value;
        V sums[kLines][n] = {};
        for (Index k = 0; k < depth; ++k) {
          JWERM_UNROLL
          for (int j = 0; j < kLines; ++j) {
            const V factor = splat(left[k * stride + j]);
            JWERM_UNROLL
            for (int i = 0; i < n; ++i)
              sums[j][i] = mul_add(factor, right[k * size + at + i], sums[j][i]);
          }
        }
        JWERM_UNROLL
        for (int j = 0; j < kLines; ++j) {
          V* const own = to + j * size + at;
          JWERM_UNROLL
          for (int i = 0; i < n; ++i) own[i] = merge(own[i], sums[j][i]);
        }
      });
    }
  }

  const ReluProductJob& job_;
  Index columns_, padded_;
  Index size_;  // The vectors in a line of `weights_`, `tile_` or `sums_`.
  V* weights_;  // A line for each input.
  double* inputs_;
  V *tile_, *sums_;
};

inline Index relu_products(const ReluProductJob& job, V* scratch) {
  Arena arena{scratch};
  ReluProducts products(job, arena);
  if (scratch) products.run();
  return arena.used;
}

}  // namespace jwerm::JWERM_ISA
