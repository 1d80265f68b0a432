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
        corners_(arena.take(count_ * size_)),
        squares_(arena.take(size_)),
        weights_(arena.take(size_)),
        prior_(arena.take(size_)),
        pull_(arena.take(size_)),
        row_(arena.take(size_)) {}

  void run() {
    // The state's layout is that of `SimplexState` in jwerm/numerics/simplex.py.
    double* const weights = job_.state + count_ * count_;
    for (int k = 0; k < count_; ++k) load(products_ + k * size_, job_.state + k * count_);
    fill(corners_, count_ * size_, V{});
    fill(squares_, size_, V{});
    for (int k = 0; k < count_; ++k) {
      cells(corners_ + k * size_)[k] = 1;
      cells(squares_)[k] = cells(products_ + k * size_)[k];
    }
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

  // Which lanes of a vector hold an expert.
  JWERM_HOT Mask is_expert(int i) const {
    return by_lane([](int l) { return double(l); }) < double(count_ - i * kLanes);
  }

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
    fill(squares_, size_, V{});
    load(weights_, prior() + count_);
    rounds_ = recent_ = 0;
  }

  void learn(Index row) {
    const double target = job_.targets[row], weight = job_.weights[row];
    if (target == target && weight > 0 && read(row, false) > 0) {
      const double kept = noted_ ? 1 : fading();
      for (int i = 0; i < size_; ++i) {
        row_[i] = pick(is_expert(i), row_[i] - target, V{});
        squares_[i] = mul_add(weight * row_[i], row_[i], squares_[i] * kept);
      }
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
    V lowest = splat(kInfinity), totals{}, overlaps{}, values{};
    for (int i = 0; i < size_; ++i) {
      lowest = pick(is_expert(i), smaller(squares_[i], lowest), lowest);
      totals += weights_[i], overlaps += weights_[i] * prior_[i];
    }
    const double least_error = lowest_lane(lowest), inverse = 1 / sum_lanes(totals);
    const double more = kPriorRounds / rounds_, ridge = more * least_error;
    const double overlap = sum_lanes(overlaps) * inverse, *weights = cells(weights_);
    // On the simplex the loss is w'Mw, up to a constant. `pull_` is Mw.
    for (int i = 0; i < size_; ++i) {
      V sum = more * squares_[i] * weights_[i];
      for (int k = 0; k < count_; ++k) {
        if (weights[k] != 0) sum = mul_add(products_[k * size_ + i], splat(weights[k]), sum);
      }
      pull_[i] = sum * inverse - ridge * (prior_[i] + overlap);
    }
    for (int i = 0; i < size_; ++i) values += (weights_[i] *= inverse) * pull_[i];
    double value = sum_lanes(values);

    for (int k = 0; k < count_; ++k) {
      const double held = weights[k], descent = value - cells(pull_)[k];
      if (held == 0 && descent <= 0) continue;
      const V *own = products_ + k * size_, *corner = corners_ + k * size_;
      const double square = cells(squares_)[k];
      const double diagonal = square * (1 + more) - 2 * ridge * prior()[k];
      const double curvature = diagonal - value + 2 * descent;
      const double flattest = kFlattest * least_error;
      if (!(curvature > flattest)) continue;
      double step = descent < curvature ? descent / curvature : 1;
      const bool empties = step * (1 - held) <= -held;
      if (empties) step = -held / (1 - held);
      const V now_held = splat(empties ? 0 : held + step * (1 - held));
      for (int i = 0; i < size_; ++i) {
        const V column = own[i] + more * square * corner[i] - ridge * (prior_[i] + prior()[k]);
        weights_[i] = pick(corner[i] > 0, now_held, weights_[i] * (1 - step));
        pull_[i] = mul_add(splat(step), column - pull_[i], pull_[i]);
      }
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
  V* products_;
  // Each expert's unit vector. Adding a multiple of that is faster than changing a single lane,
  // after which the processor must wait to read the whole vector.
  V* corners_;
  V* squares_;  // The diagonal of `products_`.
  V *weights_, *prior_, *pull_, *row_;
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
