// The lane type. All arithmetic is written on V, which is one double (a CUDA thread) or a vector
// of them. A build defines JWERM_LANES and a namespace JWERM_ISA of its own, so that the linker
// never mixes code compiled for different processors.
#pragma once

#include <cmath>
#include <cstring>
#include <type_traits>

#include "common/job.h"

#if defined(__SANITIZE_ADDRESS__) && JWERM_LANES > 1
#include <sanitizer/asan_interface.h>
#endif

#if defined(__SSE2__) && JWERM_LANES > 1
#include <immintrin.h>
#elif defined(__aarch64__) && JWERM_LANES == 2
#include <arm_neon.h>
#endif

namespace jwerm::JWERM_ISA {

constexpr int kLanes = JWERM_LANES;
constexpr double kInfinity = HUGE_VAL;
constexpr double kNaN = NAN;

// Whether code unrolled for each size is worth its build time: in the best instruction sets.
#if (JWERM_LANES > 2 && defined(__FMA__)) || (JWERM_LANES == 2 && !defined(__x86_64__))
constexpr bool kUnrolls = true;
#else
constexpr bool kUnrolls = false;
#endif

#if JWERM_LANES == 1

using V = double;
using Mask = bool;
JWERM_HOT V splat(double a) { return a; }
JWERM_HOT double lane(V a, int) { return a; }
JWERM_HOT bool any(Mask m) { return m; }
JWERM_HOT V root(V a) { return sqrt(a); }
template <class F>
JWERM_HOT V by_lane(F value) {
  return value(0);
}
#ifdef __CUDA_ARCH__
JWERM_HOT V mul_add(V a, V b, V c) { return fma(a, b, c); }
#else
JWERM_HOT V mul_add(V a, V b, V c) { return a * b + c; }
#endif

#else

typedef double V __attribute__((vector_size(8 * kLanes)));
using Mask = decltype(V{} < V{});
JWERM_HOT V splat(double a) { return a - V{}; }
JWERM_HOT double lane(V a, int l) { return a[l]; }
template <class F>
JWERM_HOT V by_lane(F value) {
#if JWERM_LANES == 2
  return V{value(0), value(1)};
#elif JWERM_LANES == 4
  return V{value(0), value(1), value(2), value(3)};
#else
  return V{value(0), value(1), value(2), value(3), value(4), value(5), value(6), value(7)};
#endif
}

// Contraction is switched off and fused operations are spelt out. Rounding then does not depend on
// how the compiler arranged a loop, and a forecast has the same bits whichever loop produced it.
#if JWERM_LANES == 8 && defined(__AVX512DQ__)
JWERM_HOT V mul_add(V a, V b, V c) { return _mm512_fmadd_pd(a, b, c); }
JWERM_HOT V root(V a) { return _mm512_maskz_sqrt_pd(0xFF, a); }
JWERM_HOT bool any(Mask m) { return _mm512_movepi64_mask((__m512i)m) != 0; }
#elif JWERM_LANES == 4 && defined(__FMA__)
JWERM_HOT V mul_add(V a, V b, V c) { return _mm256_fmadd_pd(a, b, c); }
JWERM_HOT V root(V a) { return _mm256_sqrt_pd(a); }
JWERM_HOT bool any(Mask m) { return _mm256_movemask_pd((__m256d)m) != 0; }
#elif JWERM_LANES == 2 && defined(__aarch64__)
JWERM_HOT V mul_add(V a, V b, V c) { return vfmaq_f64(c, a, b); }
JWERM_HOT V root(V a) { return vsqrtq_f64(a); }
JWERM_HOT bool any(Mask m) { return (m[0] | m[1]) != 0; }
#else
JWERM_HOT V mul_add(V a, V b, V c) { return a * b + c; }
JWERM_HOT V root(V a) {
  return by_lane([&](int l) { return __builtin_sqrt(a[l]); });
}
JWERM_HOT bool any(Mask m) {
  for (int l = 1; l < kLanes; ++l) m[0] |= m[l];
  return m[0] != 0;
}
#endif

#endif

// c - a * b, rounded as by `mul_add`, with no register spent on the negation.
JWERM_HOT V mul_sub(V a, V b, V c) {
#if JWERM_LANES == 8 && defined(__AVX512DQ__)
  return _mm512_fnmadd_pd(a, b, c);
#elif JWERM_LANES == 4 && defined(__FMA__)
  return _mm256_fnmadd_pd(a, b, c);
#else
  return mul_add(-a, b, c);
#endif
}

JWERM_HOT bool all(Mask m) { return !any(!m); }
JWERM_HOT V pick(Mask m, V a, V b) { return m ? a : b; }
JWERM_HOT V larger(V a, V b) { return a > b ? a : b; }
JWERM_HOT V smaller(V a, V b) { return a < b ? a : b; }
JWERM_HOT V magnitude(V a) { return larger(a, -a); }
JWERM_HOT V ratio_or_zero(V a, V b) { return pick(b > 0, a / b, V{}); }
JWERM_HOT Index most(Index a, Index b) { return a > b ? a : b; }
JWERM_HOT Index least(Index a, Index b) { return a < b ? a : b; }

// Keeps the compiler from loading a value again for each use.
JWERM_HOT V in_register(V a) {
#if JWERM_LANES > 2 && defined(__FMA__)
  asm("" : "+v"(a));
#endif
  return a;
}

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

// Combines the lanes as a tree, which stays in registers.
template <int Step = 1, class F>
JWERM_HOT double fold_lanes(V a, F combine) {
  if constexpr (Step == kLanes) {
    return lane(a, 0);
  } else {
    const V other = by_lane([&](int l) JWERM_INLINE { return lane(a, l ^ Step); });
    return fold_lanes<2 * Step>(combine(a, other), combine);
  }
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
