// The summary of a window, by the summariser's own arithmetic. A chunk of origins is halved again
// and again, and each half adds only the rows that all its windows share. Nothing is built until
// wanted.
#pragma once

#include "sweep/sweep.h"
#include "windows/periods.h"
#include "windows/tails.h"

namespace jwerm::JWERM_ISA {

template <class Summariser>
class Halvings {
 public:
  static constexpr int kMostLevels = 4;

  JWERM_FN Halvings(Sweep<Summariser>& sweep, const Periods& periods, Arena& arena)
      : s_(sweep),
        periods_(periods),
        capacity_(Tails::capacity(least(1024, (1 << 17) / sweep.summariser.size_alone()))),
        pool_(arena.take(capacity_ * sweep.size)),
        head_(arena.take(sweep.size)),
        path_(arena.take(sweep.size * (1 + kMostLevels))) {}

  JWERM_FN void restart() {
    tails_ = Tails(pool_, s_.size, capacity_, periods_.length >> periods_.levels);
    end_ = 0;
    for (Index& start : starts_) start = -1;
  }

  // The rows shared by the origins that stay with this one through `levels` halvings.
  // Origins must not fall.
  JWERM_FN V* shared(Index origin, int levels) {
    const Index first = origin & -(Index{1} << periods_.levels);
    if (first != starts_[0]) join(starts_[0] = first);
    return descend(path_, 0, levels, origin);
  }

  // The same, given `node` as the rows that they share after `done` halvings.
  JWERM_FN V* descend(V* node, int done, int levels, Index origin) {
    for (int level = done + 1; level <= levels; ++level) {
      const Index half = Index{1} << (periods_.levels - level), start = origin & -half;
      V* const parent = node;
      node = path_ + level * s_.size;
      if (starts_[level] == start) continue;
      starts_[level] = start;
      if (start & half) {
        add_new(node, parent, start - half, start);
      } else {
        add_old(node, parent, start + half - 1, start + 2 * half - 1, start);
      }
    }
    return node;
  }

 private:
  JWERM_FN void join(Index first) {
    const Index chunk = Index{1} << periods_.levels, length = periods_.length;
    if (first >= end_) {
      in_head_ = periods_.begin_of(first);
      end_ = in_head_ + length;
      s_.summariser.clear(head_);
      V* const root = tails_.restart();
      s_.summariser.clear(root);
      add_old(root, root, end_ - 1, in_head_ + periods_.sizes[kLanes - 1], in_head_);
    }
    const Index begin = end_ - length;
    for (; in_head_ < first; in_head_ += chunk) add_new(head_, head_, in_head_, in_head_ + chunk);
    V* tail = tails_.at((end_ - first) / chunk - 1, [&](V* to, V* from, Index low, Index high) {
      add_old(to, from, end_ - 1 - high * chunk, end_ - 1 - low * chunk, begin);
    });
    const bool tail_is_larger = 2 * (first - begin) < length && begin > 0;
    s_.summariser.join(path_, tail_is_larger ? tail : head_, tail_is_larger ? head_ : tail, s_.x);
  }

  // to = from + rows [low, high).
  JWERM_HOT void add_new(V* to, V* from, Index low, Index high) {
    s_.add_run(to, from, low - periods_.first_row, high - periods_.first_row);
  }

  // to = from + the oldest row of each origin in [low, high), as far as it lies before `limit`.
  JWERM_FN void add_old(V* to, V* from, Index low, Index high, Index limit) {
    const Index* sizes = periods_.sizes;
    const Index count = limit > 0 ? high - most(low, sizes[0]) : 0;
    s_.add_all(to, from, count, [&](Index i, V* x, int stride) JWERM_INLINE {
      const auto oldest = [&](int l) {
        const Index row = high - 1 - i - sizes[l];
        return row < limit ? row - periods_.first_row : -1;
      };
      return s_.source.gather(oldest, x, stride);
    });
  }

  Sweep<Summariser>& s_;
  const Periods& periods_;
  Index capacity_;  // The most tails that are kept at once.
  V* pool_;
  Tails tails_;
  V* head_;
  V* path_;                             // The joined chunk, then one summary for each halving.
  Index starts_[kMostLevels + 1] = {};  // The first origin that each of those serves.
  Index in_head_ = 0, end_ = 0;         // Where the head ends, and its period.
};

}  // namespace jwerm::JWERM_ISA
