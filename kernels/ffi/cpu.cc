// XLA handlers for the CPU: they choose an instruction set and spread the work over the cores.
#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <memory>

#include "constrained/constrained.h"
#include "dispatch/instruction_set.h"
#include "dispatch/schedule.h"
#include "ffi/binding.h"
#include "online/correction.h"
#include "online/long_run.h"

namespace jwerm {

const InstructionSet* find_instruction_set(std::string_view name) {
#ifdef JWERM_X86
  if (name == "avx512" && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")) {
    return &avx512::isa;
  }
  if (name == "avx2" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return &avx2::isa;
  }
#endif
  if (name == "baseline") return &baseline::isa;
#ifdef JWERM_TEST_KERNELS
  if (name == "portable8") return &portable8::isa;
  if (name == "scalar") return &scalar::isa;
#endif
  return nullptr;
}

namespace {

using Flags = ffi::Buffer<ffi::PRED>;

int threads_of(ffi::ThreadPool pool) { return int(std::max<Index>(pool.num_threads(), 1)); }

ffi::Error out_of_memory() { return {ffi::ErrorCode::kResourceExhausted, "jwerm: out of memory"}; }

// Calls kernel(i, scratch) for each i below `count`. With no scratch memory, kernel(0) says
// how many bytes of it are enough for all.
template <class Kernel>
ffi::Future in_parallel(ffi::ThreadPool pool, Index count, Kernel kernel) {
  const int workers = int(std::clamp<Index>(count, 1, threads_of(pool)));
  const Index bytes = count ? kernel(0, nullptr) : 0;
  const auto next = std::make_shared<std::atomic<Index>>(0);
  ffi::CountDownPromise promise(workers);
  ffi::Future done(promise);
  auto work = [=]() mutable {
    const std::unique_ptr<void, decltype(&std::free)> scratch(
        std::aligned_alloc(64, (bytes / 64 + 1) * 64), &std::free);
    for (Index i; scratch && (i = (*next)++) < count;) kernel(i, scratch.get());
    promise.CountDown(scratch ? ffi::Error::Success() : out_of_memory());
  };
  for (int worker = 1; worker < workers; ++worker) pool.Schedule(decltype(work)(work));
  work();
  return done;
}

// Copies an argument to the result that a kernel updates in place. Returns the size of a row.
Index carry_over(Reals from, RealsOut to) {
  std::copy_n(from.typed_data(), from.element_count(), to->typed_data());
  return from.dimensions()[1];
}

ffi::Future run_sweep(ffi::ThreadPool pool, const InstructionSet& isa, const SweepJob& job) {
  const auto schedule = std::make_shared<Schedule>(job, isa, threads_of(pool));
  return in_parallel(pool, schedule->steps(), [=](Index step, void* scratch) {
    if (scratch) schedule->run(step, scratch);
    return schedule->bytes();
  });
}

[[maybe_unused]] ffi::Future finished(bool had_memory) {
  ffi::Promise promise;
  ffi::Future done(promise);
  had_memory ? promise.SetAvailable() : promise.SetError(out_of_memory());
  return done;
}

ffi::Future sweep(ffi::ThreadPool pool, std::string_view name, const SweepJob& job) {
  const InstructionSet* isa = find_instruction_set(name);
#ifdef JWERM_TEST_KERNELS
  if (isa == &scalar::isa) return finished(scalar::sweep_as_gpu(job));
#endif
  return run_sweep(pool, *isa, job);
}

ffi::Future tangents(ffi::ThreadPool pool, [[maybe_unused]] std::string_view name, Reals direction,
                     SweepJob job) {
  job.direction = records<Scheme>(direction);
#ifdef JWERM_TEST_KERNELS
  if (name == "scalar") return finished(scalar_dual::sweep_as_gpu(job));
#endif
#ifdef JWERM_X86
  const InstructionSet* isa = find_instruction_set(name);
  if (isa == &avx512::isa) return run_sweep(pool, avx512_dual::isa, job);
  if (isa == &avx2::isa) return run_sweep(pool, avx2_dual::isa, job);
#endif
  return run_sweep(pool, baseline_dual::isa, job);
}

ffi::Future long_run(ffi::ThreadPool pool, Integers spans, Reals rows, Reals weights,
                     Integers known, Reals state_in, RealsOut state, RealsOut covariance,
                     RealsOut mean_weight) {
  const Index cells = carry_over(state_in, state);
  const LongRunJob all{int(rows.dimensions()[1] - 1),
                       {},
                       rows.typed_data(),
                       weights.typed_data(),
                       known.typed_data(),
                       state->typed_data(),
                       covariance->typed_data(),
                       mean_weight->typed_data()};
  const Span* own = records<Span>(spans);
  return in_parallel(pool, spans.dimensions()[0], [=](Index s, void* scratch) {
    LongRunJob job = all;
    job.span = own[s];
    job.state += s * cells;
    return scalar::long_run(job, scratch);
  });
}

ffi::Future correct_widths(ffi::ThreadPool pool, Integers spans, Reals misses, Integers learnt,
                           Reals errors, Reals steps, Integers asked, Integers known,
                           Reals widths_in, Reals correction_in, Reals pending_in, RealsOut widths,
                           RealsOut correction, RealsOut pending) {
  const Index levels = carry_over(widths_in, widths);
  carry_over(correction_in, correction), carry_over(pending_in, pending);
  const CorrectionJob all{{},
                          levels,
                          misses.typed_data(),
                          learnt.typed_data(),
                          errors.typed_data(),
                          steps.typed_data(),
                          asked.typed_data(),
                          known.typed_data(),
                          widths->typed_data(),
                          correction->typed_data(),
                          pending->typed_data()};
  const Span* own = records<Span>(spans);
  return in_parallel(pool, spans.dimensions()[0], [=](Index s, void* scratch) {
    CorrectionJob job = all;
    job.span = own[s];
    job.correction += s * levels;
    job.pending += s * levels;
    if (scratch) correct(job, static_cast<double*>(scratch));
    return Index(levels * sizeof(double));
  });
}

ffi::Future infer(ffi::ThreadPool pool, std::string_view name, Index intercept, Reals factors,
                  Reals noise, Reals rows, RealsOut errors, RealsOut figures) {
  constexpr Index kFits = 2048;
  const Index fits = rows.element_count();
  double* const figure = figures->typed_data();
  const InferenceJob all{int(errors->dimensions()[1]),
                         int(intercept),
                         0,
                         fits,
                         factors.typed_data(),
                         or_null(noise),
                         rows.typed_data(),
                         errors->typed_data(),
                         figure,
                         figure + fits,
                         figure + 2 * fits};
  const InstructionSet* isa = find_instruction_set(name);
  return in_parallel(pool, (fits + kFits - 1) / kFits, [=](Index i, void* scratch) {
    InferenceJob job = all;
    job.begin = i * kFits;
    job.end = std::min(job.begin + kFits, fits);
    return isa->infer(job, scratch);
  });
}

ffi::Future fence(ffi::ThreadPool pool, std::string_view name, Integers count, Reals forecasts,
                  RealsOut fenced) {
  constexpr Index kRows = 512;
  const FenceJob all{forecasts.dimensions()[0], forecasts.dimensions()[1], 0,
                     count.typed_data()[0],     forecasts.typed_data(),    fenced->typed_data()};
  const InstructionSet* isa = find_instruction_set(name);
  return in_parallel(pool, (all.end + kRows - 1) / kRows, [=](Index i, void* scratch) {
    FenceJob job = all;
    job.begin = i * kRows;
    job.end = std::min(job.begin + kRows, all.end);
    return isa->fence(job, scratch);
  });
}

ffi::Future relu_products(ffi::ThreadPool pool, std::string_view name, Integers edges,
                          Integers units, Reals inverse_scale, Reals layers, Reals deviations,
                          Reals roots, RealsOut products) {
  const Index p = inverse_scale.dimensions()[1], most_units = layers.dimensions()[1];
  const Index weightings = roots.dimensions()[0], rows = roots.dimensions()[1];
  const Index room = 2 + p + most_units, *edge = edges.typed_data(), *own = units.typed_data();
  const ReluProductJob all{p,
                           most_units,
                           0,
                           room,
                           inverse_scale.typed_data(),
                           layers.typed_data(),
                           deviations.typed_data(),
                           roots.typed_data(),
                           products->typed_data()};
  const InstructionSet* isa = find_instruction_set(name);
  return in_parallel(pool, units.element_count(), [=](Index i, void* scratch) {
    if (!scratch) return isa->relu_products(all, nullptr);
    const Index run = i / weightings;
    ReluProductJob job = all;
    job.units = own[i];
    job.rows = edge[run + 1] - edge[run];
    job.inverse_scale += run * p;
    job.layer += run * most_units * (p + 1);
    job.deviations += edge[run] * (p + 1);
    job.roots += i % weightings * rows + edge[run];
    job.products += i * room * room;
    return isa->relu_products(job, scratch);
  });
}

ffi::Future ridge(ffi::ThreadPool pool, std::string_view name, Reals products, Reals penalties,
                  RealsOut coefficients) {
  const Index settings = penalties.dimensions()[1], columns = penalties.dimensions()[2];
  const RidgeJob all{columns, products.typed_data(), penalties.typed_data(),
                     coefficients->typed_data()};
  const InstructionSet* isa = find_instruction_set(name);
  return in_parallel(pool, products.dimensions()[0] * settings, [=](Index i, void* scratch) {
    RidgeJob job = all;
    job.products += i / settings * (1 + columns) * (1 + columns);
    job.penalties += i * columns;
    job.coefficients += i * columns;
    return isa->ridge(job, scratch);
  });
}

ffi::Future relu_predictions(ffi::ThreadPool pool, std::string_view name, Integers edges,
                             Reals mean, Reals inverse_scale, Reals weights, Reals coefficients,
                             Reals queries, RealsOut predictions) {
  const Index p = queries.dimensions()[1], units = weights.dimensions()[1];
  const Index schemes = coefficients.dimensions()[1], *edge = edges.typed_data();
  const ReluPredictionJob all{p,
                              units,
                              schemes,
                              0,
                              queries.dimensions()[0],
                              mean.typed_data(),
                              inverse_scale.typed_data(),
                              weights.typed_data(),
                              coefficients.typed_data(),
                              queries.typed_data(),
                              predictions->typed_data()};
  const InstructionSet* isa = find_instruction_set(name);
  return in_parallel(pool, mean.dimensions()[0], [=](Index fit, void* scratch) {
    ReluPredictionJob job = all;
    job.rows = edge[fit + 1] - edge[fit];
    job.mean += fit * p;
    job.inverse_scale += fit * p;
    job.weights += fit * units * (p + 1);
    job.coefficients += fit * schemes * (1 + p + units);
    job.queries += edge[fit] * p;
    job.predictions += edge[fit];
    return isa->relu_predictions(job, scratch);
  });
}

LossForm form_of(Reals fields) {
  const double* at = fields.typed_data();
  return {LossShape(Index(at[0])), at[1], at[2], at[3]};
}

ffi::Future minimise(ffi::ThreadPool pool, std::string_view name, Index intercept, Index blanks,
                     Reals loss, Integers spans, Reals rows, Reals weights, Integers clock,
                     Reals queries, Integers known, Integers oldest, Reals long_run,
                     Reals mean_weight, Reals anchors, Reals settings, Reals profiles,
                     Reals state_in, Integers marks, RealsOut state, RealsOut predictions,
                     FlagsOut shrunk, RealsOut leverage, RealsOut coefficients,
                     ffi::ResultBuffer<ffi::S8> status, RealsOut marked) {
  carry_over(state_in, state);
  const Index series = spans.dimensions()[0], schemes = settings.dimensions()[0];
  const Span* own = records<Span>(spans);
  Index most_rows = 0;
  for (Index s = 0; s < series; ++s) most_rows = std::max(most_rows, own[s].rows);
  const ConvexJob job{form_of(loss),
                      int(queries.dimensions()[1]),
                      int(intercept),
                      blanks != 0,
                      schemes,
                      queries.dimensions()[0],
                      profiles.dimensions()[1],
                      most_rows,
                      own,
                      rows.typed_data(),
                      weights.typed_data(),
                      or_null(clock),
                      queries.typed_data(),
                      known.typed_data(),
                      oldest.typed_data(),
                      long_run.typed_data(),
                      mean_weight.typed_data(),
                      or_null(anchors),
                      records<ConvexScheme>(settings),
                      profiles.typed_data(),
                      state->typed_data(),
                      predictions->typed_data(),
                      shrunk->typed_data(),
                      or_null(*leverage),
                      or_null(*coefficients),
                      status->typed_data(),
                      or_null(marks),
                      marked->typed_data()};
  const InstructionSet* isa = find_instruction_set(name);
  // Long memories tend to come last in a grid, and should start first.
  return in_parallel(pool, series * schemes, [=](Index i, void* scratch) {
    return isa->minimise(job, i / schemes, schemes - 1 - i % schemes, scratch);
  });
}

ffi::Future constrain(ffi::ThreadPool pool, Index intercept, Integers spans, Reals factors,
                      Reals covariance, Reals queries, Integers known, Reals table, Reals state_in,
                      RealsOut state, RealsOut predictions, FlagsOut has_ties,
                      ffi::ResultBuffer<ffi::S8> status, RealsOut coefficients) {
  carry_over(state_in, state);
  const constrained::Job job{
      int(queries.dimensions()[1]), int(intercept),          factors.dimensions()[0],
      table.dimensions()[0],        queries.dimensions()[0], records<Span>(spans),
      factors.typed_data(),         covariance.typed_data(), queries.typed_data(),
      known.typed_data(),           table.typed_data(),      state->typed_data(),
      predictions->typed_data(),    has_ties->typed_data(),  status->typed_data(),
      or_null(*coefficients)};
  return in_parallel(pool, spans.dimensions()[0] * job.weightings, [=](Index i, void* scratch) {
    return constrained::run(job, i / job.weightings, i % job.weightings, scratch);
  });
}

ffi::Future filter(ffi::ThreadPool pool, std::string_view name, Index scales, Reals loss,
                   Integers spans, Reals rows, Reals weights, Reals gaps, Reals queries,
                   Integers known, Reals ahead, Integers marks, Reals settings, Reals state_in,
                   RealsOut state, RealsOut predictions, RealsOut marked) {
  const FilterJob job{form_of(loss),
                      int(queries.dimensions()[1]),
                      scales != 0,
                      settings.dimensions()[0],
                      queries.dimensions()[0],
                      records<Span>(spans),
                      rows.typed_data(),
                      weights.typed_data(),
                      gaps.typed_data(),
                      queries.typed_data(),
                      known.typed_data(),
                      ahead.typed_data(),
                      or_null(marks),
                      records<FilterSetting>(settings),
                      state_in.typed_data(),
                      state->typed_data(),
                      predictions->typed_data(),
                      or_null(*marked)};
  const InstructionSet* isa = find_instruction_set(name);
  const Index tasks = (job.filters + kFiltersInTask - 1) / kFiltersInTask;
  return in_parallel(pool, spans.dimensions()[0] * tasks, [=](Index i, void* scratch) {
    return isa->filter(job, i / tasks, i % tasks * kFiltersInTask, scratch);
  });
}

ffi::Future classify(ffi::ThreadPool pool, std::string_view name, Integers spans, Reals rows,
                     Reals weights, Integers clock, Integers passes, Reals queries, Integers known,
                     Reals rates, Reals coefficients_in, Reals curvature_in, Reals pull_in,
                     Flags is_known_in, Reals origin_in, Reals sums_in, Reals count_in,
                     Reals step_in, RealsOut coefficients, RealsOut curvature, RealsOut pull,
                     FlagsOut is_known, RealsOut origin, RealsOut sums, RealsOut count,
                     RealsOut step, RealsOut chances) {
  const auto summary = [](const auto&... arrays) { return SoftmaxSummary{arrays.typed_data()...}; };
  const SoftmaxJob job{
      int(queries.dimensions()[1]),
      int(chances->dimensions()[2]),
      rates.dimensions()[0],
      queries.dimensions()[0],
      records<Span>(spans),
      rows.typed_data(),
      weights.typed_data(),
      clock.typed_data(),
      passes.typed_data(),
      queries.typed_data(),
      known.typed_data(),
      rates.typed_data(),
      summary(coefficients_in, curvature_in, pull_in, is_known_in, origin_in, sums_in, count_in,
              step_in),
      summary(*coefficients, *curvature, *pull, *is_known, *origin, *sums, *count, *step),
      chances->typed_data()};
  const InstructionSet* isa = find_instruction_set(name);
  return in_parallel(pool, spans.dimensions()[0],
                     [=](Index s, void* scratch) { return isa->classify(job, s, scratch); });
}

// The mixer is the simplex if it has settings.
ffi::Future mix(ffi::ThreadPool pool, std::string_view name, Index baseline, Reals loss,
                Reals simplex, Integers schedules, Reals forecasts, Reals targets, Reals weights,
                Flags closes, Integers known, Reals issued_in, Integers marks, Reals state_in,
                RealsOut issued, RealsOut state, RealsOut shares) {
  carry_over(issued_in, issued);
  const Index cells = carry_over(state_in, state);
  const MixJob all{int(forecasts.dimensions()[0]),
                   int(baseline),
                   forecasts.dimensions()[1],
                   {},
                   forecasts.typed_data(),
                   targets.typed_data(),
                   weights.typed_data(),
                   closes.typed_data(),
                   known.typed_data(),
                   issued->typed_data(),
                   state->typed_data(),
                   form_of(loss),
                   or_null(marks),
                   or_null(*shares),
                   or_null(simplex)};
  const InstructionSet* isa = find_instruction_set(name);
  const MixSchedule* own = records<MixSchedule>(schedules);
  return in_parallel(pool, schedules.dimensions()[0], [=](Index s, void* scratch) {
    MixJob job = all;
    job.schedule = own[s];
    job.state += s * cells;
    return (job.simplex ? isa->simplex : isa->mix)(job, scratch);
  });
}

auto with_pool() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>(); }
auto with_instruction_set() { return with_pool().Attr<std::string_view>("level"); }

}  // namespace
}  // namespace jwerm

extern "C" __attribute__((visibility("default"))) int jwerm_has_level(const char* name) {
  return jwerm::find_instruction_set(name) != nullptr;
}

JWERM_HANDLER(jwerm_sweep,
              bind_sweep<ffi::ThreadPool, std::string_view>(with_instruction_set(), sweep))

JWERM_HANDLER(jwerm_tangents, bind_sweep<ffi::ThreadPool, std::string_view, Reals>(
                                  with_instruction_set().Arg<Reals>(), tangents))

JWERM_HANDLER(jwerm_long_run, with_pool()
                                  .Arg<Integers>()
                                  .Arg<Reals>()
                                  .Arg<Reals>()
                                  .Arg<Integers>()
                                  .Arg<Reals>()
                                  .Ret<Reals>()
                                  .Ret<Reals>()
                                  .Ret<Reals>()
                                  .To(long_run))

JWERM_HANDLER(jwerm_correct, with_pool()
                                 .Arg<Integers>()
                                 .Arg<Reals>()
                                 .Arg<Integers>()
                                 .Arg<Reals>()
                                 .Arg<Reals>()
                                 .Arg<Integers>()
                                 .Arg<Integers>()
                                 .Arg<Reals>()
                                 .Arg<Reals>()
                                 .Arg<Reals>()
                                 .Ret<Reals>()
                                 .Ret<Reals>()
                                 .Ret<Reals>()
                                 .To(correct_widths))

JWERM_HANDLER(jwerm_infer, with_instruction_set()
                               .Attr<Index>("intercept")
                               .Arg<Reals>()
                               .Arg<Reals>()
                               .Arg<Reals>()
                               .Ret<Reals>()
                               .Ret<Reals>()
                               .To(infer))

JWERM_HANDLER(jwerm_fence,
              with_instruction_set().Arg<Integers>().Arg<Reals>().Ret<Reals>().To(fence))

JWERM_HANDLER(jwerm_relu_products, with_instruction_set()
                                       .Arg<Integers>()
                                       .Arg<Integers>()
                                       .Arg<Reals>()
                                       .Arg<Reals>()
                                       .Arg<Reals>()
                                       .Arg<Reals>()
                                       .Ret<Reals>()
                                       .To(relu_products))

JWERM_HANDLER(jwerm_ridge, with_instruction_set().Arg<Reals>().Arg<Reals>().Ret<Reals>().To(ridge))

JWERM_HANDLER(jwerm_relu_predictions, with_instruction_set()
                                          .Arg<Integers>()
                                          .Arg<Reals>()
                                          .Arg<Reals>()
                                          .Arg<Reals>()
                                          .Arg<Reals>()
                                          .Arg<Reals>()
                                          .Ret<Reals>()
                                          .To(relu_predictions))

JWERM_HANDLER(jwerm_minimise, with_instruction_set()
                                  .Attr<Index>("intercept")
                                  .Attr<Index>("blanks")

                                  .Arg<Reals>()
                                  .Arg<Integers>()
                                  .Arg<Reals>()
                                  .Arg<Reals>()
                                  .Arg<Integers>()
                                  .Arg<Reals>()
                                  .Arg<Integers>()
                                  .Arg<Integers>()
                                  .Arg<Reals>()
                                  .Arg<Reals>()
                                  .Arg<Reals>()
                                  .Arg<Reals>()
                                  .Arg<Reals>()
                                  .Arg<Reals>()
                                  .Arg<Integers>()
                                  .Ret<Reals>()
                                  .Ret<Reals>()
                                  .Ret<Flags>()
                                  .Ret<Reals>()
                                  .Ret<Reals>()
                                  .Ret<ffi::Buffer<ffi::S8>>()
                                  .Ret<Reals>()
                                  .To(minimise))

JWERM_HANDLER(jwerm_constrain, with_pool()
                                   .Attr<Index>("intercept")
                                   .Arg<Integers>()
                                   .Arg<Reals>()
                                   .Arg<Reals>()
                                   .Arg<Reals>()
                                   .Arg<Integers>()
                                   .Arg<Reals>()
                                   .Arg<Reals>()
                                   .Ret<Reals>()
                                   .Ret<Reals>()
                                   .Ret<Flags>()
                                   .Ret<ffi::Buffer<ffi::S8>>()
                                   .Ret<Reals>()
                                   .To(constrain))

JWERM_HANDLER(jwerm_filter, with_instruction_set()
                                .Attr<Index>("scales")
                                .Arg<Reals>()
                                .Arg<Integers>()
                                .Arg<Reals>()
                                .Arg<Reals>()
                                .Arg<Reals>()
                                .Arg<Reals>()
                                .Arg<Integers>()
                                .Arg<Reals>()
                                .Arg<Integers>()
                                .Arg<Reals>()
                                .Arg<Reals>()
                                .Ret<Reals>()
                                .Ret<Reals>()
                                .Ret<Reals>()
                                .To(filter))

JWERM_HANDLER(jwerm_classify, with_instruction_set()
                                  .Arg<Integers>()
                                  .Arg<Reals>()
                                  .Arg<Reals>()
                                  .Arg<Integers>()
                                  .Arg<Integers>()
                                  .Arg<Reals>()
                                  .Arg<Integers>()
                                  .Arg<Reals>()
                                  .Arg<Reals>()
                                  .Arg<Reals>()
                                  .Arg<Reals>()
                                  .Arg<Flags>()
                                  .Arg<Reals>()
                                  .Arg<Reals>()
                                  .Arg<Reals>()
                                  .Arg<Reals>()
                                  .Ret<Reals>()
                                  .Ret<Reals>()
                                  .Ret<Reals>()
                                  .Ret<Flags>()
                                  .Ret<Reals>()
                                  .Ret<Reals>()
                                  .Ret<Reals>()
                                  .Ret<Reals>()
                                  .Ret<Reals>()
                                  .To(classify))

JWERM_HANDLER(jwerm_mix, with_instruction_set()
                             .Attr<Index>("baseline")
                             .Arg<Reals>()
                             .Arg<Reals>()
                             .Arg<Integers>()
                             .Arg<Reals>()
                             .Arg<Reals>()
                             .Arg<Reals>()
                             .Arg<Flags>()
                             .Arg<Integers>()
                             .Arg<Reals>()
                             .Arg<Integers>()
                             .Arg<Reals>()
                             .Ret<Reals>()
                             .Ret<Reals>()
                             .Ret<Reals>()
                             .To(mix))
