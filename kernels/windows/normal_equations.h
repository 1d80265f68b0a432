// The factor of the rows that eight windows share, by way of their normal equations. It is good
// only in the lanes where those rows are well conditioned, which depends on no other row.
#pragma once

#include "linalg/cholesky.h"
#include "linalg/gram.h"
#include "sweep/source.h"
#include "windows/periods.h"
#include "windows/tails.h"

namespace jwerm::JWERM_ISA {

class NormalEquations {
 public:
  JWERM_FN NormalEquations(const Source& source, const Periods& periods, Arena& arena)
      : source_(source),
        periods_(periods),
        n_(source.job.features + source.job.intercept),
        gram_(source.job, arena),
        size_(gram_.size()),
        capacity_(Tails::capacity(kPoolBytes / sizeof(V) / size_, kLanes)),
        cholesky_(n_, arena),
        shift_(arena.take(n_ + 1)),
        shifts_(arena.take(kLanes * gram_.vectors())),
        heads_(arena.take(kLanes * size_)),
        pool_(arena.take(capacity_ * size_)) {}

  // Lanes with the same rows have one head. Their tails are stages of one sum too, if all fit.
  JWERM_FN void restart() {
    end_ = 0;
    for (int l = 0; l < kLanes; ++l) {
      const Span& own = source_.lane_span(l);
      const auto same = [&](const Span& span) {
        return span.row == own.row && span.rows == own.rows;
      };
      for (leader_[l] = 0; !same(source_.lane_span(leader_[l]));) ++leader_[l];
    }
    if (!make_chains(true)) make_chains(false);
  }

  // For the origins from `first`, which must not fall. Returns the lanes to trust.
  JWERM_FN Mask factorise(Factor to, Index first) {
    if (first >= end_) open_period(periods_.begin_of(first));
    V *heads[kLanes], *tails[kLanes];
    bool one_head = true;
    // The longest window goes first, for its tail is built last.
    for (int l = kLanes - 1; l >= 0; --l) {
      heads[l] = heads_ + leader_[l] * size_;
      if (leader_[l] == l) add_new(l, heads[l], first);
      one_head &= leader_[l] == 0;
      Chain& chain = chains_[chain_[l]];
      const Index number = begin_ ? ((end_ - first) / kTile - 1) * chain.stages + stage_[l] : 0;
      tails[l] = chain.tails.at(number, [&](V* to, V* from, Index low, Index high) {
        add_old(l, to, from, chain.rows_in(low), chain.rows_in(high));
      });
    }
    in_head_ = first;
    const V targets = gram_.join(to, heads, tails, one_head);
    return cholesky_.factorise(to, targets, shift_, source_.job.intercept);
  }

 private:
  static constexpr Index kPoolBytes = 1 << 24;

  // One sum over the rows before the period, backwards. It is kept wherever a lane's tail ends.
  struct Chain {
    Tails tails;
    Index shortest;    // The rows in its first tail.
    Index stages;      // So many tails end in each tile of rows,
    int ends[kLanes];  // at these places.

    JWERM_HOT Index rows_in(Index tail) const {
      return shortest + tail / stages * kTile + ends[tail % stages];
    }
  };

  JWERM_FN bool make_chains(bool shared) {
    const Index* sizes = periods_.sizes;
    int count = 0;
    for (int l = 0; l < kLanes; ++l) {
      chain_[l] = 0;
      while (leader_[chain_[l]] != leader_[l] || (!shared && sizes[chain_[l]] != sizes[l])) {
        ++chain_[l];
      }
      count += chain_[l] == l;
    }
    const Index capacity = capacity_ / count;
    for (int c = 0, made = 0; c < kLanes; ++c) {
      if (chain_[c] != c) continue;
      Chain& chain = chains_[c] = {{}, sizes[c] + 1 - periods_.length, 0, {}};
      int stage_at[kTile];
      for (int place = 0; place < kTile; ++place) {
        bool wanted = false;
        for (int l = c; l < kLanes; ++l)
          wanted |= chain_[l] == c && (sizes[l] - sizes[c]) % kTile == place;
        stage_at[place] = int(chain.stages);
        if (wanted) chain.ends[chain.stages++] = place;
      }
      Index last = 0;
      for (int l = c; l < kLanes; ++l) {
        const Index longer = sizes[l] - sizes[c];
        if (chain_[l] == c)
          last = stage_[l] = longer / kTile * chain.stages + stage_at[longer % kTile];
      }
      const Index tails = last + 1 + (periods_.length / kTile - 1) * chain.stages;
      if (shared && tails > capacity) return false;
      chain.tails = Tails(pool_ + made++ * capacity * size_, size_, capacity, tails);
    }
    return true;
  }

  JWERM_FN void open_period(Index begin) {
    in_head_ = begin_ = begin;
    end_ = begin + periods_.length;
    for (int l = 0; l < kLanes; ++l) {
      if (leader_[l] == l) {
        choose_shift(l);
        fill(heads_ + l * size_, size_, V{});
      }
      if (chain_[l] != l) continue;
      V* const root = chains_[l].tails.restart();
      fill(root, size_, V{});
      add_old(l, root, root, 0, chains_[l].shortest);
    }
    for (int k = 0; k <= n_; ++k) {
      shift_[k] = by_lane([&](int l) { return k ? gram_.cell(shift_of(l), k) : 0.0; });
    }
  }

  JWERM_HOT V* shift_of(int l) const { return shifts_ + leader_[l] * gram_.vectors(); }

  // Taking off one of the rows spares the products the columns' offsets. It is a row that every
  // chunk of the period holds, except for the history's first chunk, which holds none.
  JWERM_FN void choose_shift(int l) {
    fill(shift_of(l), gram_.vectors(), V{});
    if (!source_.job.intercept) return;
    const Index oldest = end_ - 1 - periods_.sizes[0] - periods_.first_row;
    for (Index row = most(begin_, kTile) - 1 - periods_.first_row; row >= most(oldest, 0); --row) {
      const Index at = source_.lane_span(l).row + row;
      if (!source_.has(l, row) || source_.job.weights[at] == 0) continue;
      gram_.copy_row(shift_of(l), at);
      break;
    }
    gram_.cell(shift_of(l), 0) = -1;
  }

  JWERM_HOT void add_new(int l, V* head, Index first) const {
    const Span& span = source_.lane_span(l);
    const Index low = in_head_ - periods_.first_row;
    const Index high = least(first - periods_.first_row, span.rows);
    gram_.add(head, head, span.row + low, 1, high - low, shift_of(l));
  }

  // Lengthens a tail from `low` rows to `high`.
  JWERM_HOT void add_old(int l, V* to, V* from, Index low, Index high) const {
    const Span& span = source_.lane_span(l);
    const Index begin = begin_ - periods_.first_row, end = least(begin - low, span.rows);
    gram_.add(to, from, span.row + end - 1, -1, end - most(begin - high, 0), shift_of(l));
  }

  const Source& source_;
  const Periods& periods_;
  int n_;
  Gram gram_;
  int size_;
  Index capacity_;
  Cholesky cholesky_;
  V* shift_;   // By column,
  V* shifts_;  // and by lane.
  V* heads_;
  V* pool_;
  Chain chains_[kLanes];
  int leader_[kLanes] = {}, chain_[kLanes] = {};  // The first lane with the same head, and chain.
  Index stage_[kLanes] = {};                      // Each lane's tail in a period's last chunk.
  Index begin_ = 0, in_head_ = 0, end_ = 0;       // The period, and where its head ends.
};

}  // namespace jwerm::JWERM_ISA
