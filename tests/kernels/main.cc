// Runs every CPU kernel at sizes around its vector, tile and block boundaries, and compares the
// instruction sets. .ci/sanitize builds it.
// Arguments: cases of each kind, and the budget of one sweep.
#include <sanitizer/common_interface_defs.h>

#include "sweeps.h"

namespace jwerm {

const std::vector<const InstructionSet*>& instruction_sets() {
  static const std::vector<const InstructionSet*> linked = {&scalar::isa, JWERM_CHECKED};
  return linked;
}

namespace {

void check_infer(int number) {
  Case c("infer", number);
  const int n = c.choose("coefficients", {1, 2, 7, 8, 9}), size = 3 + 2 * n + n * (n + 1) / 2;
  const Index fits = c.choose("fits", {1, 7, 8, 9, 17});
  const bool intercept = c.maybe("intercept");
  Reals factors = c.reals(fits * size), noise = c.reals(c.maybe("noise") * fits * size);
  for (double& cell : factors) cell += 1.5;
  for (double& cell : noise) cell += 1.5;
  const Reals rows(fits, 1e6);
  compare(1e-9, [&](const InstructionSet& isa) {
    Reals errors(fits * n), residual_sd(fits), r_squared(fits), rank(fits);
    const InferenceJob job{n,
                           intercept,
                           0,
                           fits,
                           factors.data(),
                           or_null(noise),
                           rows.data(),
                           errors.data(),
                           residual_sd.data(),
                           r_squared.data(),
                           rank.data()};
    with_scratch([&](void* memory) { return isa.infer(job, memory); });
    return std::vector{errors, residual_sd, r_squared, rank};
  });
}

void check_relu(int number) {
  Case c("relu", number);
  const Index p = c.choose("features", {0, 1, 5, 6, 7, 8, 17});
  const Index units = c.choose("units", {0, 1, 7, 8, 9, 24, 33});
  const Index n = c.choose("rows", {0, 1, 2, 7, 8, 9, 63, 64, 65, 130});
  const Index schemes = c.choose("schemes", {1, 3}),
              room = 2 + p + units + c.choose("spare", {0, 3});
  const Reals weights = c.reals(units * (p + 1)), deviations = c.reals(n * (p + 1));
  const Reals roots = c.reals(n), mean = c.reals(p), inverse_scale = c.reals(p);
  const Reals coefficients = c.reals(schemes * (1 + p + units)), queries = c.reals(n * p);
  Reals penalties = c.reals(room - 1);
  for (double& own : penalties) own = own > 0.7 ? HUGE_VAL : 10;
  compare(1e-11, [&](const InstructionSet& isa) {
    Reals products(room * room), solution(room - 1), predictions(schemes * n);
    const ReluProductJob sums{p,
                              units,
                              n,
                              room,
                              inverse_scale.data(),
                              weights.data(),
                              deviations.data(),
                              roots.data(),
                              products.data()};
    const RidgeJob regression{room - 1, products.data(), penalties.data(), solution.data()};
    const ReluPredictionJob fits{p,
                                 units,
                                 schemes,
                                 n,
                                 n,
                                 mean.data(),
                                 inverse_scale.data(),
                                 weights.data(),
                                 coefficients.data(),
                                 queries.data(),
                                 predictions.data()};
    with_scratch([&](void* memory) { return isa.relu_products(sums, memory); });
    with_scratch([&](void* memory) { return isa.ridge(regression, memory); });
    with_scratch([&](void* memory) { return isa.relu_predictions(fits, memory); });
    return std::vector{products, solution, predictions};
  });
}

void check_fence(int number) {
  Case c("fence", number);
  const Index experts = c.choose("experts", {1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 90});
  const Index n = c.choose("rows", {1, 2, 3, 4, 5, 7, 8, 9, 17}), capacity = (n + 7) / 8 * 8;
  Reals forecasts = c.reals(experts * capacity);
  for (double& cell : forecasts) cell *= c.below(8) ? 1 : c.below(2) ? 100 : NAN;
  compare(1e-12, [&](const InstructionSet& isa) {
    Reals fenced(forecasts.size());
    const FenceJob job{experts, capacity, 0, n, forecasts.data(), fenced.data()};
    with_scratch([&](void* memory) { return isa.fence(job, memory); });
    for (Index i = 0; i < experts * capacity; ++i) fenced[i] = i % capacity < n ? fenced[i] : 0;
    return std::vector<Reals>{fenced};
  });
}

LossForm some_loss(Case& c, Index least) {
  return {LossShape(std::max(c.choose("loss", {0, 1, 2, 3}), least)), -0.5, 0.5, 1};
}

// A target that suits the loss.
double target_for(const LossForm& loss, double value) {
  return loss.shape < LossShape::kLogistic ? value : value > 0;
}

void check_mix(int number) {
  Case c("mix", number);
  const int experts = c.choose("experts", {1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 91});
  const Index n = c.choose("rows", {1, 8, 9, 10, 33}), most_marks = c.choose("marks", {0, 3});
  const LossForm loss = some_loss(c, 0);
  Reals forecasts = c.reals(experts * n), targets = c.reals(n), weights = c.weights(n);
  for (double& cell : forecasts) cell = c.below(30) ? 0.5 + 0.4 * cell : NAN;
  for (double& target : targets) target = c.below(10) ? target_for(loss, target) : NAN;
  Integers known(n), marks = some_marks(c, n, most_marks);
  Flags closes(n, 1);
  for (Index i = 1; i < n; ++i) known[i] = (closes[i - 1] = c.below(4) > 0) ? i : known[i - 1];
  compare(1e-8, [&](const InstructionSet& isa) {
    Reals issued(5 * n), state(9 * (experts + 4) + 7 + experts), shares(most_marks * experts);
    const MixJob job{experts,        experts - 1,      n,
                     {0, n, 0, n},   forecasts.data(), targets.data(),
                     weights.data(), bools(closes),    known.data(),
                     issued.data(),  state.data(),     loss,
                     or_null(marks), or_null(shares)};
    with_scratch([&](void* memory) { return isa.mix(job, memory); });
    return std::vector{issued, shares, state};
  });
  Reals settings(1 + 2 * experts, 1.0 / experts);
  settings[0] = 0.99;
  compare(1e-6, [&](const InstructionSet& isa) {
    Reals issued(n), state(experts * (experts + 2) + 2), shares(most_marks * experts);
    const MixJob job{experts,        experts - 1,      n,
                     {0, n, 0, n},   forecasts.data(), targets.data(),
                     weights.data(), bools(closes),    known.data(),
                     issued.data(),  state.data(),     loss,
                     or_null(marks), or_null(shares),  settings.data()};
    with_scratch([&](void* memory) { return isa.simplex(job, memory); });
    return std::vector{issued, shares};
  });
}

void check_filter(int number) {
  Case c("filter", number);
  const int p = c.choose("features", {0, 1, 3, 4, 9, 10, 11, 17}), m = p + 2;
  const Index filters = c.choose("filters", {1, 3, 4, 7, 8, 9, 32, 33}),
              n = c.choose("rows", {1, 2, 9, 40}), most_marks = c.choose("marks", {0, 3});
  const LossForm loss = some_loss(c, 0);
  const bool scales = c.maybe("scales");
  const Span span{0, n, 0, n, 0};
  Reals rows = c.reals(n * (p + 1)), weights = c.weights(n), queries = c.reals(n * p), gaps(n);
  Integers known(n), marks = some_marks(c, n, most_marks);
  for (Index i = 0; i < n; ++i) {
    rows[i * (p + 1) + p] = target_for(loss, rows[i * (p + 1) + p]);
    gaps[i] = c.below(3), known[i] = i;
  }
  std::vector<FilterSetting> settings;
  for (Index g = 0; g < filters; ++g) settings.push_back({1e-2 / (g + 1), 1e-3, 0.8, g % 2 * 1.0});
  compare(1e-6, [&](const InstructionSet& isa) {
    const Reals before(3 + 4 * p + filters * (m + m * (m + 1) / 2));
    Reals after(before.size()), predictions(filters * n), marked(most_marks * filters * (1 + p));
    const FilterJob job{loss,
                        p,
                        scales,
                        filters,
                        n,
                        &span,
                        rows.data(),
                        weights.data(),
                        gaps.data(),
                        queries.data(),
                        known.data(),
                        gaps.data(),
                        or_null(marks),
                        settings.data(),
                        before.data(),
                        after.data(),
                        predictions.data(),
                        or_null(marked)};
    for (Index first = 0; first < filters; first += kFiltersInTask) {
      with_scratch([&](void* memory) { return isa.filter(job, 0, first, memory); });
    }
    return std::vector{predictions, marked, after};
  });
}

void check_classify(int number) {
  Case c("classify", number);
  const int p = c.choose("features", {0, 1, 2, 3, 6, 9}), m = p + 1;
  const int classes = c.choose("classes", {1, 2, 5});
  const Index schemes = c.choose("schemes", {1, 3, 9}), n = c.choose("rows", {1, 9, 40});
  const Span span{0, n, 0, n, 0};
  Reals rows = c.reals(n * m), weights = c.weights(n), queries = c.reals(n * p), rates(schemes);
  Integers clock = c.clock(n), known(n), passes(n);
  for (Index i = 0; i < n; ++i) {
    rows[i * m + p] = c.below(classes), known[i] = i + 1;
    passes[i] = i + 1 < n && c.below(20) ? 0 : 1 + c.below(2);
  }
  for (Index g = 0; g < schemes; ++g) rates[g] = 0.01 * g;
  compare(1e-9, [&](const InstructionSet& isa) {
    const Index fits = schemes * classes * m;
    std::vector<Reals> before;
    for (Index size : Integers{fits, fits * m, fits, p, 2 * m, 1, 1}) before.emplace_back(size);
    std::vector<Reals> after = before;
    Flags was_known(classes), is_known(classes);
    const auto summary = [](std::vector<Reals>& own, Flags& flags) {
      return SoftmaxSummary{own[0].data(), own[1].data(), own[2].data(), bools(flags),
                            own[3].data(), own[4].data(), own[5].data(), own[6].data()};
    };
    Reals chances(schemes * n * classes);
    const SoftmaxJob job{p,
                         classes,
                         schemes,
                         n,
                         &span,
                         rows.data(),
                         weights.data(),
                         clock.data(),
                         passes.data(),
                         queries.data(),
                         known.data(),
                         rates.data(),
                         summary(before, was_known),
                         summary(after, is_known),
                         chances.data()};
    with_scratch([&](void* memory) { return isa.classify(job, 0, memory); });
    after.push_back(chances);
    return after;
  });
}

void check_minimise(int number) {
  Case c("minimise", number);
  const int p = c.choose("features", {0, 1, 2, 3, 4, 5, 7, 8, 9}), m = p + 1;
  const Index n = c.choose("rows", {1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 65}), asked = 3;
  const LossForm loss = some_loss(c, 1);
  const std::vector<Span> spans = {{0, n, 0, asked, 0}};
  Reals rows = c.reals((n + 1) * m), weights = c.weights(n + 1), queries = c.reals(asked * p);
  for (Index i = 0; i < n; ++i) rows[i * m + p] = target_for(loss, rows[i * m + p]);
  Integers known = {0, n - 1, n}, oldest(asked),
           clock = c.maybe("timed") ? c.clock(n + 1) : Integers{};
  const std::pair<Reals, Reals> all = long_run(p, spans, rows, weights, known);
  Reals anchors = c.reals(c.maybe("anchored") * asked * m),
        profile(c.choose("ages", {0, 0, 8, 9}), 1);
  const bool steps = profile.empty() && loss.shape != LossShape::kClipped && c.maybe("steps");
  const ConvexScheme scheme{(profile.empty() && !steps) * 0.01,
                            profile.empty() ? HUGE_VAL : profile.size(),
                            profile.empty() ? -1.0 : 0,
                            double(c.choose("ridge", {0, 2})),
                            anchors.empty() ? 0 : 1.0,
                            HUGE_VAL,
                            steps * 0.5};
  const Index count = c.choose("schemes", {1, 3, 5}), cells = count * asked;
  std::vector<ConvexScheme> schemes(count, scheme);
  for (Index k = 0; k < count; ++k) schemes[k].ridge *= k + 1;
  const bool intercept = !p || c.maybe("intercept");
  compare(1e-4, [&](const InstructionSet& isa) {
    Reals state(count * (4 + m * (5 + m))), predictions(cells), leverage(cells),
        coefficients(cells * m);
    Flags shrunk(cells);
    std::vector<std::int8_t> status(cells);
    const ConvexJob job{loss,
                        p,
                        intercept,
                        true,
                        count,
                        asked,
                        Index(profile.size()),
                        n,
                        spans.data(),
                        rows.data(),
                        weights.data(),
                        or_null(clock),
                        queries.data(),
                        known.data(),
                        oldest.data(),
                        all.first.data(),
                        all.second.data(),
                        or_null(anchors),
                        schemes.data(),
                        profile.data(),
                        state.data(),
                        predictions.data(),
                        bools(shrunk),
                        leverage.data(),
                        coefficients.data(),
                        status.data()};
    for (Index k = 0; k < count; ++k) {
      with_scratch([&](void* memory) { return isa.minimise(job, 0, k, memory); });
    }
    // Without a penalty, few rows need not have just one minimum.
    return scheme.ridge ? std::vector{predictions, as_reals(shrunk)} : std::vector<Reals>{};
  });
}

}  // namespace
}  // namespace jwerm

int main(int count, char** arguments) {
  using namespace jwerm;
  if (count != 3) return 2;
  const int cases = std::atoi(arguments[1]);
  __sanitizer_set_death_callback([] { std::fprintf(stderr, "In %s\n", Case::name.c_str()); });
  for (int number = 0, done = 0; done < cases; ++number)
    done += check_sweep(number, std::atof(arguments[2]));
  for (int number = 0; number < cases; ++number) {
    check_fence(number), check_mix(number), check_filter(number), check_minimise(number);
    check_classify(number), check_infer(number), check_relu(number);
  }
  std::printf("sanitizers: %d cases of each kernel on %zu instruction sets, %d failed\n", cases,
              instruction_sets().size(), failures);
  return failures > 0;
}
