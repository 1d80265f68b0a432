// Loads a tile of consecutive rows, from a place of its own for each lane. There is one target.
#pragma once

#include <cstring>

#include "common/transpose.h"
#include "linalg/tile.h"
#include "sweep/source.h"

namespace jwerm::JWERM_ISA {

class Runs {
 public:
  JWERM_FN Runs(const Source& source, Arena& arena)
      : source_(source),
        job_(source.job),
        width_(job_.features + 1),
        places_(reinterpret_cast<int*>(arena.take(width_ * kTile * sizeof(int) / sizeof(V) + 1))) {}

  JWERM_FN void open() {
    for (int i = 0; i < width_ * kTile; ++i) {
      places_[i] = (job_.intercept + i % width_) * kTile + i / width_;
    }
  }

  // Lane l gets the rows from `row - behind[l]` on.
  JWERM_FN void load(Index row, const Index* behind, V* cells, V* weights) const {
    if (job_.design || source_.lead.rows < kTile) return gather(row, behind, cells, weights);
    Index at[kLanes];
    bool whole = true;
    JWERM_UNROLL
    for (int l = 0; l < kLanes; ++l) {
      const Span& span = source_.lane_span(l);
      const Index first = row - behind[l];
      at[l] = span.row + first;
      if (__builtin_expect(first >= 0 && first + kTile <= span.rows, 1)) continue;
      if (first > -kTile && first < span.rows) return gather(row, behind, cells, weights);
      at[l] = source_.lead.row;
      whole = false;
    }
    if (job_.intercept) fill_column(cells, splat(1));
    V square[kLanes];
    JWERM_UNROLL
    for (int m = 0; m < kTile; m += kLanes) {
      read(square, job_.weights + m, at);
      JWERM_UNROLL
      for (int l = 0; l < kLanes; ++l) weights[m + l] = square[l];
    }
    if (!whole) {
      const Mask exists = by_lane([&](int l) { return source_.has(l, row - behind[l]) * 1.0; }) > 0;
      for (int m = 0; m < kTile; ++m) weights[m] = pick(exists, weights[m], V{});
    }
    JWERM_UNROLL
    for (int l = 0; l < kLanes; ++l) at[l] *= width_;
    const int* place = places_;
    for (const double *from = job_.rows, *end = from + width_ * kTile; from < end; from += kLanes) {
      read(square, from, at);
      JWERM_UNROLL
      for (int l = 0; l < kLanes; ++l) prefetch(from + at[l] + width_ * kTile);
      JWERM_UNROLL
      for (int l = 0; l < kLanes; ++l, ++place) {
        cells[*place] = square[l];
      }
    }
  }

  // The same with every lane at `row`.
  JWERM_FN void load(Index row, V* cells, V* weights) const {
    if (!source_.alone || job_.design || row < 0 || row + kTile > source_.lead.rows) {
      const Index lockstep[kLanes] = {};
      return load(row, lockstep, cells, weights);
    }
    const Index width = width_, intercept = job_.intercept;
    const double* from = job_.row(source_.lead.row + row);
    JWERM_UNROLL
    for (int m = 0; m < kTile; ++m) weights[m] = splat(job_.weights[source_.lead.row + row + m]);
    if (intercept) fill_column(cells, splat(1));
    for (Index k = intercept; k < intercept + width; ++k, ++from) {
      prefetch(job_.row(source_.lead.row + row) + (width + k) * kTile);
      JWERM_UNROLL
      for (int m = 0; m < kTile; ++m) cells[k * kTile + m] = splat(from[m * width]);
    }
  }

 private:
  // The next tile. The address need not exist.
  JWERM_HOT static void prefetch([[maybe_unused]] const double* address) {
#ifndef __CUDACC__
    __builtin_prefetch(address);
#endif
  }

  JWERM_HOT static void fill_column(V* column, V value) {
    JWERM_UNROLL
    for (int m = 0; m < kTile; ++m) column[m] = value;
  }

  JWERM_HOT static void read(V (&square)[kLanes], const double* from, const Index* at) {
    JWERM_UNROLL
    for (int l = 0; l < kLanes; ++l) memcpy(&square[l], from + at[l], sizeof(V));
    transpose(square);
  }

  JWERM_COLD void gather(Index row, const Index* behind, V* cells, V* weights) const {
    for (int m = 0; m < kTile; ++m) {
      weights[m] = source_.gather([&](int l) { return row + m - behind[l]; }, cells + m, kTile);
    }
  }

  const Source& source_;
  const SweepJob& job_;
  int width_;
  int* places_;  // The cell of a tile that each value of its rows goes to.
};

}  // namespace jwerm::JWERM_ISA
