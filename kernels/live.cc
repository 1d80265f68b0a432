// The default's next forecast for one series, by a plain call: dispatch through XLA alone would
// cost more than all the arithmetic. It strings together the kernels that a backtest runs.
#include <algorithm>
#include <cmath>

#include "level.h"
#include "screen.h"

namespace jwerm {

// What carries over from row to row.
struct LiveState {
  double *screen, *long_run, *fits, *mixer, *last_value;
};

// `_Job` in jwerm/engines/live.py has the same fields.
struct LiveJob {
  const char* level;
  Index features, schemes, baseline;
  Index screen_size, long_run_size, mixer_size;
  const Scheme* settings;
  double largest;  // A value beyond this is for the door to refuse.
  char* scratch;   // Aligned to 64 bytes.
};

namespace {

constexpr Index kIssued = 5;  // The inner mixers' forecasts, then the mix's.
constexpr Index kStride = 8;  // The widest vector.

// Hands out pieces of the scratch memory. With none it only measures.
struct Pieces {
  char* memory;
  Index used = 0;

  template <class T>
  T* take(Index count) {
    const Index at = used;
    used += (count * sizeof(T) / 64 + 1) * 64;
    return memory ? reinterpret_cast<T*>(memory + at) : nullptr;
  }
};

}  // namespace
}  // namespace jwerm

// Learns from `known` and forecasts `next`, taking the state from `before` to `after`. Each is a
// row of features, target, experts' forecasts and mixers' forecasts; those of `next` are filled in.
// Returns 0, or 1 if the row calls for anything unusual. With no scratch memory, it returns the
// bytes that it needs.
extern "C" __attribute__((visibility("default"))) jwerm::Index jwerm_live(
    const jwerm::LiveJob* live, const jwerm::LiveState* before, const jwerm::LiveState* after,
    const double* known, double* next) {
  using namespace jwerm;
  const Level& level = *find_level(live->level);
  const int p = int(live->features), m = p + 1, experts = int(live->schemes) + 1;
  const Index one = 1, series = 0, in_order[] = {1, 1};
  const Span span{0, 1, 0, 1, 0};
  Pieces pieces{live->scratch};
  double *row = pieces.take<double>(m), *query = pieces.take<double>(p);
  double* covariance = pieces.take<double>(m * (m + 1) / 2);
  double* predictions = pieces.take<double>(experts);
  double* table = pieces.take<double>(experts * kStride);
  bool *retracted = pieces.take<bool>(m), *shrunk = pieces.take<bool>(experts);
  double weight, mean_weight, targets[2], issued[2 * kIssued];
  const double weights[] = {1, 1};
  const bool closes[] = {true, true};
  Ruling ruling;
  Doubts doubts;

  const ScreenJob screening{m,       span,      known, &one,   next, &one, after->screen,
                            &ruling, retracted, query, &doubts};
  const LongRunJob long_run{p, span, row, &weight, &one, after->long_run, covariance, &mean_weight};
  SweepJob sweep{};
  sweep.memory = Memory::kDecay;
  sweep.solver = Solver::kPenalised;
  sweep.features = p;
  sweep.intercept = sweep.series = sweep.capacity = 1;
  sweep.schemes = live->schemes;
  sweep.spans = &span;
  sweep.rows = row;
  sweep.weights = &weight;
  sweep.queries = query;
  sweep.known = &one;
  sweep.long_run = covariance;
  sweep.settings = live->settings;
  sweep.state_in = before->fits;
  sweep.state_out = after->fits;
  sweep.predictions = predictions;
  sweep.shrunk = shrunk;
  const FenceJob fence{live->schemes, kStride, 0, 1, table, table};
  const MixJob mix{experts,     int(live->baseline),
                   kStride,     {0, 1, 1, 2},
                   table,       targets,
                   weights,     closes,
                   in_order,    issued,
                   after->mixer};
  void* work = pieces.take<char>(0);
  if (!work) {
    return pieces.used + std::max({screen(screening, nullptr), scalar::long_run(long_run, nullptr),
                                   level.sweep(sweep, {0, 1, &series}, nullptr),
                                   level.fence(fence, nullptr), level.mix(mix, nullptr)});
  }

  if (!std::all_of(next, next + p, [&](double v) { return std::fabs(v) <= live->largest; }))
    return 1;
  std::copy_n(before->screen, live->screen_size, after->screen);
  screen(screening, work);
  if (ruling.aside || ruling.glitch || ruling.change || doubts.clipped ||
      std::count(retracted, retracted + m, true))
    return 1;
  weight = std::none_of(known, known + m, [](double v) { return v != v; });
  for (int j = 0; j < m; ++j) row[j] = weight ? known[j] : 0;
  *after->last_value = ruling.believed ? known[p] : *before->last_value;

  std::copy_n(before->long_run, live->long_run_size, after->long_run);
  scalar::long_run(long_run, work);
  for (Index g = 0; g < live->schemes; g += level.lanes) {
    level.sweep(sweep, {g, int(std::min<Index>(level.lanes, live->schemes - g)), &series}, work);
  }
  for (Index g = 0; g < live->schemes; ++g) table[g * kStride] = predictions[g];
  level.fence(fence, work);
  table[live->schemes * kStride] = *after->last_value;

  for (int k = 0; k < experts; ++k) {
    next[m + k] = table[k * kStride + 1] = table[k * kStride];
    table[k * kStride] = known[m + k];
  }
  targets[0] = known[p];
  std::copy_n(known + m + experts, kIssued, issued);
  std::copy_n(before->mixer, live->mixer_size, after->mixer);
  level.mix(mix, work);
  std::copy_n(issued + kIssued, kIssued, next + m + experts);
  return 0;
}
