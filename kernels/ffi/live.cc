// The default's next forecast for one series, by a plain call: dispatch through XLA alone would
// cost more than all the arithmetic. It strings together the kernels that a backtest runs.
#include <algorithm>
#if defined(__SSE2__)
#include <xmmintrin.h>
#endif

#include "dispatch/instruction_set.h"
#include "online/long_run.h"

namespace jwerm {

// What carries over from row to row.
struct LiveState {
  double *long_run, *fits, *mixer;
};

// `_Job` in jwerm/backends/live.py has the same fields.
struct LiveJob {
  const char* isa;
  Index features, schemes, experts, baseline;
  Index long_run_size, mixer_size;
  const Scheme* settings;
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

}  // namespace
}  // namespace jwerm

// Learns from `known` and forecasts `next`, taking the state from `before` to `after`. Each is a
// row of features, target, schemes' forecasts, naive forecasts and mixers' forecasts. Those of the
// schemes and the mixers are filled in for `next`. Returns 0, or 1 if one of its features is
// unusual. With no scratch memory, it returns the bytes that it needs.
extern "C" __attribute__((visibility("default"))) jwerm::Index jwerm_live(
    const jwerm::LiveJob* live, const jwerm::LiveState* before, const jwerm::LiveState* after,
    const double* known, double* next) {
  using namespace jwerm;
  const InstructionSet& isa = *find_instruction_set(live->isa);
  const int p = int(live->features), m = p + 1, experts = int(live->experts);
  const Index one = 1, series = 0, in_order[] = {1, 1};
  const Span span{0, 1, 0, 1, 0};
  Pieces pieces{live->scratch};
  double* row = pieces.take<double>(m);
  double* covariance = pieces.take<double>(m * (m + 1) / 2);
  double* predictions = pieces.take<double>(experts);
  double* table = pieces.take<double>(experts * kStride);
  bool* shrunk = pieces.take<bool>(experts);
  double weight, mean_weight, targets[2], issued[2 * kIssued];
  const double weights[] = {1, 1};
  const bool closes[] = {true, true};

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
  const MixJob mix{experts,     int(live->baseline),
                   kStride,     {0, 1, 1, 2},
                   table,       targets,
                   weights,     closes,
                   in_order,    issued,
                   after->mixer};
  void* work = pieces.take<char>(0);
  if (!work) {
    return pieces.used + std::max({scalar::long_run(long_run, nullptr),
                                   isa.sweep(sweep, {0, 1, &series}, nullptr),
                                   isa.fence(fence, nullptr), isa.mix(mix, nullptr)});
  }

  for (int j = 0; j < p; ++j) {
    if (!(next[j] >= live->lowest[j] && next[j] <= live->highest[j])) return 1;
  }
  const FlushSubnormals flush;
  weight = std::none_of(known, known + m, [](double v) { return v != v; });
  for (int j = 0; j < m; ++j) row[j] = weight ? known[j] : 0;

  std::copy_n(before->long_run, live->long_run_size, after->long_run);
  scalar::long_run(long_run, work);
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
  return 0;
}
