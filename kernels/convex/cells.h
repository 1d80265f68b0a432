// A cell of a convex fit's vectors and matrices. For one fit it is a double, and lanes hold the
// cells of a row. For several fits at once it is a vector, in which each fit has a run of lanes.
#pragma once

#include <algorithm>

#include "common/lanes.h"

namespace jwerm::JWERM_ISA {

template <class Cell>
constexpr int kCellsInVector = sizeof(V) / sizeof(Cell);
template <class Cell>
constexpr int kFitsIn = std::is_same_v<Cell, double> ? 1 : std::min(kLanes, 4);
template <class Cell>
constexpr int kLanesOfFit = kLanes / kFitsIn<Cell>;

template <class Cell>
JWERM_HOT V in_lanes(Cell cell) {
  return cell - V{};
}

template <class Cell>
JWERM_HOT double of_fit(Cell cell, int fit) {
  return lane(in_lanes(cell), fit * kLanesOfFit<Cell>);
}

// From a vector whose lanes agree within each fit.
template <class Cell>
JWERM_HOT Cell as_cell(V a) {
  if constexpr (kFitsIn<Cell> == 1)
    return lane(a, 0);
  else
    return a;
}

template <class Cell>
JWERM_HOT Cell sum_by_fit(V a) {
  return as_cell<Cell>(
      fold_runs<kLanesOfFit<Cell>>(a, [](V x, V y) JWERM_INLINE { return x + y; }));
}

template <class Cell>
JWERM_HOT V largest_by_fit(V a) {
  return fold_runs<kLanesOfFit<Cell>>(a, [](V x, V y) JWERM_INLINE { return larger(x, y); });
}

template <class Cell>
JWERM_HOT int vectors_for(int cells) {
  return (cells + kCellsInVector<Cell> - 1) / kCellsInVector<Cell>;
}

// So many cells, and then zeros up to a whole number of vectors.
template <class Cell>
Cell* zeros(Arena& arena, int count) {
  V* const cells = arena.take(vectors_for<Cell>(count));
  if (cells) fill(cells, vectors_for<Cell>(count), V{});
  return reinterpret_cast<Cell*>(cells);
}

JWERM_HOT V* as_vectors(void* cells) { return static_cast<V*>(cells); }

template <class Cell>
JWERM_HOT void scale(Cell* cells, int count, Cell factor) {
  for (int v = 0; v < vectors_for<Cell>(count); ++v) as_vectors(cells)[v] *= factor;
}

template <class Cell>
JWERM_HOT Cell dot(const Cell* a, const Cell* b, int n) {
  Cell sum{};
  for (int k = 0; k < n; ++k) sum += a[k] * b[k];
  return sum;
}

}  // namespace jwerm::JWERM_ISA
