// The sums of products of a ReLU layer's columns. jwerm/numerics/relu.py is the reference.
// Lanes hold columns. The units are made for a few rows at a time, and never leave the cache.
#pragma once

#include <algorithm>

#include "relu/lines.h"

namespace jwerm::JWERM_ISA {

class ReluProducts {
 public:
  ReluProducts(const ReluProductJob& job, Arena& arena)
      : job_(job),
        linear_(2 + job.features),
        columns_(linear_ + job.units),
        layer_(job.features + 1, columns_, arena),
        inputs_(job.features + 1, kRows, arena),
        tile_(kRows, columns_, arena),
        sums_(Lines::padded(columns_), columns_, arena) {}

  void run() {
    for (const Lines* table : {&layer_, &inputs_, &tile_, &sums_}) table->clear();
    for (Index u = 0; u < job_.units; ++u) {
      for (Index k = 0; k <= job_.features; ++k)
        layer_[k][linear_ + u] = job_.layer[u * (job_.features + 1) + k];
    }
    for (Index next = 0; next < job_.rows;) {
      Index taken[kRows], count = 0;
      for (; next < job_.rows && count < kRows; ++next) {
        if (job_.roots[next] > 0) taken[count++] = next;
      }
      write_tile(taken, count);
      for (Index j = 0; j < columns_; j += Lines::kAtOnce) {
        sums_.multiply(j, j, columns_, tile_[0] + j, tile_.stride(), tile_, count,
                       [](V old, V sum) JWERM_INLINE { return old + sum; });
      }
    }
    std::fill_n(job_.products, job_.room * job_.room, 0);
    for (Index j = 0; j < columns_; ++j)
      std::copy(sums_[j] + j, sums_[j] + columns_, job_.products + j * job_.room + j);
  }

 private:
  static constexpr Index kRows = 64;

  // Gives each of some rows a line of the tile: its linear columns, and then its units.
  void write_tile(const Index* rows, Index count) {
    const Index p = job_.features;
    for (Index i = 0; i < count; ++i) {
      const double *row = job_.deviations + rows[i] * (p + 1), root = job_.roots[rows[i]];
      for (Index k = 0; k < p; ++k)
        inputs_[k][i] = root * std::clamp(row[k] * job_.inverse_scale[k], -kReluClip, kReluClip);
      inputs_[p][i] = root;
    }
    for (Index i = 0; i < count; i += Lines::kAtOnce) {
      tile_.multiply(i, linear_, columns_, inputs_[0] + i, inputs_.stride(), layer_, p + 1,
                     [](V, V sum) JWERM_INLINE { return larger(V{}, sum); });
    }
    for (Index i = 0; i < count; ++i) {
      const double *row = job_.deviations + rows[i] * (p + 1), root = job_.roots[rows[i]];
      double* const line = tile_[i];
      line[0] = root * row[p], line[1] = root;
      for (Index k = 0; k < p; ++k) line[2 + k] = root * row[k];
    }
  }

  const ReluProductJob& job_;
  Index linear_, columns_;
  Lines layer_, inputs_;  // Each has a line for each standardised feature, and one for the ones.
  Lines tile_, sums_;
};

inline Index relu_products(const ReluProductJob& job, V* scratch) {
  Arena arena{scratch};
  ReluProducts products(job, arena);
  if (scratch) products.run();
  return arena.used;
}

}  // namespace jwerm::JWERM_ISA
