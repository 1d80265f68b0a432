#include "dispatch/plan.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <tuple>

#define JWERM_ISA planning
#define JWERM_LANES 1
#include "linalg/factor.h"
#include "linalg/moments.h"

namespace jwerm {
namespace {

using planning::Factor;
using planning::Moments;
using Bundle = std::vector<Index>;

constexpr std::size_t kMostTargets =
    32;  // Enough to hide the factorisation, and stay in the cache.

template <class T>
bool same(const T* array, Index a, Index b, Index count, Index width = 1) {
  return !array || !std::memcmp(array + a * width, array + b * width, count * width * sizeof(T));
}

// Which cells of a series' summary do not depend on its target.
std::vector<bool> design_cells(const SweepJob& job) {
  if (job.forgetting != Forgetting::kDecay) return {};
  const int p = job.features, n = p + job.intercept;
  const auto shared_by_two = [](auto alone, auto pair) {
    std::vector<double> cells(pair.size());
    pair.cells = cells.data();
    std::vector<const double*> first(alone.size());
    std::vector<bool> shared(alone.size());
    pair.for_target(0, [&](int i, double& cell) { first[i] = &cell; });
    pair.for_target(1, [&](int i, double& cell) { shared[i] = first[i] == &cell; });
    return shared;
  };
  if (job.solver == Solver::kLeastSquares) {
    return shared_by_two(Factor{nullptr, n, n}, Factor{nullptr, n, n + 1});
  }
  auto shared = shared_by_two(Moments{nullptr, p, p + 1}, Moments{nullptr, p, p + 2});
  if (job.solver == Solver::kSigned) shared.resize(2 * shared.size());
  return shared;
}

// Whether two series would build the same factor and ask the same of it, to the last bit.
bool same_design(const SweepJob& job, const std::vector<bool>& cells, Index first, Index second) {
  const Span &a = job.spans[first], &b = job.spans[second];
  const int p = job.features, width = job.width();
  if (a.rows != b.rows || a.queries != b.queries || a.first_row != b.first_row ||
      !same(job.weights, a.row, b.row, a.rows) || !same(job.gaps, a.row, b.row, a.rows) ||
      !same(job.clock, a.row, b.row, a.rows) || !same(job.known, a.query, b.query, a.queries)) {
    return false;
  }
  const Index size = job.schemes * cells.size();
  for (Index i = 0; i < size; ++i) {
    if (cells[i % cells.size()] && !same(job.state_in, first * size + i, second * size + i, 1)) {
      return false;
    }
  }
  for (Index row = 0; row < a.rows; ++row) {
    if (!same(job.rows, (a.row + row) * (width + 1), (b.row + row) * (width + 1), width))
      return false;
  }
  for (Index q = 0, stride = width + job.spare_columns; q < a.queries; ++q) {
    if (!same(job.queries, (a.query + q) * stride, (b.query + q) * stride, width)) return false;
  }
  const int products = planning::triangle(p + 1);
  for (Index q = 0; job.long_run && q < a.queries; ++q) {
    for (int j = 0; j < p; ++j) {
      const double* row = job.long_run + planning::triangle_row(p + 1, j) + j;
      if (!same(row, (a.query + q) * products, (b.query + q) * products, p - j)) return false;
    }
  }
  return true;
}

std::vector<Bundle> bundle(const SweepJob& job, bool shares, std::size_t at_least) {
  const std::vector<bool> cells = design_cells(job);
  const Index size = job.schemes * cells.size();
  std::vector<Bundle> designs, bundles;
  for (Index s = 0; s < job.series; ++s) {
    if (!job.spans[s].rows && !job.spans[s].queries) {
      if (job.state_in != job.state_out)
        std::copy_n(job.state_in + s * size, size, job.state_out + s * size);
      continue;
    }
    const auto found = !shares ? designs.end()
                               : std::find_if(designs.begin(), designs.end(), [&](const Bundle& d) {
                                   return same_design(job, cells, d[0], s);
                                 });
    (found == designs.end() ? designs.emplace_back() : *found).push_back(s);
  }
  for (const Bundle& design : designs) {
    const std::size_t wanted = (design.size() + kMostTargets - 1) / kMostTargets;
    const std::size_t parts =
        std::min(design.size(), (wanted + at_least - 1) / at_least * at_least);
    for (std::size_t part = 0; part < parts; ++part) {
      bundles.emplace_back(design.begin() + design.size() * part / parts,
                           design.begin() + design.size() * (part + 1) / parts);
    }
  }
  const auto rank = [&](const Bundle& b) {
    const Span& span = job.spans[b[0]];
    return std::tuple(job.forgetting == Forgetting::kWindow ? span.first_row : 0, -span.queries,
                      -span.rows, -Index(b.size()));
  };
  std::stable_sort(bundles.begin(), bundles.end(),
                   [&](const Bundle& a, const Bundle& b) { return rank(a) < rank(b); });
  return bundles;
}

// Whether a bundle can follow another's schedule in the next lane.
bool follows(const SweepJob& job, const Bundle& leader, const Bundle& other) {
  const Span &a = job.spans[leader[0]], &b = job.spans[other[0]];
  return other.size() <= leader.size() && 2 * other.size() > leader.size() && b.rows <= a.rows &&
         b.queries <= a.queries &&
         (job.forgetting != Forgetting::kWindow || a.first_row == b.first_row) &&
         same(job.known, a.query, b.query, b.queries);
}

std::vector<Task> groups_of_schemes(const SweepJob& job, int lanes) {
  // Short windows take slower ways, which all the lanes of a vector would pay for.
  const auto way = [&](double size) {
    if (job.solver != Solver::kLeastSquares || job.features < kAmpleRows) return 0;
    return (size < job.features + job.intercept) + (size < job.features + kAmpleRows);
  };
  // Windows share a vector only if they are of like size, for the shortest sets the period.
  const auto alike = [&](double a, double b) { return b <= 3 * a && way(a) == way(b); };
  std::vector<Task> groups;
  for (Index g = 0; g < job.schemes; ++g) {
    const bool joins = !groups.empty() && groups.back().count < lanes &&
                       (job.forgetting != Forgetting::kWindow ||
                        alike(job.settings[groups.back().first].memory, job.settings[g].memory));
    if (joins) {
      ++groups.back().count;
    } else {
      groups.push_back({g, 1, nullptr});
    }
  }
  if (job.forgetting != Forgetting::kWindow || job.clock) return groups;
  // Stretches of time fill a vector only if its windows number a power of two.
  std::vector<Task> filling;
  for (Task rest : groups) {
    while (rest.count) {
      int count = rest.count;
      while (way(job.settings[rest.first].memory) && count & (count - 1)) --count;
      filling.push_back({rest.first, count, nullptr});
      rest.first += count, rest.count -= count;
    }
  }
  return filling;
}

// Sweeps that carry no state can give idle cores stretches of time.
std::vector<Task> split_over_time(const SweepJob& job, const std::vector<Task>& tasks,
                                  int threads) {
  const int count = int(tasks.size()), windows = job.forgetting == Forgetting::kWindow;
  // A lone window cuts each piece again to fill its lanes, and every cut rereads a window.
  const int usual = (threads + count - 1) / count * (count < 8 && !(windows && count == 1) ? 2 : 1);
  std::vector<Task> first, rest;
  for (Task task : tasks) {
    // Windows too short to have full rank cost ten times as much as the others.
    const bool slow = windows && job.settings[task.first].memory < job.features + kAmpleRows;
    const Index wanted = slow ? std::max(usual, threads) : usual;
    task.pieces = int(std::clamp<Index>(job.spans[task.series[0]].queries / 256, 1, wanted));
    for (; task.piece < task.pieces; ++task.piece) (slow ? first : rest).push_back(task);
  }
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

}  // namespace

Plan plan(const SweepJob& job, int lanes, int threads, bool apart) {
  const bool plain = job.solver != Solver::kSigned &&
                     std::all_of(job.settings, job.settings + job.schemes,
                                 [](const Scheme& scheme) { return std::isinf(scheme.radius); });
  const std::vector<Task> groups = groups_of_schemes(job, lanes);
  const int lockstep = plain && !job.clock && !apart ? lanes : 1;
  // Bundles enough to fill the lanes, and the cores too if time cannot be split.
  const int cores = job.forgetting == Forgetting::kDecay ? threads : 1;
  const std::size_t at_least = std::max<Index>(lockstep * cores / job.schemes, 1);
  const std::vector<Bundle> bundles = bundle(job, plain && job.one_design, at_least);
  Plan plan;
  for (Task task : groups) {
    for (auto next = bundles.begin(); next != bundles.end();) {
      const Bundle& leader = *next;
      Bundle& series = plan.series.emplace_back();
      task.targets = int(leader.size());
      task.bundles = 0;
      do {
        series.insert(series.end(), next->begin(), next->end());
        series.resize(++task.bundles * task.targets, next->back());
      } while (++next != bundles.end() && (task.bundles + 1) * task.count <= lockstep &&
               follows(job, leader, *next));
      task.series = series.data();
      plan.tasks.push_back(task);
    }
  }
  if (job.forgetting != Forgetting::kDecay && !plan.tasks.empty()) {
    plan.tasks = split_over_time(job, plan.tasks, threads);
  }
  return plan;
}

}  // namespace jwerm
