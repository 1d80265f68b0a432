// XLA's handler for the sweep on a GPU.
#define JWERM_ISA gpu

#include "ffi/device.h"

JWERM_HANDLER(jwerm_sweep, bind_sweep<cudaStream_t, ffi::ScratchAllocator>(gpu::with_stream(),
                                                                           gpu::sweep_on_gpu))
