// XLA's handler for the sweep under a decay on a GPU, on dual numbers.
#define JWERM_ISA gpu_dual
#define JWERM_DUAL

#include "ffi/device.h"

namespace jwerm::gpu_dual {

ffi::Error tangents(cudaStream_t stream, ffi::ScratchAllocator& allocator, Reals direction,
                    SweepJob job) {
  job.direction = records<Scheme>(direction);
  return sweep_on_gpu(stream, allocator, job);
}

}  // namespace jwerm::gpu_dual

JWERM_HANDLER(jwerm_tangents, bind_sweep<cudaStream_t, ffi::ScratchAllocator, Reals>(
                                  gpu_dual::with_stream().Arg<Reals>(), gpu_dual::tangents))
