// The predictions of fits on a ReLU layer. jwerm/numerics/relu.py is the reference.
// Lanes hold rows, so a row has the same bits alone as among others.
#pragma once

#include "common/lanes.h"

namespace jwerm::JWERM_ISA {

class ReluPredictions {
 public:
  ReluPredictions(const ReluPredictionJob& job, Arena& arena)
      : job_(job),
        inputs_(arena.take((job.features + 1) * kVectors)),
        columns_(arena.take((1 + job.features + job.units) * kVectors)) {}

  void run() {
    for (Index first = 0; first < job_.rows; first += kVectors * kLanes) {
      const Index rows = least(kVectors * kLanes, job_.rows - first);
      rows > kLanes ? predict<kVectors>(first, rows) : predict<1>(first, rows);
    }
  }

 private:
  static constexpr int kVectors = 8;  // So many sums keep the processor busy.

  // Predicts some rows that N vectors have room for. Spare lanes repeat the last.
  template <int N>
  void predict(Index first, Index rows) {
    const Index p = job_.features, columns = 1 + p + job_.units;
    fill(columns_, N, splat(1));
    fill(inputs_ + p * N, N, splat(1));
    for (int i = 0; i < N; ++i) {
      const double* own[kLanes];
      for (int l = 0; l < kLanes; ++l)
        own[l] = job_.queries + (first + least(i * kLanes + l, rows - 1)) * p;
      for (Index k = 0; k < p; ++k) {
        const V deviation = by_lane([&](int l) JWERM_INLINE { return own[l][k]; }) - job_.mean[k];
        const V z = deviation * job_.inverse_scale[k];
        columns_[(1 + k) * N + i] = deviation;
        inputs_[k * N + i] = smaller(splat(kReluClip), larger(splat(-kReluClip), z));  // Keeps NaN.
      }
    }
    V sums[N];
    for (Index u = 0; u < job_.units; ++u) {
      combine(sums, job_.weights + u * (p + 1), inputs_, p + 1);
      JWERM_UNROLL
      for (int i = 0; i < N; ++i) columns_[(1 + p + u) * N + i] = larger(V{}, sums[i]);
    }
    for (Index s = 0; s < job_.schemes; ++s) {
      combine(sums, job_.coefficients + s * columns, columns_, columns);
      std::memcpy(job_.predictions + s * job_.capacity + first, sums, rows * sizeof(double));
    }
  }

  // Adds up `count` lines of N vectors, each times its factor.
  template <int N>
  JWERM_HOT static void combine(V (&to)[N], const double* factors, const V* lines, Index count) {
    V sums[N] = {};
    for (Index k = 0; k < count; ++k) {
      JWERM_UNROLL
      for (int i = 0; i < N; ++i) sums[i] = mul_add(splat(factors[k]), lines[k * N + i], sums[i]);
    }
    JWERM_UNROLL
    for (int i = 0; i < N; ++i) to[i] = sums[i];
  }

  const ReluPredictionJob& job_;
  V* inputs_;   // The standardised features, and then ones.
  V* columns_;  // Ones, the centred features, and the units.
};

inline Index relu_predictions(const ReluPredictionJob& job, V* scratch) {
  Arena arena{scratch};
  ReluPredictions predictions(job, arena);
  if (scratch) predictions.run();
  return arena.used;
}

}  // namespace jwerm::JWERM_ISA
