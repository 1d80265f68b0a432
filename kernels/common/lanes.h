// The lane type. All arithmetic is written on V, which is one double (a CUDA thread) or a vector
// of them. A build defines JWERM_LANES and a namespace JWERM_ISA of its own, so that the linker
// never mixes code compiled for different processors. With JWERM_DUAL, V also carries a derivative.
#pragma once

#include <cmath>
#include <cstring>
#include <type_traits>

#ifdef JWERM_DUAL
#include "common/dual.h"
#else
#include "common/vector.h"
#endif

#if defined(__SANITIZE_ADDRESS__) && JWERM_LANES > 1
#include <sanitizer/asan_interface.h>
#endif

namespace jwerm::JWERM_ISA {

#ifdef JWERM_DUAL
constexpr bool kIsDual = true;
#else
constexpr bool kIsDual = false;
using namespace plain;
#endif

constexpr double kInfinity = HUGE_VAL;
constexpr double kNaN = NAN;

// Whether code unrolled for each size is worth its build time: in the best instruction sets.
#if (JWERM_LANES > 2 && defined(__FMA__)) || (JWERM_LANES == 2 && !defined(__x86_64__))
constexpr bool kUnrollsNarrow = true;
#else
constexpr bool kUnrollsNarrow = false;
#endif
// Dual numbers have only the narrow penalised fits unrolled.
constexpr bool kUnrolls = kUnrollsNarrow && !kIsDual;

JWERM_HOT bool all(Mask m) { return !any(!m); }
JWERM_HOT V magnitude(V a) { return larger(a, -a); }
JWERM_HOT V ratio_or_zero(V a, V b) { return pick(b > 0, a / b, V{}); }
JWERM_HOT Index most(Index a, Index b) { return a > b ? a : b; }
JWERM_HOT Index least(Index a, Index b) { return a < b ? a : b; }

// Keeps the compiler from holding every offset from an address in a register of its own.
template <class T>
JWERM_HOT T* opaque(T* address) {
#ifndef __CUDACC__
  asm("" : "+r"(address));
#endif
  return address;
}

// Calls `call` with a number from 1 to Most as a constant.
template <int Most, class Call>
JWERM_HOT auto with_constant(int number, Call call) {
  if constexpr (Most > 1) {
    if (number < Most) return with_constant<Most - 1>(number, call);
  }
  return call(std::integral_constant<int, Most>{});
}

// Combines each run of so many lanes as a tree, which stays in registers. All of them get the
// result.
template <int Run, int Step = 1, class F>
JWERM_HOT V fold_runs(V a, F combine) {
  if constexpr (Step == Run) {
    return a;
  } else {
    const V other = by_lane([&](int l) JWERM_INLINE { return lane(a, l ^ Step); });
    return fold_runs<Run, 2 * Step>(combine(a, other), combine);
  }
}

template <class F>
JWERM_HOT double fold_lanes(V a, F combine) {
  return lane(fold_runs<kLanes>(a, combine), 0);
}

JWERM_HOT double sum_lanes(V a) {
  return fold_lanes(a, [](V x, V y) JWERM_INLINE { return x + y; });
}

JWERM_HOT double lowest_lane(V a) {
  return fold_lanes(a, [](V x, V y) JWERM_INLINE { return smaller(y, x); });
}

JWERM_HOT V unaligned(const double* from) {
  V value;
  memcpy(&value, from, sizeof value);
  return value;
}

// The same where only `count` values may be read.
JWERM_HOT V padded(const double* from, Index count, double padding) {
  return by_lane([&](int l) JWERM_INLINE { return l < count ? from[l] : padding; });
}

// A setting of each lane's scheme. On dual numbers it moves in the job's direction.
JWERM_HOT V setting_of(const SweepJob& job, const Index* schemes, double Scheme::* field) {
  const auto of = [&](const Scheme* all) {
    return by_lane([&](int l) { return all[schemes[l]].*field; });
  };
#ifdef JWERM_DUAL
  return moving(of(job.settings), of(job.direction));
#else
  return of(job.settings);
#endif
}

// What a sweep writes for a result: on dual numbers, its derivative.
JWERM_HOT V as_output(V result) {
#ifdef JWERM_DUAL
  return derivative(result);
#else
  return result;
#endif
}

// Cell i of each lane's state, which starts at at[lane]. With one lane a state is an array of V, so
// that a derivative passes from one block of time to the next.
JWERM_HOT V read_state(const double* state, const Index* at, int i) {
#if JWERM_LANES == 1
  return reinterpret_cast<const V*>(state)[*at + i];
#else
  return by_lane([&](int l) { return state[at[l] + i]; });
#endif
}

JWERM_HOT void write_state(double* state, const Index* at, int i, V cell) {
#if JWERM_LANES == 1
  reinterpret_cast<V*>(state)[*at + i] = cell;
#else
  JWERM_UNROLL
  for (int l = 0; l < kLanes; ++l) state[at[l] + i] = lane(cell, l);
#endif
}

JWERM_FN void fill(V* to, int count, V value) {
  for (int i = 0; i < count; ++i) to[i] = value;
}

JWERM_FN void copy(V* to, const V* from, int count) {
  if (to == from) return;
  for (int i = 0; i < count; ++i) to[i] = from[i];
}

// Puts the same row in every lane, after a 1 if there is an intercept.
JWERM_HOT V* broadcast(V* to, const double* values, int count, int intercept, int stride = 1) {
  to[0] = splat(1);
  for (int k = 0; k < count; ++k) to[(intercept + k) * stride] = splat(values[k]);
  return to;
}

// Hands out consecutive pieces of a task's scratch memory. With no memory it only measures.
struct Arena {
  V* memory;
  Index used = 0;

  JWERM_FN V* take(Index count) {
    V* const piece = memory ? memory + used : nullptr;
    used += count;
#if defined(__SANITIZE_ADDRESS__) && JWERM_LANES > 1
    // Catches an overrun into the next piece.
    if (piece) ASAN_POISON_MEMORY_REGION(piece + count, sizeof(V));
    ++used;
#endif
    return piece;
  }

  template <class Record>
  JWERM_HOT Record* take_records(Index count) {
    return reinterpret_cast<Record*>(take((count * sizeof(Record) + sizeof(V) - 1) / sizeof(V)));
  }
};

}  // namespace jwerm::JWERM_ISA
