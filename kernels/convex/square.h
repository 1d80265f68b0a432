// The small matrices of one convex fit. Lanes hold the cells of a row.
#pragma once

#include "common/lanes.h"

namespace jwerm::JWERM_ISA {

inline int vectors_for(int cells) { return (cells + kLanes - 1) / kLanes; }

// So many numbers, and then zeros up to a whole number of vectors.
inline double* reals(Arena& arena, int count) {
  V* const cells = arena.take(vectors_for(count));
  if (cells) fill(cells, vectors_for(count), V{});
  return reinterpret_cast<double*>(cells);
}

JWERM_HOT V* as_vectors(double* cells) { return reinterpret_cast<V*>(cells); }
JWERM_HOT const V* as_vectors(const double* cells) { return reinterpret_cast<const V*>(cells); }

JWERM_HOT void scale(double* cells, int count, double factor) {
  for (int v = 0; v < vectors_for(count); ++v) as_vectors(cells)[v] *= factor;
}

inline double dot(const double* a, const double* b, int n) {
  double sum = 0;
  for (int k = 0; k < n; ++k) sum += a[k] * b[k];
  return sum;
}

// Each row is padded like `reals`, and so is every vector that is written to here.
class Square {
 public:
  Square(int n, Arena& arena)
      : n_(n), width_(vectors_for(n)), cells_(reals(arena, n * width_ * kLanes)) {}

  double* operator[](int j) const { return cells_ + j * width_ * kLanes; }

  void clear() const { fill(row(0), n_ * width_, V{}); }
  void assign(const Square& other) const { copy(row(0), other.row(0), n_ * width_); }
  void assign_sum(const Square& a, const Square& b) const {
    for (int i = 0; i < n_ * width_; ++i) row(0)[i] = a.row(0)[i] + b.row(0)[i];
  }

  // The sum of the first `count` rows, each times its cell of x. If symmetric, that is the product.
  JWERM_HOT void combine(const double* x, int count, double* out) const {
    const int width = width_;
    for (int v = 0; v < width; ++v) {
      const V* cell = row(0) + v;
      V sum{};
      for (int k = 0; k < count; ++k, cell += width) sum = mul_add(splat(x[k]), *cell, sum);
      as_vectors(out)[v] = sum;
    }
  }

  // Takes a multiple of row j from `to`, in the cells from `first` on and perhaps a few before.
  JWERM_HOT void subtract(int j, double multiple, double* to, int first = 0) const {
    const V* from = row(j);
    for (int v = first / kLanes, end = width_; v < end; ++v) {
      as_vectors(to)[v] = mul_sub(splat(multiple), from[v], as_vectors(to)[v]);
    }
  }

  // Turns the upper triangle into DL' of LDL', and gives the inverse of D. `pivot(j, value)` may
  // replace a pivot, and 0 drops a column. `also(k, j, multiple)` is told of each elimination.
  template <class Pivot, class Also>
  JWERM_HOT void decompose(double* inverses, Pivot pivot, Also also) const {
    const Square self = *this;  // A copy stays in registers while the cells are written.
    for (int j = 0; j < self.n_; ++j) {
      const double value = pivot(j, self[j][j]), inverse = inverses[j] = value > 0 ? 1 / value : 0;
      for (int k = j + 1; k < self.n_; ++k) {
        const double multiple = self[j][k] * inverse;
        self.subtract(j, multiple, self[k], k);
        also(k, j, multiple);
      }
    }
  }

  // After `decompose`. The right-hand side is used up.
  void solve(const double* inverses, double* right, double* out) const {
    const Square self = *this;
    for (int j = 0; j < self.n_; ++j) self.subtract(j, (out[j] = right[j]) * inverses[j], right, j);
    for (int j = self.n_ - 1; j >= 0; --j) {
      double rest = out[j];
      for (int k = self.n_ - 1; k > j; --k) rest -= self[j][k] * out[k];
      out[j] = rest * inverses[j];
    }
  }

 private:
  V* row(int j) const { return as_vectors((*this)[j]); }

  int n_, width_;
  double* cells_;
};

}  // namespace jwerm::JWERM_ISA
