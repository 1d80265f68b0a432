// The kernels as compiled for one instruction set.
#pragma once

#include <string_view>

#include "common/job.h"

namespace jwerm {

struct InstructionSet {
  int lanes;
  // Runs a task on scratch memory aligned to 64 bytes, or with none returns the bytes it needs.
  Index (*sweep)(const SweepJob&, Task, void* scratch);
  Index (*infer)(const InferenceJob&, void* scratch);
  Index (*fence)(const FenceJob&, void* scratch);
  Index (*mix)(const MixJob&, void* scratch);
  Index (*simplex)(const MixJob&, void* scratch);
  Index (*minimise)(const ConvexJob&, Index series, Index scheme, void* scratch);
  Index (*filter)(const FilterJob&, Index series, Index first, void* scratch);
  Index (*classify)(const SoftmaxJob&, Index series, void* scratch);
  Index (*relu_products)(const ReluProductJob&, void* scratch);
  Index (*ridge)(const RidgeJob&, void* scratch);
  Index (*relu_predictions)(const ReluPredictionJob&, void* scratch);
#ifdef JWERM_TEST_KERNELS
  double (*peak)(Index rounds);
#endif
};

// Null if this build or this processor lacks it.
const InstructionSet* find_instruction_set(std::string_view name);

namespace baseline {
extern const InstructionSet isa;
}
namespace avx2 {
extern const InstructionSet isa;
}
namespace avx512 {
extern const InstructionSet isa;
}

// These run on dual numbers, and have only the sweep under a decay.
namespace baseline_dual {
extern const InstructionSet isa;
}
namespace avx2_dual {
extern const InstructionSet isa;
}
namespace avx512_dual {
extern const InstructionSet isa;
}

#ifdef JWERM_TEST_KERNELS
// These let any processor test the lane counts of AVX-512 and of a CUDA thread.
namespace portable8 {
extern const InstructionSet isa;
}
namespace scalar {
extern const InstructionSet isa;
// The whole job, just as the CUDA build would run it. Returns false if memory ran out.
bool sweep_as_gpu(const SweepJob&);
}  // namespace scalar
namespace scalar_dual {
bool sweep_as_gpu(const SweepJob&);
}
#endif

}  // namespace jwerm
