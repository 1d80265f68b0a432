// What each lane of a task stands for, and its way to the job's arrays.
// Rows and queries count from the start of the lane's own series.
#pragma once

#include <cstring>

#include "common/transpose.h"

namespace jwerm::JWERM_ISA {

class Source {
 public:
  const SweepJob& job;
  const Task task;
  bool alone;   // All lanes have the same rows.
  Span lead{};  // That of the first bundle.
  const Index* known = nullptr;

  JWERM_FN Source(const SweepJob& job, Task task)
      : job(job),
        task(task),
        alone(task.bundles * task.targets == 1),
        lockstep_lanes_(task.bundles) {}

  // Construction reads no array, so that the host can size a device's scratch memory.
  JWERM_FN void open() {
    for (int l = 0; l < kLanes; ++l) {
      const int used =
          int(least(l, lanes() - 1));  // Spare lanes repeat the last, and store nothing.
      schemes_[l] = task.first + used / task.bundles;
      series_[l] = task.series + used % task.bundles * task.targets;
      spans_[l] = span(l, 0);
      stored_[l] = l < lanes() ? spans_[l].queries : 0;
      outputs_[l] = schemes_[l] * job.capacity + spans_[l].query;
    }
    lead = spans_[0];
    known = job.known + lead.query;
  }

  // Cuts queries [first, end) of a series that is alone into stretches of `stride`, and gives each
  // scheme a lane for each. A lane's rows and queries then count from as much later.
  JWERM_FN void stagger(Index first, Index stride, Index end) {
    const Index stretches = (end - first - 1) / stride + 1, busy = task.count * stretches;
    for (int l = 0; l < kLanes; ++l) {
      const Index used = least(l, busy - 1), ahead = ahead_[l] = used % stretches * stride;
      schemes_[l] = task.first + used / stretches;
      spans_[l] = {lead.row + ahead, lead.rows - ahead, lead.query + ahead, lead.queries - ahead,
                   lead.first_row + ahead};
      stored_[l] = l < busy ? least(first + stride, end - ahead) : 0;
      outputs_[l] = schemes_[l] * job.capacity + spans_[l].query;
    }
    alone = false;
    lockstep_lanes_ = int(stretches);
  }

  JWERM_HOT int lanes() const { return task.count * task.bundles; }
  JWERM_HOT Index scheme(int l) const { return schemes_[l]; }
  JWERM_HOT Index series(int l, int target) const { return series_[l][target]; }
  JWERM_HOT const Span& span(int l, int target) const { return job.spans[series(l, target)]; }
  JWERM_HOT const Span& lane_span(int l) const { return spans_[l]; }
  JWERM_HOT bool has(int l, Index row) const {
    return std::uint64_t(row) < std::uint64_t(spans_[l].rows);
  }

  // The lanes that have no row from this one on, and no query from q on.
  JWERM_HOT Mask ended(Index row, Index q) const {
    return by_lane([&](int l) { return double(has(l, row) || q < stored_[l]); }) == 0;
  }

  JWERM_FN V setting(double Scheme::* field) const { return setting_of(job, schemes_, field); }

  JWERM_HOT V weight(Index row) const {
    if (alone) return splat(job.weights[lead.row + row]);
    return by_lane([&](int l) { return has(l, row) ? job.weights[spans_[l].row + row] : 0.0; });
  }

  // How much older a row makes those before it.
  JWERM_HOT V gap(Index row) const {
    if (alone && job.gaps) return splat(job.gaps[lead.row + row]);
    return by_lane([&](int l) {
      return !has(l, row) ? 0.0 : job.gaps ? job.gaps[spans_[l].row + row] : 1.0;
    });
  }

  JWERM_HOT Index clock(Index row) const { return job.clock ? job.clock[lead.row + row] : row; }

  // Loads (1 if there is an intercept, features, targets), and returns the weight.
  JWERM_HOT V load(Index row, V* to, int stride = 1) const {
    if (!alone) return gather([row](int) { return row; }, to, stride);
    broadcast(to, job.row(lead.row + row), job.features, job.intercept, stride);
    to[(job.intercept + job.features) * stride] = target(row);
    return weight(row);
  }

  // The same with a row for each lane. One that does not exist has no weight.
  template <class Row>
  JWERM_HOT V gather(Row row_of, V* to, int stride) const {
    Index at[kLanes];
    const V weight = by_lane([&](int l) {
      const Index row = row_of(l);
      at[l] = spans_[l].row + (has(l, row) ? row : 0);
      return has(l, row) ? job.weights[at[l]] : 0.0;
    });
    to = spread([&](int l) { return job.row(at[l]); }, to, stride);
    *to = by_lane([&](int l) { return job.target(at[l]); });
    if (task.targets > 1) gather_targets(at, to, stride);
    return weight;
  }

  JWERM_HOT V target(Index row) const {
    if (alone) return splat(job.target(lead.row + row));
    return by_lane([&](int l) { return job.target(spans_[l].row + (has(l, row) ? row : 0)); });
  }

  // Where a query lies in the job. Past a lane's last one, it is some other query.
  JWERM_HOT Index place(int l, int target, Index q) const {
    return q < spans_[l].queries ? span(l, target).query + ahead_[l] + q : 0;
  }

  JWERM_HOT V* load_query(Index q, V* to, int stride = 1) const {
    if (alone) return broadcast(to, job.query(lead.query + q), job.features, job.intercept, stride);
    spread([&](int l) { return job.query(place(l, 0, q)); }, to, stride);
    return to;
  }

  JWERM_HOT Mask stores(Index q) const {
    return by_lane([&](int l) { return double(stored_[l]); }) > double(q);
  }

  // Writes to an output of shape (schemes, capacity, width).
  template <class T>
  JWERM_HOT void store(T* to, Index q, int target, V value, Index width = 1) const {
    if constexpr (kIsDual && std::is_same_v<T, double>) {
      if (to == job.predictions && job.primals) write(job.primals, q, target, value, width);
    }
    write(to, q, target, as_output(value), width);
  }

  // The same for the first target of `count` queries from q on.
  JWERM_HOT void store_each(double* to, Index q, const V* values, Index count) const {
    Index i = 0, whole = count;
    for (int l = 0; l < kLanes; ++l) whole = stored_[l] ? least(whole, stored_[l] - q) : whole;
    for (; !kIsDual && i + kLanes <= whole; i += kLanes) {
      store_square(to, q + i, values + i, 1);
    }
    for (; i < count; ++i) store(to, q + i, 0, values[i]);
  }

  // The same for all `width` cells of one query.
  JWERM_HOT void store_cells(double* to, Index q, const V* cells, Index width) const {
    Index i = 0;
    for (; kUnrolls && i + kLanes <= width; i += kLanes) store_square(to + i, q, cells + i, width);
    for (; i < width; ++i) store(to + i, q, 0, cells[i], width);
  }

  // The same for the lanes in `where`.
  JWERM_FN void store_where(double* to, Index q, V value, Mask where) const {
    for (int l = 0; l < kLanes; ++l) {
      if (q < stored_[l] && lane(pick(where, splat(1), V{}), l))
        to[outputs_[l] + q] = lane(value, l);
    }
  }

  // The place of a lane's query among the marked ones, or -1.
  JWERM_HOT Index mark(int l, int target, Index q) const {
    return q < stored_[l] ? job.marks[span(l, target).query + ahead_[l] + q] : -1;
  }

  // The first query from q on that any of the task's series has marked, or else the end.
  JWERM_COLD Index next_mark(Index q) const {
    for (; q < lead.queries; ++q) {
      for (int l = 0; l < lockstep_lanes_; ++l) {
        for (int k = 0; k < task.targets; ++k) {
          if (mark(l, k, q) >= 0) return q;
        }
      }
    }
    return q;
  }

  JWERM_FN void clear(bool* flags, Index low, Index high) const {
    for (int l = 0; l < kLanes; ++l) {
      for (int k = 0; k < task.targets && low < stored_[l]; ++k) {
        memset(flags + output(l, k) + low, 0, least(high, stored_[l]) - low);
      }
    }
  }

 private:
  template <class T>
  JWERM_HOT void write(T* to, Index q, int target, V value, Index width) const {
    JWERM_UNROLL
    for (int l = 0; l < kLanes; ++l) {
      if (q < stored_[l]) to[(output(l, target) + q) * width] = T(lane(value, l));
    }
  }

  // Gives each lane `kLanes` adjacent numbers of its output, from where its query q begins.
  JWERM_HOT void store_square(double* to, Index q, const V* values, Index width) const {
    V square[kLanes];
    JWERM_UNROLL
    for (int l = 0; l < kLanes; ++l) square[l] = values[l];
    transpose(square);
    JWERM_UNROLL
    for (int l = 0; l < kLanes; ++l) {
      if (q < stored_[l]) memcpy(to + (outputs_[l] + q) * width, square + l, sizeof(V));
    }
  }

  // Loads the 1 and each lane's features. Returns where the targets go.
  template <class Features>
  JWERM_HOT V* spread(Features features_of, V* to, int stride) const {
    const double* values[kLanes];
    JWERM_UNROLL
    for (int l = 0; l < kLanes; ++l) values[l] = features_of(l);
    to[0] = splat(1);
    to += job.intercept * stride;
    for (int k = 0; k < job.features; ++k, to += stride) {
      *to = by_lane([&](int l) { return values[l][k]; });
    }
    return to;
  }

  JWERM_COLD void gather_targets(const Index* at, V* to, int stride) const {
    for (int k = 1; k < task.targets; ++k) {
      to[k * stride] =
          by_lane([&](int l) { return job.target(at[l] - spans_[l].row + span(l, k).row); });
    }
  }

  JWERM_HOT Index output(int l, int target) const {
    return target ? schemes_[l] * job.capacity + span(l, target).query : outputs_[l];
  }

  int lockstep_lanes_;  // So many lanes hold the first scheme.
  Index schemes_[kLanes] = {}, stored_[kLanes] = {}, outputs_[kLanes] = {}, ahead_[kLanes] = {};
  const Index* series_[kLanes] = {};
  Span spans_[kLanes] = {};
};

}  // namespace jwerm::JWERM_ISA
