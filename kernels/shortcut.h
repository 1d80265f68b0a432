// The factor of the rows that eight windows share, by way of their products. It is good only in the
// lanes where those rows are well conditioned, which no other row has a say in.
#pragma once

#include "gram.h"
#include "periods.h"
#include "runs.h"
#include "tails.h"

namespace jwerm::JWERM_LEVEL {

class Shortcut {
 public:
  JWERM_FN Shortcut(const SweepJob& job, const Periods& periods, const Runs& runs, Arena& arena)
      : periods_(periods),
        runs_(runs),
        intercept_(job.intercept),
        n_(job.features + job.intercept),
        size_(Gram{nullptr, n_}.size()),
        tails_(size_, room_for(size_), arena),
        cholesky_(n_, arena),
        head_{arena.take(size_), n_},
        shift_(arena.take(n_ + 1)),
        tile_(arena.take((n_ + 1) * kTile)) {}

  JWERM_FN void restart() {
    tails_.arrange(periods_.length / kTile);
    end_ = 0;
  }

  // For the origins from `first`, which must not fall. Returns the lanes to trust.
  JWERM_FN Mask factorise(Factor to, Index first) {
    if (first >= end_) open_period(periods_.begin_of(first));
    for (V weights[kTile]; in_head_ < first; in_head_ += kTile) {
      runs_.load(in_head_ - periods_.first_row, shift_, tile_, weights);
      add_tile(head_, head_, tile_, weights);
    }
    V* tail = tails_.at((end_ - first) / kTile - 1, [&](V* to, V* from, Index low, Index high) {
      add_old(to, from, end_ - 1 - high * kTile, end_ - 1 - low * kTile);
    });
    return cholesky_.factorise(to, head_, {tail, n_}, shift_, intercept_);
  }

 private:
  JWERM_FN void open_period(Index begin) {
    in_head_ = begin_ = begin;
    end_ = begin + periods_.length;
    choose_shift();
    fill(head_.cells, size_, V{});
    V* const root = tails_.restart();
    fill(root, size_, V{});
    add_old(root, root, end_ - 1, begin + periods_.sizes[kLanes - 1]);
  }

  // Taking off one of the rows spares the products the columns' offsets. It is a row that every
  // chunk of the period holds, except for the history's first chunk, which holds none.
  JWERM_FN void choose_shift() {
    fill(shift_, n_ + 1, V{});
    if (!intercept_) return;
    const Index first = most(begin_ - kTile, 0);
    const V oldest = by_lane([&](int l) { return double(end_ - 1 - periods_.sizes[l] - first); });
    V weights[kTile];
    runs_.load(first - periods_.first_row, nullptr, tile_, weights);
    for (int m = 0; m < kTile; ++m) {
      const Mask held = weights[m] > 0 && oldest <= m;
      for (int k = 1; k <= n_; ++k) shift_[k] = pick(held, tile_[k * kTile + m], shift_[k]);
    }
  }

  // to = from + the oldest row of each origin in [low, high), as far as it lies before the period.
  JWERM_FN void add_old(V* to, V* from, Index low, Index high) {
    const Index* sizes = periods_.sizes;
    for (; begin_ > 0 && low < high; low += kTile, from = to) {
      V weights[kTile];
      runs_.load(low - periods_.first_row, sizes, shift_, tile_, weights);
      if (low + kTile > begin_ + sizes[0]) {
        const V count = by_lane([&](int l) { return double(begin_ + sizes[l] - low); });
        for (int m = 0; m < kTile; ++m) weights[m] = pick(count > m, weights[m], V{});
      }
      add_tile({to, n_}, {from, n_}, tile_, weights);
    }
    copy(to, from, size_);
  }

  const Periods& periods_;
  const Runs& runs_;
  int intercept_, n_, size_;
  Tails tails_;
  Cholesky cholesky_;
  Gram head_;
  V* shift_;
  V* tile_;
  Index begin_ = 0, in_head_ = 0, end_ = 0;  // The period, and where its head ends.
};

}  // namespace jwerm::JWERM_LEVEL
