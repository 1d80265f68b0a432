// The primal active-set method of jwerm/numerics/active_set.py, which explains it.
#pragma once

#include <algorithm>
#include <cmath>

#include "common/job.h"

namespace jwerm::constrained {

constexpr double kVanishing = 1e-11, kTied = 1e-9, kSettled = 1e-13, kConstant = 1e-26;

inline double dot(const double* a, const double* b, int n) {
  double sum = 0;
  for (int i = 0; i < n; ++i) sum += a[i] * b[i];
  return sum;
}

// Minimises b'Hb / 2 - g'b + l1'|b| within bounds, with summed'b = total unless that is NaN.
class Search {
 public:
  double *H, *g, *l1, *length;  // `length` is that of each column, in which tolerances are taken.
  const double* summed = nullptr;  // 1 for each slope that counts towards the total, else 0.
  double total = NAN;
  bool has_ties = false;

  static Index cells(int p) { return (2 * Index(p) + 10) * p; }

  Search(int p, double* memory) : p_(p) {
    for (double** array : {&g, &l1, &length, &side_, &goal_, &ones_, &inverse_, &pull_, &work_}) {
      *array = memory, memory += p;
    }
    H = memory, factor_ = H + p * p;
    free_ = reinterpret_cast<int*>(factor_ + p * p);
  }

  // Moves a feasible b to the minimum. False if it stopped short.
  bool minimise(double* b, const double* low, const double* high) {
    b_ = b, low_ = low, high_ = high, count_ = factored_ = 0;
    for (int j = 0; j < p_; ++j) {
      side_[j] = 0;
      if (b[j] > low[j] && b[j] < high[j] && (b[j] != 0 || l1[j] == 0)) release(j, b[j] > 0);
    }
    if (!std::isnan(total) && !free_in_total()) {
      const int j = int(std::find(summed, summed + p_, 1.0) - summed);
      release(j, b[j] > 0 || (b[j] == 0 && high[j] > 0));
    }
    int entered = -1;
    for (int step = 0; step < 50 + 10 * p_; ++step) {
      const double multiplier = solve();
      bool has_moved;
      if (const int blocked = advance(has_moved); blocked >= 0) {
        if (blocked == entered && !has_moved) return true;  // It was released by rounding error.
        entered = -1;
      } else if ((entered = release_the_steepest(multiplier)) < 0) {
        return true;
      }
    }
    return false;
  }

 private:
  const int p_;
  double *side_, *goal_, *ones_, *inverse_, *pull_, *work_, *factor_, *b_ = nullptr;
  const double *low_ = nullptr, *high_ = nullptr;
  int* free_;
  int count_ = 0;     // Of free slopes.
  int factored_ = 0;  // So many of the first of them have their rows in the factor.

  void release(int j, bool is_positive) { side_[j] = is_positive ? 1 : -1, free_[count_++] = j; }

  int free_in_total() const {
    return int(std::count_if(free_, free_ + count_, [&](int j) { return summed[j] > 0; }));
  }

  // The free slopes' block of H is U'DU. The factor's rows hold DU, and `inverse_` 1 / D.
  void extend_factor() {
    const int from = factored_;
    for (int i = 0; i < count_; ++i) {
      double* __restrict row = factor_ + i * p_;
      const double* source = H + free_[i] * p_;
      const int first = std::max(i, from);
      for (int c = first; c < count_; ++c) row[c] = source[free_[c]];
      int k = 0;
      for (; k + 2 <= i; k += 2) {  // Two rows at a time halve the stores.
        const double *one = factor_ + k * p_, *other = one + p_;
        const double a = one[i] * inverse_[k], b = other[i] * inverse_[k + 1];
        for (int c = first; c < count_; ++c) row[c] -= a * one[c] + b * other[c];
      }
      if (k < i) {
        const double* one = factor_ + k * p_;
        const double a = one[i] * inverse_[k];
        for (int c = first; c < count_; ++c) row[c] -= a * one[c];
      }
      const double size = length[free_[i]] * length[free_[i]];
      if (i >= from) inverse_[i] = 1 / std::max(row[i], kVanishing / 2 * size);
    }
    factored_ = count_, has_ties = false;
    for (int i = 0; i < count_; ++i) {
      has_ties |= inverse_[i] * kTied * length[free_[i]] * length[free_[i]] > 1;
    }
  }

  void substitute(double* __restrict x) const {
    for (int i = 0; i < count_; ++i) {
      const double scaled = x[i] * inverse_[i];
      for (int c = i + 1; c < count_; ++c) x[c] -= scaled * factor_[i * p_ + c];
    }
    for (int i = count_ - 1; i >= 0; --i) {
      x[i] *= inverse_[i];
      for (int k = 0; k < i; ++k) x[k] -= factor_[k * p_ + i] * x[i];
    }
  }

  // Finds the best free slopes with the others held, and returns the total's multiplier.
  double solve() {
    extend_factor();
    double rest = total;
    for (int i = 0; i < count_; ++i) goal_[i] = g[free_[i]] - l1[free_[i]] * side_[free_[i]];
    for (int j = 0; j < p_; ++j) {
      if (side_[j] != 0 || b_[j] == 0) continue;
      for (int i = 0; i < count_; ++i) goal_[i] -= H[j * p_ + free_[i]] * b_[j];
      rest -= summed[j] * b_[j];
    }
    substitute(goal_);
    if (std::isnan(total)) return 0;
    for (int i = 0; i < count_; ++i) ones_[i] = summed[free_[i]];
    substitute(ones_);
    double multiplier = 0, weight = 0;
    for (int i = 0; i < count_; ++i) weight += summed[free_[i]] * ones_[i];
    for (int pass = 0; pass < 2; ++pass) {  // The second removes what cancellation has left.
      double excess = -rest;
      for (int i = 0; i < count_; ++i) excess += summed[free_[i]] * goal_[i];
      for (int i = 0; i < count_; ++i) goal_[i] -= excess / weight * ones_[i];
      multiplier += excess / weight;
    }
    return multiplier;
  }

  // Goes towards the goal until a slope meets a bound or zero, and holds that one. Returns it.
  int advance(bool& has_moved) {
    double share = 1;
    int blocked = -1;
    const bool is_last = !std::isnan(total) && free_in_total() == 1;
    for (int i = 0; i < count_; ++i) {
      const int j = free_[i];
      const double low = l1[j] > 0 && side_[j] > 0 ? std::max(low_[j], 0.0) : low_[j];
      const double high = l1[j] > 0 && side_[j] < 0 ? std::min(high_[j], 0.0) : high_[j];
      work_[i] = std::min(std::max(goal_[i], low), high);
      if (work_[i] == goal_[i] || (is_last && summed[j] > 0)) continue;
      const double own = (work_[i] - b_[j]) / (goal_[i] - b_[j]);
      if (blocked < 0 || own < share) share = own, blocked = i;
    }
    has_moved = share > 0;
    for (int i = 0; i < count_; ++i) {
      double& b = b_[free_[i]];
      const double moved = b + share * (goal_[i] - b);
      b = blocked < 0 || i == blocked
              ? work_[i]
              : std::min(std::max(moved, std::min(b, work_[i])), std::max(b, work_[i]));
    }
    if (blocked < 0) return -1;
    const int j = free_[blocked];
    std::copy(free_ + blocked + 1, free_ + count_, free_ + blocked);
    side_[j] = 0, --count_, factored_ = blocked;
    return j;
  }

  // Frees the held slope along which the objective falls fastest, if there is any. Returns it.
  int release_the_steepest(double multiplier) {
    if (count_ == p_) return -1;
    double* __restrict pull = pull_;
    double size = 0;
    for (int k = 0; k < p_; ++k) pull[k] = g[k] - multiplier * summed[k];
    for (int j = 0; j < p_; ++j) {
      if (b_[j] == 0) continue;
      size += length[j] * std::fabs(b_[j]);
      for (int k = 0; k < p_; ++k) pull[k] -= H[j * p_ + k] * b_[j];
    }
    double steepest = kSettled * size;
    int chosen = -1;
    bool is_positive = false;
    for (int j = 0; j < p_; ++j) {
      if (side_[j] != 0) continue;
      const double up = b_[j] < high_[j] ? pull[j] - (b_[j] >= 0 ? l1[j] : -l1[j]) : 0;
      const double down = b_[j] > low_[j] ? (b_[j] > 0 ? l1[j] : -l1[j]) - pull[j] : 0;
      const double descent = std::max(up, down) - kSettled * (std::fabs(g[j]) + l1[j]);
      if (!(descent > steepest * length[j])) continue;
      steepest = descent / length[j], chosen = j;
      is_positive = up > down ? b_[j] >= 0 : b_[j] > 0;
    }
    if (chosen >= 0) release(chosen, is_positive);
    return chosen;
  }
};

}  // namespace jwerm::constrained
