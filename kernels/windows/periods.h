// How windows that count rows are cut up, so that no row is ever removed.
//
// Origins are cut into periods no longer than the window, so each window is a tail of the rows
// before its period plus a head of the rows within it. Tail and head are joined once for a chunk of
// origins. All cuts count from row 0 of the history, so no result depends on how the history was
// split into calls. Positions count from that row too.
#pragma once

#include "common/lanes.h"

namespace jwerm::JWERM_ISA {

struct Periods {
  Index sizes[kLanes] = {};  // Ascending.
  Index first_row = 0;       // The position of the job's first row.
  Index length = 0;
  int levels = 0;  // A chunk is 2^levels origins.

  JWERM_HOT Index begin_of(Index origin) const { return origin / length * length; }
};

}  // namespace jwerm::JWERM_ISA
