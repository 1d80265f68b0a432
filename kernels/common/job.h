// What a kernel is asked to do: plain data, shared by the CPU and CUDA builds.
// jwerm/numerics/problems.py defines the meaning of each array.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
// Left to inline everything, nvcc takes minutes over the sweep.
#define JWERM_FN __host__ __device__ __noinline__ inline
#define JWERM_HOT __host__ __device__ __forceinline__
#define JWERM_INLINE
#define JWERM_COLD JWERM_FN
#else
#define JWERM_FN inline
#define JWERM_COLD __attribute__((noinline))
#define JWERM_INLINE __attribute__((always_inline))  // For a lambda.
#define JWERM_HOT inline __attribute__((always_inline))
#endif

// Unrolls a loop whose length is known once it is inlined.
#if defined(__CUDACC__) || defined(__clang__)
#define JWERM_UNROLL _Pragma("unroll")
#else
#define JWERM_UNROLL _Pragma("GCC unroll 16")
#endif

namespace jwerm {

using Index = std::int64_t;

enum class Forgetting : Index { kDecay, kWindow, kProfile };
enum class Solver : Index { kLeastSquares, kPenalised, kSigned };

// Where one series lies in a job's buffers, which are padded so that few shapes get compiled.
struct Span {
  Index row, rows;
  Index query, queries;
  Index first_row;  // Position of its first row in its whole history.
};

struct Scheme {
  double memory;  // Rate of decay, or window size.
  double tilt;    // Signed weights are the first summary minus `tilt` times the second.
  double ridge;
  double anchor;
  double radius;
};

struct SweepJob {
  Forgetting forgetting;
  Solver solver;
  int features;
  int intercept;
  bool query_is_next_row;  // Query q has the features of row known[q], if that row has weight.
  bool one_design;         // Series may have the same features, and differ only in their targets.
  Index series;
  Index schemes;
  Index capacity;  // Padded number of queries.
  Index ages;      // Padded length of a profile.
  const Span* spans;
  const double*
      design;          // (places, features), or null. If given, rows and queries name places in it.
  const double* rows;  // (rows, width() + 1), and at least one row of padding
  const double* weights;   // (rows,)
  const double* gaps;      // (rows,), or null if all are 1
  const Index* clock;      // (rows,), or null if it counts the rows
  const double* queries;   // (capacity, width())
  const Index* known;      // (capacity,)
  const Index* marks;      // (capacity,): each query's place in `marked` or -1; or null
  const double* long_run;  // (capacity, triangle), or null without penalties
  const Scheme* settings;  // (schemes,)
  const double* profiles;  // (schemes, ages)
  const double* state_in;  // (series, schemes, summary size)
  double* state_out;
  double* predictions;    // (schemes, capacity)
  bool* shrunk;           // (schemes, capacity)
  double* leverage;       // (schemes, capacity), or null
  double* coefficients;   // (schemes, capacity, 1 + features), or null
  double* factors;        // (schemes, capacity, factor size), or null
  double* marked;         // (marks, schemes, 1 + features): the coefficients at those queries alone
  Index length = 0;       // Padded number of rows.
  int spare_columns = 0;  // Ignored cells after each query, which may be a view of the rows.
  // (schemes,). If given, the sweep runs on dual numbers, and writes derivatives along this.
  const Scheme* direction = nullptr;
  // (schemes, capacity). If given, such a sweep on a CPU also writes the predictions here.
  double* primals = nullptr;

  JWERM_HOT int width() const { return design ? 1 : features; }
  JWERM_HOT const double* features_in(const double* cells) const {
    return design ? design + Index(*cells) * features : cells;
  }
  JWERM_HOT const double* row(Index at) const { return features_in(rows + at * (width() + 1)); }
  JWERM_HOT double target(Index at) const { return rows[at * (width() + 1) + width()]; }
  JWERM_HOT const double* query(Index at) const {
    return features_in(queries + at * (width() + spare_columns));
  }
};

// Windows with fewer rows than this beyond their features cost several times what the others do.
constexpr int kAmpleRows = 16;

// One thread's share: adjacent schemes by bundles, at most one pair a lane, and one of `pieces`
// runs of queries. A bundle is one series, or several that differ only in their targets. The first
// bundle's schedule holds for all, though the others may end sooner.
struct Task {
  Index first;
  int count;
  const Index* series;  // (bundles, targets)
  int bundles = 1;
  int targets = 1;
  int piece = 0;
  int pieces = 1;
};

// The other kernels take one series at a time.

struct LongRunJob {
  int features;
  Span span;
  const double* rows;
  const double* weights;
  const Index* known;
  double* state;        // Moments, then the number of rows that have weight. Updated in place.
  double* covariance;   // (capacity, triangle)
  double* mean_weight;  // (capacity,)
};

struct InferenceJob {
  int coefficients;
  int intercept;
  Index begin, end;       // The fits.
  const double* factors;  // (fits, factor size)
  const double* noise;    // The same, or null
  const double* rows;     // (fits,)
  double* errors;         // (fits, coefficients)
  double *residual_sd, *r_squared, *rank;
};

struct FenceJob {
  Index experts;
  Index capacity;           // Between experts.
  Index begin, end;         // Whole vectors are read and written from `begin` on.
  const double* forecasts;  // (experts, capacity)
  double* fenced;
};

// The units see a feature up to so many standard deviations from its mean.
constexpr double kReluClip = 5;

struct ReluProductJob {
  Index features, units, rows;
  Index room;                   // At least 2 + features + units.
  const double* inverse_scale;  // (features)
  const double* layer;          // (units, features + 1)
  const double* deviations;     // (rows, features + 1)
  const double* roots;          // (rows), of the weights
  double* products;             // (room, room)
};

struct RidgeJob {
  Index columns;
  const double* products;   // (1 + columns, 1 + columns)
  const double* penalties;  // (columns)
  double* coefficients;     // (columns)
};

// jwerm/backends/live.py has the same fields.
struct ReluPredictionJob {
  Index features, units, schemes, rows, capacity;
  const double* mean;           // (features)
  const double* inverse_scale;  // (features)
  const double* weights;        // (units, features + 1)
  const double* coefficients;   // (schemes, 1 + features + units)
  const double* queries;        // (rows, features)
  double* predictions;          // (schemes, capacity)
};

// The rows of a table that one mixer is to learn from and to forecast.
struct MixSchedule {
  Index learn_from, learn_to;
  Index forecast_from, forecast_to;
};

enum class LossShape : Index { kSquared, kClipped, kLogistic, kPoisson, kGamma };
enum class FitStatus { kOk, kUnconverged, kSeparable };

struct LossForm {
  LossShape shape = LossShape::kSquared;
  double low = 0, high = 0, width = 0;
};

struct ConvexScheme {
  double rate;     // Of decay, a tick of the clock.
  double reach;    // The age from which rows are left out.
  double profile;  // Its place among the profiles, or -1.
  double ridge;
  double anchor;
  double patience;      // A fit waits for one more new row for every so many that it holds.
  double longest_step;  // How far a step may move a score in place of a search.
};

struct ConvexJob {
  LossForm loss;
  int features;
  int intercept;
  bool blanks;  // Coefficients that are not identified come out as NaN.
  Index schemes;
  Index capacity;   // Padded number of queries.
  Index ages;       // Padded length of a profile.
  Index most_rows;  // Of any series.
  const Span* spans;
  const double* rows;
  const double* weights;
  const Index* clock;
  const double* queries;
  const Index* known;
  const Index* oldest;
  const double* long_run;
  const double* mean_weight;  // (capacity,)
  const double* anchors;      // (capacity, 1 + features), or null
  const ConvexScheme* settings;
  const double* profiles;
  double* state;  // (series, schemes, cells), updated in place.
  double* predictions;
  bool* shrunk;
  double* leverage;
  double* coefficients;
  std::int8_t* status;           // (schemes, capacity)
  const Index* marks = nullptr;  // (capacity,): each query's place in `marked` or -1
  double* marked = nullptr;      // (marks, schemes, 1 + features)
};

struct FilterSetting {
  double level, slopes;  // The variances that they gain in a unit of time.
  double persistence;
  double error;  // The variance of the persistent error.
};

constexpr int kFiltersInTask = 32;

struct FilterJob {
  LossForm loss;
  int features;
  bool scales;  // The settings are in units of the features' running spreads.
  Index filters;
  Index capacity;  // Padded number of queries.
  const Span* spans;
  const double* rows;
  const double* weights;
  const double* gaps;
  const double* queries;
  const Index* known;
  const double* ahead;  // (capacity,): how long after its last known row each query comes
  const Index* marks;   // (capacity,): each query's place in `marked` or -1; or null
  const FilterSetting* settings;
  const double* state_in;  // (series, cells): the units, and then each filter's mean and covariance
  double* state_out;
  double* predictions;  // (filters, capacity)
  double* marked;       // (marks, filters, 1 + features)
};

// The arrays of a `SoftmaxSummary`, each with the series first.
struct SoftmaxSummary {
  double *coefficients, *curvature, *pull;
  bool* is_known;
  double *origin, *sums, *rows, *step;
};

struct SoftmaxJob {
  int features;
  int classes;
  Index schemes;
  Index capacity;  // Padded number of queries.
  const Span* spans;
  const double* rows;
  const double* weights;
  const Index* clock;
  const Index* passes;
  const double* queries;
  const Index* known;
  const double* rates;
  SoftmaxSummary before, after;
  double* chances;  // (schemes, capacity, classes)
};

struct MixJob {
  int experts;
  int baseline;
  Index capacity;
  MixSchedule schedule;
  const double* forecasts;  // (experts, capacity)
  const double* targets;    // (capacity,)
  const double* weights;    // (capacity,)
  const bool* closes;       // (capacity,): the row is the last of its time
  const Index* known;       // (capacity,): the row that learning stops at, for this one
  double* issued;           // (capacity, mixers), filled in up to `forecast_from`
  double* state;            // Updated in place.
  LossForm loss = {};
  const Index* marks = nullptr;     // (capacity,): each row's place in `shares`, or -1
  double* shares = nullptr;         // (marks, experts), written where a marked row gets a forecast
  const double* simplex = nullptr;  // The fields of `SimplexSettings`, if that is the mixer
};

}  // namespace jwerm
