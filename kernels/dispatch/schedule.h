// A sweep on the CPU as numbered steps, for any number of threads to take in order.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "dispatch/instruction_set.h"
#include "dispatch/plan.h"

namespace jwerm {

class Schedule {
 public:
  Schedule(const SweepJob& job, const InstructionSet& isa, int threads);

  Index steps() const { return Index(steps_.size()); }
  // Of scratch memory for each thread.
  Index bytes() const { return bytes_; }
  // Waits for the earlier steps that this one needs, which other threads must have begun.
  void run(Index step, void* scratch);

 private:
  struct Step {
    std::function<void(void*)> work;
    Index after;  // So many steps must be done before it.
  };

  void add_sweep(const SweepJob& job, const InstructionSet& isa, int threads, bool apart = false);

  std::deque<SweepJob> jobs_;
  std::deque<Plan> plans_;
  std::unique_ptr<char[]> memory_;
  std::vector<Step> steps_;
  Index bytes_ = 0;
  std::atomic<Index> done_{0};
};

}  // namespace jwerm
