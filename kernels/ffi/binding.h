// The sweep's arguments as XLA hands them over, the same on the CPU and on a GPU.
#pragma once

#include "common/job.h"
#include "xla/ffi/api/ffi.h"

namespace jwerm {

namespace ffi = xla::ffi;
using Reals = ffi::Buffer<ffi::F64>;
using Integers = ffi::Buffer<ffi::S64>;
using RealsOut = ffi::ResultBuffer<ffi::F64>;
using FlagsOut = ffi::ResultBuffer<ffi::PRED>;

// An array that was not asked for is passed with no elements.
template <class Buffer>
auto* or_null(const Buffer& array) {
  return array.element_count() ? array.typed_data() : nullptr;
}

// An array of numbers as the records that its rows are.
template <class Record, class Buffer>
Record* records(const Buffer& array) {
  return reinterpret_cast<Record*>(array.typed_data());
}

// Appends the sweep's arguments to `binding`, and binds it to `run(context..., job)`.
template <class... Context, class Binding, class Run>
auto bind_sweep(Binding binding, Run run) {
  return std::move(binding)
      .template Attr<Index>("memory")
      .template Attr<Index>("solver")
      .template Attr<Index>("intercept")
      .template Attr<Index>("query_is_next_row")
      .template Attr<Index>("one_design")
      .template Arg<Integers>()
      .template Arg<Reals>()
      .template Arg<Reals>()
      .template Arg<Reals>()
      .template Arg<Reals>()
      .template Arg<Integers>()
      .template Arg<Reals>()
      .template Arg<Integers>()
      .template Arg<Integers>()
      .template Arg<Reals>()
      .template Arg<Reals>()
      .template Arg<Reals>()
      .template Arg<Reals>()
      .template Ret<Reals>()
      .template Ret<Reals>()
      .template Ret<ffi::Buffer<ffi::PRED>>()
      .template Ret<Reals>()
      .template Ret<Reals>()
      .template Ret<Reals>()
      .template Ret<Reals>()
      .To([run](Context... context, Index forgetting, Index solver, Index intercept,
                Index query_is_next_row, Index one_design, Integers spans, Reals design, Reals rows,
                Reals weights, Reals gaps, Integers clock, Reals queries, Integers known,
                Integers marks, Reals long_run, Reals settings, Reals profiles, Reals state_in,
                RealsOut state_out, RealsOut predictions, FlagsOut shrunk, RealsOut leverage,
                RealsOut coefficients, RealsOut factors, RealsOut marked) {
        SweepJob job{Forgetting(forgetting),
                     Solver(solver),
                     int(design.dimensions()[1]),
                     int(intercept),
                     query_is_next_row != 0,
                     one_design != 0,
                     spans.dimensions()[0],
                     settings.dimensions()[0],
                     queries.dimensions()[0],
                     profiles.dimensions()[1],
                     records<Span>(spans),
                     or_null(design),
                     rows.typed_data(),
                     weights.typed_data(),
                     or_null(gaps),
                     or_null(clock),
                     queries.typed_data(),
                     known.typed_data(),
                     or_null(marks),
                     or_null(long_run),
                     records<Scheme>(settings),
                     profiles.typed_data(),
                     state_in.typed_data(),
                     state_out->typed_data(),
                     predictions->typed_data(),
                     shrunk->typed_data(),
                     or_null(*leverage),
                     or_null(*coefficients),
                     or_null(*factors),
                     or_null(*marked)};
        job.length = rows.dimensions()[0];
        job.spare_columns = int(queries.dimensions()[1]) - job.width();
        if (predictions->dimensions()[0] > job.schemes) {
          job.primals = job.predictions + job.schemes * job.capacity;
        }
        return run(context..., job);
      });
}

}  // namespace jwerm

// Exports `name` as an XLA handler; `...` builds it on first use.
#define JWERM_HANDLER(name, ...)                                         \
  extern "C" __attribute__((visibility("default"))) XLA_FFI_Error* name( \
      XLA_FFI_CallFrame* frame) {                                        \
    using namespace jwerm;                                               \
    static const auto* handler = (__VA_ARGS__).release();                \
    return handler->Call(frame);                                         \
  }
