// Linear fits under a convex loss, through one series' queries: of one scheme, or of a few that
// differ only in their penalties. jwerm/backends/xla/convex.py is the reference.
#pragma once

#include <optional>

#include "convex/search.h"
#include "convex/stepper.h"

namespace jwerm::JWERM_ISA {

class Convex {
 public:
  Convex(const ConvexJob& job, bool has_several, bool takes_steps, Arena& arena)
      : job_(job),
        sample_(job, arena),
        alone_(job, sample_, arena),
        work_(zeros<double>(arena, job.features + 1)) {
    if (has_several) together_.emplace(job, sample_, arena);
    if (takes_steps) stepper_.emplace(job, sample_, arena);
  }

  void run(Index series, Index scheme, int count) {
    const int n = job_.features + 1;
    double* const state = job_.state + (series * job_.schemes + scheme) * Solution::size(n);
    group_ = {job_.settings + scheme, state, n, count}, span_ = job_.spans[series];
    const Index end = span_.query + span_.queries;
    for (Index q = span_.query, next; q < end; q = next) {
      if (is_due(q)) refit(q);
      for (next = q + 1; next < end && !is_due(next);) ++next;
      for (int f = 0; f < count; ++f) group_.fit(f).answer(job_, scheme + f, q, next, work_);
    }
    for (Index own = scheme; own < scheme + count; ++own) {
      respond(job_.loss.shape, job_.predictions + own * job_.capacity + span_.query, span_.queries);
    }
  }

 private:
  bool is_due(Index q) const {
    const Solution fit = group_.fit(0);
    const double news = span_.first_row + job_.known[q] - fit.known;
    return news != 0 && news * group_.schemes->patience >= fit.rows;
  }

  void refit(Index q) {
    if (!(stepper_ && stepper_->step(group_.fit(0), *group_.schemes, span_, q))) search(q);
    for (int f = 0; f < group_.count; ++f) group_.fit(f).known = span_.first_row + job_.known[q];
  }

  void search(Index q) {
    sample_.weigh(*group_.schemes, span_, q);
    if (!(sample_.total > 0)) {
      for (int f = 0; f < group_.count; ++f) group_.fit(f).status = group_.fit(f).rows = 0;
      return;
    }
    sample_.gather();
    for (int f = 0; f < group_.count; ++f) group_.fit(f).recentre(sample_.centre);
    const bool has_one_class = sample_.has_one_class;
    if (together_ && together_->run(group_, q, has_one_class) == FitStatus::kOk) return;
    for (int f = 0; f < group_.count; ++f) {
      const FitStatus status = alone_.run(group_.only(f), q, has_one_class);
      if (status == FitStatus::kSeparable) alone_.run(group_.only(f), q, true);
    }
  }

  const ConvexJob& job_;
  Sample sample_;
  Search<double> alone_;
  std::optional<Search<V>> together_;
  std::optional<Stepper> stepper_;
  double* work_;
  Group group_{};
  Span span_{};
};

// From 32 features on, one fit's own cells fill the lanes better.
inline bool has_groups(const ConvexJob& job) {
  return job.schemes > 1 && job.features < 32 && !has_kink(job.loss);
}

// A fit with no penalty may be separable, and so goes alone.
inline bool joins_previous(const ConvexJob& job, Index scheme) {
  if (!has_groups(job) || scheme == 0 || scheme == job.schemes) return false;
  const auto may_join = [](ConvexScheme own) {
    return own.ridge + own.anchor > 0 && !own.longest_step;
  };
  const ConvexScheme &a = job.settings[scheme - 1], &b = job.settings[scheme];
  return a.rate == b.rate && a.reach == b.reach && a.profile == b.profile &&
         a.patience == b.patience && may_join(a) && may_join(b);
}

// The first scheme of a group runs it all. With no scratch, gives the most that any may need.
inline Index minimise(const ConvexJob& job, Index series, Index scheme, V* scratch) {
  Arena arena{scratch};
  if (!scratch) {
    const Convex largest(job, has_groups(job), true, arena);
    return arena.used;
  }
  Index place = 0;
  while (joins_previous(job, scheme - place)) ++place;
  if (place % kFitsIn<V>) return 0;
  int count = 1;
  while (count < kFitsIn<V> && joins_previous(job, scheme + count)) ++count;
  Convex(job, count > 1, job.settings[scheme].longest_step > 0, arena).run(series, scheme, count);
  return arena.used;
}

}  // namespace jwerm::JWERM_ISA
