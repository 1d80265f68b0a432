// Kalman filters of one series. jwerm/numerics/kalman.py is the reference and explains them.
// Lanes hold filters.
#pragma once

#include "convex/losses.h"

namespace jwerm::JWERM_ISA {

constexpr int kLevel = 0, kError = 1, kSlopes = 2;  // The places in a state.
constexpr int kMostUnrolled = 12;
constexpr double kPriorGrowth = 2.718281828459045, kLargestMove = 4;

// What the rows so far say of each feature's origin and spread; see `Units`. All filters share it.
class Units {
 public:
  Units(const FilterJob& job, Arena& arena)
      : p_(job.features),
        scales_(job.scales),
        cells_(arena.take_records<double>(size() + 2 * p_)) {}

  int size() const { return 3 + 4 * p_; }
  void load(const double* from) { std::memcpy(cells_, from, size() * sizeof(double)); }
  void store(double* to) const { std::memcpy(to, cells_, size() * sizeof(double)); }

  double& rows() const { return cells_[0]; }
  double& mean_weight() const { return cells_[1]; }
  double& mean_target() const { return cells_[2]; }
  double* origin() const { return cells_ + 3; }
  double* mean() const { return origin() + p_; }
  double* variance() const { return mean() + p_; }
  double* prior() const { return variance() + p_; }
  // Of the present row: the inverse of each variance, and each prior's precision before it.
  double* inverse() const { return prior() + p_; }
  double* before() const { return inverse() + p_; }

  void add(const double* row, double weight) {
    if (weight > 0) {
      const double share = 1 / ++rows();
      mean_weight() = scales_ ? mean_weight() + (weight - mean_weight()) * share : 1;
      mean_target() += (row[p_] - mean_target()) * share;
      if (rows() == 1) std::memcpy(origin(), row, p_ * sizeof(double));
      for (int j = 0; j < p_; ++j) {
        const double step = row[j] - origin()[j] - mean()[j];
        mean()[j] += step * share;
        variance()[j] = (1 - share) * (variance()[j] + share * step * step);
      }
    }
    for (int j = 0; j < p_; ++j) {
      if (!scales_) mean()[j] = -origin()[j], variance()[j] = rows() > 0;
      inverse()[j] = variance()[j] > 0 ? 1 / variance()[j] : 0;
      before()[j] = prior()[j];
      if (variance()[j] > kPriorGrowth * prior()[j]) prior()[j] = variance()[j];
    }
  }

 private:
  int p_;
  bool scales_;
  double* cells_;
};

// One filter in each lane.
class Filters {
 public:
  Filters() = default;
  Filters(const FilterJob& job, Index first, Arena& arena)
      : job_(&job),
        first_(first),
        count_(int(least(kLanes, job.filters - first))),
        n_(job.features + kSlopes),
        mean_(arena.take(size())),
        gain_(arena.take(n_)) {}

  int size() const { return n_ + n_ * (n_ + 1) / 2; }

  void load(const double* state) {
    for (int i = 0; i < size(); ++i) {
      mean_[i] = by_lane([&](int l) { return state[own(l) * size() + i]; });
    }
    level_ = by_lane([&](int l) { return job_->settings[own(l)].level; });
    slopes_ = by_lane([&](int l) { return job_->settings[own(l)].slopes; });
    persistence_ = by_lane([&](int l) { return job_->settings[own(l)].persistence; });
    error_ = by_lane([&](int l) { return job_->settings[own(l)].error; });
    gap_ = 1, decay_ = persistence_;
  }

  void store(double* state) const {
    for (int l = 0; l < count_; ++l) {
      for (int i = 0; i < size(); ++i) state[own(l) * size() + i] = lane(mean_[i], l);
    }
  }

  // Nothing is known of the level before the first row, so that row alone places it.
  void start(double target, double weight) {
    const LossShape shape = job_->loss.shape;
    double level = target, curvature = 1;
    if (shape == LossShape::kPoisson) level = log(curvature = target + 0.5);
    if (shape == LossShape::kGamma) level = log(fmax(target, kLeastMean));
    if (shape == LossShape::kLogistic) {
      level = log((target + 0.5) / (1.5 - target));
      curvature = (target + 0.5) * (1.5 - target) / 4;
    }
    mean_[kLevel] = splat(level);
    cell(kLevel, kLevel) = error_ + 1 / (weight * curvature);
    cell(kError, kLevel) = -error_;
    cell(kError, kError) = error_;
  }

  // A slope's prior is a row of evidence that it is 0. That is kept in step with its spread.
  void strengthen_priors(const Units& units) {
    for (int j = 0; j < job_->features; ++j) {
      if (units.prior()[j] == units.before()[j]) continue;
      const int at = kSlopes + j;
      const double noise = 1 / (units.prior()[j] - units.before()[j]);
      if (units.before()[j] == 0) {  // It had none, for its feature had not moved.
        cell(at, at) = splat(noise);
        continue;
      }
      for (int i = 0; i < n_; ++i) gain_[i] = cell(i, at);
      const V inverse = 1 / (gain_[at] + noise);
      correct(n_, gain_, -mean_[at] * inverse, inverse);
      // Its own row is written again, in a form in which nothing cancels.
      for (int i = 0; i < n_; ++i) cell(i, at) = gain_[i] * (noise * inverse);
    }
  }

  JWERM_HOT void pass(double gap, const Units& units) {
    if (gap == 0) return;
    const V decay = decay_over(gap), drift = slopes_ * gap;
    V* const covariance = mean_ + n_;
    V level = mul_add(level_, splat(gap), covariance[0]);
    mean_[kError] *= decay;
    covariance[1] *= decay;
    covariance[2] = mul_add(decay * decay, covariance[2] - error_, error_);
    V* row = covariance + 3;
    for (int j = 0; j < job_->features; row += kSlopes + ++j) {
      // A slope turns about its feature's mean, and so moves the level at the origin.
      const V noise = drift * units.inverse()[j], shift = noise * units.mean()[j];
      level = mul_add(shift, splat(units.mean()[j]), level);
      row[kLevel] -= shift;
      row[kError] *= decay;
      row[kSlopes + j] += noise;
    }
    covariance[0] = level;
  }

  // One Newton step. `z` is the row from its origin, after a 1 for the level and for the error.
  JWERM_HOT void observe(const double* z, double target, double weight) {
    if constexpr (kUnrolls) {
      if (n_ <= kMostUnrolled) {
        return with_constant<kMostUnrolled>(n_, [&](auto n) JWERM_INLINE {
          V gain[n];  // It stays in registers.
          observe(n, gain, z, target, weight);
        });
      }
    }
    observe(n_, gain_, z, target, weight);
  }

  JWERM_HOT void observe(int n, V* gain, const double* z, double target, double weight) {
    const V* row = mean_ + n;
    V score{}, variance{};
    JWERM_UNROLL
    for (int i = 0; i < n; row += ++i) {
      const V own = splat(z[i]);
      V sum = row[i] * own;
      JWERM_UNROLL
      for (int j = 0; j < i; ++j) {
        sum = mul_add(row[j], splat(z[j]), sum);
        gain[j] = mul_add(row[j], own, gain[j]);
      }
      gain[i] = sum;
      score = mul_add(mean_[i], own, score);
    }
    JWERM_UNROLL
    for (int i = 0; i < n; ++i) variance = mul_add(gain[i], splat(z[i]), variance);
    variance = larger(variance, V{});
    const auto [slope, curvature] = newton(score, target, weight * variance);
    const V inverse = weight / mul_add(variance, curvature * weight, splat(1));
    correct(n, gain, -slope * inverse, curvature * inverse);
  }

  JWERM_HOT void answer(Index query, const double* z, const Units& units) {
    const V level = mul_add(decay_over(job_->ahead[query]), mean_[kError], mean_[kLevel]);
    V score = level + (units.rows() > 0 ? 0 : kNaN);
    for (int i = kSlopes; i < n_; ++i) score = mul_add(mean_[i], splat(z[i]), score);
    const V prediction = response(job_->loss.shape, score);
    for (int l = 0; l < count_; ++l) {
      job_->predictions[own(l) * job_->capacity + query] = lane(prediction, l);
    }
    if (job_->marks && job_->marks[query] >= 0) write_coefficients(query, level, units);
  }

 private:
  // Spare lanes repeat the last filter.
  JWERM_HOT Index own(int l) const { return first_ + least(l, count_ - 1); }

  // The covariance is a lower triangle, row after row.
  JWERM_HOT V& cell(int i, int j) const {
    return mean_[n_ + most(i, j) * (most(i, j) + 1) / 2 + least(i, j)];
  }

  JWERM_HOT V decay_over(double gap) {
    if (gap == 1) return persistence_;
    if (gap != gap_) decay_ = by_lane([&](int l) { return pow(lane(persistence_, l), gap); });
    gap_ = gap;
    return decay_;
  }

  // Moves the mean along the gain, and takes the gain's square from the covariance.
  JWERM_HOT void correct(int n, const V* gain, V step, V share) {
    V* row = mean_ + n;
    JWERM_UNROLL
    for (int i = 0; i < n; row += ++i) {
      const V own = gain[i] * share;
      mean_[i] = mul_add(gain[i], step, mean_[i]);
      JWERM_UNROLL
      for (int j = 0; j <= i; ++j) row[j] = mul_sub(own, gain[j], row[j]);
    }
  }

  JWERM_HOT Derivatives newton(V score, double target, V variance) const {
    const LossForm& loss = job_->loss;
    const V error = score - target;
    if (loss.shape == LossShape::kSquared) return {error, splat(1)};
    if (loss.shape == LossShape::kClipped) {
      return {clipped(error, loss.low, loss.high),
              loss.high / larger(magnitude(error), splat(loss.high))};
    }
    const V mean = response(job_->loss.shape, score);
    if (loss.shape == LossShape::kLogistic) {
      const V least = magnitude(mean - target) / kLargestMove - 1 / variance;
      return {mean - target, larger(least, mean * (1 - mean))};
    }
    if (loss.shape == LossShape::kGamma) {
      const V ratio = target / larger(mean, splat(kLeastMean));
      return {1 - ratio, larger(splat(1), (1 + ratio) / 2)};
    }
    return {mean - target, larger(mean, (mean + target) / 2)};
  }

  JWERM_COLD void write_coefficients(Index query, V intercept, const Units& units) const {
    const int p = job_->features;
    const double unfitted = units.rows() > 0 ? 0 : kNaN;
    for (int j = 0; j < p; ++j) intercept -= mean_[kSlopes + j] * units.origin()[j];
    for (int l = 0; l < count_; ++l) {
      double* to = job_->marked + (job_->marks[query] * job_->filters + own(l)) * (1 + p);
      to[0] = lane(intercept, l) + unfitted;
      for (int j = 0; j < p; ++j) to[1 + j] = lane(mean_[kSlopes + j], l) + unfitted;
    }
  }

  V level_, slopes_, persistence_, error_, decay_;
  double gap_;  // `decay_` is the error's over this.
  const FilterJob* job_;
  Index first_;
  int count_, n_;
  V* mean_;  // Then the covariance.
  V* gain_;
};

// Runs up to `kFiltersInTask` filters of one series through its rows, from the `first`.
inline Index filter(const FilterJob& job, Index series, Index first, V* scratch) {
  Arena arena{scratch};
  const int p = job.features;
  Units units(job, arena);
  double* const z = arena.take_records<double>(p + kSlopes);
  Filters all[kFiltersInTask / kLanes];
  Filters* end = all;
  for (Index g = first; g < least(first + kFiltersInTask, job.filters); g += kLanes) {
    *end++ = Filters(job, g, arena);
  }
  if (!scratch) return arena.used;

  const Index cells = units.size() + job.filters * all->size();
  const auto each = [&](auto step) JWERM_INLINE {
    for (Filters* own = all; own < end; ++own) step(*own);
  };
  const auto from_origin = [&](const double* features) {
    z[kLevel] = z[kError] = 1;
    for (int j = 0; j < p; ++j) z[kSlopes + j] = features[j] - units.origin()[j];
  };
  units.load(job.state_in + series * cells);
  each([&](Filters& own) { own.load(job.state_in + series * cells + units.size()); });

  const Span span = job.spans[series];
  for (Index i = 0, q = span.query;; ++i) {
    for (; q < span.query + span.queries && job.known[q] == i; ++q) {
      from_origin(job.queries + q * p);
      each([&](Filters& own) JWERM_INLINE { own.answer(q, z, units); });
    }
    if (i == span.rows) break;
    const double* row = job.rows + (span.row + i) * (p + 1);
    const bool has_started = units.rows() > 0;
    units.add(row, job.weights[span.row + i]);
    if (units.rows() == 0) continue;
    double weight = job.weights[span.row + i] / units.mean_weight();
    if (job.loss.shape == LossShape::kPoisson && job.scales) weight /= fmax(units.mean_target(), 1);
    from_origin(row);
    each([&](Filters& own) JWERM_INLINE {
      own.strengthen_priors(units);
      if (!has_started) return own.start(row[p], weight);
      own.pass(job.gaps[span.row + i], units);
      if (weight > 0) own.observe(z, row[p], weight);
    });
  }
  if (first == 0) units.store(job.state_out + series * cells);
  each([&](Filters& own) { own.store(job.state_out + series * cells + units.size()); });
  return arena.used;
}

}  // namespace jwerm::JWERM_ISA
