// One scheme's linear fits under a convex loss, through one series' queries.
// jwerm/backends/xla/convex.py is the reference.
#pragma once

#include <utility>

#include "convex/newton.h"

namespace jwerm::JWERM_ISA {

constexpr double kRank = 1e-12, kSpan = 1e-5, kStandInRidge = 0.125;

// `Solution` in jwerm/numerics/layouts.py. Column 0 is the intercept's, and all zero without one.
struct Solution {
  double &known, &rows, &status;
  double *centre, *b, *kept, *blank, *axes;

  Solution(double* cells, int n)
      : known(cells[0]),
        rows(cells[1]),
        status(cells[2]),
        centre(cells + 3),
        b(centre + n),
        kept(b + n),
        blank(kept + n),
        axes(blank + n) {}
};

class Convex {
 public:
  Convex(const ConvexJob& job, Arena& arena)
      : job_(job),
        p_(job.features),
        n_(p_ + 1),
        rows_(n_, job.most_rows, arena),
        newton_(rows_, arena),
        A_(n_, arena),
        P_(n_, arena),
        factor_(n_, arena),
        inverse_(n_, arena),
        axes_(n_, arena),
        onto_axes_(n_, arena),
        pull_(reals(arena, n_)),
        work_(reals(arena, n_)),
        sums_(arena.take(n_)) {}

  void run(Index series, Index scheme) {
    span_ = job_.spans[series], scheme_ = job_.settings[scheme];
    const Solution fit(job_.state + (series * job_.schemes + scheme) * (3 + n_ * (4 + n_)), n_);
    for (Index q = span_.query; q < span_.query + span_.queries; ++q) {
      const double known = span_.first_row + job_.known[q];
      if (known != fit.known && (known - fit.known) * scheme_.patience >= fit.rows) {
        refit(fit, q);
        fit.known = known;
      }
      answer(fit, q, scheme * job_.capacity + q);
    }
  }

 private:
  Index clock(Index row) const { return job_.clock ? job_.clock[row] : row; }

  // Finds the rows and their weights. Returns the factor by which those are too large.
  double weigh(Index begin, Index end) {
    Index newest = end - 1;
    while (newest >= begin && job_.weights[newest] == 0) --newest;
    first_ = end_ = newest + 1, rows_.size = 0;
    if (newest < begin) return 1;
    const Index now = clock(scheme_.rate > 0 ? newest : end - 1);
    for (Index stride = Index(1) << ilogb(double(end_ - begin)); stride; stride /= 2) {
      if (first_ - stride >= begin && now - clock(first_ - stride) < scheme_.reach) {
        first_ -= stride;
      }
    }
    rows_.size = (end_ - first_ + kLanes - 1) / kLanes;
    const double* profile = job_.profiles + Index(scheme_.profile) * job_.ages;
    // On a plain clock, a decay's weights rise by one factor from each vector to the next.
    const bool regular = !job_.clock && scheme_.rate * kLanes < 100;
    const double rise = exp(scheme_.rate * kLanes);
    V decay{};
    for (Index i = 0; i < rows_.size; ++i) {
      const auto age = [&](int l) { return now - clock(row(i, l)); };
      V weight = by_lane(
          [&](int l) { return first_ + i * kLanes + l < end_ ? job_.weights[row(i, l)] : 0.0; });
      if (scheme_.profile >= 0) weight *= by_lane([&](int l) { return profile[age(l)]; });
      if (scheme_.rate > 0) {
        const bool afresh = !regular || i % 64 == 0;
        decay = afresh ? exponential(-scheme_.rate * by_lane([&](int l) { return double(age(l)); }))
                       : decay * rise;
        weight *= decay;
      }
      rows_.weight[i] = weight;
    }
    return exp(fmin(scheme_.rate * (clock(end - 1) - now), 70));
  }

  Index row(Index vector, int lane) const {
    return least(first_ + vector * kLanes + lane, end_ - 1);
  }

  // Copies the rows, less their mean, and moves the fit's centre there.
  void gather(const Solution& fit, double total) {
    Index heavy = end_ - 1 - first_;
    while (lane(rows_.weight[heavy / kLanes], heavy % kLanes) == 0) --heavy;
    const double* reference = job_.rows + (first_ + heavy) * n_;
    const int p = p_;
    V* const sums = sums_;
    fill(sums, n_, V{});
    for (Index i = 0; i < rows_.size; ++i) {
      const double* cells[kLanes];
      JWERM_UNROLL
      for (int l = 0; l < kLanes; ++l) cells[l] = job_.rows + row(i, l) * n_;
      V* const x = rows_.panel(i);
      const V weight = rows_.weight[i];
      x[0] = splat(job_.intercept);
      for (int j = 0; j < p; ++j) {
        x[j + 1] = by_lane([&](int l) { return cells[l][j]; });
        sums[j + 1] = mul_add(weight, x[j + 1] - reference[j], sums[j + 1]);
      }
      rows_.target[i] = by_lane([&](int l) { return cells[l][p]; });
    }
    reference_target_ = reference[p_];
    for (int j = 1; j < n_ && job_.intercept; ++j) {
      const double mean = reference[j - 1] + sum_lanes(sums[j]) / total;
      fit.b[0] += fit.b[j] * (mean - fit.centre[j]);
      fit.centre[j] = mean;
    }
    for (Index i = 0; i < rows_.size; ++i) {
      for (int j = 1; j <= p; ++j) rows_.panel(i)[j] -= fit.centre[j];
    }
  }

  void refit(const Solution& fit, Index q) {
    const bool was_fitted = fit.rows > 0 && FitStatus(fit.status) != FitStatus::kUnconverged;
    query_ = q, excess_ = weigh(span_.row + job_.oldest[q], span_.row + job_.known[q]);
    double total = rows_.weighted_sum([](Index) { return splat(1); });
    fit.status = 0, fit.rows = total > 0 ? end_ - first_ : 0;
    if (!(total > 0)) return;
    gather(fit, total);
    const double variance = job_.long_run[(q + 1) * (n_ * (n_ + 1) / 2) - 1] / job_.mean_weight[q];
    const double spread = spread_ = variance > 0 ? sqrt(variance) : 1;
    const LossForm& loss = job_.loss;
    unit_ = loss.shape == LossShape::kPoisson   ? spread
            : loss.shape != LossShape::kClipped ? 1
            : loss.width > 0                    ? fmin(1, loss.high / spread)
                                                : 1 / spread;

    const double events = rows_.weighted_sum([&](Index i) { return rows_.target[i]; });
    const double others = rows_.weighted_sum([&](Index i) { return 1 - rows_.target[i]; });
    const bool one_class = job_.intercept && loss.shape != LossShape::kClipped &&
                           (events == 0 || (others == 0 && loss.shape == LossShape::kLogistic));
    FitStatus status = one_class ? FitStatus::kSeparable : solve(fit, q, total, 0, was_fitted);
    if (status == FitStatus::kSeparable) {
      if (one_class) {
        total += add_prior(job_.mean_weight[q] * excess_, spread);
      } else {
        gather(fit, total);
      }
      const FitStatus second = solve(fit, q, total, kStandInRidge, was_fitted);
      status = second == FitStatus::kOk ? status : second;
    }
    fit.status = double(status);
    if (!std::isfinite(dot(fit.b, fit.b, n_))) fit.rows = 0;
  }

  // One more row at the centre, half way between the classes.
  double add_prior(double weight, double spread) {
    const Index i = rows_.size++;
    for (int j = 0; j < n_; ++j) rows_.panel(i)[j] = splat(j == 0);
    rows_.weight[i] = by_lane([&](int l) { return l ? 0 : weight; });
    rows_.target[i] = splat(job_.loss.shape == LossShape::kPoisson ? fmin(spread, 1) / 2 : 0.5);
    return weight;
  }

  // The penalty is b'Pb - 2 pull'b.
  void penalise(Index q, double ridge) {
    const double* S = job_.long_run + q * (n_ * (n_ + 1) / 2);
    const double anchor = scheme_.anchor * excess_;
    for (int j = 1; j < n_; ++j) {
      work_[j] = (anchor + ridge * excess_) * *S;  // The ridge is no part of the pull.
      for (int k = j; k < n_; ++k) P_[j][k] = P_[k][j] = anchor * *S++;
      ++S;
    }
    std::fill_n(pull_, n_, 0.0);
    if (anchor > 0) P_.combine(job_.anchors + q * n_, n_, pull_);
    for (int j = 1; j < n_; ++j) P_[j][j] = work_[j];
  }

  // Axes T on which the rows' products and the penalty sum to the identity. Those that the rows
  // leave empty are zero for now.
  void whiten(const Solution& fit) {
    A_.assign(P_);
    rows_.by_chunks([&](Index from, Index end) {  // The sums are not needed.
      rows_.add_products(rows_.weight, rows_.weight, from, end, work_, A_);
    });
    factor_.assign(A_);
    inverse_.clear();
    for (int j = 0; j < n_; ++j) {
      inverse_[j][j] = 1;
      for (int k = 0; k < j; ++k) A_[j][k] = A_[k][j];
    }
    const auto pivot = [&](int j, double value) {
      const double* axis = inverse_[j];
      double length = 0;  // In standardised units. Rounding in the pivot grows with it.
      for (int k = 0; k <= j; ++k) length += axis[k] * axis[k] * A_[k][k];
      fit.kept[j] = value > kRank * length;
      return value > kRank * length ? value : 0;
    };
    factor_.decompose(work_, pivot, [inverse = inverse_](int k, int j, double multiple) {
      inverse.subtract(j, multiple, inverse[k]);
    });
    for (int j = 0; j < n_; ++j) {
      const double scale = sqrt(work_[j]);
      for (int k = 0; k <= j; ++k) axes_[j][k] = onto_axes_[k][j] = scale * inverse_[j][k];
    }
    rows_.transform(axes_);
  }

  FitStatus solve(const Solution& fit, Index q, double total, double extra_ridge, bool warm) {
    const double ridge = scheme_.ridge + extra_ridge;
    const bool free = ridge == 0 && scheme_.anchor == 0;
    penalise(q, ridge);
    whiten(fit);
    const auto on_axes = [&](double* v, double factor, double* out) {
      for (int i = 0; i < vectors_for(n_); ++i) as_vectors(v)[i] *= factor;
      onto_axes_.combine(v, n_, out);
    };
    on_axes(pull_, 2 * unit_, newton_.pull);
    newton_.Q.clear();
    for (int j = 0; j < n_ && !free; ++j) {
      P_.combine(axes_[j], j + 1, work_);
      on_axes(work_, 2 * unit_, newton_.Q[j]);
    }

    const LossShape shape = job_.loss.shape;
    const double mean = rows_.weighted_sum([&](Index i) { return rows_.target[i]; }) / total;
    const double typical = shape == LossShape::kClipped               ? spread_
                           : shape == LossShape::kPoisson && mean > 0 ? mean
                                                                      : 1;
    FitStatus status = FitStatus::kUnconverged;
    for (int cold = !warm; cold < 2 && status == FitStatus::kUnconverged; ++cold) {
      if (cold) {
        std::fill_n(fit.b, n_, 0.0);
        const double usual = shape == LossShape::kGamma ? mean : typical;
        fit.b[0] = job_.intercept * (shape == LossShape::kClipped ? reference_target_ : log(usual));
      }
      // The intercept is large beside the slopes' part, so its axis is kept apart.
      const double level = std::exchange(fit.b[0], 0);
      A_.combine(fit.b, n_, work_);
      on_axes(work_, 1, newton_.u);
      newton_.u[0] += sqrt(A_[0][0]) * (fit.b[0] = level);
      status = newton_.run(job_.loss, fit.kept, total, typical, reference_target_, free);
    }
    if (status == FitStatus::kSeparable) return status;
    axes_.combine(newton_.u, n_, work_);
    std::copy_n(work_, n_, fit.b);
    finish(fit, total);
    return status;
  }

  // Of all the minimisers takes the shortest in standardised units, and fills in the empty axes.
  void finish(const Solution& fit, double total) {
    const auto inner = [&](const double* a, const double* b) {
      double sum = 0;
      for (int k = 0; k < n_; ++k) sum += a[k] * b[k] * A_[k][k];
      return sum;
    };
    const auto remove = [&](double* from, const double* part) {
      const double length = inner(part, part), share = length > 0 ? inner(from, part) / length : 0;
      for (int k = 0; k < n_; ++k) from[k] -= share * part[k];
    };
    const double one_row = sqrt(excess_ * job_.mean_weight[query_]);
    std::fill_n(fit.blank, n_, 0.0);
    for (int j = 0; j < n_; ++j) {
      double* axis = fit.axes + j * n_;
      for (int k = 0; k < n_; ++k) axis[k] = axes_[j][k] * one_row;
      if (fit.kept[j]) continue;
      const double squares = A_[j][j];
      double* null = inverse_[j];
      double shift = 0, size = 0;
      for (int k = 1; k <= j; ++k) {
        axis[k] = null[k] / (kSpan * sqrt(squares / total) + 1e-150);
        if (k < j && null[k] * null[k] * A_[k][k] <= kSpan * kSpan * squares) continue;
        fit.blank[k] = 1;
        shift += null[k] * fit.centre[k], size += fabs(null[k] * fit.centre[k]);
      }
      if (fabs(shift) > kSpan * size) fit.blank[0] = 1;
      for (int i = 0; i < j; ++i) {
        if (!fit.kept[i]) remove(null, inverse_[i]);
      }
      remove(fit.b, null);
    }
  }

  void answer(const Solution& fit, Index q, Index at) const {
    work_[0] = job_.intercept;
    for (int j = 0; j < p_; ++j) work_[j + 1] = job_.queries[q * p_ + j] - fit.centre[j + 1];
    const double score = fit.rows > 0 ? dot(work_, fit.b, n_) : kNaN;
    double leverage = 0;
    for (int j = 0; j < n_; ++j) {
      if (fit.kept[j] && !job_.leverage) continue;
      const double along = dot(fit.axes + j * n_, work_, n_);
      leverage += fit.kept[j] ? along * along : fabs(along) > 1 ? kInfinity : 0;
    }
    job_.predictions[at] = response(job_.loss, score);
    job_.shrunk[at] = score == score && leverage == kInfinity;
    job_.status[at] = std::int8_t(fit.status);
    if (job_.leverage) job_.leverage[at] = score == score ? leverage : kNaN;
    for (int j = 0; j < n_ && job_.coefficients; ++j) {
      const double value = j ? fit.b[j] : fit.b[0] - dot(fit.b, fit.centre, n_);
      job_.coefficients[at * n_ + j] =
          fit.rows > 0 && !(fit.blank[j] && job_.blanks) ? value : kNaN;
    }
  }

  const ConvexJob& job_;
  const int p_, n_;
  Columns rows_;
  Newton newton_;
  Square A_, P_;             // The rows' products with the penalty, and the penalty alone.
  Square factor_, inverse_;  // Of A = LDL', DL' and the inverse of L.
  Square axes_, onto_axes_;  // T and its transpose.
  double *pull_, *work_;
  V* sums_;  // Of each column.
  Span span_{};
  ConvexScheme scheme_{};
  Index first_ = 0, end_ = 0, query_ = 0;
  double excess_ = 1;  // The weights are this many times those that give age 0 a weight of 1.
  double unit_ = 1;    // Puts the penalty in the loss's units.
  double spread_ = 1;  // Of the targets in the long run.
  double reference_target_ = 0;  // One of the targets.
};

inline Index minimise(const ConvexJob& job, Index series, Index scheme, V* scratch) {
  Arena arena{scratch};
  Convex convex(job, arena);
  if (scratch) convex.run(series, scheme);
  return arena.used;
}

}  // namespace jwerm::JWERM_ISA
