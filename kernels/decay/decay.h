// Exponential, expanding and Brown weights: one summary, carried from call to call.
//
// Any row can take the careful step. Runs of ordinary rows go faster by unrolled code, which gives
// the same bits or else gives up, so that no result depends on which way a row went.
#pragma once

#include "linalg/unrolled_givens.h"
#include "sweep/sweep.h"

namespace jwerm::JWERM_ISA {

// The ageing that each row causes. Gaps repeat, so the last is remembered.
class Ages {
 public:
  JWERM_FN explicit Ages(const Source& source) : source_(source) {}

  JWERM_FN void open() {
    rate_ = source_.setting(&Scheme::memory);
    if (source_.job.gaps) return;
    remember(splat(1));
    steady_ = source_.lead.rows;
    for (int l = 0; l < kLanes; ++l) steady_ = least(steady_, source_.lane_span(l).rows);
  }

  JWERM_HOT Ageing at(Index row) {
    if (row < steady_) return usual_;
    const V gap = source_.gap(row);
    if (!any(gap != 0)) return no_ageing();
    if (any(gap != usual_.gap)) remember(gap);
    return usual_;
  }

 private:
  JWERM_COLD void remember(V gap) { usual_ = {gap, exponential(-rate_ * gap)}; }

  const Source& source_;
  V rate_{};
  Ageing usual_ = no_ageing();
  Index steady_ = 0;  // The rows before this one have a gap of 1 in every lane.
};

template <class Summariser>
class Decay {
 public:
  JWERM_FN Decay(Sweep<Summariser>& sweep, Arena& arena)
      : s_(sweep),
        job_(sweep.job),
        source_(sweep.source),
        ages_(source_),
        summary_(arena.take(sweep.size)),
        spare_(arena.take(kUnrollsGivens ? sweep.size : 0)),
        givens_(job_, source_.alone, kUnrollsGivens ? UnrolledGivens::kRows : 0, arena),
        only_forecasts_(source_.task.targets == 1 && !job_.leverage && !s_.writer.need_factors()) {}

  JWERM_FN void run() {
    visit_state(s_, summary_,
                [&](const Index* at, int i, V& cell) { cell = read_state(job_.state_in, at, i); });
    ages_.open();
    for (Index row = fast_path(0); row < source_.lead.rows; row = fast_path(row + 1)) step(row);
    if (is_asked(s_.q, source_.lead.rows)) answer();
    visit_state(s_, summary_,
                [&](const Index* at, int i, V cell) { write_state(job_.state_out, at, i, cell); });
  }

 private:
  static constexpr bool kUnrollsGivens = kUnrolls && Summariser::kIsFactor;
  static constexpr bool kUpdatesFactor = std::is_same_v<Summariser, Penalised>;

  JWERM_HOT bool is_asked(Index q, Index row) const {
    return q < s_.end && source_.known[q] == row;
  }

  JWERM_HOT bool is_only_query(Index q, Index row) const {
    return is_asked(q, row) && !is_asked(q + 1, row);
  }

  // Answers the queries that come before a row, and adds it.
  JWERM_HOT void step(Index row) {
    const bool asked = is_asked(s_.q, row);
    const Ageing ageing = ages_.at(row);
    const V weight = source_.load(row, s_.x);
    if constexpr (Summariser::kIsFactor) {
      // Adding a row eliminates it, which gives its forecast for nothing.
      const Factor factor = s_.summariser.solve(summary_, s_.q);
      const bool free = asked && job_.query_is_next_row && only_forecasts_ && factor.full_rank() &&
                        all(weight > 0 && factor.total() > 0);
      if (asked && !free) s_.answer(summary_);
      if (free && s_.writer.is_marked(s_.q)) s_.writer.record(factor, s_.q);
      if (any(weight > 0)) {
        const V forecast = s_.summariser.add(summary_, summary_, s_.x, weight, ageing);
        if (free) source_.store(job_.predictions, s_.q++, 0, forecast);
        return;
      }
    } else {
      if (asked) answer();
      if constexpr (kUpdatesFactor) update_factor(row, weight, ageing);
      if (any(weight > 0)) return s_.summariser.add(summary_, summary_, s_.x, weight, ageing);
    }
    s_.summariser.pass(summary_, s_.x, ageing);
  }

  // A wide penalised fit keeps its factor for as long as no row ages and the penalty stays.
  JWERM_HOT void answer() {
    if constexpr (kUpdatesFactor) {
      if (factored_for_ < 0 || !s_.summariser.have_one_penalty(factored_for_, s_.q)) {
        factor_ = s_.summariser.solve(summary_, s_.q);
        const bool keeps =
            job_.features > kNarrow && s_.summariser.is_plain() && all(factor_.total() > 0);
        factored_for_ = keeps ? s_.q : -1;
      }
      s_.q = s_.writer.answer(factor_, s_.q, s_.end);
    } else {
      s_.answer(summary_);
    }
  }

  JWERM_HOT void update_factor(Index row, V weight, Ageing ageing) {
    if (any(ageing.gap != 0)) factored_for_ = -1;
    if (factored_for_ < 0 || !any(weight > 0)) return;
    add_row(factor_, factor_, s_.x, weight, splat(1));
    source_.load(row, s_.x);
  }

  // Runs unrolled code from `row` for as long as it can. Returns the row that it got to.
  JWERM_HOT Index fast_path(Index row) {
    for (Index before = -1; kUnrollsNarrow && row > before && row >= resume_;) {
      before = row;
      if constexpr (kUnrollsGivens) {
        if (!job_.factors && source_.task.targets == 1) row += add_unrolled(row);
      } else if constexpr (kUnrollsNarrow && kUpdatesFactor) {
        if (!only_forecasts_ || !s_.summariser.is_plain() || !job_.features ||
            job_.features > kNarrow)
          break;
        row = with_constant<kNarrow>(
            job_.features, [&](auto p) { return add_unrolled_penalised<decltype(p)::value>(row); });
      }
    }
    return row;
  }

  // Each failure in a row doubles the wait, so little is wasted where the fast path never suits.
  JWERM_HOT void back_off(Index row, Index wasted) {
    pause_ = least(2 * pause_ + wasted, 256);
    resume_ = row + pause_;
  }

  // Least squares on rows that each follow one query, or of which none does. Returns how many it
  // added.
  JWERM_COLD Index add_unrolled(Index row) {
    const Index unasked = (s_.q < s_.end ? source_.known[s_.q] : source_.lead.rows) - row;
    if (!unasked && job_.coefficients) return 0;
    const Index wanted = unasked ? unasked : least(s_.end - s_.q, s_.writer.unmarked(s_.q));
    const Index limit = least(wanted, least(UnrolledGivens::kRows, source_.lead.rows - row));
    const bool has_queries = !unasked && (!job_.query_is_next_row || job_.leverage);
    const Mask ended = source_.alone ? Mask{} : source_.ended(row, s_.q);
    const auto may_join = [&](int i) JWERM_INLINE {
      return i < limit && (unasked || is_only_query(s_.q + i, row + i));
    };
    int count = 0;
    if (source_.alone) {
      for (Index at = source_.lead.row + row; may_join(count); ++count, ++at) {
        if (!(job_.weights[at] > 0)) break;
        givens_.set(count, job_.row(at), job_.target(at), job_.weights[at],
                    ages_.at(row + count).decay,
                    has_queries ? job_.query(source_.lead.query + s_.q + count) : nullptr);
      }
    } else {
      for (; may_join(count); ++count) {
        const V weight = source_.load(row + count, givens_.gathered(count));
        if (!all(weight > 0 || ended)) break;
        if (has_queries) source_.load_query(s_.q + count, givens_.gathered_query(count));
        givens_.set_gathered(count, weight, ages_.at(row + count).decay);
      }
    }
    count -= count % UnrolledGivens::kLockstep;
    if (count < UnrolledGivens::kFewest) return 0;
    const Factor to = s_.summariser.solve(spare_, s_.q), from = s_.summariser.solve(summary_, s_.q);
    if (!(has_queries ? givens_.add<true>(to, from, count, ended)
                      : givens_.add<false>(to, from, count, ended))) {
      back_off(row, count);
      return 0;
    }
    summary_ = to.cells, spare_ = from.cells, pause_ = 0;
    if (unasked) return count;
    source_.store_each(job_.predictions, s_.q, givens_.forecasts(), count);
    if (job_.leverage) source_.store_each(job_.leverage, s_.q, givens_.leverages(), count);
    s_.q += count;
    return count;
  }

  // Penalised fits on P features, on any schedule. Returns the row that it got to.
  template <int P>
  JWERM_COLD Index add_unrolled_penalised(Index row) {
    V forecasts[UnrolledGivens::kRows];
    const Index limit = least(UnrolledGivens::kRows, s_.writer.unmarked(s_.q));
    Index count = 0;
    for (;;) {
      const Index at = source_.lead.row + row;
      if (is_asked(s_.q + count, row)) {
        if (count == limit) break;
        const V forecast = s_.summariser.template forecast<P>(summary_, s_.q + count);
        if (any(forecast != forecast)) {
          back_off(row, 1);
          break;
        }
        forecasts[count++] = forecast, pause_ = 0;
      } else {
        if (row == source_.lead.rows || !(job_.weights[at] > 0)) break;
        add_narrow<P>({summary_, P, P + 1}, job_.row(at), job_.target(at), splat(job_.weights[at]),
                      ages_.at(row++).decay);
      }
    }
    source_.store_each(job_.predictions, s_.q, forecasts, count);
    s_.q += count;
    return row;
  }

  Sweep<Summariser>& s_;
  const SweepJob& job_;
  const Source& source_;
  Ages ages_;
  V* summary_;
  V* spare_;  // What the fast path fills, so that its failure spoils nothing.
  UnrolledGivens givens_;
  bool only_forecasts_;
  Factor factor_;
  Index factored_for_ = -1;  // The query whose penalty is in `factor_`, or -1 if that is stale.
  Index resume_ = 0, pause_ = 0;  // The fast path is not tried before the row `resume_`.
};

}  // namespace jwerm::JWERM_ISA
