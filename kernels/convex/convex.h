// Linear fits under a convex loss, through one series' queries: of one scheme, or of a few that
// differ only in their penalties. jwerm/backends/xla/convex.py is the reference.
#pragma once

#include <utility>

#include "convex/axes.h"
#include "convex/newton.h"
#include "convex/sample.h"
#include "convex/stepper.h"

namespace jwerm::JWERM_ISA {

constexpr double kStandInRidge = 0.125;
constexpr double kWeakest = 1e-8;  // Below this pivot, a search needs whitened columns.

class Convex {
 public:
  static constexpr int kFits = SeveralFits::kFits;

  Convex(const ConvexJob& job, Arena& arena)
      : job_(job),
        n_(job.features + 1),
        sample_(job, arena),
        axes_{{n_, arena}, {n_, arena}, {n_, arena}, {n_, arena}},
        stepper_(job, sample_, axes_[0], arena),
        alone_(sample_.columns, arena),
        together_(sample_.columns, arena),
        onto_axes_(n_, arena),
        work_(reals(arena, n_)) {}

  // The first scheme of a group runs it all.
  void run(Index series, Index scheme) {
    Index place = 0;
    while (joins_previous(scheme - place)) ++place;
    if (place % kFits) return;
    for (count_ = 1; count_ < kFits && joins_previous(scheme + count_);) ++count_;
    span_ = job_.spans[series], schemes_ = job_.settings + scheme;
    state_ = job_.state + (series * job_.schemes + scheme) * Solution::size(n_);

    const Index end = span_.query + span_.queries;
    for (Index q = span_.query, next; q < end; q = next) {
      if (is_due(q)) refit(q);
      for (next = q + 1; next < end && !is_due(next);) ++next;
      for (int f = 0; f < count_; ++f) answer(fit(f), q, next, (scheme + f) * job_.capacity);
    }
    for (int f = 0; f < count_; ++f) respond((scheme + f) * job_.capacity + span_.query);
  }

 private:
  Solution fit(int f) const { return {state_ + f * Solution::size(n_), n_}; }

  // A kink's narrow bend is never well conditioned.
  bool has_groups() const {
    const bool has_kink = job_.loss.shape == LossShape::kClipped && job_.loss.width == 0;
    return job_.schemes > 1 && n_ <= SeveralFits::kMostColumns && !has_kink;
  }

  bool joins_previous(Index scheme) const {
    if (!has_groups() || scheme == 0 || scheme == job_.schemes) return false;
    const ConvexScheme &a = job_.settings[scheme - 1], &b = job_.settings[scheme];
    return a.rate == b.rate && a.reach == b.reach && a.profile == b.profile &&
           a.patience == b.patience && a.leeway + b.leeway == 0 && a.ridge + a.anchor > 0 &&
           b.ridge + b.anchor > 0;
  }

  bool is_due(Index q) const {
    const double news = span_.first_row + job_.known[q] - fit(0).known;
    return news != 0 && news * schemes_->patience >= fit(0).rows;
  }

  void refit(Index q) {
    if (!stepper_.step(fit(0), *schemes_, span_, q)) search(q);
    for (int f = 0; f < count_; ++f) fit(f).known = span_.first_row + job_.known[q];
  }

  void search(Index q) {
    sample_.weigh(*schemes_, span_, q);
    if (!(sample_.total > 0)) {
      for (int f = 0; f < count_; ++f) fit(f).status = fit(f).rows = 0;
      return;
    }
    sample_.gather();
    bool are_warm = true;
    for (int f = 0; f < count_; ++f) recentre(fit(f)), are_warm &= is_warm(fit(f));
    if (count_ > 1 && are_warm && search_together(q)) return;
    for (int f = 0; f < count_; ++f) {
      FitStatus status = search_alone(f, q, sample_.has_one_class);
      const bool is_stand_in = sample_.has_one_class || status == FitStatus::kSeparable;
      if (status == FitStatus::kSeparable) status = search_alone(f, q, true);
      finish(f, status, is_stand_in);
    }
  }

  static bool is_warm(const Solution& fit) {
    return fit.rows > 0 && FitStatus(fit.status) != FitStatus::kUnconverged;
  }

  void recentre(const Solution& fit) const {
    for (int j = 1; j < n_; ++j) {
      fit.b[0] += fit.b[j] * (sample_.centre[j] - fit.centre[j]);
      fit.centre[j] = sample_.centre[j];
    }
  }

  void find_axes(int f, Index q, bool is_stand_in) {
    const double ridge = schemes_[f].ridge + is_stand_in * kStandInRidge;
    axes_[f].penalise(job_, q, schemes_[f].anchor * sample_.excess, ridge * sample_.excess);
    axes_[f].whiten(sample_.products);
  }

  double typical() const {
    if (job_.loss.shape == LossShape::kClipped) return sample_.spread;
    const bool is_count = job_.loss.shape == LossShape::kPoisson && sample_.mean_target > 0;
    return is_count ? sample_.mean_target : 1;
  }

  // Returns whether all converged. If not, the fits are as they were.
  bool search_together(Index q) {
    for (int f = 0; f < count_; ++f) {
      find_axes(f, q, sample_.has_one_class);
      if (axes_[f].weakest < kWeakest) return false;
    }
    constexpr int kRows = Slices<kFits>::kRows;
    const auto by_fit = [&](auto value) JWERM_INLINE {
      return by_lane([&](int l) JWERM_INLINE { return value(std::min(l / kRows, count_ - 1)); });
    };
    SeveralFits& all = together_.equations;
    const double factor = penalty_factor(job_.loss, sample_.spread);
    for (int j = 0; j < n_; ++j) {
      all.u[j] = by_fit([&](int f) { return fit(f).b[j]; });
      all.pull[j] = factor * by_fit([&](int f) { return axes_[f].pull[j]; });
      all.squares[j] = by_fit([&](int f) { return axes_[f].kept[j] * axes_[f].A[j][j]; });
      for (int k = 0; k <= j; ++k) {
        all.Q[j * n_ + k] = all.Q[k * n_ + j] =
            factor * by_fit([&](int f) { return axes_[f].P[j][k]; });
      }
    }
    const FitStatus status =
        together_.run(job_.loss, sample_.total, typical(), sample_.some_target, false);
    for (int f = 0; f < count_ && status == FitStatus::kOk; ++f) {
      for (int j = 0; j < n_; ++j)
        fit(f).b[j] = axes_[f].A[j][j] > 0 ? lane(all.u[j], f * kRows) : 0;
      finish(f, status, sample_.has_one_class);
    }
    return status == FitStatus::kOk;
  }

  FitStatus search_alone(int f, Index q, bool is_stand_in) {
    sample_.gather();
    find_axes(f, q, is_stand_in);
    const Axes& axes = axes_[f];
    sample_.transform(axes.T);
    for (int j = 0; j < n_; ++j) {
      for (int k = 0; k <= j; ++k) onto_axes_[k][j] = axes.T[j][k];
    }
    const auto on_axes = [&](double* v, double factor, double* out) {
      scale(v, n_, factor);
      onto_axes_.combine(v, n_, out);
    };
    OneFit& one = alone_.equations;
    const double factor = penalty_factor(job_.loss, sample_.spread);
    const bool free = !is_stand_in && schemes_[f].ridge == 0 && schemes_[f].anchor == 0;
    one.kept = axes.kept;
    on_axes(axes.pull, factor, one.pull);
    one.Q.clear();
    for (int j = 0; j < n_ && !free; ++j) {
      axes.P.combine(axes.T[j], j + 1, work_);
      on_axes(work_, factor, one.Q[j]);
    }

    const LossShape shape = job_.loss.shape;
    double* const b = fit(f).b;
    FitStatus status = FitStatus::kUnconverged;
    for (int cold = !is_warm(fit(f)); cold < 2 && status == FitStatus::kUnconverged; ++cold) {
      if (cold) {
        std::fill_n(b, n_, 0.0);
        const double usual = shape == LossShape::kGamma ? sample_.mean_target : typical();
        b[0] = job_.intercept * (shape == LossShape::kClipped ? sample_.some_target : log(usual));
      }
      // The intercept is large beside the slopes' part, so its axis is kept apart.
      const double level = std::exchange(b[0], 0);
      axes.A.combine(b, n_, work_);
      on_axes(work_, 1, one.u);
      one.u[0] += sqrt(axes.A[0][0]) * (b[0] = level);
      status = alone_.run(job_.loss, sample_.total, typical(), sample_.some_target, free);
    }
    if (status == FitStatus::kSeparable) return status;
    axes.T.combine(one.u, n_, work_);
    std::copy_n(work_, n_, b);
    return status;
  }

  void finish(int f, FitStatus status, bool is_stand_in) const {
    const Solution fit = this->fit(f);
    axes_[f].describe(fit, sample_.total, sample_.one_row);
    axes_[f].shorten(fit.b);
    std::copy_n(fit.b, n_, fit.searched_b);
    fit.status = double(is_stand_in && status == FitStatus::kOk ? FitStatus::kSeparable : status);
    const bool is_finite = std::isfinite(dot(fit.b, fit.b, n_));
    fit.searched_rows = fit.rows = is_finite ? sample_.end - sample_.first : 0;
  }

  // Gives some queries their scores, which `respond` turns into predictions.
  void answer(const Solution& fit, Index from, Index end, Index offset) const {
    const int n = n_;
    const bool reads_axes = job_.leverage || dot(fit.kept, fit.kept, n) < n;
    const double level = fit.b[0] - dot(fit.b, fit.centre, n);
    work_[0] = job_.intercept;
    for (Index q = from, at = offset + from; q < end; ++q, ++at) {
      const double* const query = job_.queries + q * (n - 1);
      double score = fit.rows > 0 ? job_.intercept * fit.b[0] : kNaN, leverage = 0;
      for (int j = 1; j < n; ++j) score += (work_[j] = query[j - 1] - fit.centre[j]) * fit.b[j];
      for (int j = 0; j < n && reads_axes; ++j) {
        if (fit.kept[j] && !job_.leverage) continue;
        const double along = dot(fit.axes + j * n, work_, n);
        leverage += fit.kept[j] ? along * along : fabs(along) > 1 ? kInfinity : 0;
      }
      job_.predictions[at] = score;
      job_.shrunk[at] = score == score && leverage == kInfinity;
      job_.status[at] = std::int8_t(fit.status);
      if (job_.leverage) job_.leverage[at] = score == score ? leverage : kNaN;
      for (int j = 0; j < n && job_.coefficients; ++j) {
        const bool is_known = fit.rows > 0 && !(fit.blank[j] && job_.blanks);
        job_.coefficients[at * n + j] = !is_known ? kNaN : j ? fit.b[j] : level;
      }
    }
  }

  void respond(Index first) const {
    for (Index done = 0; done < span_.queries; done += kLanes) {
      double* const scores = job_.predictions + first + done;
      const Index count = least(kLanes, span_.queries - done);
      const V predictions = response(job_.loss.shape, padded(scores, count, 0));
      for (int l = 0; l < count; ++l) scores[l] = lane(predictions, l);
    }
  }

  const ConvexJob& job_;
  const int n_;
  Sample sample_;
  Axes axes_[4];  // Of each scheme in the group.
  Stepper stepper_;
  Newton<OneFit> alone_;
  Newton<SeveralFits> together_;
  Square onto_axes_;  // The transpose of T.
  double* work_;
  Span span_{};
  const ConvexScheme* schemes_ = nullptr;
  double* state_ = nullptr;
  int count_ = 0;
};

inline Index minimise(const ConvexJob& job, Index series, Index scheme, V* scratch) {
  Arena arena{scratch};
  Convex convex(job, arena);
  if (scratch) convex.run(series, scheme);
  return arena.used;
}

}  // namespace jwerm::JWERM_ISA
