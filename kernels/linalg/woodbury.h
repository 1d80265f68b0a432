// Forecasts at eight origins from the factor of the rows that they share, without adding the
// others.
//
// Those others are two tiles, numbered on from the old rows to the new: origin t holds rows t + 1
// to t + 7. With Z their coordinates in the factor, G = Z D^-1 Z' and e their residuals, Woodbury's
// identity corrects a forecast by g' (W^-1 + G)^-1 e. Each origin takes its rows into that LDL in
// the order that lets four origins share the first four pivots, and two the next two.
#pragma once

#include "linalg/rank.h"
#include "linalg/tile.h"

namespace jwerm::JWERM_ISA {

class Woodbury {
 public:
  static constexpr int kLevels = 3, kRows = kTile - 1;

  // Beyond this the identity would lose digits, for a row says much more than the factor does.
  static constexpr double kMostLeverage = 100;

  struct Predictions {
    V forecast[kTile], leverage[kTile];
    V worst[kTile];  // The highest leverage in the factor, of the query and its origin's rows.
  };

  JWERM_FN Woodbury(int n, Arena& arena)
      : n_(n),
        old_(arena.take((n + 1) * kTile)),
        new_(arena.take((n + 1) * kTile)),
        queries_(arena.take((n + 1) * kTile)),
        weights_(arena.take(2 * kTile)),
        inverse_(arena.take(n)),
        work_(arena.take(2 * n)),
        rows_(reinterpret_cast<Row*>(arena.take(2 * kTile * sizeof(Row) / sizeof(V)))),
        pivots_(reinterpret_cast<Pivot*>(arena.take(3 * kTile * sizeof(Pivot) / sizeof(V)))) {}

  // Where the tiles are to be loaded.
  JWERM_HOT V* old_rows() const { return old_; }
  JWERM_HOT V* new_rows() const { return new_; }
  JWERM_HOT V* old_weights() const { return weights_; }
  JWERM_HOT V* new_weights() const { return weights_ + kTile; }
  JWERM_HOT V* queries() const { return queries_; }

  JWERM_FN void prepare(Factor base) {
    base_ = base;
    full_rank_ = base.full_rank();
    for (Index j = 0; j < n_; ++j) {
      inverse_[j] = pick(base.inverse()[j] < kInfinity, base.inverse()[j], V{});
    }
    for (int i = 1; i < 2 * kTile; ++i) rows_[i].residual = cell(i, n_);
    eliminate_tile(old_);
    eliminate_tile(new_);
    const bool spanned = spans(old_) && spans(new_);
    multiply<1, 5>();
    multiply<5, 7>();
    multiply<7, 8>();
    for (int t = 0; t < kTile; ++t) multiply_by_held(rows_[kTile + t].products, new_ + t, t);
    for (int i = 1; i < 2 * kTile; ++i) {
      Row& row = rows_[i];
      row.residual += cell(i, n_);
      row.leverage = spanned ? row.products[0] : unless_outside(&cell(i, 0), row.products[0]);
    }
    append_from<0>();
  }

  // At each origin, for the features of its own new row.
  JWERM_FN void answer_new_rows(Predictions& predictions) const {
    for (int t = 0; t < kTile; ++t) {
      const Row& row = rows_[kTile + t];
      answer(predictions, t, t, row.products, cell(kTile + t, n_), row.leverage);
    }
  }

  JWERM_FN void examine_queries() {
    eliminate_tile(queries_);
    queries_spanned_ = spans(queries_);
  }

  // The same, to the bit, for query m at origin t.
  JWERM_FN void answer_query(Predictions& predictions, int m, int t) const {
    const V* z = queries_ + m;
    V products[kTile];
    multiply_by_held(products, z, t);
    const V alone = queries_spanned_ ? products[0] : unless_outside(z, products[0]);
    answer(predictions, m, t, products, z[n_ * kTile], alone);
  }

 private:
  struct Row {
    V products[kTile];  // Its row of G, from the diagonal backwards.
    V residual, leverage;
  };

  struct Pivot {
    V lower[kRows - 1];
    V inverse;  // Zero for a missing row, which then has no effect.
    V residual;
    V worst;  // Of this row and those before it.
  };

  // The a-th row that origin t takes, and where the origins that share it keep its pivot.
  JWERM_HOT static constexpr int sharers(int a) { return a < 4 ? 4 : a < 6 ? 2 : 1; }
  JWERM_HOT static constexpr int row_at(int t, int a) {
    const int half = sharers(a), start = t & -half;
    return (t & half ? kTile + start - half : start + half) + a % half;
  }
  JWERM_HOT Pivot& pivot_at(int t, int a) const {
    return pivots_[sharers(a) / 2 * kTile + (t & -sharers(a)) + a % sharers(a)];
  }

  JWERM_HOT V& cell(int i, Index k) const {
    V* const tile = i < kTile ? old_ : new_;
    return tile[k * kTile + i % kTile];
  }

  // Eliminates all earlier columns from the C that start at column k, in M rows of a tile.
  template <int C, int M>
  JWERM_HOT void eliminate_columns(V* z, Index k) const {
    V left[C][M];
    JWERM_UNROLL
    for (int c = 0; c < C; ++c) {
      JWERM_UNROLL
      for (int m = 0; m < M; ++m) left[c][m] = z[(k + c) * kTile + m];
    }
    const V* r = base_.row(0) + k;
    Index step = base_.last;
    for (const V* end = z + k * kTile; z < end; z += kTile, r += --step) {
      JWERM_UNROLL
      for (int m = 0; m < M; ++m) {
        const V own = in_register(z[m]);
        JWERM_UNROLL
        for (int c = 0; c < C; ++c) left[c][m] = mul_sub(own, r[c], left[c][m]);
      }
    }
    JWERM_UNROLL
    for (int a = 0; a < C; ++a, r += --step) {
      JWERM_UNROLL
      for (int m = 0; m < M; ++m) {
        z[a * kTile + m] = left[a][m];
        JWERM_UNROLL
        for (int c = a + 1; c < C; ++c) left[c][m] = mul_sub(left[a][m], r[c], left[c][m]);
      }
    }
  }

  // Leaves each row's coordinates, and minus its forecast in place of its target.
  JWERM_FN void eliminate_tile(V* z) const {
    constexpr int kLockstep = kManyRegisters ? kTile : kTile / 2;
    JWERM_UNROLL
    for (int m = 0; m < kTile; ++m) z[n_ * kTile + m] = V{};
    Index k = 1;
    for (; k <= n_ % 3; ++k) eliminate_columns<1, kTile>(z, k);
    for (; k <= n_; k += 3) {
      for (int m = 0; m < kTile; m += kLockstep) eliminate_columns<3, kLockstep>(z + m, k);
    }
  }

  // The products of rows [Low, High).
  template <int Low, int High>
  JWERM_HOT void multiply() const {
    V products[High - Low][kTile] = {};
    for (Index j = 0; j < n_; ++j) {
      JWERM_UNROLL
      for (int i = Low; i < High; ++i) {
        const V scaled = cell(i, j) * inverse_[j];
        JWERM_UNROLL
        for (int back = 0; back < kTile; ++back) {
          V& sum = products[i - Low][back];
          if (back < i) sum = mul_add(scaled, cell(i - back, j), sum);
        }
      }
    }
    JWERM_UNROLL
    for (int i = Low; i < High; ++i) {
      JWERM_UNROLL
      for (int back = 0; back < kTile; ++back) {
        if (back < i) rows_[i].products[back] = products[i - Low][back];
      }
    }
  }

  // The products of z with itself and with the rows that origin t holds, newest first.
  JWERM_FN void multiply_by_held(V* to, const V* z, int t) const {
    const V* others[kTile] = {z};
    JWERM_UNROLL
    for (int back = 1; back < kTile; ++back) others[back] = &cell(kTile + t - back, 0);
    V products[kTile] = {};
    for (Index j = 0; j < n_; ++j) {
      const V scaled = z[j * kTile] * inverse_[j];
      JWERM_UNROLL
      for (int back = 0; back < kTile; ++back) {
        products[back] = mul_add(scaled, others[back][j * kTile], products[back]);
      }
    }
    JWERM_UNROLL
    for (int back = 0; back < kTile; ++back) to[back] = products[back];
  }

  // Whether all of a tile lies so plainly in the factor's span that no row needs a closer look.
  JWERM_FN bool spans(const V* z) const {
    if (full_rank_) return true;
    const V noise = base_.noise() / (2 * base_.heaviest());
    for (Index j = 0; j < n_; ++j, z += kTile) {
      const Mask filled = base_.inverse()[j] < kInfinity;
      if (all(filled)) continue;
      V largest{};
      for (int m = 0; m < kTile; ++m) largest = larger(z[m] * z[m], largest);
      if (!all(filled || largest <= noise * base_.squares()[j])) return false;
    }
    return true;
  }

  // A row's leverage, given that of its part within the factor's span.
  JWERM_COLD V unless_outside(const V* z, V within) const {
    for (Index j = 0; j < n_; ++j) work_[j] = z[j * kTile];
    const Mask inside = leverage_of(base_, work_, work_ + n_) < kInfinity && base_.total() > 0;
    return pick(inside, within, splat(kInfinity));
  }

  // Takes origin t's first A rows out of one more, whose product with row i is product(i).
  template <int A, class Product>
  JWERM_HOT void reduce(int t, Product product, V* lower, V& pivot, V& residual) const {
    V scaled[A + 1];
    JWERM_UNROLL
    for (int b = 0; b < A; ++b) {
      const Pivot& earlier = pivot_at(t, b);
      scaled[b] = product(row_at(t, b));
      JWERM_UNROLL
      for (int c = 0; c < b; ++c) scaled[b] = mul_sub(scaled[c], earlier.lower[c], scaled[b]);
      const V share = lower[b] = scaled[b] * earlier.inverse;
      pivot = mul_sub(scaled[b], share, pivot);
      residual = mul_sub(share, earlier.residual, residual);
    }
  }

  // Gives every origin its pivots from the A-th on.
  template <int A>
  JWERM_HOT void append_from() const {
    for (int t = 0; t < kTile; t += sharers(A)) {
      const int i = row_at(t, A);
      const auto product = [&](int j) JWERM_INLINE {
        return i > j ? rows_[i].products[i - j] : rows_[j].products[j - i];
      };
      Pivot& own = pivot_at(t, A);
      const V weight = weights_[i];
      V pivot = rows_[i].products[0], residual = rows_[i].residual;
      reduce<A>(t, product, own.lower, pivot, residual);
      own.inverse = weight / mul_add(weight, pivot, splat(1));
      own.residual = residual;
      const V leverage = pick(weight > 0, rows_[i].leverage * weight, V{});
      own.worst = A ? larger(leverage, pivot_at(t, A - 1).worst) : leverage;
    }
    if constexpr (A + 1 < kRows) append_from<A + 1>();
  }

  JWERM_FN void answer(Predictions& predictions, int m, int t, const V* products, V minus_forecast,
                       V alone) const {
    V lower[kRows], leverage = products[0];
    const auto product = [&](int i) JWERM_INLINE { return products[kTile + t - i]; };
    reduce<kRows>(t, product, lower, leverage, minus_forecast);
    const V worst = larger(alone * base_.heaviest(), pivot_at(t, kRows - 1).worst);
    predictions.forecast[m] = 0 - minus_forecast;
    predictions.leverage[m] = leverage;
    predictions.worst[m] = pick(alone < kInfinity, worst, splat(kInfinity));
  }

  Index n_;
  V* old_;
  V* new_;
  V* queries_;
  V* weights_;
  V* inverse_;  // The factor's, but zero where a pivot is empty.
  V* work_;
  Row* rows_;
  Pivot* pivots_;
  Factor base_{};
  bool full_rank_ = false, queries_spanned_ = false;
};

}  // namespace jwerm::JWERM_ISA
