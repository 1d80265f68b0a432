// The three ways to summarise rows, behind one interface: clear, add, pass, join and solve.
// Each works on bare cells, so that a sweep can keep as many summaries as it needs.
// A row arrives in `x` as (1 if there is an intercept, features, target) and is overwritten.
#pragma once

#include "equations.h"

namespace jwerm::JWERM_LEVEL {

// The settings of a task's schemes. Spare lanes repeat the last scheme.
struct Lanes {
  const SweepJob& job;
  Task task;

  JWERM_HOT Index scheme(int l) const { return task.first + least(l, task.count - 1); }
  JWERM_FN V setting(double Scheme::* field) const {
    return by_lane([&](int l) { return job.settings[scheme(l)].*field; });
  }
};

class LeastSquares {
 public:
  static constexpr bool kIsFactor = true;
  static constexpr bool kJoins = true;

  JWERM_FN LeastSquares(const SweepJob& job, Arena&) : n_(job.features + job.intercept) {}
  JWERM_FN void configure(const Lanes&) {}
  JWERM_HOT int size() const { return Factor::size(n_); }
  JWERM_HOT void clear(V* cells) const { view(cells).clear(); }
  JWERM_HOT V add(V* to, V* from, V* x, V weight, V decay) const {
    return add_row(view(to), view(from), x, weight, decay);
  }
  JWERM_HOT void pass(V* cells, V*, V decay) const { age(view(cells), decay); }
  JWERM_HOT void join(V* to, V* a, V* b, V* x) const { merge(view(to), view(a), view(b), x); }
  JWERM_HOT Factor solve(V* cells, Index) const { return view(cells); }

 private:
  JWERM_HOT Factor view(V* cells) const { return {cells, n_}; }
  int n_;
};

class Penalised {
 public:
  static constexpr bool kIsFactor = false;
  static constexpr bool kJoins = true;

  JWERM_FN Penalised(const SweepJob& job, Arena& arena)
      : job_(job), m_(job.features + 1), equations_(job.features, job.intercept, arena) {}
  JWERM_FN void configure(const Lanes& lanes) {
    ridge_ = lanes.setting(&Scheme::ridge);
    anchor_ = lanes.setting(&Scheme::anchor);
    radius_ = lanes.setting(&Scheme::radius);
  }
  JWERM_HOT int size() const { return Moments::size(m_); }
  JWERM_HOT void clear(V* cells) const { fill(cells, size(), V{}); }
  JWERM_FN void add(V* to, V* from, V* x, V weight, V decay) const {
    add_row(view(to), view(from), x + job_.intercept, weight, decay);
  }
  JWERM_HOT void pass(V* cells, V*, V decay) const { age(view(cells), decay); }
  JWERM_HOT void join(V* to, V* a, V* b, V* x) const { merge(view(to), view(a), view(b), x); }
  JWERM_FN Factor solve(V* cells, Index query) {
    equations_.set(view(cells));
    return finish(query);
  }

 protected:
  JWERM_HOT Moments view(V* cells) const { return {cells, m_}; }
  JWERM_FN Factor finish(Index query) {
    if (job_.long_run) equations_.penalise(job_.long_run + query * triangle(m_), ridge_, anchor_);
    return equations_.solve(radius_);
  }

  const SweepJob& job_;
  int m_;
  Equations equations_;
  V ridge_{}, anchor_{}, radius_{};
};

// Two sets of moments with positive weights, subtracted only when a fit is wanted. For a profile
// they hold its positive and its negative rows. For Brown's weights they are weighted by decay^age
// and by age * decay^age.
class Signed : public Penalised {
 public:
  static constexpr bool kJoins = false;  // Windows are never signed.

  JWERM_FN Signed(const SweepJob& job, Arena& arena)
      : Penalised(job, arena), spare_(arena.take(m_)) {}
  JWERM_FN void configure(const Lanes& lanes) {
    Penalised::configure(lanes);
    tilt_ = lanes.setting(&Scheme::tilt);
  }
  JWERM_HOT int size() const { return 2 * Moments::size(m_); }
  JWERM_HOT void clear(V* cells) const { fill(cells, size(), V{}); }
  JWERM_FN void add(V* cells, V*, V* x, V weight, V decay) const {
    if (job_.memory == Memory::kDecay) {
      pass(cells, spare_, decay);
    } else {
      copy(spare_, x + job_.intercept, m_);
      add_row(second(cells), second(cells), spare_, larger(-weight, V{}), splat(1));
    }
    Penalised::add(cells, cells, x, larger(weight, V{}), splat(1));
  }
  JWERM_FN void pass(V* cells, V* x, V decay) const {
    merge(second(cells), second(cells), view(cells), x);
    age(second(cells), decay);
    age(view(cells), decay);
  }
  JWERM_FN Factor solve(V* cells, Index query) {
    equations_.set(view(cells));
    equations_.subtract(second(cells), tilt_);
    return finish(query);
  }

 private:
  JWERM_HOT Moments second(V* cells) const { return view(cells + Moments::size(m_)); }
  V* spare_;
  V tilt_{};
};

}  // namespace jwerm::JWERM_LEVEL
