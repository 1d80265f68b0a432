// The long-run covariance of a series, which scales its penalties.
#pragma once

#include "common/job.h"

namespace jwerm::scalar {

// Runs the job on scratch memory, or with none returns the bytes that it needs.
Index long_run(const LongRunJob&, void* scratch);

}  // namespace jwerm::scalar
