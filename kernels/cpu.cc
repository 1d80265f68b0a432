// XLA handlers for the CPU: they choose an instruction set and spread the work over the cores.
#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <memory>
#include <string_view>
#include <vector>

#include "binding.h"
#include "level.h"

namespace jwerm {
namespace {

// Null if this build or this processor lacks the level.
const Level* find_level(std::string_view name) {
#ifdef JWERM_X86
  if (name == "avx512" && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")) {
    return &avx512::level;
  }
  if (name == "avx2" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return &avx2::level;
  }
#endif
  if (name == "baseline") return &baseline::level;
  if (name == "portable8") return &portable8::level;
  if (name == "scalar") return &scalar::level;
  return nullptr;
}

// Calls `kernel` to learn how much scratch memory it needs, then again with that memory.
template <class Kernel>
ffi::Error with_scratch(Kernel kernel) {
  const std::unique_ptr<void, decltype(&std::free)> scratch(
      std::aligned_alloc(64, (kernel(nullptr) / 64 + 1) * 64), &std::free);
  if (!scratch) return {ffi::ErrorCode::kResourceExhausted, "jwerm: out of memory"};
  kernel(scratch.get());
  return ffi::Error::Success();
}

std::vector<Task> plan(const SweepJob& job, int lanes, int threads) {
  std::vector<Task> tasks;
  for (Index g = 0; g < job.schemes; ++g) {
    // Windows share a vector only if they are of like size, for the shortest sets the period.
    const bool joins = !tasks.empty() && tasks.back().count < lanes &&
                       (job.memory != Memory::kWindow ||
                        job.settings[g].memory <= 3 * job.settings[tasks.back().first].memory);
    if (joins) {
      ++tasks.back().count;
    } else {
      tasks.push_back({g, 1, 0, 1});
    }
  }
  if (job.memory == Memory::kDecay) return tasks;
  // The other sweeps carry no state, so idle cores can take stretches of time.
  const Index wanted = (threads + tasks.size() - 1) / tasks.size() * (tasks.size() < 8 ? 2 : 1);
  const int pieces = int(std::clamp<Index>(job.counts->queries / 256, 1, wanted));
  std::vector<Task> split;
  for (const Task& task : tasks) {
    for (int piece = 0; piece < pieces; ++piece) {
      split.push_back({task.first, task.count, piece, pieces});
    }
  }
  return split;
}

ffi::Future sweep(ffi::ThreadPool pool, std::string_view name, const SweepJob& job) {
  struct Queue {
    std::vector<Task> tasks;
    std::atomic<std::size_t> next{0};
  };
  const Level* level = find_level(name);
  const int threads = int(std::max<Index>(pool.num_threads(), 1));
  const auto queue = std::make_shared<Queue>();
  queue->tasks = plan(job, level->lanes, threads);
  const int workers = std::min<int>(threads, queue->tasks.size());
  ffi::CountDownPromise promise(workers);
  ffi::Future done(promise);
  const auto work = [level, job, queue, promise]() mutable {
    promise.CountDown(with_scratch([&](void* scratch) {
      if (!scratch) return level->sweep(job, queue->tasks[0], nullptr);
      for (std::size_t i; (i = queue->next++) < queue->tasks.size();) {
        level->sweep(job, queue->tasks[i], scratch);
      }
      return Index{0};
    }));
  };
  for (int worker = 1; worker < workers; ++worker)
    pool.Schedule(std::decay_t<decltype(work)>(work));
  auto own = work;
  own();
  return done;
}

ffi::Error long_run(Integers counts, Reals rows, Reals weights, Integers known, Reals state_in,
                    RealsOut state, RealsOut covariance) {
  std::copy_n(state_in.typed_data(), state_in.element_count(), state->typed_data());
  const LongRunJob job{int(rows.dimensions()[1] - 1), counts_of(counts),  rows.typed_data(),
                       weights.typed_data(),          known.typed_data(), state->typed_data(),
                       covariance->typed_data()};
  return with_scratch([&](void* scratch) { return scalar::long_run(job, scratch); });
}

ffi::Error fence(std::string_view name, Integers counts, Reals forecasts, RealsOut fenced) {
  const FenceJob job{forecasts.dimensions()[0], forecasts.dimensions()[1], counts_of(counts),
                     forecasts.typed_data(), fenced->typed_data()};
  return with_scratch([&](void* scratch) { return find_level(name)->fence(job, scratch); });
}

// The arguments after `known`, and likewise the results, are `issued` and the parts of the state.
ffi::Error mix(std::string_view name, Integers counts, Reals forecasts, Reals targets,
               Integers known, ffi::RemainingArgs before, ffi::RemainingRets after) {
  double* parts[7];
  for (int i = 0; i < 7; ++i) {
    const Reals source = *before.get<Reals>(i);
    parts[i] = (*after.get<Reals>(i))->typed_data();
    std::copy_n(source.typed_data(), source.element_count(), parts[i]);
  }
  const MixJob job{int(forecasts.dimensions()[0]),
                   forecasts.dimensions()[1],
                   counts_of(counts),
                   forecasts.typed_data(),
                   targets.typed_data(),
                   known.typed_data(),
                   parts[0],
                   parts[1],
                   parts[2],
                   parts[3],
                   parts[4],
                   parts[5],
                   parts[6]};
  return with_scratch([&](void* scratch) { return find_level(name)->mix(job, scratch); });
}

}  // namespace
}  // namespace jwerm

extern "C" __attribute__((visibility("default"))) int jwerm_has_level(const char* name) {
  return jwerm::find_level(name) != nullptr;
}

JWERM_HANDLER(jwerm_sweep,
              bind_sweep<ffi::ThreadPool, std::string_view>(
                  ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Attr<std::string_view>("level"), sweep))

JWERM_HANDLER(jwerm_long_run, ffi::Ffi::Bind()
                                  .Arg<Integers>()
                                  .Arg<Reals>()
                                  .Arg<Reals>()
                                  .Arg<Integers>()
                                  .Arg<Reals>()
                                  .Ret<Reals>()
                                  .Ret<Reals>()
                                  .To(long_run))

JWERM_HANDLER(
    jwerm_fence,
    ffi::Ffi::Bind().Attr<std::string_view>("level").Arg<Integers>().Arg<Reals>().Ret<Reals>().To(
        fence))

JWERM_HANDLER(jwerm_mix, ffi::Ffi::Bind()
                             .Attr<std::string_view>("level")
                             .Arg<Integers>()
                             .Arg<Reals>()
                             .Arg<Reals>()
                             .Arg<Integers>()
                             .RemainingArgs()
                             .RemainingRets()
                             .To(mix))
