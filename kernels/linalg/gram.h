// Weighted sums of products of columns. A row costs them a third of what it costs a factor, and two
// sets join by addition.
//
// Here a vector holds adjacent columns of one series, not one column of each lane, so rows are read
// as they lie and windows of the same series can share their sums. Every sum takes its rows one by
// one, so its rounding does not depend on how they were batched.
#pragma once

#include <cstring>

#include "common/transpose.h"
#include "linalg/tile.h"

namespace jwerm::JWERM_ISA {

// The cells of a set are its total and its heaviest weight. Then, for each vector of columns, come
// its products with every column up to its last. The first vector is the one that may be short.
class Gram {
 public:
  JWERM_FN Gram(const SweepJob& job, Arena& arena)
      : job_(job),
        columns_(job.intercept + job.features + 1),
        vectors_((columns_ + kLanes - 1) / kLanes),
        spare_(vectors_ * kLanes - columns_),
        rows_(arena.take(2 * kBatch * vectors_)) {}

  JWERM_HOT int size() const {
    return int(2 + kLanes * vectors_ * (vectors_ + 1) / 2 - spare_ * vectors_);
  }
  JWERM_HOT int vectors() const { return int(vectors_); }

  // Column k of a row of vectors.
  JWERM_HOT double& cell(V* row, Index k) const {
    return reinterpret_cast<double*>(row)[spare_ + k];
  }

  // Loads the job's row `at`, with a 0 for the intercept.
  JWERM_FN void copy_row(V* to, Index at) const {
    to[0] = V{};
    for (int k = 0; k < job_.features; ++k) cell(to, job_.intercept + k) = job_.row(at)[k];
    cell(to, columns_ - 1) = job_.target(at);
  }

  // to = from + `count` of the job's rows, from `at` by `step`, each less `shift`.
  JWERM_FN void add(V* to, const V* from, Index at, Index step, Index count, const V* shift) const {
    V total = from[0], heaviest = from[1];
    const V* const given = from;
    while (count > 0) {
      const double* weighted[kBatch];
      int batch = 0;
      for (; count > 0 && batch < kBatch; --count, at += step) {
        const double weight = job_.weights[at];
        if (weight == 0) continue;
        V* row = rows_ + batch * vectors_;
        load(row, at, shift);
        if (weight != 1) {
          for (Index c = 0; c < vectors_; ++c) row[kBatch * vectors_ + c] = weight * row[c];
          row += kBatch * vectors_;
        }
        weighted[batch++] = &cell(row, 0);
        total += weight;
        heaviest = larger(heaviest, splat(weight));
      }
      if (batch == 0) break;
      with_constant<kBatch>(
          batch, [&](auto rows) { add_batch<decltype(rows)::value>(to + 2, from + 2, weighted); });
      from = to;
    }
    if (from == given) copy(to, from, size());
    to[0] = total;
    to[1] = heaviest;
  }

  // Lays each lane's head plus tail in a factor's cells, with the diagonal as its squares.
  // Returns the last of the diagonal, which is the target's.
  JWERM_FN V join(Factor to, V* const* heads, V* const* tails, bool one_head) const {
    to.total() = by_lane([&](int l) { return lane(heads[l][0] + tails[l][0], 0); });
    to.heaviest() = by_lane([&](int l) { return lane(larger(heads[l][1], tails[l][1]), 0); });
    if (kUnrolls && one_head) return join_cells<kUnrolls>(to, heads, tails);
    return join_cells<false>(to, heads, tails);
  }

 private:
  static constexpr int kBatch = kUnrolls ? kTile : 2;

  JWERM_HOT void load(V* to, Index at, const V* shift) const {
    const Index vectors = vectors_, start = (at + 1) * (job_.features + 1) - vectors * kLanes;
    if (__builtin_expect(job_.design || start < 0, 0)) {
      copy_row(to, at);
      for (Index c = 0; c < vectors; ++c) to[c] -= shift[c];
      return;
    }
    const double* from = job_.rows + start;
    const Mask own = by_lane([](int l) { return double(l); }) >= double(spare_ + job_.intercept);
    V values;
    memcpy(&values, from, sizeof(V));
    to[0] = pick(own, values, V{}) - shift[0];
    for (Index c = 1; c < vectors; ++c) {
      memcpy(&values, from + c * kLanes, sizeof(V));
      to[c] = values - shift[c];
    }
  }

  template <int Rows>
  JWERM_HOT void add_batch(V* to, const V* from, const double* const* weighted) const {
    const double* own[Rows];
    JWERM_UNROLL
    for (int r = 0; r < Rows; ++r) own[r] = weighted[r];
    const Index vectors = vectors_;
    const V* rows = rows_;
    for (Index end = kLanes - spare_, last = columns_; end <= last; end += kLanes, ++rows) {
      V x[Rows];
      JWERM_UNROLL
      for (int r = 0; r < Rows; ++r) x[r] = rows[r * vectors];
      for (Index j = 0; j < end; ++j) {
        V sum = *from++;
        JWERM_UNROLL
        for (int r = 0; r < Rows; ++r) sum = mul_add(splat(own[r][j]), x[r], sum);
        *to++ = sum;
      }
    }
  }

  template <bool OneHead>
  JWERM_HOT V join_cells(Factor to, V* const* heads, V* const* tails) const {
    const V *head[kLanes], *tail[kLanes];
    JWERM_UNROLL
    for (int l = 0; l < kLanes; ++l) head[l] = heads[OneHead ? 0 : l], tail[l] = tails[l];
    const Index n = to.n;
    V square[kLanes];
    for (Index k = -spare_, i = 2;; k += kLanes) {
      V* row = to.row(0) + k;
      for (Index j = 0; j < k + kLanes; row += n - ++j, ++i) {
        JWERM_UNROLL
        for (int l = 0; l < kLanes; ++l) square[l] = head[l][i] + tail[l][i];
        transpose(square);
        if (j == n) return square[kLanes - 1];
        JWERM_UNROLL
        for (int l = kLanes - 1; l >= 0; --l) {
          if (k + l == j) {
            to.squares()[j] = square[l];
            break;
          }
          row[l] = square[l];
        }
      }
    }
  }

  const SweepJob& job_;
  Index columns_, vectors_, spare_;
  V* rows_;  // A batch, then the same times its weights.
};

}  // namespace jwerm::JWERM_ISA
