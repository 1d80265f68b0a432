// Least squares under an l1 penalty, bounds and a total, from the factors of plain least squares.
#pragma once

#include <cstdint>

#include "common/job.h"

namespace jwerm::constrained {

struct Job {
  int features, intercept;
  Index weightings, settings, capacity;
  const Span* spans;
  const double* factors;     // (weightings, capacity, cells)
  const double* covariance;  // (capacity, triangle), of the features and then the target.
  const double* queries;     // (capacity, features)
  const Index* known;
  const double* table;  // A row for each setting, with the fields of ConstrainedSettings.
  double* state;        // (series, schemes, 2 + features), as Engine.constrain describes it.
  double* predictions;  // (schemes, capacity), as are the next two.
  bool* has_ties;       // Whether other slopes are as good.
  std::int8_t* status;
  double* coefficients;  // (schemes, capacity, 1 + features), or null.
};

// Answers one series' queries under one weighting. With no scratch, returns the bytes it needs.
Index run(const Job&, Index series, Index weighting, void* scratch);

}  // namespace jwerm::constrained
