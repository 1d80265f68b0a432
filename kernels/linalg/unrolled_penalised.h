// Penalised fits on a few features, unrolled for each number of them, with no factor stored.
// All lanes get the same rows. The bits are those that `add_row`, `PenalisedEquations` and
// `eliminate` give.
#pragma once

#include "linalg/penalised_equations.h"

namespace jwerm::JWERM_ISA {

constexpr int kNarrow = 10;

// Adds a row of positive weight to moments with one target.
template <int P>
JWERM_HOT void add_narrow(Moments moments, const double* features, double target, V weight,
                          V decay) {
  const V old = decay * moments.total(), share = weight / (old + weight), taken = old * share;
  moments.total() = old + weight;
  V x[P + 1];
  JWERM_UNROLL
  for (int k = 0; k <= P; ++k) {
    const V value = splat(k < P ? features[k] : target), mean = moments.mean()[k];
    x[k] = value - mean;
    moments.mean()[k] = pick(share < 1, mul_add(share, x[k], mean), value);
  }
  JWERM_UNROLL
  for (int j = 0; j <= P; ++j) {
    V* row = moments.scatter() + triangle_row(P + 1, j);
    JWERM_UNROLL
    for (int k = j; k <= P; ++k) row[k] = mul_add(taken * x[j], x[k], decay * row[k]);
  }
}

// The forecast of a fit with an intercept. It is NaN where a pivot needs a closer look.
template <int P>
JWERM_HOT V forecast_narrow(Moments moments, const double* covariance, V ridge, V anchor,
                            const double* query) {
  const V total = moments.total(), noise = squared_tolerance(total) * total;
  V u[P][P + 1], r[P][P + 1], z[P];
  V minus_forecast = 0 - moments.mean()[P], slack = total - 1e-300;
  JWERM_UNROLL
  for (int j = 0; j < P; ++j) {
    const V* own = moments.scatter() + triangle_row(P + 1, j);
    const double* shared = covariance + triangle_row(P + 1, j);
    V multiplier{};
    z[j] = query[j] - moments.mean()[j];
    JWERM_UNROLL
    for (int k = j; k <= P; ++k) {
      u[j][k] = mul_add(anchor, splat(shared[k]), own[k]);
      if (k == j) u[j][k] += ridge * shared[j];
      JWERM_UNROLL
      for (int i = 0; i < j; ++i) u[j][k] = mul_sub(r[i][j], u[i][k], u[j][k]);
      if (k == j) multiplier = 1 / u[j][j];
    }
    JWERM_UNROLL
    for (int i = 0; i < j; ++i) z[j] = mul_sub(z[i], r[i][j], z[j]);
    const V scale = own[j] + (ridge + anchor) * shared[j];
    slack = smaller(slack, clearance(u[j][j], floor_for(noise, moments.mean()[j], scale), scale));
    JWERM_UNROLL
    for (int k = j + 1; k <= P; ++k) r[j][k] = u[j][k] * multiplier;
    minus_forecast = mul_sub(z[j], r[j][P], minus_forecast);
  }
  return pick(slack > 0, 0 - minus_forecast, splat(kNaN));
}

}  // namespace jwerm::JWERM_ISA
