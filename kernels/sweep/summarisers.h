// The three ways to summarise rows, behind one interface: clear, add, pass, join and solve.
// Each works on bare cells, so that a sweep can keep as many summaries as it needs.
// A row arrives in `x` as (1 if there is an intercept, features, targets) and is overwritten.
#pragma once

#include "linalg/unrolled_penalised.h"
#include "sweep/source.h"

namespace jwerm::JWERM_ISA {

// What a row does to those before it: they grow older by `gap`, and their weight falls by `decay`.
struct Ageing {
  V gap, decay;
};

JWERM_HOT Ageing no_ageing() { return {V{}, splat(1)}; }

class LeastSquares {
 public:
  static constexpr bool kIsFactor = true;
  static constexpr bool kJoins = true;

  JWERM_FN LeastSquares(const Source& source, Arena&)
      : n_(source.job.features + source.job.intercept),
        last_(n_ + source.task.targets - 1),
        residuals_(source.job.factors) {}
  JWERM_FN void configure() {}
  JWERM_HOT int size() const { return view(nullptr).size(); }
  JWERM_HOT int size_alone() const { return Factor{nullptr, n_, n_}.size(); }
  template <class Visit>
  JWERM_HOT void for_target(V* cells, int k, Visit visit) const {
    view(cells).for_target(k, visit);
  }
  JWERM_HOT void clear(V* cells) const { view(cells).clear(); }
  JWERM_HOT V add(V* to, V* from, V* x, V weight, Ageing ageing) const {
    return add_row(view(to), view(from), x, weight, ageing.decay);
  }
  JWERM_HOT void pass(V* cells, V*, Ageing ageing) const { age(view(cells), ageing.decay); }
  JWERM_HOT void join(V* to, V* a, V* b, V* x) const { merge(view(to), view(a), view(b), x); }
  JWERM_HOT Factor solve(V* cells, Index) const { return view(cells); }

 private:
  JWERM_HOT Factor view(V* cells) const { return {cells, n_, last_, residuals_}; }
  int n_, last_;
  bool residuals_;
};

class Penalised {
 public:
  static constexpr bool kIsFactor = false;
  static constexpr bool kJoins = true;

  JWERM_FN Penalised(const Source& source, Arena& arena)
      : source_(source),
        job_(source.job),
        p_(job_.features),
        m_(p_ + source.task.targets),
        equations_(view(nullptr), job_.intercept, arena),
        covariance_(arena.take(view(nullptr).products())) {}
  JWERM_FN void configure() {
    ridge_ = source_.setting(&Scheme::ridge);
    anchor_ = source_.setting(&Scheme::anchor);
    radius_ = source_.setting(&Scheme::radius);
  }
  JWERM_HOT int size() const { return view(nullptr).size(); }
  JWERM_HOT int size_alone() const { return Moments{nullptr, p_, p_ + 1}.size(); }
  template <class Visit>
  JWERM_HOT void for_target(V* cells, int k, Visit visit) const {
    view(cells).for_target(k, visit);
  }
  JWERM_HOT void clear(V* cells) const { fill(cells, size(), V{}); }
  JWERM_FN void add(V* to, V* from, V* x, V weight, Ageing ageing) const {
    add_row(view(to), view(from), x + job_.intercept, weight, ageing.decay);
  }
  JWERM_HOT void pass(V* cells, V*, Ageing ageing) const { age(view(cells), ageing.decay); }
  JWERM_HOT void join(V* to, V* a, V* b, V* x) const {
    merge(view(to), view(a), view(b), x, splat(1));
  }
  JWERM_HOT bool is_plain() const {
    return job_.long_run && source_.alone && job_.intercept && all(radius_ == kInfinity);
  }
  // For a fit that `is_plain`.
  JWERM_FN bool have_one_penalty(Index query, Index other) const {
    const double *first = long_run(0, 0, query), *second = long_run(0, 0, other);
    for (int i = 0; i < triangle(p_ + 1); ++i) {
      if (first[i] != second[i]) return false;
    }
    return true;
  }
  template <int P>
  JWERM_HOT V forecast(V* cells, Index query) const {
    const Index at = source_.lead.query + query;
    return forecast_narrow<P>({cells, P, P + 1}, job_.long_run + at * triangle(P + 1), ridge_,
                              anchor_, job_.query(at));
  }
  JWERM_FN Factor solve(V* cells, Index query) {
    if (is_plain()) {
      equations_.set(view(cells), long_run(0, 0, query), ridge_, anchor_);
      return equations_.solve(radius_);
    }
    equations_.set(view(cells));
    return finish(query);
  }

 protected:
  JWERM_HOT Moments view(V* cells) const { return {cells, p_, m_}; }

  JWERM_FN Factor finish(Index query) {
    if (job_.long_run && source_.alone) {
      const double* covariance = long_run(0, 0, query);
      equations_.penalise([=](int i) { return splat(covariance[i]); }, ridge_, anchor_);
    } else if (job_.long_run) {
      gather_covariance(query);
      equations_.penalise([&](int i) { return covariance_[i]; }, ridge_, anchor_);
    }
    return equations_.solve(radius_);
  }

  JWERM_HOT const double* long_run(int l, int target, Index query) const {
    return job_.long_run + source_.place(l, target, query) * triangle(p_ + 1);
  }

  JWERM_FN void gather_covariance(Index query) const {
    for (int k = 0; k < m_ - p_; ++k) {
      const double* own[kLanes];
      for (int l = 0; l < kLanes; ++l) own[l] = long_run(l, k, query);
      const auto cell = [&](int i) { return by_lane([&](int l) { return own[l][i]; }); };
      for (int j = 0; j <= p_; ++j) {
        V* row = covariance_ + triangle_row(m_, j);
        const int alone = triangle_row(p_ + 1, j);
        for (int c = j; c < p_ && k == 0; ++c) row[c] = cell(alone + c);
        row[p_ + k] = cell(alone + p_);
      }
    }
  }

  const Source& source_;
  const SweepJob& job_;
  int p_, m_;
  PenalisedEquations equations_;
  V* covariance_;
  V ridge_{}, anchor_{}, radius_{};
};

// Two sets of moments with positive weights, subtracted only when a fit is wanted. For a profile
// they hold its positive and its negative rows. For Brown's weights they are weighted by decay^age
// and by age * decay^age.
class Signed : public Penalised {
 public:
  static constexpr bool kJoins = false;  // Windows are never signed.

  JWERM_FN Signed(const Source& source, Arena& arena)
      : Penalised(source, arena), spare_(arena.take(m_)) {}
  JWERM_FN void configure() {
    Penalised::configure();
    tilt_ = source_.setting(&Scheme::tilt);
  }
  JWERM_HOT int size() const { return 2 * Penalised::size(); }
  JWERM_HOT int size_alone() const { return size(); }
  template <class Visit>
  JWERM_HOT void for_target(V* cells, int, Visit visit) const {
    for (int i = 0; i < size(); ++i) visit(i, cells[i]);
  }
  JWERM_HOT void clear(V* cells) const { fill(cells, size(), V{}); }
  JWERM_FN void add(V* cells, V*, V* x, V weight, Ageing ageing) const {
    if (job_.forgetting == Forgetting::kDecay) {
      pass(cells, spare_, ageing);
    } else {
      copy(spare_, x + job_.intercept, m_);
      add_row(second(cells), second(cells), spare_, larger(-weight, V{}), splat(1));
    }
    Penalised::add(cells, cells, x, larger(weight, V{}), no_ageing());
  }
  JWERM_FN void pass(V* cells, V* x, Ageing ageing) const {
    merge(second(cells), second(cells), view(cells), x, ageing.gap);
    age(second(cells), ageing.decay);
    age(view(cells), ageing.decay);
  }
  JWERM_FN Factor solve(V* cells, Index query) {
    equations_.set(view(cells));
    equations_.subtract(second(cells), tilt_);
    return finish(query);
  }

 private:
  JWERM_HOT Moments second(V* cells) const { return view(cells + Penalised::size()); }
  V* spare_;
  V tilt_{};
};

}  // namespace jwerm::JWERM_ISA
