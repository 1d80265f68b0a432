// The online mix of experts. jwerm/engines/xla/mixer.py is the reference and explains the rule.
// Lanes hold experts.
#pragma once

#include <cstring>
#include <initializer_list>

#include "curves.h"

namespace jwerm::JWERM_LEVEL {

constexpr int kInner = 4, kPlain = 3, kFirstRows = 8;
constexpr double kFading[] = {1, 0.9993070929904525, 0.9930924954370359, 1, 1};  // 2^(-1/half-life)
constexpr double kRecentDecay = 0.9659363289248456;
constexpr double kDoubt = 10, kLeastWeight = 0.1, kResolution = 1e-4, kSurprise = 1e3,
                 kRounding = 1e-12;

// Experts that are mixed together, padded to whole vectors with ones that never forecast.
struct Pool {
  int count, size;
  int baseline;  // The expert that the mix starts from.
  V *forecast, *recent, *confidence;
  V* errors;  // Of the rows that share the present time.
  V* losses;  // Of the present row, unless the loss is squared.

  Pool(int count, int baseline, Arena& arena)
      : count(count),
        size((count + kLanes - 1) / kLanes),
        baseline(baseline),
        forecast(arena.take(size)),
        recent(arena.take(size)),
        confidence(arena.take(size)),
        errors(arena.take(size)),
        losses(arena.take(size)) {}

  void load(V* to, const double* from, Index stride, double padding) const {
    for (int i = 0; i < size; ++i) {
      to[i] = by_lane([&](int l) {
        const Index k = i * kLanes + l;
        return k < count ? from[k * stride] : padding;
      });
    }
  }

  void store(double* to, const V* from) const { std::memcpy(to, from, count * sizeof(double)); }

  void note(const Form& loss, double target, double mix, double weight, bool first) {
    if (loss.shape != Shape::kSquared) {
      const V own = splat(loss_at(loss, mix, target));
      for (int i = 0; i < size; ++i) {
        losses[i] = by_lane([&](int l) { return loss_at(loss, lane(forecast[i], l), target); });
        errors[i] = (first ? V{} : errors[i]) + weight * pick(losses[i] >= 0, losses[i], own);
      }
      return;
    }
    for (int i = 0; i < size; ++i) {
      const V error = pick(forecast[i] == forecast[i], forecast[i], splat(mix)) - target;
      errors[i] = (first ? V{} : errors[i]) + weight * error * error;
    }
  }

  void score(double resolution) {
    for (int i = 0; i < size; ++i) recent[i] = kRecentDecay * recent[i] + (errors[i] + resolution);
  }

  void judge(double rows) {
    V lowest = splat(kInfinity);
    for (int i = 0; i < size; ++i) lowest = smaller(lowest, recent[i]);
    const double best = lowest_lane(lowest), scale = 1 / (kDoubt * best);
    if (rows < kFirstRows || best == 0) {
      for (int i = 0; i < size; ++i) {
        confidence[i] = by_lane([&](int l) { return i * kLanes + l == baseline ? 1.0 : 0.0; });
      }
      return;
    }
    for (int i = 0; i < size; ++i) {
      const V doubt = recent[i] * scale;
      confidence[i] = pick(doubt < 1e100, 1 / (1 + doubt * doubt), V{});
    }
  }

  // What every mixer of the pool needs to know about the forecasts now loaded.
  struct Overview {
    double lowest, highest, mean, confidence;
  };

  Overview overview() const {
    V lowest = splat(kInfinity), highest = -lowest, sum{}, total{};
    for (int i = 0; i < size; ++i) {
      const Mask awake = forecast[i] == forecast[i];
      lowest = smaller(forecast[i], lowest);
      highest = larger(forecast[i], highest);
      sum += pick(awake, confidence[i] * forecast[i], V{});
      total += pick(awake, confidence[i], V{});
    }
    const double all = sum_lanes(total);
    return {lowest_lane(lowest), -lowest_lane(-highest), sum_lanes(sum) / all, all};
  }
};

struct Poly {
  V *regret, *squares;
  V* fresh;  // The regret of the rows that share the present time.
  double largest = 0;
  double weight = 0,
         spare = 0;  // Of the last forecast: all its weight, and the part spread evenly.

  Poly(const Pool& pool, Arena& arena)
      : regret(arena.take(pool.size)),
        squares(arena.take(pool.size)),
        fresh(arena.take(pool.size)) {}

  void note(const Form& loss, const Pool& pool, double issued, double target, double weight,
            bool linear, bool first) {
    const double slope = slope_at(loss, issued, target);
    const bool by_losses = !linear && loss.shape != Shape::kSquared;
    const double own = by_losses ? loss_at(loss, issued, target) : 0;
    for (int i = 0; i < pool.size; ++i) {
      const V gap = issued - pool.forecast[i];
      const V plain =
          by_losses ? own - pool.losses[i] : gap * (linear ? splat(slope) : slope - gap);
      fresh[i] = (first ? V{} : fresh[i]) + pick(gap == gap, weight * plain, V{});
    }
  }

  void learn(const Pool& pool, double decay, double resolution) {
    V peak = larger(splat(decay * largest), splat(resolution * resolution));
    for (int i = 0; i < pool.size; ++i) {
      const V r = pool.confidence[i] * fresh[i];
      regret[i] = decay * regret[i] + r;
      squares[i] = decay * squares[i] + r * r;
      peak = larger(peak, r * r);
    }
    largest = -lowest_lane(-peak);
  }

  V earned(const Pool& pool, int i) const {
    const Mask counts = regret[i] > 0 && pool.forecast[i] == pool.forecast[i] && splat(largest) > 0;
    return pick(counts, pool.confidence[i] * regret[i] / (largest + squares[i]), V{});
  }

  double predict(const Pool& pool, const Pool::Overview& all) {
    V sum{}, total{};
    for (int i = 0; i < pool.size; ++i) {
      const V w = earned(pool, i);
      total += w;
      sum += pick(w > 0, w * pool.forecast[i], V{});
    }
    const double held = sum_lanes(total);
    weight = fmax(held, largest > 0 ? kLeastWeight / sqrt(largest) : 1);
    spare = weight - held;
    const double mix = (sum_lanes(sum) + spare * all.mean) / weight;
    return mix < all.lowest ? all.lowest : mix > all.highest ? all.highest : mix;
  }

  V share(const Pool& pool, const Pool::Overview& all, int i) const {
    const V even = pick(pool.forecast[i] == pool.forecast[i], pool.confidence[i], V{});
    return (earned(pool, i) + even * (spare / all.confidence)) / weight;
  }
};

class Mixer {
 public:
  Mixer(const MixJob& job, Arena& arena)
      : job_(job),
        experts_(job.experts, job.baseline, arena),
        inner_(kInner, kInner - 1, arena),
        mixers_{{experts_, arena},
                {experts_, arena},
                {experts_, arena},
                {experts_, arena},
                {inner_, arena}},
        shares_(arena.take(experts_.size)) {}

  void run() {
    visit_state(
        [](const Pool& pool, V* v, double* stored, double pad) { pool.load(v, stored, 1, pad); });
    for (int m = 0; m <= kInner; ++m) mixers_[m].largest = largest()[m];
    experts_.judge(rounds());
    inner_.judge(rounds());
    const Turn turn = job_.turn;
    Index last = turn.forecast_to - 1, learned = turn.learn_from;
    while (last >= turn.forecast_from && !has_forecast(last)) --last;
    for (Index row = turn.forecast_from; row < turn.forecast_to; ++row) {
      while (learned < job_.known[row]) learn(learned++);
      forecast(row, row == last);
    }
    while (learned < turn.learn_to) learn(learned++);
    visit_state([](const Pool& pool, V* v, double* stored, double) { pool.store(stored, v); });
    for (int m = 0; m <= kInner; ++m) largest()[m] = mixers_[m].largest;
  }

 private:
  // The state's layout is that of `MixerState` in jwerm/engines/states.py.
  Index width() const { return job_.experts + kInner; }
  double* largest() const { return job_.state + (2 * kInner + 1) * width(); }
  double& errors() const { return largest()[kInner + 1]; }
  double& rounds() const { return largest()[kInner + 2]; }

  template <class Visit>
  void visit_state(Visit visit) {
    for (int m = 0; m <= kInner; ++m) {
      double* regret = job_.state + (m < kInner ? m * width() : job_.experts);
      visit(pool(m), mixers_[m].regret, regret, 0.0);
      visit(pool(m), mixers_[m].squares, regret + kInner * width(), 0.0);
    }
    double* recent = job_.state + 2 * kInner * width();
    visit(experts_, experts_.recent, recent, kInfinity);
    visit(inner_, inner_.recent, recent + job_.experts, kInfinity);
  }

  const Pool& pool(int m) const { return m < kInner ? experts_ : inner_; }
  double* issued(Index row) const { return job_.issued + row * (kInner + 1); }

  bool has_forecast(Index row) const {
    return !std::isnan(job_.forecasts[job_.baseline * job_.capacity + row]);
  }

  void load(Index row) {
    if (loaded_ != row) experts_.load(experts_.forecast, job_.forecasts + row, job_.capacity, kNaN);
    loaded_ = row;
  }

  void learn(Index row) {
    const double* said = issued(row);
    const double target = job_.targets[row], weight = job_.weights[row];
    const double error = said[kInner] - target;
    const bool flawless = errors() == 0 && fabs(error) <= kRounding * fabs(target);
    if (error == error && weight > 0 && !flawless) {
      load(row);
      inner_.load(inner_.forecast, said, 1, kNaN);
      experts_.note(job_.loss, target, said[kInner], weight, !noted_);
      inner_.note(job_.loss, target, said[kInner], weight, !noted_);
      for (int m = 0; m <= kInner; ++m) {
        mixers_[m].note(job_.loss, pool(m), said[m], target, weight, m != kPlain, !noted_);
      }
      square_ = (noted_ ? square_ : 0) + weight * loss_at(job_.loss, said[kInner], target);
      noted_ = true;
    }
    if (noted_ && job_.closes[row]) close_round();
  }

  void close_round() {
    errors() += errors() > 0 ? fmin(square_, kSurprise * errors() / rounds()) : square_;
    const double resolution = kResolution * errors() / ++rounds();
    for (int m = 0; m <= kInner && rounds() > kFirstRows; ++m) {
      mixers_[m].learn(pool(m), kFading[m], fmax(resolution, kResolution * square_));
    }
    for (Pool* pool : {&experts_, &inner_}) {
      pool->score(resolution);
      pool->judge(rounds());
    }
    noted_ = false;
  }

  void forecast(Index row, bool is_last) {
    double* said = issued(row);
    if (!has_forecast(row)) {
      for (int m = 0; m <= kInner; ++m) said[m] = kNaN;
      return;
    }
    load(row);
    const Pool::Overview all = experts_.overview();
    for (int m = 0; m < kInner; ++m) said[m] = mixers_[m].predict(experts_, all);
    inner_.load(inner_.forecast, said, 1, kNaN);
    const Pool::Overview all_inner = inner_.overview();
    said[kInner] = mixers_[kInner].predict(inner_, all_inner);
    const Index mark = job_.marks ? job_.marks[row] : -1;
    if (!is_last && mark < 0) return;
    fill(shares_, experts_.size, V{});
    for (int m = 0; m < kInner; ++m) {
      const double share = lane(mixers_[kInner].share(inner_, all_inner, m / kLanes), m % kLanes);
      for (int i = 0; i < experts_.size; ++i)
        shares_[i] += share * mixers_[m].share(experts_, all, i);
    }
    if (is_last) experts_.store(&rounds() + 1, shares_);
    if (mark >= 0) experts_.store(job_.shares + mark * job_.experts, shares_);
  }

  const MixJob& job_;
  Pool experts_, inner_;
  Poly mixers_[kInner + 1];
  V* shares_;
  Index loaded_ = -1;
  bool noted_ = false;  // Some row of the present time has an error.
  double square_ = 0;   // The mix's own, over those rows.
};

inline Index mix(const MixJob& job, V* scratch) {
  Arena arena{scratch};
  Mixer mixer(job, arena);
  if (scratch) mixer.run();
  return arena.used;
}

}  // namespace jwerm::JWERM_LEVEL
