// Windows that count rows: how a task's origins are cut up, and what goes in its lanes.
#pragma once

#include <type_traits>

#include "windows/chunks.h"

namespace jwerm::JWERM_ISA {

template <class Summariser>
class Windows {
 public:
  JWERM_FN Windows(Sweep<Summariser>& sweep, Arena& arena)
      : s_(sweep), halvings_(sweep, periods_, arena), chunks_(sweep, periods_, halvings_, arena) {}

  JWERM_FN void run() {
    const SweepJob& job = s_.job;
    read_sizes();
    periods_.first_row = s_.source.lead.first_row;
    const Index shortest = periods_.sizes[0];
    by_chunks_ = Summariser::kIsFactor && !s_.writer.need_factors() && !job.one_design &&
                 shortest >= job.features + kAmpleRows;
    // Joining two factors costs as much as adding a third of their rows, so wide ones join seldom.
    const int wide = Summariser::kIsFactor ? (job.features > 20) + (job.features > 44) : 0;
    periods_.levels = by_chunks_ ? Woodbury::kLevels + (wide > 0) : shortest >= 16 ? 2 + wide : 0;
    periods_.length = shortest >> periods_.levels << periods_.levels;
    if (s_.source.alone && 2 * s_.source.lanes() <= kLanes) fill_lanes();
    sweep();
  }

 private:
  struct NoChunks {
    JWERM_FN NoChunks(Sweep<Summariser>&, const Periods&, Halvings<Summariser>&, Arena&) {}
    JWERM_FN void run() {}
  };

  JWERM_FN void read_sizes() {
    for (int l = 0; l < kLanes; ++l) {
      periods_.sizes[l] = Index(s_.job.settings[s_.source.scheme(l)].memory);
    }
  }

  // Gives the spare lanes later stretches of the series. Once its windows are full, stretches that
  // are whole periods apart are cut up alike, so each is rounded as it would be alone.
  JWERM_FN void fill_lanes() {
    const Index *known = s_.source.known, end = s_.end, length = periods_.length;
    Index first = s_.q;
    while (first < end && known[first] < periods_.sizes[kLanes - 1]) ++first;
    const Index most_stretches = kLanes / s_.source.lanes();
    const Index stride = ((end - first - 1) / most_stretches / length + 1) * length;
    if (2 * stride > end - first) return;
    for (Index q = first; q + stride < end; ++q) {
      if (known[q + stride] != known[q] + stride) return;
    }
    s_.end = first;
    sweep();
    s_.end = first + stride;
    s_.source.stagger(first, stride, end);
    s_.summariser.configure();
    s_.writer.restart();
    read_sizes();
  }

  JWERM_FN void sweep() {
    halvings_.restart();
    if (by_chunks_) return chunks_.run();
    while (s_.q < s_.end) {
      s_.answer(halvings_.shared(periods_.first_row + s_.source.known[s_.q], periods_.levels));
    }
  }

  Sweep<Summariser>& s_;
  Periods periods_;
  Halvings<Summariser> halvings_;
  std::conditional_t<Summariser::kIsFactor, Chunks, NoChunks> chunks_;
  bool by_chunks_ = false;
};

}  // namespace jwerm::JWERM_ISA
