// The mix by least squares on the simplex. jwerm/numerics/simplex.py is the reference and explains
// the rule. Lanes hold experts.
#pragma once

#include "common/lanes.h"

namespace jwerm::JWERM_ISA {

class Simplex {
 public:
  Simplex(const MixJob& job, Arena& arena)
      : job_(job),
        count_(job.experts),
        size_((count_ + kLanes - 1) / kLanes),
        products_(arena.take(count_ * size_)),
        weights_(arena.take(size_)),
        prior_(arena.take(size_)),
        pull_(arena.take(size_)),
        row_(arena.take(size_)) {}

  void run() {
    // The state's layout is that of `SimplexState` in jwerm/numerics/simplex.py.
    double* const weights = job_.state + count_ * count_;
    for (int k = 0; k < count_; ++k) load(products_ + k * size_, job_.state + k * count_);
    load(weights_, weights);
    load(prior_, prior());
    fill(row_, size_, V{});
    rounds_ = weights[count_], recent_ = weights[count_ + 1];
    if (rounds_ == 0) start_afresh();
    const MixSchedule schedule = job_.schedule;
    Index learned = schedule.learn_from;
    for (Index row = schedule.forecast_from;; ++row) {
      const bool done = row >= schedule.forecast_to;
      while (learned < (done ? schedule.learn_to : job_.known[row])) learn(learned++);
      if (done) break;
      forecast(row, weights + count_ + 2);
    }
    for (int k = 0; k < count_; ++k) store(job_.state + k * count_, products_ + k * size_);
    store(weights, weights_);
    weights[count_] = rounds_, weights[count_ + 1] = recent_;
  }

 private:
  static constexpr double kPriorRounds = 16, kFlattest = 1e-9, kRecentFading = 0.9, kOutdated = 1e4;
  static constexpr double kTieBreak = 1e-3;

  double fading() const { return job_.simplex[0]; }
  const double* prior() const { return job_.simplex + 1; }

  JWERM_HOT static double* cells(V* lanes) { return reinterpret_cast<double*>(lanes); }

  void load(V* to, const double* from) const {
    for (int i = 0; i < size_; ++i) to[i] = padded(from + i * kLanes, count_ - i * kLanes, 0);
  }

  void store(double* to, const V* from) const { std::memcpy(to, from, count_ * sizeof(double)); }

  JWERM_HOT double said(int k, Index row) const { return job_.forecasts[k * job_.capacity + row]; }

  // An expert's weight in the mix that stands in for a missing one, in a forecast or in learning.
  JWERM_HOT double standing_in(int k, bool is_forecast) const {
    return is_forecast ? cells(weights_)[k] + kTieBreak * prior()[k] : prior()[k];
  }

  // Reads a row's forecasts, with the mix of the others for any that is missing. Returns the weight
  // of those others.
  JWERM_HOT double read(Index row, bool is_forecast) {
    double sum = 0, awake = 0;
    for (int k = 0; k < count_; ++k) sum += cells(row_)[k] = said(k, row);
    if ((is_whole_ = sum == sum)) return 1;
    sum = 0;
    for (int k = 0; k < count_; ++k) {
      if (!std::isnan(said(k, row)))
        sum += standing_in(k, is_forecast) * said(k, row), awake += standing_in(k, is_forecast);
    }
    for (int k = 0; k < count_; ++k) {
      if (std::isnan(said(k, row))) cells(row_)[k] = sum / awake;
    }
    return awake;
  }

  void start_afresh() {
    fill(products_, count_ * size_, V{});
    load(weights_, prior() + count_);
    rounds_ = recent_ = 0;
  }

  void learn(Index row) {
    const double target = job_.targets[row], weight = job_.weights[row];
    if (target == target && weight > 0 && read(row, false) > 0) {
      for (int k = 0; k < count_; ++k) cells(row_)[k] -= target;
      const double kept = noted_ ? 1 : fading();
      for (int k = 0; k < count_; ++k) {
        const V error = splat(weight * cells(row_)[k]);
        V* const own = products_ + k * size_;
        for (int i = 0; i < size_; ++i) own[i] = mul_add(error, row_[i], own[i] * kept);
      }
      recent_ = (noted_ ? 1 : kRecentFading) * recent_ + weight * cells(row_)[0] * cells(row_)[0];
      noted_ = true;
    }
    if (noted_ && job_.closes[row]) improve();
  }

  // Moves the weights towards each expert in turn, or away from it, as far as lowers the loss.
  void improve() {
    noted_ = false;
    rounds_ = fading() * rounds_ + 1;
    const double all = cells(products_)[0];
    const bool has_risen =
        rounds_ > kPriorRounds && recent_ * rounds_ > kOutdated * (all - recent_);
    if (has_risen || all > kOutdated * rounds_ * (1 - kRecentFading) * recent_) {
      return start_afresh();
    }
    double least_error = kInfinity, total = 0, overlap = 0, value = 0;
    double* const weights = cells(weights_);
    for (int k = 0; k < count_; ++k) {
      const double own = cells(products_ + k * size_)[k];
      least_error = own < least_error ? own : least_error;
      total += weights[k], overlap += weights[k] * prior()[k];
    }
    const double more = kPriorRounds / rounds_, ridge = more * least_error, inverse = 1 / total;
    // On the simplex the loss is w'Mw, up to a constant. `pull_` is Mw.
    for (int i = 0; i < size_; ++i) {
      weights_[i] *= inverse;
      pull_[i] = -ridge * (prior_[i] + overlap * inverse);
    }
    for (int k = 0; k < count_; ++k) {
      if (weights[k] == 0) continue;
      const V* const own = products_ + k * size_;
      for (int i = 0; i < size_; ++i) pull_[i] = mul_add(own[i], splat(weights[k]), pull_[i]);
      cells(pull_)[k] += more * lane(own[k / kLanes], k % kLanes) * weights[k];
    }
    for (int k = 0; k < count_; ++k) value += weights[k] * cells(pull_)[k];

    for (int k = 0; k < count_; ++k) {
      const double held = weights[k], descent = value - cells(pull_)[k];
      if (held == 0 && descent <= 0) continue;
      V* const own = products_ + k * size_;
      const double diagonal = cells(own)[k] * (1 + more) - 2 * ridge * prior()[k];
      const double curvature = diagonal - value + 2 * descent;
      const double flattest = kFlattest * least_error;
      if (!(curvature > flattest)) continue;
      double step = descent < curvature ? descent / curvature : 1;
      const bool empties = step * (1 - held) <= -held;
      if (empties) step = -held / (1 - held);
      for (int i = 0; i < size_; ++i) {
        const V column = own[i] - ridge * (prior_[i] + prior()[k]);
        weights_[i] *= 1 - step;
        pull_[i] = mul_add(splat(step), column - pull_[i], pull_[i]);
      }
      weights[k] = empties ? 0 : held + step * (1 - held);
      cells(pull_)[k] += step * more * cells(own)[k];
      value += step * (step * curvature - 2 * descent);
    }
  }

  void forecast(Index row, double* latest) {
    const double awake = read(row, true), *weights = cells(weights_), first = cells(row_)[0];
    double sum = 0, asleep = 0;
    for (int k = 1; k < count_; ++k) sum += weights[k] * (cells(row_)[k] - first);
    job_.issued[row] = awake > 0 ? first + sum : kNaN;
    if (!(awake > 0)) return;
    store(latest, weights_);
    if (!is_whole_) {
      for (int k = 0; k < count_; ++k) asleep += std::isnan(said(k, row)) ? weights[k] : 0;
      for (int k = 0; k < count_; ++k) {
        latest[k] =
            std::isnan(said(k, row)) ? 0 : weights[k] + asleep * standing_in(k, true) / awake;
      }
    }
    if (job_.marks && job_.marks[row] >= 0) {
      std::memcpy(job_.shares + job_.marks[row] * count_, latest, count_ * sizeof(double));
    }
  }

  const MixJob& job_;
  int count_, size_;
  V *products_, *weights_, *prior_, *pull_, *row_;
  double rounds_ = 0, recent_ = 0;
  bool noted_ = false;    // Some row of the present time has errors.
  bool is_whole_ = true;  // The row that was last read has every forecast.
};

inline Index simplex(const MixJob& job, V* scratch) {
  Arena arena{scratch};
  Simplex mixer(job, arena);
  if (scratch) mixer.run();
  return arena.used;
}

}  // namespace jwerm::JWERM_ISA
