// Multinomial logistic regression by online Newton steps, one scheme to a lane.
// jwerm/numerics/softmax.py explains the method.
#pragma once

#include "common/lanes.h"

namespace jwerm::JWERM_ISA {

class OnlineSoftmax {
 public:
  OnlineSoftmax(const SoftmaxJob& job, Index series, Arena& arena)
      : job_(job),
        series_(series),
        n_(job.features + 1),
        cells_(n_ * (n_ + 3) / 2),
        coefficients_(arena.take(Index(job.classes) * n_)),
        quadratics_(arena.take(Index(job.classes) * cells_)),
        past_(arena.take(Index(job.classes) * cells_)),
        factor_(arena.take(cells_ + 1)),
        scaled_(arena.take(kSide * (n_ + 1))),
        inverse_(arena.take(n_ + 1)),
        scores_(arena.take(Index(job.classes) * kRows)),
        chances_(arena.take(Index(job.classes) * kRows)),
        columns_(arena.take_records<Batch>(n_)),
        products_(arena.take_records<Batch>(cells_)),
        penalty_(arena.take_records<double>(cells_)),
        present_(arena.take_records<int>(job.classes)),
        is_known_(job.after.is_known + series * job.classes),
        origin_(job.after.origin + series * job.features),
        sums_(job.after.sums + series * 2 * n_) {}

  // Runs the series' rows and queries under the schemes from `first` on, as many as fill the lanes.
  void run(Index first) {
    first_ = first;
    lanes_ = int(least(kLanes, job_.schemes - first));
    load();
    const Span span = job_.spans[series_];
    Index query = span.query;
    for (Index begin = 0, end = 1; end <= span.rows; ++end) {
      const Index passes = job_.passes[span.row + end - 1];
      if (!passes) continue;
      Index later = query;
      while (later < span.query + span.queries && job_.known[later] < end) ++later;
      answer(query, later);
      learn(span.row + begin, span.row + end, passes);
      query = later, begin = end;
    }
    answer(query, span.query + span.queries);
    store();
  }

 private:
  static constexpr int kRows = 16;  // So many rows are worked on together.
  static constexpr int kSide = 4;   // And so many rows and columns of a factor.
  static constexpr double kRidge = 1, kRidgeOfIntercept = 0.1, kLargestPull = 4;

  // One number for each of those rows.
  struct Batch {
    double of[kRows];
  };

  // A quadratic is the lower triangle of its curvature, row after row, and then its pull.
  static int start(int i) { return i * (i + 1) / 2; }

  // Where a lane's numbers for a class begin, in an array with so many for each.
  Index place(int l, int k, Index count) const {
    return ((series_ * job_.schemes + first_ + least(l, lanes_ - 1)) * job_.classes + k) * count;
  }

  void load() {
    const SoftmaxSummary& from = job_.before;
    memcpy(is_known_, from.is_known + series_ * job_.classes, job_.classes);
    for (int j = 1; j < n_; ++j) origin_[j - 1] = from.origin[series_ * job_.features + j - 1];
    memcpy(sums_, from.sums + series_ * 2 * n_, 2 * n_ * sizeof(double));
    count_ = from.rows[series_], step_ = from.step[series_];
    rates_ = padded(job_.rates + first_, lanes_, 0);
    for (int k = 0; k < job_.classes; ++k) {
      V* quadratic = quadratics_ + Index(k) * cells_;
      const auto gathered = [&](const double* array, Index count, Index at) {
        return by_lane([&](int l) { return array[place(l, k, count) + at]; });
      };
      for (int i = 0; i < n_; ++i) {
        coefficients_[k * n_ + i] = gathered(from.coefficients, n_, i);
        quadratic[start(n_) + i] = gathered(from.pull, n_, i);
        for (int j = 0; j <= i; ++j) {
          quadratic[start(i) + j] = gathered(from.curvature, n_ * n_, i * n_ + j);
        }
      }
    }
    list_present();
  }

  void store() const {
    const SoftmaxSummary& to = job_.after;
    to.rows[series_] = count_, to.step[series_] = step_;
    for (int k = 0; k < job_.classes; ++k) {
      const V* quadratic = quadratics_ + Index(k) * cells_;
      for (int l = 0; l < lanes_; ++l) {
        double* curvature = to.curvature + place(l, k, n_ * n_);
        for (int i = 0; i < n_; ++i) {
          to.coefficients[place(l, k, n_) + i] = lane(coefficients_[k * n_ + i], l);
          to.pull[place(l, k, n_) + i] = lane(quadratic[start(n_) + i], l);
          for (int j = 0; j <= i; ++j) {
            curvature[i * n_ + j] = curvature[j * n_ + i] = lane(quadratic[start(i) + j], l);
          }
        }
      }
    }
  }

  void list_present() {
    known_ = 0;
    for (int k = 0; k < job_.classes; ++k) {
      if (is_known_[k]) present_[known_++] = k;
    }
  }

  // Puts a row's columns at a place in the batch. With no row, its features are the origin's.
  void set_columns(int r, const double* features) {
    columns_[0].of[r] = 1;
    for (int j = 1; j < n_; ++j)
      columns_[j].of[r] = features ? features[j - 1] - origin_[j - 1] : 0;
  }

  // The batch's scores and chances, for each class that is known.
  void predict() {
    V top[kRows], total[kRows] = {};
    fill(top, kRows, splat(-kInfinity));
    for (int c = 0; c < known_; ++c) {
      V score[kRows] = {};
      for (int j = 0; j < n_; ++j) {
        const V coefficient = coefficients_[present_[c] * n_ + j];
        JWERM_UNROLL
        for (int r = 0; r < kRows; ++r) {
          score[r] = mul_add(coefficient, splat(columns_[j].of[r]), score[r]);
        }
      }
      JWERM_UNROLL
      for (int r = 0; r < kRows; ++r) top[r] = larger(top[r], scores_[c * kRows + r] = score[r]);
    }
    for (int at = 0; at < known_ * kRows; ++at) {
      total[at % kRows] += chances_[at] = exponential(scores_[at] - top[at % kRows]);
    }
    for (V& each : total) each = 1 / each;
    for (int at = 0; at < known_ * kRows; ++at) chances_[at] *= total[at % kRows];
  }

  void answer(Index begin, Index end) {
    for (; begin < end; begin += kRows) {
      const int rows = int(least(kRows, end - begin));
      for (int r = 0; r < kRows; ++r) {
        set_columns(r, r < rows ? job_.queries + (begin + r) * job_.features : nullptr);
      }
      predict();
      for (int r = 0; r < rows; ++r) {
        bool has_answer = count_ > 0;
        for (int j = 1; j < n_; ++j) has_answer &= !std::isnan(columns_[j].of[r]);
        for (int l = 0; l < lanes_; ++l) {
          double* to = job_.chances + ((first_ + l) * job_.capacity + begin + r) * job_.classes;
          for (int k = 0; k < job_.classes; ++k) to[k] = has_answer ? 0 : kNaN;
          const double* from = reinterpret_cast<const double*>(chances_ + r) + l;
          for (int c = 0; has_answer && c < known_; ++c) to[present_[c]] = from[c * kRows * kLanes];
        }
      }
    }
  }

  void learn(Index begin, Index end, Index passes) {
    while (end > begin && !(job_.weights[end - 1] > 0)) --end;
    if (begin == end) return;
    count_rows(begin, end);
    set_penalty();
    const Index now = job_.clock[end - 1];
    const V kept = exponential(rates_ * (step_ - double(now)));
    step_ = double(now);
    const V* past = quadratics_;
    if (passes > 1) {
      memcpy(past_, quadratics_, sizeof(V) * job_.classes * cells_);
      past = past_;
    }
    for (Index pass = 0; pass < passes; ++pass) {
      for (Index row = begin; row < end; row += kRows) {
        const bool is_first = row == begin;
        add_rows(row, end, now, is_first ? past : quadratics_, is_first ? kept : splat(1));
      }
      for (int c = 0; c < known_; ++c) solve(present_[c]);
    }
  }

  void count_rows(Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      const double weight = job_.weights[row], *values = job_.rows + row * n_;
      if (!(weight > 0)) continue;
      for (int j = 1; !count_ && j < n_; ++j) origin_[j - 1] = values[j - 1];
      is_known_[Index(values[n_ - 1])] = true;
      for (int j = 0; j < n_; ++j) {
        const double column = j ? values[j - 1] - origin_[j - 1] : 1;
        sums_[j] += weight * column;
        sums_[n_ + j] += weight * (column * column);
      }
      ++count_;
    }
    list_present();
  }

  void set_penalty() {
    const double share = 1 / sums_[0], row = sums_[0] / count_;
    for (int i = 0; i < n_; ++i) {
      const double mean = sums_[i] * share, square = sums_[n_ + i] * share;
      const double variance = square > 0 ? fmax(square - mean * mean, 1e-10 * square) : 1;
      for (int j = 0; j <= i; ++j) {
        penalty_[start(i) + j] = kRidgeOfIntercept * row * mean * (sums_[j] * share);
      }
      if (i) penalty_[start(i) + i] += kRidge * row * variance;
      penalty_[start(n_) + i] = 0;
    }
  }

  // Sets each class's quadratic to `kept` times its `past`, plus that of a batch of rows.
  void add_rows(Index begin, Index end, Index now, const V* past, V kept) {
    V aged[kRows];
    int codes[kRows];
    for (int r = 0; r < kRows; ++r) {
      const Index row = begin + r;
      const bool counts = row < end && job_.weights[row] > 0;
      set_columns(r, counts ? job_.rows + row * n_ : nullptr);
      codes[r] = counts ? int(job_.rows[row * n_ + n_ - 1]) : -1;
      aged[r] =
          counts ? job_.weights[row] * exponential(rates_ * double(job_.clock[row] - now)) : V{};
    }
    predict();
    for (int i = 0; i < n_; ++i) {
      for (int j = 0; j <= i; ++j) {
        for (int r = 0; r < kRows; r += kLanes) {
          const V product = unaligned(columns_[i].of + r) * unaligned(columns_[j].of + r);
          memcpy(products_[start(i) + j].of + r, &product, sizeof product);
        }
      }
    }
    const double spread = double(known_) / double(most(known_ - 1, 1));
    for (int c = 0; c < known_; ++c) {
      V bends[kRows], responses[kRows];
      for (int r = 0; r < kRows; ++r) {
        const V chance = chances_[c * kRows + r], error = double(codes[r] == present_[c]) - chance;
        const V bend = larger(chance * (1 - chance) * spread, magnitude(error) / kLargestPull);
        bends[r] = aged[r] * bend;
        responses[r] = aged[r] * mul_add(bend, scores_[c * kRows + r], error);
      }
      const Index at = Index(present_[c]) * cells_, pull = at + start(n_);
      accumulate(quadratics_ + at, past + at, kept, bends, products_, start(n_));
      accumulate(quadratics_ + pull, past + pull, kept, responses, columns_, n_);
    }
  }

  static JWERM_HOT void accumulate(V* to, const V* past, V kept, const V (&weights)[kRows],
                                   const Batch* terms, int count) {
    V held[kRows];
    JWERM_UNROLL
    for (int r = 0; r < kRows; ++r) held[r] = weights[r];
    for (int cell = 0; cell < count; ++cell) {
      V sums[2] = {kept * past[cell], V{}};
      JWERM_UNROLL
      for (int r = 0; r < kRows; ++r) {
        sums[r % 2] = mul_add(held[r], splat(terms[cell].of[r]), sums[r % 2]);
      }
      to[cell] = sums[0] + sums[1];
    }
  }

  // Minimises a class's quadratic plus the penalty, by LDL. The pull is one more row, whose
  // diagonal cell is not used.
  void solve(int k) {
    const V* quadratic = quadratics_ + Index(k) * cells_;
    int i = 0;
    for (; i < (n_ + 1) % kSide; ++i) factorise<1>(quadratic, i);
    for (; i <= n_; i += kSide) factorise<kSide>(quadratic, i);
    V* solution = coefficients_ + k * n_;
    copy(solution, factor_ + start(n_), n_);
    for (i = n_ - 1; i > 0; --i) {
      const V value = solution[i];
      for (int j = 0; j < i; ++j) solution[j] = mul_sub(factor_[start(i) + j], value, solution[j]);
    }
  }

  // R rows of the factor, starting at i. `scaled_` holds them times the pivots.
  template <int R>
  JWERM_HOT void factorise(const V* quadratic, int i) {
    int j = 0;
    for (; j + kSide <= i; j += kSide) tile<R, kSide, false>(quadratic, i, j);
    for (; j < i; ++j) tile<R, 1, false>(quadratic, i, j);
    tile<R, R, true>(quadratic, i, i);
  }

  // C columns of those rows, starting at j.
  template <int R, int C, bool OnDiagonal>
  JWERM_HOT void tile(const V* quadratic, int i, int j) {
    V *const factor = factor_, *const scaled = scaled_, left[R][C];
    const auto each = [](auto visit) JWERM_INLINE {
      JWERM_UNROLL
      for (int b = 0; b < C; ++b) {
        JWERM_UNROLL
        for (int a = OnDiagonal ? b : 0; a < R; ++a) visit(a, b);
      }
    };
    each([&](int a, int b) JWERM_INLINE {
      const int cell = start(i + a) + j + b;
      left[a][b] = cell < cells_ ? quadratic[cell] + penalty_[cell] : splat(1);
    });
    for (int m = 0; m < j; ++m) {
      each([&](int a, int b) JWERM_INLINE {
        left[a][b] = mul_sub(scaled[m * R + a], factor[start(j + b) + m], left[a][b]);
      });
    }
    each([&](int a, int b) JWERM_INLINE {
      JWERM_UNROLL
      for (int c = 0; c < b; ++c) {
        left[a][b] = mul_sub(left[a][c], factor[start(j + b) + j + c], left[a][b]);
      }
      if (OnDiagonal && a == b) inverse_[j + b] = 1 / left[a][b];
      scaled[(j + b) * R + a] = left[a][b];
      factor[start(i + a) + j + b] = left[a][b] * inverse_[j + b];
    });
  }

  const SoftmaxJob& job_;
  const Index series_;
  const int n_, cells_;  // The columns, and the numbers in a quadratic.
  V *const coefficients_, *const quadratics_, *const past_;
  V *const factor_, *const scaled_, *const inverse_;
  V *const scores_, *const chances_;
  Batch *const columns_, *const products_;
  double* const penalty_;
  int* const present_;  // The codes of the `known_` classes.
  bool* const is_known_;
  double *const origin_, *const sums_;
  Index first_ = 0;
  int lanes_ = 0, known_ = 0;
  double count_ = 0, step_ = 0;
  V rates_{};
};

// Runs one series on scratch memory, or with none returns how many V it needs.
inline Index classify(const SoftmaxJob& job, Index series, V* scratch) {
  Arena arena{scratch};
  OnlineSoftmax fits(job, series, arena);
  for (Index first = 0; scratch && first < job.schemes; first += kLanes) fits.run(first);
  return arena.used;
}

}  // namespace jwerm::JWERM_ISA
