// The losses and their derivatives. jwerm/losses/ defines them.
#pragma once

#include <cstring>

#include "common/lanes.h"

namespace jwerm::JWERM_ISA {

constexpr double kSurest = 1e-15;
constexpr double kLeastMean = 1e-30;  // Under the gamma loss, whose targets may have any units.

JWERM_HOT V clipped(V a, double low, double high) {
  return smaller(larger(a, splat(low)), splat(high));
}

// Within a few units of the last place, from e^-700 to e^300.
JWERM_HOT V exponential(V a) {
  constexpr double kRounder = 0x1.8p52 + 1023;  // Leaves a biased exponent in the lowest bits.
  a = clipped(a, -700, 300);
  V power = mul_add(a, splat(1.4426950408889634), splat(kRounder));
  const V doublings = power - kRounder;
  a = mul_add(doublings, splat(-0x1.62e42feep-1), a);
  a = mul_add(doublings, splat(-0x1.a39ef35793c76p-33), a);
  // Taylor's series, in pairs of terms so that few operations wait for one another.
  const V a2 = a * a, a4 = a2 * a2;
  const auto four = [&](double f0, double f1, double f2, double f3) JWERM_INLINE {
    return mul_add(mul_add(a, splat(1 / f3), splat(1 / f2)), a2,
                   mul_add(a, splat(1 / f1), splat(1 / f0)));
  };
  V sum = mul_add(a4, splat(1. / 479001600), four(40320, 362880, 3628800, 39916800));
  sum = mul_add(mul_add(sum, a4, four(24, 120, 720, 5040)), a4, four(1, 1, 2, 6));
  typedef std::uint64_t Bits __attribute__((vector_size(sizeof(V))));
  Bits bits;
  std::memcpy(&bits, &power, sizeof(V));
  bits <<= 52;
  std::memcpy(&power, &bits, sizeof(V));
  return sum * power;
}

struct Derivatives {
  V slope, curvature;
};

JWERM_HOT V power_for(LossShape shape, V score) {
  if (shape == LossShape::kClipped) return V{};
  if (shape == LossShape::kGamma) return exponential(-score);
  return exponential(shape == LossShape::kPoisson ? score : -magnitude(score));
}

// In the score, or for a clipped loss in the error. That one must have a width.
JWERM_HOT Derivatives derivatives(const LossForm& loss, V score, V power, V target) {
  if (loss.shape == LossShape::kClipped) {
    const double steepness = 1 / loss.width;
    const V free = score * steepness, slope = clipped(free, loss.low, loss.high);
    return {slope, pick(slope == free, splat(steepness), V{})};
  }
  if (loss.shape == LossShape::kPoisson) return {power - target, power};
  if (loss.shape == LossShape::kGamma) return {1 - target * power, target * power};
  const V likely = 1 / (1 + power), rare = power * likely;
  return {pick(score > 0, (1 - target) - rare, rare - target), rare * likely};
}

inline double response(const LossForm& loss, double score) {
  if (loss.shape == LossShape::kClipped || score != score) return score;
  return loss.shape == LossShape::kLogistic ? 1 / (1 + exp(fmin(-score, 700)))
                                            : exp(fmin(score, 80));
}

// The derivative in the prediction.
inline double slope_at(const LossForm& loss, double prediction, double target) {
  const double error = prediction - target;
  switch (loss.shape) {
    case LossShape::kSquared:
      return 2 * error;
    case LossShape::kClipped:
      return fmin(fmax(loss.width > 0 ? error / loss.width : (error > 0) - (error < 0), loss.low),
                  loss.high);
    case LossShape::kLogistic:
      return error / fmax(prediction * (1 - prediction), kSurest);
    case LossShape::kGamma:
      return (1 - target / fmax(prediction, kLeastMean)) / fmax(prediction, kLeastMean);
    default:
      return 1 - target / fmax(prediction, kSurest);
  }
}

inline double loss_at(const LossForm& loss, double prediction, double target) {
  const double error = prediction - target, mean = fmax(prediction, kSurest);
  if (loss.shape == LossShape::kSquared || error != error) return error * error;
  if (loss.shape == LossShape::kPoisson) {
    return fmax(target * log(fmax(target, kSurest) / mean) + (mean - target), 0);
  }
  if (loss.shape == LossShape::kGamma) {
    const double ratio = fmax(target, kLeastMean) / fmax(prediction, kLeastMean);
    return fmax(ratio - 1 - log(ratio), 0);
  }
  if (loss.shape == LossShape::kLogistic) {
    return (target > 0 ? -target * log(fmin(mean, 1)) : 0) +
           (target < 1 ? (target - 1) * log(fmin(fmax(1 - prediction, kSurest), 1)) : 0);
  }
  const double slope = slope_at(loss, prediction, target);
  return slope * (error - loss.width * slope / 2);
}

}  // namespace jwerm::JWERM_ISA
