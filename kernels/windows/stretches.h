// Windows on any clock: the rows less than so many ticks older than the newest.
//
// The clock is cut into stretches no longer than the window, and each is halved again and again
// down to one tick. A stretch adds to its parent only the rows that all its windows share, so a row
// is added about once for each halving that parts rows, and never removed. The cuts depend on the
// clock alone, not on later rows or on how the history was split into calls.
#pragma once

#include "sweep/sweep.h"

namespace jwerm::JWERM_ISA {

template <class Summariser>
class Stretches {
 public:
  JWERM_FN Stretches(Sweep<Summariser>& sweep, Arena& arena)
      : s_(sweep), cells_(arena.take(sweep.size * (kMostLevels + 1))) {}

  JWERM_FN void run() {
    for (int l = 0; l < kLanes; ++l) sizes_[l] = Index(s_.job.settings[s_.source.scheme(l)].memory);
    int top = 0;
    while (sizes_[0] >> (top + 1)) ++top;
    V* const nothing = cells_ + (top + 1) * s_.size;
    s_.summariser.clear(nothing);
    for (bool fresh = true; s_.q < s_.end;) {
      const Index known = s_.source.known[s_.q];
      if (known == 0) {
        s_.answer(nothing);
        continue;
      }
      const Index now = s_.source.clock(known - 1);
      for (int level = top; level >= 0; --level) {
        const Index start = now & -(Index{1} << level);
        if (!fresh && nodes_[level].start == start) continue;
        if (level == top) {
          Index high = known;
          while (high > 0 && s_.source.clock(high - 1) > start) --high;
          nodes_[top + 1] = {nothing, 0, high, {}};
          for (Index& low : nodes_[top + 1].low) low = high;
        }
        widen(level, start, known);
        fresh = true;
      }
      fresh = false;
      s_.answer(nodes_[0].summary);
    }
  }

 private:
  static constexpr int kMostLevels = 63;

  struct Node {
    V* summary;  // Its parent's, if it adds nothing.
    Index start;
    Index high, low[kLanes];  // It holds the rows [low, high).
  };

  JWERM_FN void widen(int level, Index start, Index known) {
    const Node& parent = nodes_[level + 1];
    Node& node = nodes_[level] = parent;
    node.start = start;
    V* const own = cells_ + level * s_.size;
    Index older = 0;
    for (int l = 0; l < kLanes; ++l) {
      const Index edge = start + (Index{1} << level) - sizes_[l];
      while (node.low[l] > 0 && s_.source.clock(node.low[l] - 1) >= edge) --node.low[l];
      older = most(older, parent.low[l] - node.low[l]);
    }
    if (older) {
      s_.add_all(own, node.summary, older, [&](Index i, V* x, int stride) {
        return s_.source.gather(
            [&](int l) { return i < parent.low[l] - node.low[l] ? parent.low[l] - 1 - i : -1; }, x,
            stride);
      });
      node.summary = own;
    }
    while (node.high < known && s_.source.clock(node.high) <= start) ++node.high;
    if (node.high > parent.high) {
      s_.add_run(own, node.summary, parent.high, node.high);
      node.summary = own;
    }
  }

  Sweep<Summariser>& s_;
  V* cells_;
  Node nodes_[kMostLevels + 1];  // By level, a stretch being 2^level ticks.
  Index sizes_[kLanes] = {};     // Ascending.
};

}  // namespace jwerm::JWERM_ISA
