// The online mix of experts. jwerm/engines/xla/mixer.py is the reference and explains the rule.
// Lanes hold experts.
#pragma once

#include <cstring>

#include "lanes.h"

namespace jwerm::JWERM_LEVEL {

constexpr int kInner = 4, kPlain = 3, kFirstRows = 8;
constexpr double kFading[] = {1, 0.9993070929904525, 0.9930924954370359, 1, 1};  // 2^(-1/half-life)
constexpr double kRecentDecay = 0.9659363289248456;
constexpr double kDoubt = 10, kLeastWeight = 0.1, kResolution = 1e-4, kSurprise = 1e3,
                 kRounding = 1e-12;

// Experts that are mixed together, padded to whole vectors with ones that never forecast.
struct Pool {
  int count, size;
  V *forecast, *recent, *confidence;

  Pool(int count, Arena& arena)
      : count(count),
        size((count + kLanes - 1) / kLanes),
        forecast(arena.take(size)),
        recent(arena.take(size)),
        confidence(arena.take(size)) {}

  void load(V* to, const double* from, Index stride, double padding) const {
    for (int i = 0; i < size; ++i) {
      to[i] = by_lane([&](int l) {
        const Index k = i * kLanes + l;
        return k < count ? from[k * stride] : padding;
      });
    }
  }

  void store(double* to, const V* from) const { std::memcpy(to, from, count * sizeof(double)); }

  void score(double target, double mix, double resolution) {
    for (int i = 0; i < size; ++i) {
      const V error = pick(forecast[i] == forecast[i], forecast[i], splat(mix)) - target;
      recent[i] = kRecentDecay * recent[i] + (error * error + resolution);
    }
  }

  void judge(double rows) {
    V lowest = splat(kInfinity);
    for (int i = 0; i < size; ++i) lowest = smaller(lowest, recent[i]);
    const double best = lowest_lane(lowest), scale = 1 / (kDoubt * best);
    if (rows < kFirstRows || best == 0) {
      for (int i = 0; i < size; ++i) {
        confidence[i] = by_lane([&](int l) { return i * kLanes + l == count - 1 ? 1.0 : 0.0; });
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
  double largest = 0;
  double weight = 0,
         spare = 0;  // Of the last forecast: all its weight, and the part spread evenly.

  Poly(const Pool& pool, Arena& arena)
      : regret(arena.take(pool.size)), squares(arena.take(pool.size)) {}

  void learn(const Pool& pool, double issued, double target, double decay, bool linear,
             double resolution) {
    const double error = issued - target;
    V peak = larger(splat(decay * largest), splat(resolution * resolution));
    for (int i = 0; i < pool.size; ++i) {
      const V gap = issued - pool.forecast[i];
      const V plain = gap * (linear ? splat(2 * error) : 2 * error - gap);
      const V r = pick(gap == gap, pool.confidence[i] * plain, V{});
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

inline Index mix(const MixJob& job, V* scratch) {
  Arena arena{scratch};
  Pool experts(job.experts, arena), inner(kInner, arena);
  Poly mixers[] = {
      {experts, arena}, {experts, arena}, {experts, arena}, {experts, arena}, {inner, arena}};
  Poly& outer = mixers[kInner];
  V* shares = arena.take(experts.size);
  if (!scratch) return arena.used;

  // The state's layout is that of `MixerState` in jwerm/engines/interface.py.
  const Index width = job.experts + kInner;
  const auto visit_state = [&](auto visit) {
    for (int m = 0; m <= kInner; ++m) {
      const Pool& pool = m < kInner ? experts : inner;
      const Index at = m < kInner ? m * width : job.experts;
      visit(pool, mixers[m].regret, job.regret + at, 0.0);
      visit(pool, mixers[m].squares, job.squares + at, 0.0);
    }
    visit(experts, experts.recent, job.recent, kInfinity);
    visit(inner, inner.recent, job.recent + job.experts, kInfinity);
  };
  visit_state(
      [](const Pool& pool, V* v, double* stored, double pad) { pool.load(v, stored, 1, pad); });
  for (int m = 0; m <= kInner; ++m) mixers[m].largest = job.largest[m];
  double &errors = job.scale[0], &count = job.scale[1];
  experts.judge(count);
  inner.judge(count);

  const Index waiting = job.counts->rows, queries = job.counts->queries;
  const auto has_forecast = [&](Index row) {
    const double last = job.forecasts[(job.experts - 1) * job.capacity + row];
    return last == last;
  };
  Index final_row = waiting + queries - 1;
  while (final_row >= waiting && !has_forecast(final_row)) --final_row;

  for (Index q = 0, learned = 0, loaded = -1; q < queries; ++q) {
    for (; learned < job.known[q]; ++learned) {
      const double* issued = job.issued + learned * (kInner + 1);
      const double target = job.targets[learned], error = issued[kInner] - target;
      if (error != error || (errors == 0 && fabs(error) <= kRounding * fabs(target))) continue;
      if (loaded != learned)
        experts.load(experts.forecast, job.forecasts + learned, job.capacity, kNaN);
      inner.load(inner.forecast, issued, 1, kNaN);
      errors += errors > 0 ? fmin(error * error, kSurprise * errors / count) : error * error;
      const double resolution = kResolution * errors / ++count;
      for (int m = 0; m <= kInner && count > kFirstRows; ++m) {
        mixers[m].learn(m < kInner ? experts : inner, issued[m], target, kFading[m], m != kPlain,
                        fmax(resolution, kResolution * error * error));
      }
      experts.score(target, issued[kInner], resolution);
      inner.score(target, issued[kInner], resolution);
      experts.judge(count);
      inner.judge(count);
      loaded = learned;
    }
    const Index row = waiting + q;
    double* issued = job.issued + row * (kInner + 1);
    if (!has_forecast(row)) {
      for (int m = 0; m <= kInner; ++m) issued[m] = kNaN;
      continue;
    }
    experts.load(experts.forecast, job.forecasts + (loaded = row), job.capacity, kNaN);
    const Pool::Overview all = experts.overview();
    for (int m = 0; m < kInner; ++m) issued[m] = mixers[m].predict(experts, all);
    inner.load(inner.forecast, issued, 1, kNaN);
    const Pool::Overview all_inner = inner.overview();
    issued[kInner] = outer.predict(inner, all_inner);
    if (row != final_row) continue;
    fill(shares, experts.size, V{});
    for (int m = 0; m < kInner; ++m) {
      const double share = lane(outer.share(inner, all_inner, m / kLanes), m % kLanes);
      for (int i = 0; i < experts.size; ++i) shares[i] += share * mixers[m].share(experts, all, i);
    }
    experts.store(job.shares, shares);
  }

  visit_state([](const Pool& pool, V* v, double* stored, double) { pool.store(stored, v); });
  for (int m = 0; m <= kInner; ++m) job.largest[m] = mixers[m].largest;
  return 0;
}

}  // namespace jwerm::JWERM_LEVEL
