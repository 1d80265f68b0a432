// The sweep under a decay once more, on dual numbers. See CMakeLists.txt for the instruction sets.
#define JWERM_DUAL

#include "dispatch/instruction_set.h"
#include "dispatch/task.h"
#if JWERM_LANES == 1
#include "testing/loops.h"
#endif

namespace jwerm::JWERM_ISA {

const InstructionSet isa = [] {
  InstructionSet kernels{};
  kernels.lanes = kLanes;
  kernels.sweep = [](const SweepJob& job, Task task, void* scratch) {
    return Index(sizeof(V)) * sweep(job, task, static_cast<V*>(scratch));
  };
  return kernels;
}();

}  // namespace jwerm::JWERM_ISA
