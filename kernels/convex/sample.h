// Finds the rows that one weighting gives a fit, and lays them out as centred columns.
#pragma once

#include <utility>

#include "common/transpose.h"
#include "convex/columns.h"

namespace jwerm::JWERM_ISA {

class Sample {
 public:
  Columns columns;
  Square<double> products;  // Of the weighted columns.
  double* centre;
  Index first = 0, end = 0;  // Among the job's rows.
  double total = 0;          // Of the weights.
  double excess = 1;         // The weights are this many times those that give age 0 a weight of 1.
  double one_row = 0;        // The weight that a query has in its leverage.
  double spread = 1;         // Of the targets in the long run.
  double mean_target = 0, some_target = 0;
  bool has_one_class = false;  // There is then one more row, at the centre and between the classes.

  Sample(const ConvexJob& job, Arena& arena)
      : columns(job.features + 1, job.most_rows, arena),
        products(columns.n, arena),
        centre(zeros<double>(arena, columns.n)),
        job_(job),
        n_(columns.n),
        sums_(n_, arena) {}

  // The row after the newest that a query may use and that has weight.
  Index end_of(const Span& span, Index q) const {
    Index end = span.row + job_.known[q];
    while (end > span.row + job_.oldest[q] && job_.weights[end - 1] == 0) --end;
    return end;
  }

  double spread_at(Index q) const {
    const double variance = job_.long_run[(q + 1) * (n_ * (n_ + 1) / 2) - 1] / job_.mean_weight[q];
    return variance > 0 ? sqrt(variance) : 1;
  }

  // Finds the rows that a query may use, and their weights.
  void weigh(const ConvexScheme& scheme, const Span& span, Index q) {
    const Index begin = span.row + job_.oldest[q], known = span.row + job_.known[q];
    first = end = end_of(span, q), columns.size = 0, total = 0;
    if (end == begin) return;
    const Index now = clock((scheme.rate > 0 ? end : known) - 1);
    for (Index stride = Index(1) << ilogb(double(end - begin)); stride; stride /= 2) {
      if (first - stride >= begin && now - clock(first - stride) < scheme.reach) first -= stride;
    }
    columns.size = (end - first + kLanes - 1) / kLanes;
    const double* profile = job_.profiles + Index(scheme.profile) * job_.ages;
    // On a plain clock, a decay's weights rise by one factor from each vector to the next.
    const bool regular = !job_.clock && scheme.rate * kLanes < 100;
    const V rise = exponential(splat(scheme.rate * kLanes));
    V decay{}, sum{};
    for (Index i = 0; i < columns.size; ++i) {
      const auto age = [&](int l) { return now - clock(row(i, l)); };
      V weight = own_weights(i);
      if (scheme.profile >= 0) weight *= by_lane([&](int l) { return profile[age(l)]; });
      if (scheme.rate > 0) {
        const bool afresh = !regular || i % 64 == 0;
        decay = afresh ? exponential(-scheme.rate * by_lane([&](int l) { return double(age(l)); }))
                       : decay * rise;
        weight *= decay;
      }
      sum += columns.weight[i] = weight;
    }
    weighed_ = sum_lanes(sum), total = weighed_;
    excess = exp(fmin(scheme.rate * (clock(known - 1) - now), 70));
    one_row = excess * job_.mean_weight[q], spread = spread_at(q);
    is_gathered_ = false;
  }

  // Copies those rows less their mean, unless the columns hold them already.
  void gather() {
    if (std::exchange(is_gathered_, true)) return;
    Index heavy = end - 1 - first;
    while (lane(columns.weight[heavy / kLanes], heavy % kLanes) == 0) --heavy;
    const double* const reference = job_.rows + (first + heavy) * n_;
    const int n = n_;
    V* const sums = sums_.products(0);
    V events{}, others{};
    fill(sums, n, V{});
    columns.size = (end - first + kLanes - 1) / kLanes;
    for (Index i = 0; i < columns.size; ++i) {
      const V weight = columns.weight[i];
      copy_panel(i, [&](int j, V x) JWERM_INLINE {
        sums[j] = mul_add(weight, x - reference[j - 1], sums[j]);
        return x;
      });
      events = mul_add(weight, columns.target[i], events);
      others = mul_add(weight, 1 - columns.target[i], others);
    }
    for (int j = 1; j < n && job_.intercept; ++j) {
      centre[j] = reference[j - 1] + sum_lanes(sums[j]) / weighed_;
    }
    const LossShape shape = job_.loss.shape;
    has_one_class =
        job_.intercept && shape != LossShape::kClipped &&
        (sum_lanes(events) == 0 || (sum_lanes(others) == 0 && shape == LossShape::kLogistic));
    const double prior = has_one_class ? add_prior() : 0;
    total = weighed_ + has_one_class * one_row;
    mean_target = (sum_lanes(events) + prior) / total, some_target = reference[n - 1];

    const Slices<double> rows = columns;
    sums_.clear();
    rows.by_chunks([&](Index from, Index to) {
      for (int j = 1; j < n; ++j) {
        const V mean = splat(centre[j]);
        V* x = columns.panel(from) + j;
        for (Index i = from; i < to; ++i, x += n) *x -= mean;
      }
      rows.add_products(columns.weight + from, columns.weight + from, from, to, sums_);
    });
    sums_.fold_products(products);
  }

  // Replaces each row x by Tx, for a lower triangle T.
  void transform(const Square<double>& T) {
    const Slices<double> rows = columns;
    rows.by_chunks([&](Index from, Index to) {
      for (int j = n_ - 1; j >= 0; --j) {
        rows.combine(T[j], j + 1, from, to,
                     [column = columns.cells + j, n = n_](Index i, V sum) { column[i * n] = sum; });
      }
    });
    is_gathered_ = false;
  }

  // Replaces the sample by some rows with their own weights, less a given centre.
  void take(Index from, Index to, const double* given) {
    first = from, end = to, columns.size = (to - from + kLanes - 1) / kLanes;
    for (Index i = 0; i < columns.size; ++i) {
      columns.weight[i] = own_weights(i);
      copy_panel(i, [&](int j, V x) JWERM_INLINE { return x - given[j]; });
    }
  }

 private:
  Index clock(Index row) const { return job_.clock ? job_.clock[row] : row; }
  Index row(Index panel, int lane) const { return least(first + panel * kLanes + lane, end - 1); }

  JWERM_HOT V own_weights(Index panel) const {
    const Index at = first + panel * kLanes;
    return at + kLanes <= end ? unaligned(job_.weights + at)
                              : padded(job_.weights + at, end - at, 0);
  }

  // Each feature's vector passes through `change`, with the number of its column.
  template <class Change>
  JWERM_HOT void copy_panel(Index i, Change change) const {
    const int n = n_;
    const double* cells[kLanes];
    JWERM_UNROLL
    for (int l = 0; l < kLanes; ++l) cells[l] = job_.rows + row(i, l) * n;
    V *const x = columns.panel(i), *const target = columns.target + i;
    const auto put = [&](int j, V cell) JWERM_INLINE {
      if (j + 1 < n) {
        x[j + 1] = change(j + 1, cell);
      } else {
        *target = cell;
      }
    };
    x[0] = splat(job_.intercept);
    int j = 0;
    for (; j + kLanes <= n; j += kLanes) {
      V square[kLanes];
      JWERM_UNROLL
      for (int l = 0; l < kLanes; ++l) square[l] = unaligned(cells[l] + j);
      transpose(square);
      JWERM_UNROLL
      for (int l = 0; l < kLanes; ++l) put(j + l, square[l]);
    }
    for (; j < n; ++j) put(j, by_lane([&](int l) { return cells[l][j]; }));
  }

  // Returns its weighted target.
  double add_prior() {
    const Index i = columns.size++;
    const double target = job_.loss.shape == LossShape::kPoisson ? fmin(spread, 1) / 2 : 0.5;
    for (int j = 0; j < n_; ++j) columns.panel(i)[j] = splat(j ? centre[j] : 1);
    columns.weight[i] = by_lane([&](int l) { return l ? 0 : one_row; });
    columns.target[i] = splat(target);
    return one_row * target;
  }

  const ConvexJob& job_;
  const int n_;
  Sums sums_;
  double weighed_ = 0;  // The total without the row between the classes.
  bool is_gathered_ = false;
};

}  // namespace jwerm::JWERM_ISA
