// Summaries of ever longer runs of rows, which are built forwards and used backwards.
// Where they do not all fit, only some are kept, and those between are rebuilt when wanted.
#pragma once

#include "common/lanes.h"

namespace jwerm::JWERM_ISA {

class Tails {
 public:
  static constexpr int kLeastCapacity = 41;  // Windows are at most 2^40 rows.

  // How many summaries to keep, if a core's cache has room for so many. A GPU's thread has no cache
  // of its own, and the memory that it takes limits how many threads there are.
  JWERM_HOT static Index capacity(Index room, int chains = 1) {
    return most(chains * kLeastCapacity, kLanes > 1 ? room : 0);
  }

  Tails() = default;

  // `cells` has room for so many summaries. A tail's number is written in as few digits as leave
  // room for a summary at each value of each digit.
  JWERM_FN Tails(V* cells, int size, Index capacity, Index count) : root_(cells), size_(size) {
    for (digits_ = 1;; ++digits_) {
      for (radix_ = 2; digits_ * (radix_ - 1) < capacity; ++radix_) {
        top_ = 1;
        for (int digit = 1; digit < digits_; ++digit) top_ *= radix_;
        if (top_ * radix_ >= count) return;
      }
    }
  }

  // Forgets all tails. Returns the cells of tail 0, for the caller to fill.
  JWERM_HOT V* restart() {
    for (int digit = 0; digit < digits_; ++digit) built_[digit] = -1;
    return root_;
  }

  // `number` must not rise, unless all fit: then it must not pass the first.
  // extend(to, from, low, high) makes tail `high` from tail `low`.
  template <class Extend>
  JWERM_HOT V* at(Index number, Extend extend) {
    if (digits_ == 1 && built_[0] == 0) return root_ + number * size_;
    V* tail = root_;
    Index reached = 0, stride = top_;
    for (int digit = 0; digit < digits_; ++digit, stride /= radix_) {
      const Index steps = (number - reached) / stride;
      V* const kept = root_ + digit * (radix_ - 1) * size_;
      for (Index i = 0; i < steps && built_[digit] != reached; ++i) {
        const Index low = reached + i * stride;
        extend(kept + (i + 1) * size_, i ? kept + i * size_ : tail, low, low + stride);
      }
      built_[digit] = reached;
      if (steps) tail = kept + steps * size_;
      reached += steps * stride;
    }
    return tail;
  }

 private:
  V* root_ = nullptr;
  Index size_ = 0;
  int digits_ = 0;
  Index radix_ = 0, top_ = 0;         // The value of the first digit is `top_`.
  Index built_[kLeastCapacity] = {};  // The tail that each digit's summaries start from.
};

}  // namespace jwerm::JWERM_ISA
