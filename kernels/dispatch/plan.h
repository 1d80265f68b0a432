// Cuts a sweep into tasks that fill the lanes and the cores.
#pragma once

#include <deque>
#include <vector>

#include "common/job.h"

namespace jwerm {

struct Plan {
  std::vector<Task> tasks;
  std::deque<std::vector<Index>> series;  // What the tasks point to.
};

// Series with no rows and no queries get no task; their state is copied here.
// With `apart`, no two series share a vector.
Plan plan(const SweepJob& job, int lanes, int threads, bool apart = false);

}  // namespace jwerm
