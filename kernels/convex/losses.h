// The losses and their derivatives. jwerm/losses/ defines them.
#pragma once

#include "common/lanes.h"

namespace jwerm::JWERM_ISA {

constexpr double kSurest = 1e-15;
constexpr double kLeastMean = 1e-30;  // Under the gamma loss, whose targets may have any units.

JWERM_HOT V clipped(V a, double low, double high) {
  return smaller(larger(a, splat(low)), splat(high));
}

struct Derivatives {
  V slope, curvature;
};

// The exponential in a smooth loss's derivatives.
JWERM_HOT V power_for(LossShape shape, V score) {
  if (shape == LossShape::kGamma) return exponential(-score);
  return exponential(shape == LossShape::kPoisson ? score : smaller(score, -score));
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

// The prediction that a score stands for.
JWERM_HOT V response(LossShape shape, V score) {
  if (shape == LossShape::kSquared || shape == LossShape::kClipped) return score;
  return shape == LossShape::kLogistic ? 1 / (1 + exponential(-score))
                                       : exponential(smaller(splat(80), score));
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
