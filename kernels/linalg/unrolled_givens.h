// Adds a run of ordinary rows to a factor with no branch, and says afterwards whether they were.
// The bits are those that `add_row` would give.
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

  JWERM_FN UnrolledGivens(const SweepJob& job, bool lanes_share_rows, int rows, Arena& arena)
      : n_(job.features + job.intercept),
        intercept_(job.intercept),
        lanes_share_rows_(lanes_share_rows),
        rows_(arena.take_records<Row>(rows)),
        rotations_(arena.take_records<PivotRotation>(rows * n_)),
        gathered_(arena.take(lanes_share_rows ? 0 : 2 * rows * (n_ + 1))),
        forecasts_(arena.take(rows)),
        leverages_(job.leverage ? arena.take(rows) : nullptr) {}

  // A row that all the lanes share, which is read where it lies.
  JWERM_HOT void set(int i, const double* features, double target, double weight, V decay,
                     const double* query) {
    rows_[i] = {decay, 1 / decay, splat(1 / weight), splat(weight), features, query, target};
  }

  // A row for each lane, which the caller has loaded into `gathered`.
  JWERM_HOT void set_gathered(int i, V weight, V decay) {
    rows_[i] = {decay, 1 / decay, 1 / weight, weight, nullptr, nullptr, 0};
  }
  JWERM_HOT V* gathered(Index i) const { return gathered_ + i * (n_ + 1); }
  JWERM_HOT V* gathered_query(Index i) const { return gathered(kRows + i); }

  // What was predicted for each row, or for its query, just before the row was added.
  JWERM_HOT const V* forecasts() const { return forecasts_; }
  // The queries' leverage, if the job asks for it.
  JWERM_HOT const V* leverages() const { return leverages_; }

  // to = from + the rows. If some row needed more care it returns false, and `to` is of no use.
  // The lanes that are `idle` stay as they were.
  template <bool kQueries>
  JWERM_FN bool add(Factor to, Factor from, int count, Mask idle) {
    V total = from.total(), heaviest = from.heaviest(), growth = splat(2);
    V undecayed = total, largest_t{};
    for (const Row* row = rows_; row < rows_ + count; ++row) {
      total = mul_add(row->decay, total, row->weight);
      heaviest = larger(row->decay * heaviest, row->weight);
      undecayed += row->weight;
      largest_t = larger(largest_t, row->t);
      growth *= row->growth;
    }
    const V caution = growth * caution_for(undecayed, largest_t);
    to.total() = total;
    to.heaviest() = heaviest;
    to.residuals()[n_] = from.residuals()[n_];
    int k = 0;
    for (; n_ - k > kStrip + 1; k += kStrip) {
      if (!all(strip<kStrip, false, kQueries>(to, from, k, count, caution) || idle)) return false;
    }
    const Mask ordinary = with_constant<kStrip + 1>(n_ - k, [&](auto pivots) {
      return strip<decltype(pivots)::value, true, kQueries>(to, from, k, count, caution);
    });
    if (any(idle)) {
      for (int i = 0; i < to.size(); ++i) to.cells[i] = pick(idle, from.cells[i], to.cells[i]);
    }
    return all(ordinary || idle);
  }

 private:
  static constexpr int kStrip = 8;

  struct Row {
    V decay, growth, t;  // As in `Rotation`.
    V weight;
    const double *features, *query;
    double target;
  };

  // What a pivot does to the later columns of one row.
  struct PivotRotation {
    V z, gain, query;
  };

  // The P columns from k on, and perhaps the target, of row i. Queries count on from `kRows`.
  template <int P, bool kTarget = false>
  JWERM_HOT void load(V* to, int i, const double* shared, Index k) const {
    if (__builtin_expect(lanes_share_rows_, 1)) {
      JWERM_UNROLL
      for (int c = 0; c < P; ++c)
        to[c] = splat(c == 0 && k < intercept_ ? 1 : shared[k - intercept_ + c]);
      if constexpr (kTarget) to[P] = splat(rows_[i].target);
    } else {
      JWERM_UNROLL
      for (int c = 0; c < P + kTarget; ++c) to[c] = gathered(i)[k + c];
    }
  }

  // The P pivots from k on, and the target if they are the last. Returns the lanes that went well.
  template <int P, bool kLast, bool kQueries>
  JWERM_COLD Mask strip(Factor to, Factor from, Index k, int count, V caution) {
    constexpr int kWidth = P + kLast, R = kQueries ? 1 : kLockstep;  // A query fills the registers.
    const Index n = n_;
    const V floor = caution * add_squares<P>(to, from, k, count);
    V least_share = splat(1), least_keep = splat(1), spent{};
    const V* source = from.inverse();
    V* const leverages = kQueries ? leverages_ : nullptr;
    for (int i = 0; i < count; i += R, source = to.inverse()) {
      Row* rows = rows_ + i;
      PivotRotation* rotations = opaque(rotations_ + i * n);
      V x[R][kWidth], query[R][P] = {}, minus_forecast[R] = {}, t[R];
      JWERM_UNROLL
      for (int b = 0; b < R; ++b) {
        t[b] = rows[b].t;
        load<P, kLast>(x[b], i + b, rows[b].features, k);
        if constexpr (kQueries) load<P>(query[b], kRows + i + b, rows[b].query, k);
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
      V leverage = leverages && k ? leverages[i] : V{};
      JWERM_UNROLL
      for (int a = 0; a < P; ++a, old += step, cell += step, --step) {
        V inverse = old_inverse[a];
        if (leverages) leverage += query[0][a] * query[0][a] * inverse;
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
      if (leverages) leverages[i] = leverage, spent = larger(leverage, spent);
      JWERM_UNROLL
      for (int b = 0; b < R; ++b) {
        spent += t[b];
        if (kLast) forecasts_[i + b] = 0 - minus_forecast[b];
        if (!kLast) rows[b].t = t[b];
      }
    }
    // A row's share of a pivot is z^2 / (D t), so the first test implies that of `Rotation`. An
    // empty pivot leaves t infinite or NaN, and an infinite leverage calls for a shrunk fit.
    return least_share > floor && least_keep > kGentle && spent < kInfinity;
  }

  // Returns the largest ratio of a column's new squares to its old pivot. Times the growth of all
  // the rows, that bounds the ratio at each of them.
  template <int P>
  JWERM_HOT V add_squares(Factor to, Factor from, Index k, int count) const {
    V squares[P], worst{};
    JWERM_UNROLL
    for (int c = 0; c < P; ++c) squares[c] = from.squares()[k + c];
    for (int i = 0; i < count; ++i) {
      const Row& row = rows_[i];
      V x[P];
      load<P>(x, i, row.features, k);
      JWERM_UNROLL
      for (int c = 0; c < P; ++c)
        squares[c] = mul_add(row.decay, squares[c], row.weight * x[c] * x[c]);
    }
    JWERM_UNROLL
    for (int c = 0; c < P; ++c) {
      to.squares()[k + c] = squares[c];
      worst = larger(worst, squares[c] * from.inverse()[k + c]);
    }
    return worst;
  }

  int n_, intercept_;
  bool lanes_share_rows_;
  Row* rows_;
  PivotRotation* rotations_;  // (rows, pivots)
  V* gathered_;               // (2, rows, pivots + 1): the rows, and then the queries.
  V* forecasts_;
  V* leverages_;
};

}  // namespace jwerm::JWERM_ISA
