// The default's next forecast for one series, by a plain call: dispatch through XLA alone would
// cost more than all the arithmetic. It strings together the kernels that a backtest runs.
#include <algorithm>
#include <cmath>
#if defined(__SSE2__)
#include <xmmintrin.h>
#endif

#include "dispatch/instruction_set.h"
#include "online/long_run.h"

namespace jwerm {

// What carries over from row to row. The banks are the filters, and those on the layer's errors.
struct LiveState {
  double *long_run, *fits, *mixer, *across, *final;
  struct {
    double *filters, *mixer;
  } banks[2];
};

// `_Job` in jwerm/backends/live.py has the same fields.
struct LiveJob {
  const char* isa;
  Index features, schemes, experts, baseline;
  Index long_run_size, mixer_size, final_size;
  Index filters, banks, delay;
  const Scheme* settings;
  const FilterSetting* bank;
  const double *within, *across;   // The settings of each simplex.
  const double *lowest, *highest;  // A feature outside these is for the screen to judge.
  char* scratch;                   // Aligned to 64 bytes.
};

namespace {

constexpr Index kIssued = 5;  // The inner mixers' forecasts, then the mix's.
constexpr Index kStride = 8;  // The widest vector.

// XLA runs its handlers with subnormal numbers flushed to zero. A fit whose rows have faded that
// far must come out the same here.
class FlushSubnormals {
 public:
  FlushSubnormals() : before_(mode()) { set_mode(before_ | kFlush); }
  ~FlushSubnormals() { set_mode(before_); }

 private:
#if defined(__SSE2__)
  static constexpr unsigned long kFlush = 0x8040;
  static unsigned long mode() { return _mm_getcsr(); }
  static void set_mode(unsigned long bits) { _mm_setcsr(bits); }
#elif defined(__aarch64__)
  static constexpr unsigned long kFlush = 1 << 24;
  static unsigned long mode() {
    unsigned long bits;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static void set_mode(unsigned long bits) { asm volatile("msr fpcr, %0" : : "r"(bits)); }
#else
  static constexpr unsigned long kFlush = 0;
  static unsigned long mode() { return 0; }
  static void set_mode(unsigned long) {}
#endif
  unsigned long before_;
};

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

// A job that learns from the first row of a table, and forecasts the second.
MixJob two_rows(int experts, int baseline, const double* table, const double* targets,
                double* issued, double* state) {
  static constexpr Index kKnown[] = {1, 1};
  static constexpr double kWeights[] = {1, 1};
  static constexpr bool kCloses[] = {true, true};
  return {experts,  baseline, kStride, {0, 1, 1, 2}, table, targets,
          kWeights, kCloses,  kKnown,  issued,       state};
}

// Learns from one row and forecasts the next by a simplex. The experts lie side by side in each.
double mixed(const InstructionSet& isa, int experts, const double* settings, const double* before,
             double* after, const double* known, double target, const double* next, double* table,
             void* work) {
  const double targets[] = {target, 0};
  double issued[2];
  MixJob job = two_rows(experts, 0, table, targets, issued, after);
  job.simplex = settings;
  for (int k = 0; k < experts; ++k) table[k * kStride] = known[k], table[k * kStride + 1] = next[k];
  std::copy_n(before, experts * (experts + 2) + 2, after);
  isa.simplex(job, work);
  return issued[1];
}

// What a row holds after the grid's part, as `Live` in jwerm/backends/live.py lays it out. The
// caller gives the layer's forecast and the extremes of the known targets.
template <class Cell>
struct FamilyCells {
  Cell *layer, *least, *largest, *members, *families, *blend, *issued;

  FamilyCells(const LiveJob& live, Cell* row)
      : layer(row + live.features + 1 + live.experts + kIssued),
        least(layer + 1),
        largest(layer + 2),
        members(layer + 3),
        families(members + live.banks * live.filters),
        blend(families + 2 * live.banks),
        issued(blend + 2) {}
};

// The families beside the grid, as jwerm/online/aggregators/across.py mixes them.
class Families {
 public:
  Families(const LiveJob& live, const InstructionSet& isa, Pieces& pieces)
      : live_(live),
        isa_(isa),
        row_(pieces.take<double>(live.features + 2)),
        query_(pieces.take<double>(live.features + 1)),
        table_(pieces.take<double>((live.filters + 5) * kStride)) {}

  Index bytes() const {
    MixJob mix{};
    mix.experts = int(live_.filters + 5);
    return std::max(isa_.filter(job(1), 0, 0, nullptr),
                    std::max(isa_.simplex(mix, nullptr), isa_.mix(mix, nullptr)));
  }

  void forecast(const LiveState& before, const LiveState& after, const double* known, double* next,
                void* work) {
    const int p = int(live_.features), count = int(live_.filters);
    const FamilyCells then(live_, known);
    const FamilyCells now(live_, next);
    const double start = next[p + 1 + live_.baseline];
    const double low = std::min(*now.least, start), high = std::max(*now.largest, start);
    const auto held = [&](double value) {
      return std::min(std::max(value, low - (high - low) / 2), high + (high - low) / 2);
    };
    double* family = now.families;
    *family++ = now.layer[-1];
    for (int bank = 0; bank < live_.banks; ++bank) {
      // The second bank has the layer's forecast as its first feature, and learns its error.
      row_[0] = *then.layer, query_[0] = *now.layer;
      std::copy_n(known, p + 1, row_ + bank);
      std::copy_n(next, p, query_ + bank);
      if (bank) row_[p + 1] -= *then.layer, *family++ = held(*now.layer);
      weight_ = std::none_of(row_, row_ + bank + p + 1, [](double v) { return v != v; });
      if (!weight_) std::fill_n(row_, bank + p + 1, 0);
      double* const members = now.members + bank * count;
      FilterJob filters = job(bank);
      filters.state_in = before.banks[bank].filters, filters.state_out = after.banks[bank].filters;
      filters.predictions = members;
      for (Index g = 0; g < count; g += kFiltersInTask) isa_.filter(filters, 0, g, work);
      for (int g = 0; g < count; ++g) members[g] = held(members[g] + (bank ? *now.layer : 0));
      if (bank && fabs(members[0] - family[-1]) > (high - low) / 2) {
        std::fill_n(members, count, family[-1] = NAN);
      }
      *family++ =
          mixed(isa_, count, live_.within, before.banks[bank].mixer, after.banks[bank].mixer,
                then.members + bank * count, known[p], members, table_, work);
    }
    now.blend[0] = mixed(isa_, int(family - now.families), live_.across, before.across,
                         after.across, then.families, known[p], now.families, table_, work);
    now.blend[1] = now.families[0];

    double issued[2 * kIssued];
    const double targets[] = {known[p], 0};
    for (int k = 0; k < 2; ++k)
      table_[k * kStride] = then.blend[k], table_[k * kStride + 1] = now.blend[k];
    std::copy_n(then.issued, kIssued, issued);
    std::copy_n(before.final, live_.final_size, after.final);
    isa_.mix(two_rows(2, 0, table_, targets, issued, after.final), work);
    std::copy_n(issued + kIssued, kIssued, now.issued);
  }

 private:
  FilterJob job(int bank) const {
    static constexpr Span kSpan{0, 1, 0, 1, 0};
    static constexpr Index kKnown = 1;
    static constexpr double kGap = 1;
    return {{},      int(live_.features + bank),
            true,    live_.filters,
            1,       &kSpan,
            row_,    &weight_,
            &kGap,   query_,
            &kKnown, &ahead_,
            nullptr, live_.bank,
            nullptr, nullptr,
            nullptr, nullptr};
  }

  const LiveJob& live_;
  const InstructionSet& isa_;
  double *row_, *query_, *table_;
  double weight_ = 0, ahead_ = double(live_.delay);
};

}  // namespace
}  // namespace jwerm

// Learns from `known` and forecasts `next`, taking the state from `before` to `after`. Each is a
// row of features, target, schemes' forecasts, naive forecasts, mixers' forecasts and
// `FamilyCells`. All the forecasts but the naive ones and the layer's are filled in for `next`.
// Returns 0, or 1 if one of its features is unusual. With no scratch memory, it returns the bytes
// that it needs.
extern "C" __attribute__((visibility("default"))) jwerm::Index jwerm_live(
    const jwerm::LiveJob* live, const jwerm::LiveState* before, const jwerm::LiveState* after,
    const double* known, double* next) {
  using namespace jwerm;
  const InstructionSet& isa = *find_instruction_set(live->isa);
  const int p = int(live->features), m = p + 1, experts = int(live->experts);
  const Index one = 1, series = 0;
  const Span span{0, 1, 0, 1, 0};
  Pieces pieces{live->scratch};
  double* row = pieces.take<double>(m);
  double* covariance = pieces.take<double>(m * (m + 1) / 2);
  double* predictions = pieces.take<double>(experts);
  double* table = pieces.take<double>(experts * kStride);
  bool* shrunk = pieces.take<bool>(experts);
  double weight, mean_weight, targets[2], issued[2 * kIssued];

  const LongRunJob long_run{p, span, row, &weight, &one, after->long_run, covariance, &mean_weight};
  SweepJob sweep{};
  sweep.forgetting = Forgetting::kDecay;
  sweep.solver = Solver::kPenalised;
  sweep.features = p;
  sweep.intercept = sweep.series = sweep.capacity = 1;
  sweep.schemes = live->schemes;
  sweep.spans = &span;
  sweep.rows = row;
  sweep.weights = &weight;
  sweep.queries = next;
  sweep.known = &one;
  sweep.long_run = covariance;
  sweep.settings = live->settings;
  sweep.state_in = before->fits;
  sweep.state_out = after->fits;
  sweep.predictions = predictions;
  sweep.shrunk = shrunk;
  const FenceJob fence{live->schemes, kStride, 0, 1, table, table};
  const MixJob mix = two_rows(experts, int(live->baseline), table, targets, issued, after->mixer);
  Families families(*live, isa, pieces);
  void* work = pieces.take<char>(0);
  if (!work) {
    return pieces.used +
           std::max({scalar::long_run(long_run, nullptr),
                     isa.sweep(sweep, {0, 1, &series}, nullptr), isa.fence(fence, nullptr),
                     isa.mix(mix, nullptr), families.bytes()});
  }

  for (int j = 0; j < p; ++j) {
    if (!(next[j] >= live->lowest[j] && next[j] <= live->highest[j])) return 1;
  }
  const FlushSubnormals flush;
  weight = std::none_of(known, known + m, [](double v) { return v != v; });
  for (int j = 0; j < m; ++j) row[j] = weight ? known[j] : 0;

  std::copy_n(before->long_run, live->long_run_size, after->long_run);
  scalar::long_run(long_run, work);
  // The penalties grow with the features that have moved; see `penalty_scale`.
  double moved = 0;
  for (int j = 0, at = 0; j < p; at += m - j++) moved += covariance[at] > 0;
  for (int i = 0; i < m * (m + 1) / 2; ++i) covariance[i] *= std::max(moved / 8, 1.0);
  for (Index g = 0; g < live->schemes; g += isa.lanes) {
    isa.sweep(sweep, {g, int(std::min<Index>(isa.lanes, live->schemes - g)), &series}, work);
  }
  for (Index g = 0; g < live->schemes; ++g) table[g * kStride] = predictions[g];
  isa.fence(fence, work);
  for (Index k = live->schemes; k < experts; ++k) table[k * kStride] = next[m + k];

  for (int k = 0; k < experts; ++k) {
    next[m + k] = table[k * kStride + 1] = table[k * kStride];
    table[k * kStride] = known[m + k];
  }
  targets[0] = known[p];
  std::copy_n(known + m + experts, kIssued, issued);
  std::copy_n(before->mixer, live->mixer_size, after->mixer);
  isa.mix(mix, work);
  std::copy_n(issued + kIssued, kIssued, next + m + experts);
  families.forecast(*before, *after, known, next, work);
  return 0;
}

// The layer's forecast of a row. With no scratch memory, it returns the bytes that it needs.
extern "C" __attribute__((visibility("default"))) jwerm::Index jwerm_live_relu(
    const char* level, const jwerm::ReluPredictionJob* job, void* scratch) {
  const jwerm::FlushSubnormals flush;
  return jwerm::find_instruction_set(level)->relu_predictions(*job, scratch);
}
