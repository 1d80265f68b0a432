// What the sweeps over time have in common: a summariser, a writer, and the job's rows.
#pragma once

#include "linalg/tile.h"
#include "sweep/prediction_writer.h"
#include "sweep/summarisers.h"

namespace jwerm::JWERM_ISA {

template <class Summariser>
struct Sweep {
  const SweepJob& job;
  Source source;
  Summariser summariser;
  PredictionWriter writer;
  int size;  // Cells in a summary.
  V* x;
  V* tile;
  Index q = 0, end = 0;  // The queries still to be answered.

  JWERM_FN Sweep(const SweepJob& job, Task task, Arena& arena)
      : job(job),
        source(job, task),
        summariser(source, arena),
        writer(source, arena),
        size(summariser.size()),
        x(arena.take(job.features + 1 + task.targets)),
        tile(arena.take((job.features + 1 + task.targets) * kTile)) {}

  JWERM_FN void start() {
    source.open();
    summariser.configure();
    q = source.lead.queries * source.task.piece / source.task.pieces;
    end = source.lead.queries * (source.task.piece + 1) / source.task.pieces;
    source.clear(job.shrunk, q, end);
  }

  // Adds the row in x with no decay, and returns whichever summary now holds the result.
  JWERM_FN V* add(V* to, V* from, V weight) {
    if (!any(weight != 0)) return from;
    summariser.add(to, from, x, weight, no_ageing());
    return to;
  }

  // to = from + `count` rows. `load(i, x, stride)` loads the i-th and returns its weight.
  template <class Load>
  JWERM_HOT void add_all(V* to, V* from, Index count, Load load) {
    for (Index i = 0; i < count;) {
      if constexpr (Summariser::kIsFactor) {
        if (i + kTile <= count) {
          V weights[kTile];
          for (int m = 0; m < kTile; ++m) weights[m] = load(i++, tile + m, kTile);
          Tile(summariser.solve(to, q), summariser.solve(from, q), tile, x).add(weights);
          from = to;
          continue;
        }
      }
      from = add(to, from, load(i++, x, 1));
    }
    copy(to, from, size);
  }

  // to = from + rows [low, high).
  JWERM_FN void add_run(V* to, V* from, Index low, Index high) {
    add_all(to, from, high - low, [&](Index i, V* x, int stride) JWERM_INLINE {
      return source.load(low + i, x, stride);
    });
  }

  // Answers the next query, and any more from the same origin.
  JWERM_HOT void answer(V* summary) { q = writer.answer(summariser.solve(summary, q), q, end); }
};

// Calls visit(at, i, cell) for each cell of a summary, which is at[lane] + i in the job's state.
template <class Summariser, class Visit>
JWERM_HOT void visit_state(Sweep<Summariser>& s, V* summary, Visit visit) {
  for (int k = 0; k < s.source.task.targets; ++k) {
    Index at[kLanes];
    for (int l = 0; l < kLanes; ++l) {
      at[l] =
          (s.source.series(l, k) * s.job.schemes + s.source.scheme(l)) * s.summariser.size_alone();
    }
    s.summariser.for_target(summary, k, [&](int i, V& cell) { visit(at, i, cell); });
  }
}

// Any age profile: refitted from the rows at every origin.
template <class Summariser>
JWERM_FN void sweep_profile(Sweep<Summariser>& s, V* summary) {
  const SweepJob& job = s.job;
  while (s.q < s.end) {
    const Index newest = s.source.known[s.q] - 1;
    s.summariser.clear(summary);
    for (Index row = newest; row >= 0; --row) {
      const Index age = s.source.clock(newest) - s.source.clock(row);
      if (age >= job.ages) break;
      const V share =
          by_lane([&](int l) { return job.profiles[s.source.scheme(l) * job.ages + age]; });
      s.add(summary, summary, share * s.source.load(row, s.x));
    }
    s.answer(summary);
  }
}

}  // namespace jwerm::JWERM_ISA
