// Turns a vector for each lane into a lane of each vector.
#pragma once

#include "common/lanes.h"

namespace jwerm::JWERM_ISA {

template <int Step = 1>
JWERM_HOT void transpose([[maybe_unused]] V (&square)[kLanes]) {
  if constexpr (Step < kLanes) {
    JWERM_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (i & Step) continue;
      const V a = square[i], b = square[i + Step];
      square[i] = by_lane([&](int l) JWERM_INLINE { return lane(l & Step ? b : a, l & ~Step); });
      square[i + Step] =
          by_lane([&](int l) JWERM_INLINE { return lane(l & Step ? b : a, l | Step); });
    }
    transpose<2 * Step>(square);
  }
}

}  // namespace jwerm::JWERM_ISA
