// Runs one task of a job with the summariser and the sweep that it calls for.
#pragma once

#include "decay/decay.h"
#ifndef JWERM_DUAL
#include "windows/stretches.h"
#include "windows/windows.h"
#endif

namespace jwerm::JWERM_ISA {

template <class Summariser>
JWERM_FN Index sweep_with(const SweepJob& job, Task task, V* scratch) {
  Arena arena{scratch};
  Sweep<Summariser> sweep(job, task, arena);
  if (scratch) sweep.start();
#ifndef JWERM_DUAL
  if constexpr (Summariser::kJoins) {
    if (job.forgetting == Forgetting::kWindow && job.clock) {
      Stretches<Summariser> stretches(sweep, arena);
      if (scratch) stretches.run();
      return arena.used;
    }
    if (job.forgetting == Forgetting::kWindow) {
      Windows<Summariser> windows(sweep, arena);
      if (scratch) windows.run();
      return arena.used;
    }
  }
  if (job.forgetting != Forgetting::kDecay) {
    V* summary = arena.take(sweep.size);
    if (scratch && job.forgetting == Forgetting::kProfile) sweep_profile(sweep, summary);
    return arena.used;
  }
#endif
  Decay<Summariser> decay(sweep, arena);
  if (scratch) decay.run();
  return arena.used;
}

// Returns the cells of scratch memory that the task needs. Given none, it only measures.
JWERM_FN Index sweep(const SweepJob& job, Task task, V* scratch) {
  switch (job.solver) {
    case Solver::kLeastSquares:
      return sweep_with<LeastSquares>(job, task, scratch);
    case Solver::kPenalised:
      return sweep_with<Penalised>(job, task, scratch);
    default:
      return sweep_with<Signed>(job, task, scratch);
  }
}

}  // namespace jwerm::JWERM_ISA
