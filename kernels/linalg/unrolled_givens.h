// Adds a run of ordinary rows to a factor with no branch, and says afterwards whether they were.
// All lanes get the same rows and weights. The bits are those that `add_row` would give.
// A row may bring a query, which meets each cell just before the row does, as in `eliminate`.
//
// The factor is walked in strips of columns. A row's part of a strip stays in registers, and the
// strip stays in the first cache for all the rows.
#pragma once

#include "linalg/factor.h"

namespace jwerm::JWERM_ISA {

class UnrolledGivens {
 public:
  static constexpr int kRows = 32, kFewest = 4;
  // Stores are the bottleneck, so rows go through a cell in pairs where the registers allow.
  static constexpr int kLockstep = kLanes == 8 ? 2 : 1;

  JWERM_FN UnrolledGivens(int features, int intercept, int rows, Arena& arena)
      : n_(features + intercept),
        intercept_(intercept),
        rows_(arena.take_records<Row>(rows)),
        rotations_(arena.take_records<PivotRotation>(rows * n_)),
        forecasts_(arena.take(rows)) {}

  JWERM_HOT void set(int i, const double* features, double target, double weight, V decay,
                     const double* query) {
    rows_[i] = {decay, 1 / decay, splat(1 / weight), features, query, target, weight};
  }

  // What was predicted for each row, or for its query, just before the row was added.
  JWERM_HOT const V* forecasts() const { return forecasts_; }

  // to = from + the rows. If some row needed more care it returns false, and `to` is of no use.
  template <bool kQueries>
  JWERM_FN bool add(Factor to, Factor from, int count) {
    V total = from.total(), heaviest = from.heaviest(), growth = splat(2);
    V undecayed = total, largest_t{};
    for (const Row* row = rows_; row < rows_ + count; ++row) {
      total = mul_add(row->decay, total, splat(row->weight));
      heaviest = larger(row->decay * heaviest, splat(row->weight));
      undecayed += splat(row->weight);
      largest_t = larger(largest_t, row->t);
      growth *= row->growth;
    }
    const V caution = growth * caution_for(undecayed, largest_t);
    to.total() = total;
    to.heaviest() = heaviest;
    to.residuals()[n_] = from.residuals()[n_];
    int k = 0;
    for (; n_ - k > kStrip + 1; k += kStrip) {
      if (!strip<kStrip, false, kQueries>(to, from, k, count, caution)) return false;
    }
    return with_constant<kStrip + 1>(n_ - k, [&](auto pivots) {
      return strip<decltype(pivots)::value, true, kQueries>(to, from, k, count, caution);
    });
  }

 private:
  static constexpr int kStrip = 8;

  struct Row {
    V decay, growth, t;  // As in `Rotation`.
    const double *features, *query;
    double target, weight;
  };

  // What a pivot does to the later columns of one row.
  struct PivotRotation {
    V z, gain, query;
  };

  JWERM_HOT V value(const double* features, Index k, int c) const {
    return splat(c == 0 && k < intercept_ ? 1 : features[k - intercept_ + c]);
  }

  // The P pivots from k on, and the target if they are the last.
  template <int P, bool kLast, bool kQueries>
  JWERM_COLD bool strip(Factor to, Factor from, Index k, int count, V caution) {
    constexpr int kWidth = P + kLast, R = kQueries ? 1 : kLockstep;  // A query fills the registers.
    const Index n = n_;
    const V floor = caution * add_squares<P>(to, from, k, count);
    V least_share = splat(1), least_keep = splat(1), spent{};
    const V* source = from.inverse();
    for (int i = 0; i < count; i += R, source = to.inverse()) {
      Row* rows = rows_ + i;
      PivotRotation* rotations = opaque(rotations_ + i * n);
      V x[R][kWidth], query[R][P], minus_forecast[R] = {}, t[R];
      JWERM_UNROLL
      for (int b = 0; b < R; ++b) {
        t[b] = rows[b].t;
        JWERM_UNROLL
        for (int c = 0; c < kWidth; ++c)
          x[b][c] = c < P ? value(rows[b].features, k, c) : splat(rows[b].target);
        JWERM_UNROLL
        for (int c = 0; c < P; ++c) query[b][c] = kQueries ? value(rows[b].query, k, c) : V{};
      }
      const V *old_inverse = opaque(source + k), *old = old_inverse + (n - 1);
      V *inverses = opaque(to.inverse() + k), *cell = inverses + (n - 1);
      const auto update = [&](int first, const PivotRotation(&rotation)[R]) JWERM_INLINE {
        JWERM_UNROLL
        for (int c = first; c < kWidth; ++c) {
          V r = in_register(old[c]);
          JWERM_UNROLL
          for (int b = 0; b < R; ++b) {
            const V asked = kQueries ? rotation[b].query : rotation[b].z;
            if (c == P) minus_forecast[b] = mul_sub(asked, r, minus_forecast[b]);
            if (c < P && kQueries) query[b][c] = mul_sub(asked, r, query[b][c]);
            x[b][c] = mul_sub(rotation[b].z, r, x[b][c]);
            r = mul_add(rotation[b].gain, x[b][c], r);
          }
          cell[c] = r;
        }
      };
      PivotRotation rotation[R];
      Index step = n - 1;
      for (Index j = 0; j < k; ++j, ++rotations, old += step, cell += step, --step) {
        JWERM_UNROLL
        for (int b = 0; b < R; ++b) rotation[b] = rotations[b * n];
        update(0, rotation);
      }
      if (kLast) step = P - 1, old = opaque(old), cell = opaque(cell);
      JWERM_UNROLL
      for (int a = 0; a < P; ++a, old += step, cell += step, --step) {
        V inverse = old_inverse[a];
        JWERM_UNROLL
        for (int b = 0; b < R; ++b) {
          inverse *= rows[b].growth;
          const V z = x[b][a], pull = z * inverse;
          const V next = mul_add(pull, z, t[b]), weight = 1 / next, keep = t[b] * weight;
          rotation[b] = {z, pull * weight, query[b][a]};
          if (!kLast) rotations[b * n + a] = rotation[b];
          inverse *= keep;
          t[b] = next;
          least_keep = smaller(least_keep, keep);
          least_share = smaller(least_share, rotation[b].gain * z);
        }
        inverses[a] = inverse;
        update(a + 1, rotation);
      }
      JWERM_UNROLL
      for (int b = 0; b < R; ++b) {
        spent += t[b];
        if (kLast) forecasts_[i + b] = 0 - minus_forecast[b];
        if (!kLast) rows[b].t = t[b];
      }
    }
    // A row's share of a pivot is z^2 / (D t), so the first test implies that of `Rotation`. An
    // empty pivot leaves t infinite or NaN.
    return all(least_share > floor && least_keep > kGentle && spent < kInfinity);
  }

  // Returns the largest ratio of a column's new squares to its old pivot. Times the growth of all
  // the rows, that bounds the ratio at each of them.
  template <int P>
  JWERM_HOT V add_squares(Factor to, Factor from, Index k, int count) const {
    V squares[P], worst{};
    JWERM_UNROLL
    for (int c = 0; c < P; ++c) squares[c] = from.squares()[k + c];
    for (const Row* row = rows_; row < rows_ + count; ++row) {
      JWERM_UNROLL
      for (int c = 0; c < P; ++c) {
        const V x = value(row->features, k, c);
        squares[c] = mul_add(row->decay, squares[c], splat(row->weight) * x * x);
      }
    }
    JWERM_UNROLL
    for (int c = 0; c < P; ++c) {
      to.squares()[k + c] = squares[c];
      worst = larger(worst, squares[c] * from.inverse()[k + c]);
    }
    return worst;
  }

  int n_, intercept_;
  Row* rows_;
  PivotRotation* rotations_;  // (rows, pivots)
  V* forecasts_;
};

}  // namespace jwerm::JWERM_ISA
