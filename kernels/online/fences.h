// Clips each row's forecasts to their own Tukey fences. Lanes hold rows, so that one sorting
// network finds the quartiles of several rows without a branch.
#pragma once

#include <cstring>

#include "common/lanes.h"

namespace jwerm::JWERM_ISA {

constexpr int kRun = 8;  // Two sorted runs of so many values are merged in registers.

// Batcher's odd-even merge of the two sorted halves of N values.
template <int N>
JWERM_HOT void merge_halves(V* values) {
  JWERM_UNROLL
  for (int step = N / 2; step > 0; step /= 2) {
    JWERM_UNROLL
    for (int i = 0; i < N; ++i) {
      if (i + step >= N || (step < N / 2 && !(i & step))) continue;
      const V a = values[i], b = values[i + step];
      values[i] = smaller(a, b);
      values[i + step] = larger(b, a);
    }
  }
}

template <int N>
JWERM_HOT void sort_run(V* values) {
  if constexpr (N > 1) {
    sort_run<N / 2>(values);
    sort_run<N / 2>(values + N / 2);
    merge_halves<N>(values);
  }
}

// Leaves the lower half of two sorted runs in the first, and the upper half in the second.
inline void exchange(V* low, V* high) {
  V both[2 * kRun];
  JWERM_UNROLL
  for (int i = 0; i < kRun; ++i) both[i] = low[i], both[kRun + i] = high[i];
  merge_halves<2 * kRun>(both);
  JWERM_UNROLL
  for (int i = 0; i < kRun; ++i) low[i] = both[i], high[i] = both[kRun + i];
}

// Batcher's merge exchange (Knuth, algorithm 5.2.2M), on n sorted runs in place of single values.
inline void sort(V* values, Index n) {
  Index top = 1;
  while (2 * top < n) top *= 2;
  for (Index p = top; p > 0; p /= 2) {
    for (Index q = top, r = 0, d = p;; d = q - p, q /= 2, r = p) {
      for (Index i = 0; i < n - d; ++i) {
        if ((i & p) == r) exchange(values + i * kRun, values + (i + d) * kRun);
      }
      if (q == p) break;
    }
  }
}

inline V quantile(const V* sorted, V count, double share) {
  return by_lane([&](int l) {
    const Index last = most(Index(lane(count, l)) - 1, 0), below = Index(share * last);
    const double low = lane(sorted[below], l), high = lane(sorted[least(below + 1, last)], l);
    return low + (share * last - below) * (high - low);
  });
}

inline Index fence(const FenceJob& job, V* sorted) {
  const Index runs = (job.experts + kRun - 1) / kRun;
  if (!sorted) return runs * kRun;
  for (Index row = job.begin; row < job.end; row += kLanes) {
    const auto load = [&](Index k) { return unaligned(job.forecasts + k * job.capacity + row); };
    V count{};
    for (Index first = 0; first < job.experts; first += kRun) {
      V run[kRun];
      JWERM_UNROLL
      for (int i = 0; i < kRun; ++i) {
        const V value = first + i < job.experts ? load(first + i) : splat(kNaN);
        run[i] = smaller(value, splat(kInfinity));  // NaN goes to the end.
        count += pick(value == value, splat(1), V{});
      }
      sort_run<kRun>(run);
      JWERM_UNROLL
      for (int i = 0; i < kRun; ++i) sorted[first + i] = run[i];
    }
    sort(sorted, runs);
    const V lower = quantile(sorted, count, 0.25), upper = quantile(sorted, count, 0.75);
    const V reach = 1.5 * (upper - lower);
    for (Index k = 0; k < job.experts; ++k) {
      const V value = smaller(upper + reach, larger(lower - reach, load(k)));  // NaN stays NaN.
      const Index at = k * job.capacity + row, ahead = row + 16 < job.end ? at + 16 : at;
      std::memcpy(job.fenced + at, &value, sizeof value);
      // There are too many streams for the processor to follow.
      __builtin_prefetch(job.forecasts + ahead);
      __builtin_prefetch(job.fenced + ahead, 1);
    }
  }
  return 0;
}

}  // namespace jwerm::JWERM_ISA
