// Exports testing/peak.h, for experiments/benchmarks/peak.py to time.
#include "dispatch/instruction_set.h"

// Returns how many multiply-adds it did, counting each lane.
extern "C" __attribute__((visibility("default"))) double jwerm_peak(const char* isa,
                                                                    jwerm::Index rounds) {
  return jwerm::find_instruction_set(isa)->peak(rounds);
}
