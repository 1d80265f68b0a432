// The online mix of experts. jwerm/numerics/mixer.py is the reference and explains the rule.
// Lanes hold experts.
#pragma once

#include <cstring>

#include "common/transpose.h"
#include "convex/losses.h"

namespace jwerm::JWERM_ISA {

constexpr int kInner = 4, kPlain = 3, kFirstRows = 8;
constexpr double kFading[] = {1, 0.9993070929904525, 0.9930924954370359, 1, 1};  // 2^(-1/half-life)
constexpr double kRecentDecay = 0.9659363289248456;
constexpr double kDoubt = 10, kLeastWeight = 0.1, kResolution = 1e-4, kSurprise = 1e3,
                 kRounding = 1e-12;

// The experts' forecasts, a row at a time. They lie expert by expert, so a few rows are transposed
// at once. Past the last expert are some that never forecast.
class Forecasts {
 public:
  Forecasts(const MixJob& job, Arena& arena)
      : job_(job), size_((job.experts + kLanes - 1) / kLanes), cells_(arena.take(size_ * kLanes)) {}

  bool holds(Index row) const { return row >= first_ && row < first_ + kLanes; }

  const V* at(Index row) {
    if (!holds(row)) load(first_ = row - row % kLanes);
    return cells_ + (row - first_) * size_;
  }

 private:
  JWERM_COLD void load(Index row) {
    const Index left = job_.capacity - row;
    for (int i = 0; i < size_; ++i) {
      V square[kLanes];
      JWERM_UNROLL
      for (int l = 0; l < kLanes; ++l) {
        V own = splat(kNaN);
        if (i * kLanes + l < job_.experts) {
          const double* from = job_.forecasts + (i * kLanes + l) * job_.capacity + row;
          if (left > 16) __builtin_prefetch(from + 16);
          own = left >= kLanes ? unaligned(from) : padded(from, left, kNaN);
        }
        square[l] = own;
      }
      transpose(square);
      JWERM_UNROLL
      for (int l = 0; l < kLanes; ++l) cells_[l * size_ + i] = square[l];
    }
  }

  const MixJob& job_;
  int size_;
  V* cells_;
  Index first_ = -kLanes;
};

// Experts, and the M mixers over them. Each pass over the experts serves all the mixers.
template <int M>
class Pool {
 public:
  // `baseline` is the expert that the mix starts from.
  Pool(int count, int baseline, Arena& arena)
      : count_(count),
        size_((count + kLanes - 1) / kLanes),
        baseline_(baseline),
        experts_(arena.take_records<Experts>(size_)) {}

  // The tables have `width` cells a row; see `MixerState` in jwerm/numerics/layouts.py.
  void open(const double* tables, Index width, const double* largest, double rounds) {
    V lowest = splat(kInfinity);
    visit(tables, width, [&](V& cell, const double* stored, Index left, double padding) {
      cell = left >= kLanes ? unaligned(stored) : padded(stored, left, padding);
    });
    for (int i = 0; i < size_; ++i) lowest = smaller(lowest, experts_[i].recent);
    std::memcpy(largest_, largest, sizeof largest_);
    judge(lowest, rounds);
  }

  void close(double* tables, Index width, double* largest) const {
    visit(tables, width,
          [](V cell, double* stored, Index left, double) { put(stored, cell, left); });
    std::memcpy(largest, largest_, sizeof largest_);
  }

  // Adds a row to the present round. `said` is what these mixers forecast, and `mix` the last one.
  void note(const LossForm& loss, const V* forecasts, const double* said, double mix, double target,
            double weight, bool first) {
    V issued[M], slope[M];
    JWERM_UNROLL
    for (int m = 0; m < M; ++m) {
      issued[m] = splat(said[m]);
      slope[m] = splat(weight * slope_at(loss, said[m], target));
    }
    const bool squared = loss.shape == LossShape::kSquared;
    const double mix_loss = squared ? 0 : loss_at(loss, mix, target);
    const double plain_loss = squared || M <= kPlain ? 0 : loss_at(loss, said[kPlain % M], target);
    const auto pass = [&](auto is_squared) JWERM_INLINE {
      for (int i = 0; i < size_; ++i) {
        Experts& own = experts_[i];
        const V forecast = forecasts[i];
        V error = pick(forecast == forecast, forecast, splat(mix)) - target, losses{};
        if (is_squared) {
          error *= error;
        } else {
          losses = by_lane([&](int l) { return loss_at(loss, lane(forecast, l), target); });
          error = pick(losses >= 0, losses, splat(mix_loss));
        }
        own.errors = first ? weight * error : own.errors + weight * error;
        JWERM_UNROLL
        for (int m = 0; m < M; ++m) {
          const V gap = issued[m] - forecast;
          const V regret = pick(gap == gap,
                                m != kPlain  ? gap * slope[m]
                                : is_squared ? gap * mul_sub(splat(weight), gap, slope[m])
                                             : weight * (plain_loss - losses),
                                V{});
          own.fresh[m] = first ? regret : own.fresh[m] + regret;
        }
      }
    };
    squared ? pass(std::true_type{}) : pass(std::false_type{});
  }

  // Ends a round. Errors count as at least `resolution`, and the largest regret as `floor`.
  void learn(double resolution, double floor, double rounds) {
    V peak[M], lowest = splat(kInfinity);
    JWERM_UNROLL
    for (int m = 0; m < M; ++m)
      peak[m] = larger(splat(fading(m) * largest_[m]), splat(floor * floor));
    for (int i = 0; i < size_; ++i) {
      Experts& own = experts_[i];
      own.recent = mul_add(splat(kRecentDecay), own.recent, own.errors + resolution);
      lowest = smaller(lowest, own.recent);
      if (rounds <= kFirstRows) continue;
      const V confidence = own.confidence;
      JWERM_UNROLL
      for (int m = 0; m < M; ++m) {
        const V r = confidence * own.fresh[m], square = r * r;
        own.regret[m] = faded(m, own.regret[m], r);
        own.squares[m] = faded(m, own.squares[m], square);
        peak[m] = larger(peak[m], square);
      }
    }
    JWERM_UNROLL
    for (int m = 0; m < M; ++m) {
      if (rounds > kFirstRows) largest_[m] = -lowest_lane(-peak[m]);
    }
    judge(lowest, rounds);
  }

  void predict(const V* forecasts, double* said) {
    V lowest = splat(kInfinity), highest = -lowest, even_sum{}, even_total{};
    V sum[M] = {}, total[M] = {}, largest[M];
    JWERM_UNROLL
    for (int m = 0; m < M; ++m) largest[m] = divisor(m);
    for (int i = 0; i < size_; ++i) {
      const Mask awake = forecasts[i] == forecasts[i];
      const V forecast = pick(awake, forecasts[i], V{});
      const V confidence = pick(awake, experts_[i].confidence, V{});
      lowest = smaller(forecasts[i], lowest);
      highest = larger(forecasts[i], highest);
      even_sum = mul_add(confidence, forecast, even_sum);
      even_total += confidence;
      JWERM_UNROLL
      for (int m = 0; m < M; ++m) {
        const V w = earned(experts_[i], m, confidence, largest[m]);
        total[m] += w;
        sum[m] = mul_add(w, forecast, sum[m]);
      }
    }
    confidence_ = sum_lanes(even_total);
    const double mean = sum_lanes(even_sum) / confidence_;
    const double low = lowest_lane(lowest), high = -lowest_lane(-highest);
    JWERM_UNROLL
    for (int m = 0; m < M; ++m) {
      const double held = sum_lanes(total[m]);
      const double floor = largest_[m] > 0 ? kLeastWeight / sqrt(largest_[m]) : 1;
      weight_[m] = held > floor ? held : floor;
      spare_[m] = weight_[m] - held;
      const double mix = (sum_lanes(sum[m]) + spare_[m] * mean) / weight_[m];
      said[m] = mix < low ? low : mix > high ? high : mix;
    }
  }

  // Each expert's share of the last forecasts, if mixer m counts `parts[m]` times.
  JWERM_COLD void shares(const V* forecasts, const double* parts, double* to) const {
    for (int i = 0; i < size_; ++i) {
      const V confidence = pick(forecasts[i] == forecasts[i], experts_[i].confidence, V{});
      V share{};
      for (int m = 0; m < M; ++m) {
        const V w = earned(experts_[i], m, confidence, divisor(m));
        share += parts[m] * ((w + confidence * (spare_[m] / confidence_)) / weight_[m]);
      }
      put(to + i * kLanes, share, count_ - i * kLanes);
    }
  }

 private:
  // One in each lane.
  struct Experts {
    V recent, confidence, regret[M], squares[M];
    V errors, fresh[M];  // The errors and regrets of the rows that share the present time.
  };

  static constexpr double fading(int m) { return kFading[M == 1 ? kInner : m]; }

  JWERM_HOT static V faded(int m, V old, V added) {
    return fading(m) == 1 ? old + added : mul_add(splat(fading(m)), old, added);
  }

  // Before any regret, nothing is earned.
  JWERM_HOT V divisor(int m) const { return splat(largest_[m] > 0 ? largest_[m] : kInfinity); }

  JWERM_HOT static V earned(const Experts& own, int m, V confidence, V largest) {
    return pick(own.regret[m] > 0, confidence * own.regret[m] / (largest + own.squares[m]), V{});
  }

  static void put(double* to, V value, Index left) {
    std::memcpy(to, &value, least(left, kLanes) * sizeof(double));
  }

  template <class Cell, class Visit>
  void visit(Cell* tables, Index width, Visit visit) const {
    for (int i = 0; i < size_; ++i, tables += kLanes) {
      const Index left = count_ - i * kLanes;
      for (int m = 0; m < M; ++m) {
        visit(experts_[i].regret[m], tables + m * width, left, 0.0);
        visit(experts_[i].squares[m], tables + (kInner + m) * width, left, 0.0);
      }
      visit(experts_[i].recent, tables + 2 * kInner * width, left, kInfinity);
    }
  }

  JWERM_HOT void judge(V lowest, double rounds) {
    const double best = lowest_lane(lowest), scale = 1 / (kDoubt * best);
    if (rounds < kFirstRows || best == 0) {
      for (int i = 0; i < size_; ++i) {
        experts_[i].confidence =
            by_lane([&](int l) { return i * kLanes + l == baseline_ ? 1.0 : 0.0; });
      }
      return;
    }
    for (int i = 0; i < size_; ++i) {
      const V doubt = experts_[i].recent * scale;
      experts_[i].confidence = pick(doubt < 1e100, 1 / mul_add(doubt, doubt, splat(1)), V{});
    }
  }

  int count_, size_, baseline_;
  Experts* experts_;
  double largest_[M] = {};
  // Of the last forecasts: all their weight, the part spread evenly, and the confidence in it.
  double weight_[M] = {}, spare_[M] = {}, confidence_ = 0;
};

class Mixer {
 public:
  Mixer(const MixJob& job, Arena& arena)
      : job_(job),
        asked_(job, arena),
        answered_(job, arena),
        experts_(job.experts, job.baseline, arena),
        inner_(kInner, kInner - 1, arena) {}

  void run() {
    experts_.open(job_.state, width(), largest(), rounds());
    inner_.open(job_.state + job_.experts, width(), largest() + kInner, rounds());
    const MixSchedule schedule = job_.schedule;
    Index last = schedule.forecast_to - 1, learned = schedule.learn_from;
    while (last >= schedule.forecast_from && !has_forecast(last)) --last;
    for (Index row = schedule.forecast_from;; ++row) {
      const bool done = row >= schedule.forecast_to;
      while (learned < (done ? schedule.learn_to : job_.known[row])) learn(learned++);
      if (done) break;
      forecast(row, row == last);
    }
    experts_.close(job_.state, width(), largest());
    inner_.close(job_.state + job_.experts, width(), largest() + kInner);
  }

 private:
  // What the inner mixers said, as the experts of the last.
  struct Inner {
    V said[(kInner + kLanes - 1) / kLanes];

    explicit Inner(const double* issued) {
      JWERM_UNROLL
      for (int k = 0; k < kInner; k += kLanes)
        said[k / kLanes] = padded(issued + k, kInner - k, kNaN);
    }
  };

  // The state's layout is that of `MixerState` in jwerm/numerics/layouts.py.
  Index width() const { return job_.experts + kInner; }
  double* largest() const { return job_.state + (2 * kInner + 1) * width(); }
  double& errors() const { return largest()[kInner + 1]; }
  double& rounds() const { return largest()[kInner + 2]; }
  double* issued(Index row) const { return job_.issued + row * (kInner + 1); }

  bool has_forecast(Index row) const {
    return !std::isnan(job_.forecasts[job_.baseline * job_.capacity + row]);
  }

  void learn(Index row) {
    const double* said = issued(row);
    const double target = job_.targets[row], weight = job_.weights[row], mix = said[kInner];
    const bool flawless = errors() == 0 && fabs(mix - target) <= kRounding * fabs(target);
    if (!std::isnan(mix - target) && weight > 0 && !flawless) {
      const V* forecasts = (asked_.holds(row) ? asked_ : answered_).at(row);
      experts_.note(job_.loss, forecasts, said, mix, target, weight, !noted_);
      inner_.note(job_.loss, Inner(said).said, said + kInner, mix, target, weight, !noted_);
      square_ = (noted_ ? square_ : 0) + weight * loss_at(job_.loss, mix, target);
      noted_ = true;
    }
    if (noted_ && job_.closes[row]) close_round();
  }

  void close_round() {
    const double most = errors() > 0 ? kSurprise * errors() / rounds() : kInfinity;
    errors() += square_ < most ? square_ : most;
    const double resolution = kResolution * errors() / ++rounds();
    const double floor = kResolution * square_ > resolution ? kResolution * square_ : resolution;
    experts_.learn(resolution, floor, rounds());
    inner_.learn(resolution, floor, rounds());
    noted_ = false;
  }

  void forecast(Index row, bool is_last) {
    double* said = issued(row);
    if (!has_forecast(row)) {
      for (int m = 0; m <= kInner; ++m) said[m] = kNaN;
      return;
    }
    const V* forecasts = asked_.at(row);
    experts_.predict(forecasts, said);
    const Inner inner(said);
    inner_.predict(inner.said, said + kInner);
    const Index mark = job_.marks ? job_.marks[row] : -1;
    if (!is_last && mark < 0) return;
    double whole = 1, parts[kInner];
    inner_.shares(inner.said, &whole, parts);
    if (is_last) experts_.shares(forecasts, parts, &rounds() + 1);
    if (mark >= 0) experts_.shares(forecasts, parts, job_.shares + mark * job_.experts);
  }

  const MixJob& job_;
  Forecasts asked_, answered_;  // Around the row to forecast, and the row to learn from.
  Pool<kInner> experts_;
  Pool<1> inner_;
  bool noted_ = false;  // Some row of the present time has an error.
  double square_ = 0;   // The mix's own, over those rows.
};

inline Index mix(const MixJob& job, V* scratch) {
  Arena arena{scratch};
  Mixer mixer(job, arena);
  if (scratch) mixer.run();
  return arena.used;
}

}  // namespace jwerm::JWERM_ISA
