// Plain least squares on windows, eight origins at a time: one factor of the rows that they share,
// and Woodbury's identity for the rest. Both have a quick way and a careful one. Each lane takes
// the careful way for its own reasons alone, for the other lanes may hold other series or later
// rows.
#pragma once

#include "linalg/woodbury.h"
#include "windows/halvings.h"
#include "windows/normal_equations.h"
#include "windows/runs.h"

namespace jwerm::JWERM_ISA {

class Chunks {
 public:
  JWERM_FN Chunks(Sweep<LeastSquares>& sweep, const Periods& periods,
                  Halvings<LeastSquares>& halvings, Arena& arena)
      : s_(sweep),
        job_(sweep.job),
        periods_(periods),
        halvings_(halvings),
        runs_(sweep.source, arena),
        normal_equations_(sweep.source, periods, arena),
        woodbury_(job_.features + job_.intercept, arena),
        quick_(arena.take(sweep.size)) {}

  JWERM_FN void run() {
    runs_.open();
    normal_equations_.restart();
    base_ = quick_;
    while (s_.q < s_.end) {
      const Index row = ((periods_.first_row + known(s_.q)) & -kTile) - periods_.first_row;
      make_base(periods_.first_row + row);
      runs_.load(row - 1, periods_.sizes, woodbury_.old_rows(), woodbury_.old_weights());
      runs_.load(row, woodbury_.new_rows(), woodbury_.new_weights());
      woodbury_.prepare(factor(base_));
      while (s_.q < s_.end && known(s_.q) < row + kTile) answer_some(row);
    }
  }

 private:
  JWERM_HOT Index known(Index q) const { return s_.source.known[q]; }
  JWERM_HOT Factor factor(V* cells) const { return s_.summariser.solve(cells, 0); }

  JWERM_HOT bool everywhere(Mask holds, Index q) const {
    return all(holds) || all(holds || !s_.source.stores(q));
  }

  JWERM_FN void make_base(Index first) {
    const int levels = periods_.levels - Woodbury::kLevels;
    // Columns that depend on each other tend to stay so. This saves time and changes no result.
    if (base_ != quick_) {
      base_ = halvings_.shared(first, levels);
      if (everywhere(Cholesky::would_fail(factor(base_), job_.intercept), s_.q)) return;
    }
    const Mask trusted = normal_equations_.factorise(factor(base_ = quick_), first);
    if (everywhere(trusted, s_.q)) return;
    V* const careful = halvings_.shared(first, levels);
    if (!any(trusted)) {
      base_ = careful;
      return;
    }
    for (int i = 0; i < s_.size; ++i) quick_[i] = pick(trusted, quick_[i], careful[i]);
  }

  // Answers up to eight queries of the chunk that starts at `row`.
  JWERM_FN void answer_some(Index row) {
    const Index first = s_.q;
    int count = 0;
    while (count < kTile && first + count < s_.end && known(first + count) < row + kTile) ++count;
    Woodbury::Predictions predictions;
    if (count == kTile && are_new_rows(row)) {
      woodbury_.answer_new_rows(predictions);
    } else {
      for (int m = 0; m < kTile; ++m) {
        s_.source.load_query(first + least(m, count - 1), woodbury_.queries() + m, kTile);
      }
      woodbury_.examine_queries();
      for (int m = 0; m < count; ++m)
        woodbury_.answer_query(predictions, m, int(known(first + m) - row));
    }
    s_.source.store_each(job_.predictions, first, predictions.forecast, count);
    if (job_.leverage) s_.source.store_each(job_.leverage, first, predictions.leverage, count);
    s_.q += count;
    V worst{};
    for (int m = 0; m < count; ++m) worst = larger(predictions.worst[m], worst);
    if (all(worst < Woodbury::kMostLeverage) && !job_.marks) return;
    for (int m = 0; m < count; ++m) revise(first + m, predictions, m);
  }

  // Whether the next eight queries are the chunk's new rows, which `Woodbury` has examined anyway.
  JWERM_HOT bool are_new_rows(Index row) const {
    bool in_step = job_.query_is_next_row;
    V lightest = splat(1);
    JWERM_UNROLL
    for (int t = 0; t < kTile; ++t) {
      in_step &= known(s_.q + t) == row + t;
      lightest = smaller(woodbury_.new_weights()[t], lightest);
    }
    return in_step && everywhere(lightest > 0, s_.q);
  }

  // Goes to the window's own factor if the query is marked or Woodbury's identity was not accurate.
  JWERM_FN void revise(Index q, const Woodbury::Predictions& predictions, int m) {
    const Mask accurate = predictions.worst[m] < Woodbury::kMostLeverage;
    const bool stands = everywhere(accurate, q);
    if (stands && !s_.writer.is_marked(q)) return;
    const Factor own = factor(halvings_.descend(base_, periods_.levels - Woodbury::kLevels,
                                                periods_.levels, periods_.first_row + known(q)));
    if (stands) return s_.writer.record(own, q);
    s_.writer.answer(own, q, q + 1);
    s_.source.store_where(job_.predictions, q, predictions.forecast[m], accurate);
    if (job_.leverage) s_.source.store_where(job_.leverage, q, predictions.leverage[m], accurate);
  }

  Sweep<LeastSquares>& s_;
  const SweepJob& job_;
  const Periods& periods_;
  Halvings<LeastSquares>& halvings_;
  Runs runs_;
  NormalEquations normal_equations_;
  Woodbury woodbury_;
  V* quick_;
  V* base_ = nullptr;  // The factor of the rows that the chunk's origins share.
};

}  // namespace jwerm::JWERM_ISA
