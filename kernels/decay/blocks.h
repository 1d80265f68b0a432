// Series under decaying weights, each cut into blocks of time that can be swept side by side.
//
// Each block is summarised from nothing, a scan merges the summaries into the state at the start of
// each block, and the blocks are swept from there. Both sweeps are ordinary jobs whose series are
// the blocks. Cuts and merges count from each series' first row in the job, so no bit depends on
// the rows that follow. Each step is a function of an item's number, for a CUDA thread or a loop to
// call.
#pragma once

#include "linalg/factor.h"
#include "linalg/moments.h"

namespace jwerm::JWERM_ISA {

static_assert(kLanes == 1, "The scan works on states as the job lays them out.");

struct Cuts {
  Index first;  // Rows in the first block,
  Index later;  // and in each of the others.
  Index fan;    // The scan is a tree, whose nodes have so many children.
};

class Blocks {
 public:
  // Reads no array. There are blocks for `rows` rows of each series, and the last takes any more.
  Blocks(const SweepJob& job, Cuts cuts, Index rows)
      : job_(job),
        cuts_(cuts),
        count_(blocks_for(rows)),
        size_(job.solver == Solver::kLeastSquares
                  ? factor(nullptr).size()
                  : moments(nullptr).size() * (job.solver == Solver::kSigned ? 2 : 1)) {
    while (nodes(top_) > 1) ++top_;
  }

  Index bytes() const {
    const Index node = job_.series * sizeof(double) + fits() * size_ * sizeof(V);
    return 2 * spans() * sizeof(Span) + job_.capacity * sizeof(Index) + offset(top_) * node;
  }

  void place(void* memory) {
    spans_ = static_cast<Span*>(memory);
    known_ = reinterpret_cast<Index*>(spans_ + 2 * spans());
    gaps_ = reinterpret_cast<double*>(known_ + job_.capacity);
    states_ = reinterpret_cast<V*>(gaps_ + offset(top_) * job_.series);
  }

  JWERM_HOT Index count() const { return count_; }
  JWERM_HOT Index spans() const { return count_ * job_.series; }
  JWERM_HOT Index fits() const { return job_.series * job_.schemes; }
  // The scratch memory of one item of `scan`.
  JWERM_HOT Index cells() const { return 2 * size_ + job_.features + 2; }

  // First `cut` runs for each of the `spans`, and `clear` for each of those and each scheme.
  JWERM_FN void cut(Index item) const {
    const Span& whole = job_.spans[item % job_.series];
    const Index block = item / job_.series;
    const Index low = first_row(whole, block), high = first_row(whole, block + 1);
    const Index from = block ? asked_by(whole, low) : whole.query, to = asked_by(whole, high);
    const Index row = whole.row + low, place = whole.first_row + low;
    spans_[item] = {row, high < whole.rows ? high - low : 0, from, 0, place};
    spans_[spans() + item] = {row, high - low, from, to - from, place};
    for (Index q = from; q < to; ++q) known_[q] = job_.known[q] - low;
    double gap = job_.gaps ? 0 : double(high - low);
    for (Index i = 0; job_.gaps && i < high - low; ++i) gap += job_.gaps[row + i];
    gaps_[item] = gap;
  }

  JWERM_FN void clear(Index item) const {
    if (job_.solver == Solver::kLeastSquares) return factor(states_ + item * size_).clear();
    fill(states_ + item * size_, size_, V{});
  }

  // Then this job.
  SweepJob summaries() const { return job_over(spans_); }

  // Then each pass of the scan in turn: up the tree, and down again.
  JWERM_HOT int passes() const { return 2 * top_ - 1; }
  JWERM_HOT Index items(int pass) const { return nodes(level_of(pass)) * fits(); }

  JWERM_FN void scan(int pass, Index item, V* scratch) const {
    const int level = level_of(pass);
    const Index node = item / fits(), fit = item % fits(), scheme = fit % job_.schemes;
    const Index parent = offset(level) + node, first = offset(level - 1) + node * cuts_.fan;
    const Index end = least(first + cuts_.fan, offset(level));
    const auto state = [&](Index at) { return states_ + (at * fits() + fit) * size_; };
    const auto gap_of = [&](Index at) { return gaps_ + at * job_.series + fit / job_.schemes; };
    V *sum = scratch, *next = sum + size_, *x = next + size_;
    const bool up = pass < top_ - 1;
    const V rate = setting_of(job_, &scheme, &Scheme::memory);
    if (level < top_) copy(sum, state(up ? first : parent), size_);
    for (int i = 0; level == top_ && i < size_; ++i) sum[i] = splat(job_.state_in[fit * size_ + i]);
    double gap = up ? *gap_of(first) : 0;
    for (Index child = first + up; child < end; ++child) {
      copy(next, state(child), size_);
      if (!up) copy(state(child), sum, size_);
      if (up || child + 1 < end) append(sum, next, rate, *gap_of(child), x);
      gap += *gap_of(child);
    }
    if (up) copy(state(parent), sum, size_);
    if (up && scheme == 0) *gap_of(parent) = gap;
  }

  // Then this job, and `finish` for each of the `fits`.
  SweepJob sweeps() const { return job_over(spans_ + spans()); }

  JWERM_FN void finish(Index fit) const {
    const Index last = least(blocks_for(job_.spans[fit / job_.schemes].rows), count_) - 1;
    const V* const state = states_ + (last * fits() + fit) * size_;
    for (int i = 0; i < size_; ++i) job_.state_out[fit * size_ + i] = lane(state[i], 0);
  }

 private:
  JWERM_HOT Factor factor(V* cells) const {
    const int n = job_.features + job_.intercept;
    return {cells, n, n, job_.factors != nullptr};
  }
  JWERM_HOT Moments moments(V* cells) const { return {cells, job_.features, job_.features + 1}; }

  JWERM_HOT Index blocks_for(Index rows) const {
    return 1 + (most(rows - cuts_.first, 0) + cuts_.later - 1) / cuts_.later;
  }

  JWERM_HOT Index first_row(const Span& whole, Index block) const {
    if (block == count_) return whole.rows;
    return block ? least(cuts_.first + (block - 1) * cuts_.later, whole.rows) : 0;
  }

  // The first query that knows more than so many rows.
  JWERM_FN Index asked_by(const Span& whole, Index rows) const {
    Index low = whole.query, high = low + whole.queries;
    while (low < high) {
      const Index middle = (low + high) / 2;
      job_.known[middle] > rows ? high = middle : low = middle + 1;
    }
    return low;
  }

  // The blocks are level 0 of the tree. Its root is not stored.
  JWERM_HOT int level_of(int pass) const { return pass < top_ ? pass + 1 : 2 * top_ - 1 - pass; }
  JWERM_FN Index nodes(int level) const {
    Index count = count_;
    while (level--) count = (count + cuts_.fan - 1) / cuts_.fan;
    return count;
  }
  JWERM_FN Index offset(int level) const {
    Index before = 0;
    while (level--) before += nodes(level);
    return before;
  }

  SweepJob job_over(const Span* blocks) const {
    SweepJob job = job_;
    job.one_design = false;
    job.series = spans();
    job.spans = blocks;
    job.known = known_;
    job.state_in = job.state_out = reinterpret_cast<double*>(states_);
    return job;
  }

  // Ages `older` by the gap that `newer` spans, and adds that. Ageing takes two steps, for the
  // whole decay may underflow where its product with a large cell does not.
  JWERM_FN void append(V* older, V* newer, V rate, double gap, V* x) const {
    const V half = exponential(-rate * (gap / 2));
    if (job_.solver == Solver::kLeastSquares) {
      const Factor sum = factor(older);
      age(sum, half), age(sum, half);
      if (factor(newer).total() > 0) merge(sum, sum, factor(newer), x);
      return;
    }
    const int part = moments(nullptr).size();
    if (part < size_)
      merge(moments(older + part), moments(older + part), moments(older), x, splat(gap));
    for (int at = 0; at < size_; at += part) {
      const Moments sum = moments(older + at);
      age(sum, half), age(sum, half);
      merge(sum, sum, moments(newer + at), x, splat(1));
    }
  }

  SweepJob job_;
  Cuts cuts_;
  Index count_;
  int size_;  // Cells in a summary.
  int top_ = 1;
  Span* spans_ = nullptr;   // (2, blocks, series): without their queries, then with them.
  Index* known_ = nullptr;  // Counted from each query's own block.
  double* gaps_ = nullptr;  // (nodes, series): how much older each makes the past.
  V* states_ = nullptr;     // (nodes, fits, size): a summary, and later the state before it.
};

}  // namespace jwerm::JWERM_ISA
