// The sweep on an NVIDIA GPU: the same arithmetic as on the CPU, with one thread a lane.
#include <cuda_runtime.h>

#include "binding.h"
#include "task.h"

namespace jwerm {
namespace {

constexpr int kThreadsInBlock = 32;
constexpr Index kScratchBytes = Index{1} << 30;

__global__ void sweep_kernel(const __grid_constant__ SweepJob job, int pieces, double* scratch,
                             Index cells) {
  const Index thread = Index{blockIdx.x} * blockDim.x + threadIdx.x;
  const Index fit = thread / pieces, series = fit / job.schemes;
  if (series >= job.series) return;
  const Task task{fit % job.schemes, 1, &series, 1, 1, int(thread % pieces), pieces};
  gpu::sweep(job, task, scratch + thread * cells);
}

ffi::Error sweep(cudaStream_t stream, ffi::ScratchAllocator& allocator, const SweepJob& job) {
  const Index cells = gpu::sweep(job, {0, 1, nullptr}, nullptr);
  const Index fits = job.series * job.schemes, bytes = fits * cells * Index{sizeof(double)};
  // Sweeps that carry no state are also split over time.
  const Index pieces =
      job.memory == Memory::kDecay
          ? 1
          : gpu::most(1, gpu::least(job.capacity / job.series / 64, kScratchBytes / bytes));
  const std::optional<void*> scratch = allocator.Allocate(bytes * pieces, sizeof(double));
  if (!scratch) return {ffi::ErrorCode::kResourceExhausted, "jwerm: out of GPU memory"};
  const unsigned blocks = (fits * pieces + kThreadsInBlock - 1) / kThreadsInBlock;
  sweep_kernel<<<blocks, kThreadsInBlock, 0, stream>>>(job, int(pieces),
                                                       static_cast<double*>(*scratch), cells);
  const cudaError_t error = cudaGetLastError();
  if (error != cudaSuccess) return ffi::Error::Internal(cudaGetErrorString(error));
  return ffi::Error::Success();
}

auto bind() {
  return bind_sweep<cudaStream_t, ffi::ScratchAllocator>(
      ffi::Ffi::Bind().Ctx<ffi::PlatformStream<cudaStream_t>>().Ctx<ffi::ScratchAllocator>(),
      sweep);
}

}  // namespace
}  // namespace jwerm

JWERM_HANDLER(jwerm_sweep, bind())
