// The small matrices of convex fits.
#pragma once

#include "convex/cells.h"

namespace jwerm::JWERM_ISA {

// Each row is padded like `zeros`, and so is every vector that is written to here.
template <class Cell>
class Square {
 public:
  Square(int n, Arena& arena)
      : n_(n),
        width_(vectors_for<Cell>(n)),
        cells_(zeros<Cell>(arena, n * width_ * kCellsInVector<Cell>)) {}

  Cell* operator[](Index j) const { return cells_ + j * width_ * kCellsInVector<Cell>; }

  void clear() const { fill(row(0), n_ * width_, V{}); }
  void assign(const Square& other) const { copy(row(0), other.row(0), n_ * width_); }

  // The sum of the first `count` rows, each times its cell of x. If symmetric, that is the product.
  JWERM_HOT void combine(const Cell* x, int count, Cell* out) const {
    const int width = width_;
    for (int v = 0; v < width; ++v) {
      const V* cell = row(0) + v;
      V sum{};
      for (int k = 0; k < count; ++k, cell += width) sum = mul_add(in_lanes(x[k]), *cell, sum);
      as_vectors(out)[v] = sum;
    }
  }

  // Takes a multiple of row j from `to`, in the cells from `first` to `end` and perhaps a few more.
  JWERM_HOT void subtract(int j, Cell multiple, Cell* to, unsigned first, int end) const {
    const V* from = row(j);
    for (int v = first / kCellsInVector<Cell>, last = vectors_for<Cell>(end); v < last; ++v) {
      as_vectors(to)[v] = mul_sub(in_lanes(multiple), from[v], as_vectors(to)[v]);
    }
  }

  // Turns the upper triangle into DL' of LDL', and gives the inverse of D. `pivot(j, value)` may
  // replace a pivot, and 0 drops a column. `also(k, j, multiple)` is told of each elimination.
  template <class Pivot, class Also>
  JWERM_HOT void decompose(Cell* inverses, Pivot pivot, Also also) const {
    const Square self = *this;  // A copy stays in registers while the cells are written.
    for (int j = 0; j < self.n_; ++j) {
      const Cell value = pivot(j, self[j][j]), inverse = inverses[j] = value > 0 ? 1 / value : 0;
      for (int k = j + 1; k < self.n_; ++k) {
        const Cell multiple = self[j][k] * inverse;
        self.subtract(j, multiple, self[k], k, self.n_);
        also(k, j, multiple);
      }
    }
  }

  // After `decompose`. The right-hand side is used up.
  void solve(const Cell* inverses, Cell* right, Cell* out) const {
    const Square self = *this;
    const int n = n_;
    for (int j = 0; j < n; ++j)
      self.subtract(j, (out[j] = right[j]) * inverses[j], right, j + 1, n);
    for (int j = n - 1; j >= 0; --j) {
      Cell rest = out[j];
      for (int k = n - 1; k > j; --k) rest -= self[j][k] * out[k];
      out[j] = rest * inverses[j];
    }
  }

 private:
  V* row(int j) const { return as_vectors((*this)[j]); }

  int n_, width_;
  Cell* cells_;
};

}  // namespace jwerm::JWERM_ISA
