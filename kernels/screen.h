// The screen for absurd cells. jwerm/engines/xla/screen.py is the reference and explains the rule.
#pragma once

#include "job.h"

namespace jwerm {

// Returns the bytes of scratch memory that it needs. Given none, it only measures.
Index screen(const ScreenJob& job, void* scratch);

}  // namespace jwerm
