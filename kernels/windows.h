// Windows that count rows, with no row ever removed.
//
// Origins are cut into periods no longer than the window, so each window is a tail of the rows
// before its period plus a head of the rows within it. Tail and head are merged once for a chunk of
// origins. The chunk is then halved again and again, and each half adds only the rows that all its
// windows share. All cuts count from row 0 of the history, so no result depends on how the history
// was split into calls. Positions here count from that row too.
#pragma once

#include "overlay.h"
#include "sweep.h"

namespace jwerm::JWERM_LEVEL {

template <class Learner>
class Windows {
 public:
  JWERM_FN Windows(Sweep<Learner>& sweep, Arena& arena)
      : s_(sweep),
        job_(sweep.job),
        size_(sweep.size),
        depth_(most(8, least(1024, (1 << 17) / sweep.learner.size_alone()))),
        overlay_(job_.features + job_.intercept, arena),
        head_(arena.take(size_ * (2 + kMostLevels + depth_))),
        path_(head_ ? head_ + size_ : nullptr) {}

  JWERM_FN void run() {
    first_row_ = s_.source.lead.first_row;
    for (int l = 0; l < kLanes; ++l) sizes_[l] = Index(job_.settings[s_.source.scheme(l)].memory);
    overlays_ = Learner::kIsFactor && !s_.answers.need_factors() && !job_.one_design &&
                sizes_[0] >= 24 + job_.features * 3 / 2;
    levels_ = overlays_ ? Overlay::kLevels + (job_.features > 20) : sizes_[0] >= 16 ? 2 : 0;
    while ((sizes_[0] >> levels_) > depth_) ++levels_;
    const Index chunk = Index{1} << levels_, period = sizes_[0] / chunk * chunk;
    V* const tails = path_ + (levels_ + 1) * size_;

    while (s_.q < s_.end) {
      const Index begin = origin() / period * period;
      build_tails(tails, begin, period, chunk);
      s_.learner.clear(head_);
      for (Index in_head = begin; asked_before(begin + period);) {
        const Index first = origin() / chunk * chunk;
        for (; in_head < first; in_head += chunk) add_new(head_, head_, in_head, in_head + chunk);
        V* tail = tails + (first - begin) / chunk * size_;
        const bool tail_is_larger = 2 * (first - begin) < period && begin > 0;
        s_.learner.join(path_, tail_is_larger ? tail : head_, tail_is_larger ? head_ : tail, s_.x);
        for (int level = 1; level <= levels_; ++level) starts_[level] = -1;
        while (asked_before(first + chunk)) answer_next();
      }
    }
  }

 private:
  static constexpr int kMostLevels = 40;  // Windows are at most 2^40 rows.

  JWERM_HOT Index origin() const { return first_row_ + s_.source.known[s_.q]; }
  JWERM_HOT bool asked_before(Index limit) const { return s_.q < s_.end && origin() < limit; }

  // Loads each lane's oldest row at origin `at`. Returns its weight: zero from `limit` on.
  JWERM_HOT V load_old(V* to, Index at, Index limit, int stride = 1) const {
    return s_.source.gather(
        [&](int l) { return at - sizes_[l] < limit ? at - sizes_[l] - first_row_ : -1; }, to,
        stride);
  }

  // to = from + rows [low, high).
  JWERM_HOT void add_new(V* to, V* from, Index low, Index high) {
    s_.add_run(to, from, low - first_row_, high - first_row_);
  }

  // to = from + the oldest row of each origin in [low, high), as far as it lies before `limit`.
  JWERM_FN void add_old(V* to, V* from, Index low, Index high, Index limit) {
    const Index count = limit > 0 ? high - most(low, sizes_[0]) : 0;
    s_.add_all(to, from, count, [&](Index i, V* x, int stride) JWERM_INLINE {
      return load_old(x, high - 1 - i, limit, stride);
    });
  }

  // tails[c] = the rows before `begin` that every window of chunk c holds.
  JWERM_FN void build_tails(V* tails, Index begin, Index period, Index chunk) {
    Index c = period / chunk - 1, high = begin + sizes_[kLanes - 1];
    V* previous = tails + c * size_;
    s_.learner.clear(previous);
    for (; c >= (origin() - begin) / chunk; --c) {
      const Index low = begin + (c + 1) * chunk - 1;
      add_old(tails + c * size_, previous, low, high, begin);
      previous = tails + c * size_;
      high = low;
    }
  }

  // The rows shared by the origins that stay with the next one through `levels` halvings.
  JWERM_FN V* descend(int levels) {
    for (int level = 1; level <= levels; ++level) {
      const Index half = Index{1} << (levels_ - level), start = origin() & -half;
      if (starts_[level] == start) continue;
      starts_[level] = start;
      V* node = path_ + level * size_;
      if (start & half) {
        add_new(node, node - size_, start - half, start);
      } else {
        add_old(node, node - size_, start + half - 1, start + 2 * half - 1, start);
      }
    }
    return path_ + levels * size_;
  }

  JWERM_FN void answer_next() {
    if constexpr (Learner::kIsFactor) {
      if (overlays_) return answer_by_overlay();
    }
    s_.answer(descend(levels_));
  }

  // The last three halvings are left out, and their rows are laid over the factor instead: first
  // the old rows that some of the eight origins still hold, then the new rows as they become known.
  JWERM_FN void answer_by_overlay() {
    const int n = job_.features + job_.intercept, rows = Overlay::kRows;
    const Index first = origin() & ~Index{rows};
    overlay_.reset(s_.learner.solve(descend(levels_ - Overlay::kLevels), s_.q));
    for (Index at = first; at < first + rows; ++at) {
      const V weight = load_old(overlay_.next(), at, first), target = overlay_.next()[n];
      overlay_.examine();
      overlay_.push(target, weight);
    }
    for (Index examined = -1; asked_before(first + rows + 1);) {
      for (Index at; (at = first + overlay_.count() - rows) < origin();) {
        const Index row = at - first_row_;
        const V weight = s_.source.weight(row);
        if (at != examined || any(weight == 0)) {
          s_.source.load(row, overlay_.next());
          overlay_.examine();
        }
        overlay_.push(s_.source.target(row), weight);
      }
      if (s_.answers.is_marked(s_.q))
        s_.answers.record(s_.learner.solve(descend(levels_), s_.q), s_.q);
      const Index q = s_.q++;
      s_.source.load_query(q, overlay_.next());
      overlay_.examine();
      if (job_.query_is_next_row) examined = first_row_ + s_.source.known[q];
      V forecast{}, leverage{};
      const Mask accurate = overlay_.predict(forecast, leverage);
      if (all(accurate) || all(accurate || !s_.source.stores(q))) {
        s_.source.store(job_.predictions, q, 0, forecast);
        if (job_.leverage) s_.source.store(job_.leverage, q, 0, leverage);
        continue;
      }
      s_.q = q;
      s_.q = s_.answers.answer(s_.learner.solve(descend(levels_), q), q, q + 1);
      // A lane's rounding must not depend on the others, which may hold other series.
      s_.source.store_where(job_.predictions, q, forecast, accurate);
      if (job_.leverage) s_.source.store_where(job_.leverage, q, leverage, accurate);
    }
  }

  Sweep<Learner>& s_;
  const SweepJob& job_;
  int size_;
  Index depth_;  // The most tails that are kept at once.
  Overlay overlay_;
  V* head_;
  V* path_;                             // The merged chunk, then one summary for each halving.
  Index starts_[kMostLevels + 1] = {};  // The first origin that each of those serves.
  Index sizes_[kLanes] = {};            // Ascending.
  Index first_row_ = 0;
  int levels_ = 0;
  bool overlays_ = false;
};

}  // namespace jwerm::JWERM_LEVEL
