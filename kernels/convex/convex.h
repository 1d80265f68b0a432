// One scheme's linear fits under a convex loss, through one series' queries.
// jwerm/backends/xla/convex.py is the reference.
#pragma once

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
        A_(reals(arena, n_ * n_)),
        P_(reals(arena, n_ * n_)),
        L_(reals(arena, n_ * n_)),
        pull_(reals(arena, n_)),
        work_(reals(arena, n_)) {}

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
    for (Index stride = Index(1) << 40; stride; stride /= 2) {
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
    for (Index i = 0; i < rows_.size; ++i) {
      const double* cells[kLanes];
      JWERM_UNROLL
      for (int l = 0; l < kLanes; ++l) cells[l] = job_.rows + row(i, l) * n_;
      rows_.column(0)[i] = splat(job_.intercept);
      for (int j = 0; j < p_; ++j) {
        rows_.column(j + 1)[i] = by_lane([&](int l) { return cells[l][j]; });
      }
      rows_.target[i] = by_lane([&](int l) { return cells[l][p_]; });
    }
    reference_target_ = reference[p_];
    for (int j = 1; j < n_ && job_.intercept; ++j) {
      V* x = rows_.column(j);
      const double at = reference[j - 1];
      const double mean = at + rows_.weighted_sum([&](Index i) { return x[i] - at; }) / total;
      for (Index i = 0; i < rows_.size; ++i) x[i] -= mean;
      fit.b[0] += fit.b[j] * (mean - fit.centre[j]);
      fit.centre[j] = mean;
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
    for (int j = 0; j < n_; ++j) rows_.column(j)[i] = splat(j == 0);
    rows_.weight[i] = by_lane([&](int l) { return l ? 0 : weight; });
    rows_.target[i] = splat(job_.loss.shape == LossShape::kPoisson ? fmin(spread, 1) / 2 : 0.5);
    return weight;
  }

  // The penalty is b'Pb - 2 pull'b.
  void penalise(Index q, double ridge) {
    const double* S = job_.long_run + q * (n_ * (n_ + 1) / 2);
    const double anchor = scheme_.anchor * excess_;
    std::fill_n(P_, n_ * n_, 0.0);
    for (int j = 1; j < n_; ++j, ++S) {
      for (int k = j; k < n_; ++k, ++S) {
        P_[j * n_ + k] = P_[k * n_ + j] = (anchor + (j == k) * ridge * excess_) * *S;
      }
    }
    for (int j = 0; j < n_; ++j) {
      pull_[j] = 0;
      for (int k = 1; k < n_ && anchor > 0; ++k) {
        const double share = j == k ? scheme_.anchor / (scheme_.anchor + ridge) : 1;
        pull_[j] += share * P_[j * n_ + k] * job_.anchors[q * n_ + k];
      }
    }
  }

  // Axes T on which the rows' products and the penalty sum to the identity. Those that the rows
  // leave empty are zero for now.
  void whiten(const Solution& fit) {
    std::copy_n(P_, n_ * n_, A_);
    std::fill_n(L_, n_, 0.0);  // The sums are not needed.
    rows_.by_chunks([&](Index from, Index end) {
      rows_.add_products(rows_.weight, rows_.weight, from, end, L_, A_);
    });
    for (int j = 0; j < n_; ++j) {
      for (int k = 0; k < j; ++k) A_[k * n_ + j] = A_[j * n_ + k];
    }
    std::copy_n(A_, n_ * n_, L_);
    decompose(L_, n_, work_, [&](int j, double pivot) {
      double* axis = inverse_row(j, fit.axes + j * n_);
      double length = 0;  // In standardised units. Rounding in the pivot grows with it.
      for (int k = 0; k <= j; ++k) length += axis[k] * axis[k] * A_[k * n_ + k];
      fit.kept[j] = pivot > kRank * length;
      const double scale = fit.kept[j] ? 1 / sqrt(pivot) : 0;
      for (int k = 0; k <= j; ++k) axis[k] *= scale;
      return fit.kept[j] * pivot;
    });
    rows_.transform(fit.axes);
  }

  double* inverse_row(int j, double* out) const {
    for (int k = 0; k < n_; ++k) out[k] = k == j;
    for (int i = j; i > 0; --i) {
      for (int k = 0; k < i; ++k) out[k] -= out[i] * L_[i * n_ + k];
    }
    return out;
  }

  FitStatus solve(const Solution& fit, Index q, double total, double extra_ridge, bool warm) {
    const double ridge = scheme_.ridge + extra_ridge;
    const bool free = ridge == 0 && scheme_.anchor == 0;
    penalise(q, ridge);
    whiten(fit);
    const auto on_axes = [&](const double* v, double factor, double* out) {
      for (int j = 0; j < n_; ++j) out[j] = factor * dot(fit.axes + j * n_, v, j + 1);
    };
    on_axes(pull_, 2 * unit_, newton_.pull);
    std::fill_n(newton_.Q, n_ * n_, 0.0);
    for (int j = 0; j < n_ && !free; ++j) {
      for (int k = 0; k < n_; ++k) work_[k] = dot(P_ + k * n_, fit.axes + j * n_, j + 1);
      on_axes(work_, 2 * unit_, newton_.Q + j * n_);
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
      for (int k = 0; k < n_; ++k) work_[k] = dot(A_ + k * n_ + 1, fit.b + 1, p_);
      on_axes(work_, 1, newton_.u);
      newton_.u[0] += sqrt(A_[0]) * fit.b[0];
      status = newton_.run(job_.loss, fit.kept, total, typical, reference_target_, free);
    }
    if (status == FitStatus::kSeparable) return status;
    std::fill_n(fit.b, n_, 0.0);
    for (int j = 0; j < n_; ++j) {
      for (int k = 0; k <= j; ++k) fit.b[k] += newton_.u[j] * fit.axes[j * n_ + k];
    }
    finish(fit, total);
    return status;
  }

  // Of all the minimisers takes the shortest in standardised units, and fills in the empty axes.
  void finish(const Solution& fit, double total) {
    const auto inner = [&](const double* a, const double* b) {
      double sum = 0;
      for (int k = 0; k < n_; ++k) sum += a[k] * b[k] * A_[k * n_ + k];
      return sum;
    };
    const auto remove = [&](double* from, const double* part) {
      const double length = inner(part, part), share = length > 0 ? inner(from, part) / length : 0;
      for (int k = 0; k < n_; ++k) from[k] -= share * part[k];
    };
    std::fill_n(fit.blank, n_, 0.0);
    for (int j = 0; j < n_; ++j) {
      double* axis = fit.axes + j * n_;
      if (fit.kept[j]) {
        for (int k = 0; k <= j; ++k) axis[k] *= sqrt(excess_ * job_.mean_weight[query_]);
        continue;
      }
      const double squares = A_[j * n_ + j];
      double* null = inverse_row(j, P_ + j * n_);
      double shift = 0, size = 0;
      for (int k = 1; k <= j; ++k) {
        axis[k] = null[k] / (kSpan * sqrt(squares / total) + 1e-150);
        if (k < j && null[k] * null[k] * A_[k * n_ + k] <= kSpan * kSpan * squares) continue;
        fit.blank[k] = 1;
        shift += null[k] * fit.centre[k], size += fabs(null[k] * fit.centre[k]);
      }
      if (fabs(shift) > kSpan * size) fit.blank[0] = 1;
      for (int i = 0; i < j; ++i) {
        if (!fit.kept[i]) remove(null, P_ + i * n_);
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
  double *A_, *P_, *L_, *pull_, *work_;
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
