// The sweep on an NVIDIA GPU. All that can be tested without one is in cuda/threads.h.
#pragma once

#include <cuda_runtime.h>

#include "cuda/threads.h"
#include "ffi/binding.h"

namespace jwerm::JWERM_ISA {

template <class Work>
__global__ void thread_kernel(const __grid_constant__ Work work, const Grid grid) {
  run_thread(work, grid, Index{blockIdx.x} * kWarp + threadIdx.x);
}

__global__ void __launch_bounds__(kWarp) warp_kernel(const __grid_constant__ SweepJob job) {
  __shared__ Run runs[kWarp];
  V local[kLocalCells];
  Arena arena{local};
  Runner narrow(job, Index{blockIdx.x} * kWarp + threadIdx.x, arena);
  for (bool more = true; more; __syncthreads()) {
    more = __syncthreads_or(narrow.advance(runs[threadIdx.x]));
    store_runs(runs, threadIdx.x);
  }
}

struct Device {
  cudaStream_t stream;
  ffi::ScratchAllocator& allocator;
  Index threads, bytes;

  void* allocate(Index count, Index size) {
    return allocator.Allocate(count * size, sizeof(double)).value_or(nullptr);
  }
  void clear(bool* flags, Index count) { cudaMemsetAsync(flags, 0, count, stream); }
  template <class Work>
  void launch(const Work& work, Grid grid) {
    thread_kernel<<<unsigned((grid.threads + kWarp - 1) / kWarp), kWarp, 0, stream>>>(work, grid);
  }
  void launch_warps(const SweepJob& job, Index warps) {
    warp_kernel<<<unsigned(warps), kWarp, 0, stream>>>(job);
  }
};

ffi::Error sweep_on_gpu(cudaStream_t stream, ffi::ScratchAllocator& allocator,
                        const SweepJob& job) {
  int ordinal = 0, processors = 0;
  std::size_t free = 0, total = 0;
  cudaGetDevice(&ordinal);
  cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, ordinal);
  cudaMemGetInfo(&free, &total);
  // A processor holds at most 32 blocks. What is free says nothing, for XLA has taken most of it.
  Device device{stream, allocator, Index{processors} * 32 * kWarp, Index(total / 8)};
  if (!Threads(device, job).run()) {
    return {ffi::ErrorCode::kResourceExhausted, "jwerm: out of GPU memory"};
  }
  const cudaError_t error = cudaGetLastError();
  if (error != cudaSuccess) return ffi::Error::Internal(cudaGetErrorString(error));
  return ffi::Error::Success();
}

auto with_stream() {
  return ffi::Ffi::Bind().Ctx<ffi::PlatformStream<cudaStream_t>>().Ctx<ffi::ScratchAllocator>();
}

}  // namespace jwerm::JWERM_ISA
