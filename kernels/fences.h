// Clips each row's forecasts to their own Tukey fences. Lanes hold rows, so that one sorting
// network finds the quartiles of several rows without a branch.
#pragma once

#include <cstring>

#include "lanes.h"

namespace jwerm::JWERM_LEVEL {

// Batcher's merge exchange (Knuth, algorithm 5.2.2M).
inline void sort(V* values, Index n) {
  Index top = 1;
  while (2 * top < n) top *= 2;
  for (Index p = top; p > 0; p /= 2) {
    for (Index q = top, r = 0, d = p;; d = q - p, q /= 2, r = p) {
      for (Index start = r; start < n - d; start += 2 * p) {
        for (Index i = start, end = least(start + p, n - d); i < end; ++i) {
          const V a = values[i], b = values[i + d];
          values[i] = smaller(a, b);
          values[i + d] = larger(b, a);
        }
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
  if (!sorted) return job.experts;
  for (Index row = job.begin; row < job.end; row += kLanes) {
    const auto load = [&](Index k) {
      V value;
      std::memcpy(&value, job.forecasts + k * job.capacity + row, sizeof value);
      return value;
    };
    V count{};
    for (Index k = 0; k < job.experts; ++k) {
      const V value = load(k);
      sorted[k] = pick(value == value, value, splat(kInfinity));
      count += pick(value == value, splat(1), V{});
    }
    sort(sorted, job.experts);
    const V lower = quantile(sorted, count, 0.25), upper = quantile(sorted, count, 0.75);
    const V reach = 1.5 * (upper - lower);
    for (Index k = 0; k < job.experts; ++k) {
      const V value = smaller(upper + reach, larger(lower - reach, load(k)));  // NaN stays NaN.
      std::memcpy(job.fenced + k * job.capacity + row, &value, sizeof value);
    }
  }
  return 0;
}

}  // namespace jwerm::JWERM_LEVEL
