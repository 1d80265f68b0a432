// Forecasts from a factor plus a few more rows, without adding those rows to it.
//
// Rows enter in order, and the newest kRows of them count. With Z their coordinates in the factor,
// G = Z D^-1 Z' and e their residuals, Woodbury's identity corrects a forecast by
// g' (W^-1 + G)^-1 e. That costs one elimination a row, where adding it would cost three.
#pragma once

#include "rank.h"

namespace jwerm::JWERM_LEVEL {

class Overlay {
 public:
  static constexpr int kLevels = 3, kRows = (1 << kLevels) - 1;

  JWERM_FN Overlay(int n, Arena& arena)
      : n_(n),
        z_(arena.take(kSlots * (n + 1))),
        work_(arena.take(n)),
        slots_(reinterpret_cast<Slot*>(arena.take(kSlots * sizeof(Slot) / sizeof(V)))) {}

  JWERM_FN void reset(Factor base) {
    base_ = base;
    full_rank_ = base.full_rank();
    count_ = 0;
  }

  JWERM_HOT int count() const { return count_; }

  // Where the next row, or a query, is to be loaded before `examine`.
  JWERM_HOT V* next() const { return z_ + count_ * (n_ + 1); }

  JWERM_FN void examine() {
    Slot& slot = slots_[count_];
    V* z = next();
    slot.forecast = eliminate(base_, z);
    const V* others[kRows + 1];
    V products[kRows + 1] = {};
    JWERM_UNROLL
    for (int back = 0; back <= kRows; ++back) others[back] = z - least(back, count_) * (n_ + 1);
    const V* inverse = base_.inverse();
    for (Index j = 0; j < n_; ++j) {
      const V scaled = pick(inverse[j] < kInfinity, z[j] * inverse[j], V{});
      JWERM_UNROLL
      for (int back = 0; back <= kRows; ++back) {
        products[back] = mul_add(scaled, others[back][j], products[back]);
      }
    }
    JWERM_UNROLL
    for (int back = 0; back <= kRows; ++back) slot.products[back] = products[back];
    slot.leverage = full_rank_ ? products[0] : leverage_of(base_, z, work_);
  }

  // Makes what was last examined a row.
  JWERM_HOT void push(V target, V weight) {
    Slot& slot = slots_[count_++];
    slot.residual = target - slot.forecast;
    slot.noise = 1 / weight;
    slot.leverage = pick(weight > 0, slot.leverage * weight, V{});
  }

  // The forecast and leverage of what was last examined, in the lanes returned. In the others the
  // identity would lose digits, for a row says much more than the factor does about some direction.
  JWERM_FN Mask predict(V& forecast, V& leverage) const {
    const Slot* rows = slots_ + count_ - kRows;
    const Slot& query = rows[kRows];
    V worst = query.leverage * base_.heaviest();
    JWERM_UNROLL
    for (int a = 0; a < kRows; ++a) worst = larger(rows[a].leverage, worst);
    const Mask accurate = worst < 100 && base_.total() > 0;
    if (!any(accurate)) return accurate;

    // LDL of W^-1 + G, bordered by the query; `residual` ends as minus its forecast.
    V lower[kRows + 1][kRows + 1], inverse[kRows], residual[kRows + 1];
    JWERM_UNROLL
    for (int a = 0; a <= kRows; ++a) {
      V scaled[kRows + 1];
      V pivot = a < kRows ? rows[a].products[0] + rows[a].noise : query.products[0];
      residual[a] = a < kRows ? rows[a].residual : -query.forecast;
      JWERM_UNROLL
      for (int b = 0; b < a; ++b) {
        scaled[b] = rows[a].products[a - b];
        JWERM_UNROLL
        for (int c = 0; c < b; ++c) scaled[b] = mul_add(-scaled[c], lower[b][c], scaled[b]);
        lower[a][b] = scaled[b] * inverse[b];
        pivot = mul_add(-scaled[b], lower[a][b], pivot);
        residual[a] = mul_add(-lower[a][b], residual[b], residual[a]);
      }
      if (a < kRows) inverse[a] = 1 / pivot;
      leverage = pivot;
    }
    forecast = 0 - residual[kRows];
    return accurate;
  }

 private:
  static constexpr int kSlots = 2 * kRows + 1;

  struct Slot {
    V products[kRows + 1];  // Its row of G, from the diagonal backwards.
    V forecast, leverage, residual;
    V noise;  // 1 / weight; infinite for a missing row, which then has no effect.
  };

  int n_;
  V* z_;
  V* work_;
  Slot* slots_;
  Factor base_{};
  bool full_rank_ = false;
  int count_ = 0;
};

}  // namespace jwerm::JWERM_LEVEL
