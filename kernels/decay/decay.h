// Exponential, expanding and Brown weights: one summary, carried from call to call.
//
// Any row can take the careful step. Runs of ordinary rows go faster by a sprint, which gives the
// same bits or else gives up, so that no result depends on which way a row went.
#pragma once

#include "linalg/unrolled_givens.h"
#include "sweep/sweep.h"

namespace jwerm::JWERM_LEVEL {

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
  JWERM_COLD void remember(V gap) {
    usual_ = {gap, by_lane([&](int l) { return exp(-lane(rate_, l) * lane(gap, l)); })};
  }

  const Source& source_;
  V rate_{};
  Ageing usual_ = no_ageing();
  Index steady_ = 0;  // The rows before this one have a gap of 1 in every lane.
};

template <class Learner>
class Decay {
 public:
  JWERM_FN Decay(Sweep<Learner>& sweep, Arena& arena)
      : s_(sweep),
        job_(sweep.job),
        source_(sweep.source),
        ages_(source_),
        summary_(arena.take(sweep.size)),
        spare_(arena.take(kSprints ? sweep.size : 0)),
        sprint_(job_.features, job_.intercept, kSprints ? Sprint::kRows : 0, arena),
        only_forecasts_(source_.task.targets == 1 && !job_.leverage && !s_.answers.need_factors()) {
  }

  JWERM_FN void run() {
    visit_state(s_, summary_, [&](const Index* at, int i, V& cell) {
      cell = by_lane([&](int l) { return job_.state_in[at[l] + i]; });
    });
    ages_.open();
    for (Index row = hurry(0); row < source_.lead.rows; row = hurry(row + 1)) step(row);
    if (is_asked(s_.q, source_.lead.rows)) s_.answer(summary_);
    visit_state(s_, summary_, [&](const Index* at, int i, V cell) {
      JWERM_UNROLL
      for (int l = 0; l < kLanes; ++l) job_.state_out[at[l] + i] = lane(cell, l);
    });
  }

 private:
  static constexpr bool kSprints = kUnrolls && Learner::kIsFactor;

  JWERM_HOT bool is_asked(Index q, Index row) const {
    return q < s_.end && source_.known[q] == row;
  }

  // Answers the queries that come before a row, and adds it.
  JWERM_HOT void step(Index row) {
    const bool asked = is_asked(s_.q, row);
    const Ageing ageing = ages_.at(row);
    const V weight = source_.load(row, s_.x);
    if constexpr (Learner::kIsFactor) {
      // Adding a row eliminates it, which gives its forecast for nothing.
      const Factor factor = s_.learner.solve(summary_, s_.q);
      const bool free = asked && job_.query_is_next_row && only_forecasts_ && factor.full_rank() &&
                        all(weight > 0 && factor.total() > 0);
      if (asked && !free) s_.answer(summary_);
      if (free && s_.answers.is_marked(s_.q)) s_.answers.record(factor, s_.q);
      if (any(weight > 0)) {
        const V forecast = s_.learner.add(summary_, summary_, s_.x, weight, ageing);
        if (free) source_.store(job_.predictions, s_.q++, 0, forecast);
        return;
      }
    } else {
      if (asked) s_.answer(summary_);
      if (any(weight > 0)) return s_.learner.add(summary_, summary_, s_.x, weight, ageing);
    }
    s_.learner.pass(summary_, s_.x, ageing);
  }

  // Sprints from `row` for as long as it can. Returns the row that it got to.
  JWERM_HOT Index hurry(Index row) {
    for (Index before = -1; kUnrolls && source_.alone && row > before && row >= resume_;) {
      before = row;
      if constexpr (kSprints) {
        if (!job_.factors) row += sprint(row);
      } else if constexpr (kUnrolls && std::is_same_v<Learner, Penalised>) {
        if (!only_forecasts_ || !s_.learner.is_plain() || !job_.features || job_.features > kNarrow)
          break;
        row = with_constant<kNarrow>(
            job_.features, [&](auto p) { return sprint_narrow<decltype(p)::value>(row); });
      }
    }
    return row;
  }

  // Each failure in a row doubles the wait, so data that sprints never suit waste little on them.
  JWERM_HOT void rest(Index row, Index wasted) {
    pause_ = least(2 * pause_ + wasted, 256);
    resume_ = row + pause_;
  }

  // Least squares on rows that are each the next query, or of which none is asked about. Returns
  // how many it added.
  JWERM_COLD Index sprint(Index row) {
    const Index* known = source_.known + s_.q;
    const Index unasked = (s_.q < s_.end ? *known : source_.lead.rows) - row;
    if (!unasked && !(job_.query_is_next_row && only_forecasts_)) return 0;
    const Index wanted = unasked ? unasked : least(s_.end - s_.q, s_.answers.unmarked(s_.q));
    const Index room = least(wanted, least(Sprint::kRows, source_.lead.rows - row));
    int count = 0;
    for (Index at = source_.lead.row + row; count < room; ++count, ++at) {
      if (job_.weights[at] != 1 || (!unasked && known[count] != row + count)) break;
      sprint_.set(count, job_.row(at), job_.target(at), ages_.at(row + count).decay);
    }
    count -= count % Sprint::kAbreast;
    if (count < Sprint::kFewest) return 0;
    V* const from = summary_;
    if (!sprint_.add(s_.learner.solve(spare_, s_.q), s_.learner.solve(from, s_.q), count)) {
      rest(row, count);
      return 0;
    }
    summary_ = spare_, spare_ = from, pause_ = 0;
    if (unasked) return count;
    source_.store_each(job_.predictions, s_.q, sprint_.forecasts(), count);
    s_.q += count;
    return count;
  }

  // Penalised fits on P features, on any schedule. Returns the row that it got to.
  template <int P>
  JWERM_COLD Index sprint_narrow(Index row) {
    V forecasts[Sprint::kRows];
    const Index room = least(Sprint::kRows, s_.answers.unmarked(s_.q));
    Index count = 0;
    for (;;) {
      const Index at = source_.lead.row + row;
      if (is_asked(s_.q + count, row)) {
        if (count == room) break;
        const V forecast = s_.learner.template forecast<P>(summary_, s_.q + count);
        if (any(forecast != forecast)) {
          rest(row, 1);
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

  Sweep<Learner>& s_;
  const SweepJob& job_;
  const Source& source_;
  Ages ages_;
  V* summary_;
  V* spare_;  // What a sprint fills, so that a failed one spoils nothing.
  Sprint sprint_;
  bool only_forecasts_;
  Index resume_ = 0, pause_ = 0;  // No sprint is tried before the row `resume_`.
};

}  // namespace jwerm::JWERM_LEVEL
