// A double in each lane, and the operations on it that depend on the processor.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "common/job.h"

#if defined(__SSE2__) && JWERM_LANES > 1
#include <immintrin.h>
#elif defined(__aarch64__) && JWERM_LANES == 2
#include <arm_neon.h>
#endif

namespace jwerm::JWERM_ISA::plain {

constexpr int kLanes = JWERM_LANES;

#if JWERM_LANES == 1

using V = double;
using Mask = bool;
using Bits = std::uint64_t;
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
typedef std::uint64_t Bits __attribute__((vector_size(sizeof(V))));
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

JWERM_HOT V pick(Mask m, V a, V b) { return m ? a : b; }
JWERM_HOT V larger(V a, V b) { return a > b ? a : b; }
JWERM_HOT V smaller(V a, V b) { return a < b ? a : b; }

// Zero below e^-709, and no more than e^300. It errs by a few units of the last place, and by under
// one near e^0, where the decay over one gap lies. A GPU gives the same bits as a CPU with FMA.
JWERM_HOT V exponential(V a) {
  a = smaller(splat(300), a);
  constexpr double kRounder = 0x1.8p52 + 1023;  // Leaves a biased exponent in the lowest bits.
  a = larger(splat(-709), a);
  const V power = mul_add(a, splat(1.4426950408889634), splat(kRounder));
  const V doublings = power - kRounder;
  a = mul_add(doublings, splat(-0x1.62e42feep-1), a);
  a = mul_add(doublings, splat(-0x1.a39ef35793c76p-33), a);
  // Taylor's series, in pairs of terms so that few operations wait for one another.
  const auto pair = [&](double f0, double f1)
                        JWERM_INLINE { return mul_add(a, splat(1 / f1), splat(1 / f0)); };
  const V a2 = a * a, a4 = a2 * a2;
  V sum = mul_add(a2, splat(1. / 479001600), pair(3628800, 39916800));
  sum = mul_add(sum, a4, mul_add(a2, pair(40320, 362880), pair(720, 5040)));
  sum = mul_add(sum, a4, mul_add(a2, pair(24, 120), pair(2, 6)));
  Bits bits;
  V scale;
  memcpy(&bits, &power, sizeof bits);
  bits <<= 52;
  memcpy(&scale, &bits, sizeof bits);
  return (1 + mul_add(sum, a2, a)) * scale;
}

// Keeps the compiler from loading a value again for each use.
JWERM_HOT V in_register(V a) {
#if JWERM_LANES > 2 && defined(__FMA__)
  asm("" : "+v"(a));
#endif
  return a;
}

}  // namespace jwerm::JWERM_ISA::plain
