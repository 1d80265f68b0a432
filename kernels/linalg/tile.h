// Adds several rows to a factor at once, by one Householder reflection a pivot.
#pragma once

#include "linalg/factor.h"

namespace jwerm::JWERM_ISA {

constexpr int kTile = 8;
constexpr bool kManyRegisters = kLanes == 8;  // There are 32 vector registers, not 16.

class Tile {
 public:
  // cells[k * kTile + m] is column k of row m; they are overwritten. `to` may be `from`.
  JWERM_HOT Tile(Factor to, Factor from, V* cells, V* work)
      : to_(to), from_(from), cells_(cells), work_(work) {}

  // to = from + the rows. Stores are the bottleneck, so each pass applies two reflections. The
  // next two are prepared in the middle of it, where their roots and divisions cost no waiting.
  JWERM_FN void add(const V* weights) {
    const Index n = to_.n, end = to_.last + 1;
    weigh(weights);
    Reflection first = prepare(0), second{};
    reflect(first, 1);
    if (n > 1) second = prepare(1);
    for (Index j = 2; j <= n; j += 2) {
      const Reflection a = first, b = second;
      const V cross = dot(a.z, b.z);
      const Index middle = least(j + 4, end);
      reflect_twice(a, b, cross, j, j + 1);
      if (j == n) break;
      first = prepare(j);
      reflect_twice(a, b, cross, j + 1, middle);
      reflect(first, j + 1);
      if (j + 1 < n) second = prepare(j + 1);
      reflect_twice(a, b, cross, middle, end);
    }
    if (end > n + 1 || to_.keeps_residuals) finish(first, second);
  }

 private:
  struct Reflection {
    const V* z;
    const V* old;
    V* row;
    V keep, gain, old_share, updated_share;

    // Updates R in column k, and returns the multiple of z that the tile's column takes.
    JWERM_HOT V step(Index k, V product) const {
      const V r = old[k], updated = mul_add(gain, product, keep * r);
      row[k] = updated;
      return mul_add(updated_share, updated, old_share * r);
    }
  };

  // The further targets still lack the last reflections.
  JWERM_COLD void finish(Reflection first, Reflection second) const {
    for (Index k = to_.n; k <= to_.last; ++k) {
      if (k > to_.n && to_.n % 2) reflect(first, k);
      if (k > to_.n && to_.n % 2 == 0)
        reflect_twice(first, second, dot(first.z, second.z), k, k + 1);
      to_.residuals()[k] = from_.residuals()[k] + dot(column(k), column(k));
    }
  }

  JWERM_HOT V* column(Index k) const { return cells_ + k * kTile; }

  JWERM_HOT static V dot(const V* a, const V* b) {
    V even = a[0] * b[0], odd = a[1] * b[1];
    JWERM_UNROLL
    for (int m = 2; m < kTile; m += 2) {
      even = mul_add(a[m], b[m], even);
      odd = mul_add(a[m + 1], b[m + 1], odd);
    }
    return even + odd;
  }

  JWERM_HOT void weigh(const V* weights) {
    V total = from_.total(), heaviest = from_.heaviest();
    for (int m = 0; m < kTile; ++m) {
      total += weights[m];
      heaviest = larger(heaviest, weights[m]);
      rank_ += pick(weights[m] > 0, splat(1), V{});
      if (all(weights[m] == 1)) continue;
      const V scale = root(weights[m]);
      for (Index k = 0; k <= to_.last; ++k) column(k)[m] *= scale;
    }
    to_.total() = total;
    to_.heaviest() = heaviest;
    noise_ = to_.noise();
    for (Index k = 0; k < to_.n; ++k) {
      to_.squares()[k] = from_.squares()[k] + dot(column(k), column(k));
    }
  }

  JWERM_HOT Reflection prepare(Index j) {
    const V gained = dot(column(j), column(j)), old_inverse = from_.inverse()[j];
    const V pivot = 1 / old_inverse, inverse = 1 / (pivot + gained);
    const V before = root(pivot), after = root(pivot + gained);
    const V signal = pick(rank_ > 0, gained, V{});
    const Mask rotates = is_signal(to_, j, signal, pivot, noise_, work_) && inverse < kInfinity;
    rank_ -= pick(rotates && pivot == 0, splat(1), V{});
    to_.inverse()[j] = pick(rotates, inverse, old_inverse);
    const V share = -1 / (before + after);
    return {column(j),
            from_.row(j),
            to_.row(j),
            pick(rotates, pivot * inverse, splat(1)),
            pick(rotates, inverse, V{}),
            pick(rotates, before * share, splat(-1)),
            pick(rotates, after * share, V{})};
  }

  JWERM_HOT void reflect(const Reflection& h, Index k) const {
    V* x = column(k);
    const V step = h.step(k, dot(h.z, x));
    JWERM_UNROLL
    for (int m = 0; m < kTile; ++m) x[m] = mul_add(h.z[m], step, x[m]);
  }

  JWERM_HOT void reflect_twice(const Reflection& a, const Reflection& b, V cross, Index low,
                               Index high) const {
    for (Index k = low; k < high; ++k) {
      V x[kTile];
      JWERM_UNROLL
      for (int m = 0; m < kTile; ++m) x[m] = column(k)[m];
      const V with_a = dot(a.z, x), with_b = dot(b.z, x);
      const V first = a.step(k, with_a), second = b.step(k, mul_add(cross, first, with_b));
      JWERM_UNROLL
      for (int m = 0; m < kTile; ++m) {
        column(k)[m] = mul_add(b.z[m], second, mul_add(a.z[m], first, x[m]));
      }
    }
  }

  Factor to_, from_;
  V* cells_;
  V* work_;
  V noise_{};
  V rank_{};  // Each empty pivot that is filled uses up a row; after the last, all is rounding
              // error.
};

}  // namespace jwerm::JWERM_ISA
