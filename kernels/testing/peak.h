// Nothing but multiply-adds, to measure the most that an instruction set can do.
#pragma once

#include "common/lanes.h"

namespace jwerm::JWERM_ISA {

// Each chain counts its own multiply-adds. Twelve keep two units of latency 4 to 6 busy.
static double peak(Index rounds) {
  constexpr int kChains = 12;
  volatile double unknown = 1;
  const V one = splat(unknown);
  V counts[kChains], all{};
  JWERM_UNROLL
  for (V& count : counts) count = splat(unknown - 1);
  for (Index round = 0; round < rounds; ++round) {
    JWERM_UNROLL
    for (V& count : counts) count = mul_add(count, one, one);
  }
  JWERM_UNROLL
  for (const V& count : counts) all += count;
  return sum_lanes(all);
}

}  // namespace jwerm::JWERM_ISA
