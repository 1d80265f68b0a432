// Standard errors and R^2 from packed factors, one fit to a lane. jwerm/numerics/inference.py says
// what they mean.
#pragma once

#include "linalg/factor.h"

namespace jwerm::JWERM_ISA {

class Inference {
 public:
  JWERM_FN Inference(const InferenceJob& job, Arena& arena)
      : job_(job),
        n_(job.coefficients),
        fit_{nullptr, n_, n_},
        noise_(fit_),
        inverse_(arena.take(n_)),
        variances_(arena.take(n_)),
        x_(arena.take(n_ + 1)) {
    fit_.cells = arena.take(fit_.size());
    noise_.cells = arena.take(fit_.size());
  }

  JWERM_FN void run() {
    for (first_ = job_.begin; first_ < job_.end; first_ += kLanes) {
      load(fit_.cells, job_.factors, fit_.size());
      V rank{}, rows;
      for (int j = 0; j < n_; ++j) {
        const Mask is_filled = fit_.inverse()[j] < kInfinity;
        inverse_[j] = pick(is_filled, fit_.inverse()[j], V{});
        rank += pick(is_filled, splat(1), V{});
        variances_[j] = V{};
      }
      load(&rows, job_.rows, 1);
      if (!job_.noise) add_inverse();
      const V freedom = rows - (job_.noise ? add_sandwich() : rank);
      const V variance = fit_.residuals()[n_] / pick(freedom > 1e-9 * rows, freedom, splat(kNaN));
      for (int j = 0; j < n_; ++j) store(job_.errors + j, root(variance * variances_[j]), n_);
      store(job_.residual_sd, root(variance), 1);
      store(job_.r_squared, r_squared(), 1);
      store(job_.rank, rank, 1);
    }
  }

 private:
  // Spare lanes repeat the last fit.
  JWERM_HOT void load(V* to, const double* from, int width) const {
    const double* own[kLanes];
    for (int l = 0; l < kLanes; ++l) own[l] = from + least(first_ + l, job_.end - 1) * width;
    for (int i = 0; i < width; ++i) to[i] = by_lane([&](int l) { return own[l][i]; });
  }

  JWERM_HOT void store(double* to, V value, int width) const {
    JWERM_UNROLL
    for (int l = 0; l < kLanes; ++l) {
      if (first_ + l < job_.end) to[(first_ + l) * width] = lane(value, l);
    }
  }

  // Adds to the variances the diagonal of inv(A).
  JWERM_HOT void add_inverse() {
    for (int i = 0; i < n_; ++i) {
      fill(x_, i, V{});
      x_[i] = root(inverse_[i]);
      add_squared_solution(i + 1);
    }
  }

  // Adds that of inv(A) B inv(A), by the rows of B's factor. Returns the trace of inv(A) B.
  JWERM_HOT V add_sandwich() {
    load(noise_.cells, job_.noise, noise_.size());
    V trace{};
    for (int i = 0; i < n_; ++i) {
      const V scale = root(1 / noise_.inverse()[i]);
      fill(x_, i, V{});
      x_[i] = scale;
      for (int k = i + 1; k < n_; ++k) x_[k] = scale * noise_.row(i)[k];
      eliminate(fit_, x_);
      for (int k = i; k < n_; ++k) {
        const V coordinate = x_[k];
        x_[k] *= inverse_[k];
        trace = mul_add(coordinate, x_[k], trace);
      }
      add_squared_solution(n_);
    }
    return trace;
  }

  // Solves R b = x, which is zero after its first `count` cells, and adds the squares of b.
  JWERM_HOT void add_squared_solution(int count) {
    for (int j = count - 1; j >= 0; --j) {
      V b = x_[j];
      for (int k = count - 1; k > j; --k) b = mul_sub(fit_.row(j)[k], x_[k], b);
      x_[j] = b;
      variances_[j] = mul_add(b, b, variances_[j]);
    }
  }

  JWERM_HOT V r_squared() const {
    const auto squares = [&](int j) {
      return fit_.row(j)[n_] * fit_.row(j)[n_] / fit_.inverse()[j];
    };
    V explained{};
    for (int j = job_.intercept; j < n_; ++j) explained += squares(j);
    const V total = explained + fit_.residuals()[n_];
    return explained / pick(total > 1e-26 * (total + squares(0)), total, splat(kNaN));
  }

  const InferenceJob& job_;
  int n_;
  Factor fit_, noise_;
  V* inverse_;  // Of D, with 0 for an empty pivot.
  V* variances_;
  V* x_;
  Index first_ = 0;  // The fit in the first lane.
};

// Returns the cells of scratch memory that it needs. Given none, it only measures.
inline Index infer(const InferenceJob& job, V* scratch) {
  Arena arena{scratch};
  Inference inference(job, arena);
  if (scratch) inference.run();
  return arena.used;
}

}  // namespace jwerm::JWERM_ISA
