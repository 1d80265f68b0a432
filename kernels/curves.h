// The losses and their derivatives. jwerm/losses.py defines them.
#pragma once

#include <cstring>

#include "lanes.h"

namespace jwerm::JWERM_LEVEL {

constexpr double kSurest = 1e-15;

JWERM_HOT V clipped(V a, double low, double high) {
  return smaller(larger(a, splat(low)), splat(high));
}

// Within two units of the last place, from e^-700 to e^300.
JWERM_HOT V exponential(V a) {
  constexpr double kRounder = 0x1.8p52 + 1023;  // Leaves a biased exponent in the lowest bits.
  a = clipped(a, -700, 300);
  V power = mul_add(a, splat(1.4426950408889634), splat(kRounder));
  const V doublings = power - kRounder;
  a = mul_add(doublings, splat(-0x1.62e42feep-1), a);
  a = mul_add(doublings, splat(-0x1.a39ef35793c76p-33), a);
  constexpr double kFactorials[] = {39916800, 3628800, 362880, 40320, 5040, 720,
                                    120,      24,      6,      2,     1,    1};
  V sum = splat(1. / 479001600);
  _Pragma("GCC unroll 12") for (double factorial : kFactorials) {
    sum = mul_add(sum, a, splat(1 / factorial));
  }
  typedef std::uint64_t Bits __attribute__((vector_size(sizeof(V))));
  Bits bits;
  std::memcpy(&bits, &power, sizeof(V));
  bits <<= 52;
  std::memcpy(&power, &bits, sizeof(V));
  return sum * power;
}

struct Bend {
  V slope, curvature;
};

// In the score, or for a clipped loss in the error. That one must have a width.
JWERM_HOT Bend bend(const Form& loss, V score, V target) {
  if (loss.shape == Shape::kClipped) {
    const double steepness = 1 / loss.width;
    const V free = score * steepness, slope = clipped(free, loss.low, loss.high);
    return {slope, pick(slope == free, splat(steepness), V{})};
  }
  if (loss.shape == Shape::kPoisson) {
    const V mean = exponential(score);
    return {mean - target, mean};
  }
  const V odds = exponential(-magnitude(score)), likely = 1 / (1 + odds), rare = odds * likely;
  return {pick(score > 0, (1 - target) - rare, rare - target), rare * likely};
}

inline double response(const Form& loss, double score) {
  if (loss.shape == Shape::kClipped || score != score) return score;
  return loss.shape == Shape::kPoisson ? exp(fmin(score, 80)) : 1 / (1 + exp(fmin(-score, 700)));
}

// The derivative in the prediction.
inline double slope_at(const Form& loss, double prediction, double target) {
  const double error = prediction - target;
  switch (loss.shape) {
    case Shape::kSquared:
      return 2 * error;
    case Shape::kClipped:
      return fmin(fmax(loss.width > 0 ? error / loss.width : (error > 0) - (error < 0), loss.low),
                  loss.high);
    case Shape::kLogistic:
      return error / fmax(prediction * (1 - prediction), kSurest);
    default:
      return 1 - target / fmax(prediction, kSurest);
  }
}

inline double loss_at(const Form& loss, double prediction, double target) {
  const double error = prediction - target, mean = fmax(prediction, kSurest);
  if (loss.shape == Shape::kSquared || error != error) return error * error;
  if (loss.shape == Shape::kPoisson) {
    return fmax(target * log(fmax(target, kSurest) / mean) + (mean - target), 0);
  }
  if (loss.shape == Shape::kLogistic) {
    return (target > 0 ? -target * log(mean) : 0) +
           (target < 1 ? (target - 1) * log(fmax(1 - prediction, kSurest)) : 0);
  }
  const double slope = slope_at(loss, prediction, target);
  return slope * (error - loss.width * slope / 2);
}

}  // namespace jwerm::JWERM_LEVEL
