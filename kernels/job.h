// What a kernel is asked to do: plain data, shared by the CPU and CUDA builds.
// jwerm/engines/interface.py defines the meaning of each array.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
// Left to inline everything, nvcc takes minutes over the sweep.
#define JWERM_FN __host__ __device__ __noinline__ inline
#define JWERM_HOT __host__ __device__ __forceinline__
#else
#define JWERM_FN inline
#define JWERM_HOT inline __attribute__((always_inline))
#endif

// Unrolls a loop whose length is known once it is inlined.
#if defined(__CUDACC__) || defined(__clang__)
#define JWERM_UNROLL _Pragma("unroll")
#else
#define JWERM_UNROLL _Pragma("GCC unroll 8")
#endif

namespace jwerm {

using Index = std::int64_t;

enum class Memory : Index { kDecay, kWindow, kProfile };
enum class Solver : Index { kLeastSquares, kPenalised, kSigned };

// Buffers are padded so that few shapes get compiled; these say how much of each is real.
struct Counts {
  Index first_row;  // Position of rows[0] in the whole history.
  Index rows;
  Index queries;
  Index query_is_next_row;  // Query q has the features of rows[known[q]], if that row has weight.
};

struct Scheme {
  double memory;  // Decay a row, or window size.
  double tilt;    // Signed weights are the first summary minus `tilt` times the second.
  double ridge;
  double anchor;
  double radius;
};

struct SweepJob {
  Memory memory;
  Solver solver;
  int features;
  int intercept;
  Index schemes;
  Index capacity;  // Padded number of queries.
  Index ages;      // Padded length of a profile.
  const Counts* counts;
  const double* rows;      // (rows, features + 1)
  const double* weights;   // (rows,)
  const double* queries;   // (capacity, features)
  const Index* known;      // (capacity,)
  const double* long_run;  // (capacity, triangle), or null without penalties
  const Scheme* settings;  // (schemes,)
  const double* profiles;  // (schemes, ages)
  const double* state_in;  // (schemes, summary size)
  double* state_out;
  double* predictions;   // (schemes, capacity)
  bool* shrunk;          // (schemes, capacity)
  double* leverage;      // (schemes, capacity), or null
  double* coefficients;  // (schemes, capacity, 1 + features), or null
};

// One thread's share: adjacent schemes, at most one a lane, and one of `pieces` runs of queries.
struct Task {
  Index first;
  int count;
  int piece;
  int pieces;
};

struct LongRunJob {
  int features;
  const Counts* counts;
  const double* rows;
  const double* weights;
  const Index* known;
  double* state;
  double* covariance;  // (capacity, triangle)
};

struct FenceJob {
  Index experts;
  Index capacity;  // A multiple of every lane count.
  const Counts* counts;
  const double* forecasts;  // (experts, capacity)
  double* fenced;
};

// `counts->rows` earlier rows are waiting for their targets, and `counts->queries` new ones follow.
struct MixJob {
  int experts;
  Index capacity;
  const Counts* counts;
  const double* forecasts;  // (experts, capacity)
  const double* targets;    // (capacity,)
  const Index* known;       // (capacity,), for each new row
  double* issued;           // (capacity, mixers); the waiting rows are filled in
  double *regret, *squares, *recent, *largest, *scale, *shares;  // The state, updated in place.
};

}  // namespace jwerm
