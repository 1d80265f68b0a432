// Sweeps of every forgetting and solver, through the CPU's schedule and through the GPU's threads.
#pragma once

#include <algorithm>

#include "check.h"
#include "dispatch/schedule.h"

namespace jwerm {

inline Reals empty_summaries(const SweepJob& job) {
  const int m = job.features + 1, n = job.features + job.intercept;
  const Index fits = job.forgetting == Forgetting::kDecay ? job.series * job.schemes : 0;
  if (job.solver != Solver::kLeastSquares) {
    return Reals(fits * (1 + m + m * (m + 1) / 2) * (job.solver == Solver::kSigned ? 2 : 1));
  }
  const int size = 3 + 2 * n + n * (n + 1) / 2;
  Reals cells(fits * size);
  for (Index fit = 0; fit < fits; ++fit) std::fill_n(&cells[fit * size + 2 + n], n, HUGE_VAL);
  return cells;
}

inline void run_sweep(const SweepJob& job, const InstructionSet& isa, int threads) {
  if (&isa == &scalar::isa) {
    if (!scalar::sweep_as_gpu(job)) std::abort();
    return;
  }
  Schedule schedule(job, isa, threads);
  for (Index step = 0; step < schedule.steps(); ++step) {
    schedule.run(step, scratch(schedule.bytes()).get());
  }
}

// Dual numbers must give a finite derivative for every query.
inline void check_tangents(SweepJob job, int threads) {
  const std::vector<Scheme> direction(job.schemes, {1, 0.5, 2, 3, 0});
  Reals state(empty_summaries(job).size()), tangents(job.schemes * job.capacity, NAN);
  Flags shrunk(tangents.size());
  job.direction = direction.data(), job.marks = nullptr;
  job.state_out = state.data(), job.predictions = tangents.data(), job.shrunk = bools(shrunk);
  job.leverage = job.coefficients = job.factors = job.marked = nullptr;
  run_sweep(job, baseline_dual::isa, threads);
  const auto is_finite = [](double tangent) { return std::isfinite(tangent); };
  // The last query of each scheme is padding.
  if (std::count_if(tangents.begin(), tangents.end(), is_finite) ==
      job.schemes * (job.capacity - 1))
    return;
  std::fprintf(stderr, "%s\nA tangent is not finite.\n", Case::name.c_str());
  ++failures;
}

// Returns false if the case would take more than about `budget` operations.
inline bool check_sweep(int number, double budget) {
  Case c("sweep", number);
  SweepJob job{};
  job.forgetting = Forgetting(c.choose("memory", {0, 0, 1, 1, 2}));
  const bool decay = job.forgetting == Forgetting::kDecay,
             window = job.forgetting == Forgetting::kWindow;
  job.solver = Solver(c.choose("solver", {0, 0, 1, window ? 1 : 2}));
  const bool in_blocks = decay && c.maybe("blocks", 3), plain = job.solver == Solver::kLeastSquares;
  const int p = job.features =
      c.choose("features", {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 15, 16, 17, 20, 21, 24, 33});
  job.intercept = !p || !c.maybe("through-zero", 4);
  job.series = in_blocks ? 1 : c.choose("series", {1, 1, 1, 2, 3, 4, 5, 7, 8, 9, 33});
  job.schemes = c.choose("schemes", {1, 1, 1, 2, 3, 4, 5, 7, 8, 9, 17});
  const Index longest =
      in_blocks
          ? c.choose("rows", {255, 256, 257, 1024, 1025, 1080, 1081, 2160, 2161, 4097, 8641})
          : c.choose("rows", {0, 1, 2, 7, 8, 9, 15, 16, 17, 31, 32, 33, 65, 129, 257, 513, 2049});
  job.ages = job.forgetting == Forgetting::kProfile ? c.choose("ages", {1, 8, 9, 32}) : 0;
  const double fits = job.series * job.schemes * (longest + 16);
  if (fits * (p + 4) * (p + 4) * (plain ? 1 : 2 + p / 4) * (decay ? 1 : 3 + job.ages / 2) >
      budget) {
    return false;
  }

  const Index delay = c.choose("delay", {1, 1, 1, 0, 3}), every = c.choose("every", {1, 1, 1, 5});
  const Index first_row = decay ? c.choose("first", {0, 5000, 5000}) : 0;
  const bool shared = job.one_design = job.series > 1 && c.maybe("one-design", 3);
  const bool uneven = !shared && c.maybe("uneven");
  std::vector<Span> spans;
  Integers known;
  for (Index s = 0; s < job.series; ++s) {
    const Index rows = s && uneven ? c.below(longest + 1) : longest, at = known.size();
    spans.push_back({at, rows, at, rows, first_row});
    for (Index q = 0; q < rows; ++q)
      known.push_back(std::max<Index>(q / every * every - delay + 1, 0));
  }
  known.push_back(0);  // All that the kernels may count on is one row of padding.
  known.shrink_to_fit();
  const Index length = job.length = job.capacity = known.size();
  job.query_is_next_row = delay == 1 && every == 1;

  Reals rows = c.reals(length * (p + 1)), weights = c.weights(length), gaps, design;
  for (Index i = longest; shared && i < length - 1; ++i) {
    std::copy_n(&rows[i % longest * (p + 1)], p, &rows[i * (p + 1)]);
    weights[i] = weights[i % longest];
  }
  if (p > 1 && c.maybe("collinear", 5)) {
    for (Index i = 0; i < length; ++i) rows[i * (p + 1) + p - 1] = 2 * rows[i * (p + 1)];
  }
  Reals covariance = plain ? Reals{} : long_run(p, spans, rows, weights, known).first;
  if (p && c.maybe("design", 6)) {
    design = Reals(length * p);
    Reals places(2 * length);
    for (Index i = 0; i < length; ++i) {
      std::copy_n(&rows[i * (p + 1)], p, &design[i * p]);
      places[2 * i] = shared && longest ? i % longest : i,
                 places[2 * i + 1] = rows[i * (p + 1) + p];
    }
    rows = std::move(places);
  }
  job.design = or_null(design);
  job.spare_columns = !p || c.maybe("view");
  const int stride = job.width() + job.spare_columns;
  Reals queries(length * stride);
  for (Index i = 0; i < length; ++i)
    std::copy_n(&rows[i * (job.width() + 1)], stride, &queries[i * stride]);
  const bool timed = c.maybe("timed", 3);
  Integers clock = timed && !decay ? c.clock(length) : Integers{};
  for (const Span& span : spans) {  // The rows of one time become known together.
    for (Index q = span.query; !clock.empty() && q < span.query + span.queries; ++q) {
      Index& rows = known[q];
      while (rows && clock[span.row + rows] == clock[span.row + rows - 1]) --rows;
    }
  }
  job.query_is_next_row &= clock.empty();
  if (timed && decay) gaps = Reals(length);
  for (double& gap : gaps) gap = c.below(3);

  const Index size =
      window ? c.choose("size", {1, 2, 8, 15, 16, 17, 31, 32, 40, 64, 65, 100, 257}) : 0;
  const double radius = !plain && p && c.maybe("radius", 5) ? 0.1 : HUGE_VAL;
  std::vector<Scheme> settings(job.schemes);
  for (Index g = 0; g < job.schemes; ++g) {
    const double tilt = job.solver != Solver::kSigned ? 0 : decay ? 1e-4 : 1;
    settings[g] = {window ? size + 3.0 * g : 0.002 * (g + 1), tilt, !plain * (1.0 + g),
                   !plain * 0.5, radius};
  }
  Reals profiles = c.reals(job.schemes * job.ages), state_in = empty_summaries(job);
  for (double& weight : profiles) weight += job.solver == Solver::kSigned ? 0.99 : 1.5;
  const Index most_marks = c.choose("marks", {0, 0, 3}), cells = job.schemes * length,
              n = p + job.intercept;
  Integers marks = some_marks(c, length, most_marks);
  const bool keeps[] = {c.maybe("leverage", 4), c.maybe("coefficients", 5),
                        plain && c.maybe("factors", 6)};
  const int threads = c.choose("threads", {1, 2, 5});

  job.spans = spans.data(), job.rows = rows.data(), job.weights = weights.data();
  job.gaps = or_null(gaps), job.clock = or_null(clock), job.queries = queries.data();
  job.known = known.data(), job.marks = or_null(marks), job.long_run = or_null(covariance);
  job.settings = settings.data(), job.profiles = profiles.data(), job.state_in = state_in.data();
  // A fit to barely enough rows is badly conditioned.
  compare(1e-4, [&](const InstructionSet& isa) {
    Reals state(state_in.size()), predictions(cells, -7),
        marked(most_marks * job.schemes * (1 + p));
    Reals leverage(keeps[0] * cells), coefficients(keeps[1] * cells * (1 + p));
    Reals factors(keeps[2] * cells * (3 + 2 * n + n * (n + 1) / 2));
    Flags shrunk(cells, 1);
    job.state_out = state.data(), job.predictions = predictions.data(), job.shrunk = bools(shrunk);
    job.leverage = or_null(leverage), job.coefficients = or_null(coefficients);
    job.factors = or_null(factors), job.marked = or_null(marked);
    run_sweep(job, isa, threads);
    for (Index g = 1; g <= job.schemes; ++g) shrunk[g * length - 1] = 0;
    // Each summary's total weight stands for it; other cells may be rounding error.
    Reals totals;
    for (std::size_t i = 0; i < state.size(); i += state.size() / job.series / job.schemes)
      totals.push_back(state[i]);
    return std::vector{predictions, as_reals(shrunk), leverage, coefficients, marked, totals};
  });
  if (decay && radius == HUGE_VAL && c.maybe("tangents", 3)) check_tangents(job, threads);
  return true;
}

}  // namespace jwerm
