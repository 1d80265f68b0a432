// Compiled once for each instruction set; see CMakeLists.txt.
#include "dispatch/instruction_set.h"

#include "classes/softmax.h"
#include "convex/convex.h"
#include "dispatch/task.h"
#include "filters/kalman.h"
#include "linalg/inference.h"
#include "online/fences.h"
#include "online/mixer.h"
#include "online/simplex.h"
#include "relu/predictions.h"
#include "relu/products.h"
#include "relu/ridge.h"
#ifdef JWERM_TEST_KERNELS
#include "testing/peak.h"
#endif
#if JWERM_LANES == 1
#include "testing/loops.h"
#endif

namespace jwerm::JWERM_ISA {

constexpr Index kBytes = sizeof(V);

const InstructionSet isa = {
    kLanes,
    [](const SweepJob& job, Task task, void* scratch) {
      return kBytes * sweep(job, task, static_cast<V*>(scratch));
    },
    [](const InferenceJob& job, void* scratch) {
      return kBytes * infer(job, static_cast<V*>(scratch));
    },
    [](const FenceJob& job, void* scratch) {
      return kBytes * fence(job, static_cast<V*>(scratch));
    },
    [](const MixJob& job, void* scratch) { return kBytes * mix(job, static_cast<V*>(scratch)); },
    [](const MixJob& job, void* scratch) {
      return kBytes * simplex(job, static_cast<V*>(scratch));
    },
    [](const ConvexJob& job, Index series, Index scheme, void* scratch) {
      return kBytes * minimise(job, series, scheme, static_cast<V*>(scratch));
    },
    [](const FilterJob& job, Index series, Index first, void* scratch) {
      return kBytes * filter(job, series, first, static_cast<V*>(scratch));
    },
    [](const SoftmaxJob& job, Index series, void* scratch) {
      return kBytes * classify(job, series, static_cast<V*>(scratch));
    },
    [](const ReluProductJob& job, void* scratch) {
      return kBytes * relu_products(job, static_cast<V*>(scratch));
    },
    [](const RidgeJob& job, void* scratch) {
      return kBytes * ridge(job, static_cast<V*>(scratch));
    },
    [](const ReluPredictionJob& job, void* scratch) {
      return kBytes * relu_predictions(job, static_cast<V*>(scratch));
    },
#ifdef JWERM_TEST_KERNELS
    peak,
#endif
};

}  // namespace jwerm::JWERM_ISA
