#include "screen.h"

#include <algorithm>
#include <cmath>

namespace jwerm {
namespace {

constexpr double kFence = 20, kFarFence = 1000, kRare = 0.1, kConfirmations = 3, kTrial = 250,
                 kRetraction = 100, kSeasoned = 31, kLingering = 10;

// The state's layout is that of `ScreenState` in jwerm/engines/states.py.
struct Column {
  double usual, squares, departures, moves, run, lingering, peak, blamed;
  double trial_fence, trial_squares, trial_departures;

  double fence() const {
    return departures > 0 ? kFence * kFence * squares / departures : HUGE_VAL;
  }
  double reach() const {
    return run >= kConfirmations - 1 || lingering >= kLingering - 1 ? HUGE_VAL : std::sqrt(fence());
  }

  double squared_departure(double value) const {
    const double square = (value - usual) * (value - usual), last_bit = 1e-15 * usual;
    return square > last_bit * last_bit ? square : 0;
  }
};

struct Counts {
  double rows, complete, times, trial_row, trial_end;
};

// One column, over the complete rows of one time.
struct Sums {
  double fence, departures, absurd, clipped_squares, peak;
  bool blamed, confirmed;

  bool lingers(const Column& c) const { return absurd > 0 && peak != c.peak; }
  bool mostly_absurd() const { return 2 * absurd > departures; }
};

class Screen {
 public:
  Screen(const ScreenJob& job, Sums* sums)
      : job_(job),
        m_(job.columns),
        columns_(reinterpret_cast<Column*>(job.state)),
        counts_(*reinterpret_cast<Counts*>(columns_ + m_)),
        sums_(sums) {}

  void answer(Index q) const {
    bool clipped = false;
    for (int j = 0; j < m_ - 1; ++j) {
      const Column& c = columns_[j];
      const double value = job_.queries[q * (m_ - 1) + j], away = value - c.usual;
      job_.believable[q * (m_ - 1) + j] = value;
      if (2 * away * away < c.fence()) continue;
      const double near = c.reach();
      const bool far =
          std::fabs(away) > (c.departures >= kSeasoned ? kFarFence / kFence : 1) * near;
      if (far) job_.believable[q * (m_ - 1) + j] = c.usual + std::copysign(near, away);
      clipped |= far;
    }
    job_.doubts[q] = {clipped, columns_[m_ - 1].moves < 2};
  }

  // Judges the rows of one time.
  void take(Index begin, Index end) {
    if (end == begin + 1 && take_ordinary(begin)) return;
    begin_ = begin, end_ = end;
    std::fill(job_.rulings + begin, job_.rulings + end, Ruling{});
    std::fill(job_.retracted + begin * m_, job_.retracted + end * m_, false);
    job_.rulings[begin].glitch = end_trial_if_back();
    add_up();
    for_complete_rows([&](Index at, const double* row) {
      for_cells(row, [&](int j, double, bool absurd) {
        job_.rulings[at].aside |= absurd && !sums_[j].confirmed;
      });
      job_.rulings[at].believed = !job_.rulings[at].aside;
    });
    job_.rulings[begin].change = begin_trial();
    for (int j = 0; j < m_; ++j) job_.retracted[begin * m_ + j] = learn(columns_[j], sums_[j]);
    const Column& target = columns_[m_ - 1];
    for (Index at = begin; at < end; ++at) {
      if (job_.rulings[at].believed) continue;
      job_.rulings[at].believed =
          std::fabs(job_.rows[(at + 1) * m_ - 1] - target.usual) <= target.reach();
    }
    counts_.rows += end - begin, counts_.complete += complete_, counts_.times += 1;
  }

 private:
  // The usual case: a complete row with a time of its own, inside every fence, and no trial.
  bool take_ordinary(Index at) {
    const double* row = job_.rows + at * m_;
    bool ordinary = counts_.times >= counts_.trial_end;
    for (int j = 0; j < m_; ++j) {
      ordinary &= row[j] == row[j] && columns_[j].squared_departure(row[j]) <= columns_[j].fence();
    }
    if (!ordinary) return false;
    for (int j = 0; j < m_; ++j) {
      const double square = columns_[j].squared_departure(row[j]);
      const Sums sums{0, double(square > 0), 0, square, 0, false, false};
      job_.retracted[at * m_ + j] = learn(columns_[j], sums);
    }
    job_.rulings[at] = {0, 1, 0, 0};
    counts_.rows += 1, counts_.complete += 1, counts_.times += 1;
    return true;
  }

  template <class Visit>
  void for_complete_rows(Visit visit) const {
    for (Index at = begin_; at < end_; ++at) {
      const double* row = job_.rows + at * m_;
      if (std::none_of(row, row + m_, [](double v) { return v != v; })) visit(at, row);
    }
  }

  bool is_rare(int j, const double* row) const {
    const Column& c = columns_[j];
    return c.squared_departure(row[j]) > 0 && c.departures <= kRare * counts_.complete;
  }

  // Calls visit(column, squared departure, whether that is absurd).
  template <class Visit>
  void for_cells(const double* row, Visit visit) const {
    for (int j = 0; j < m_; ++j) {
      const double square = columns_[j].squared_departure(row[j]);
      bool absurd = square > sums_[j].fence;
      for (int k = 0; absurd && j == m_ - 1 && k < j; ++k) {
        const bool near = square <= (kFarFence / kFence) * (kFarFence / kFence) * sums_[j].fence;
        absurd = !(is_rare(k, row) && (near || columns_[k].blamed));
      }
      visit(j, square, absurd);
    }
  }

  Index end_trial_if_back() {
    if (counts_.times >= counts_.trial_end) return 0;
    for (int j = 0; j < m_; ++j) {
      const Column& c = columns_[j];
      if (!(c.trial_fence > 0)) continue;
      Index lead = 0;
      for_complete_rows([&](Index, const double* row) {
        lead += c.squared_departure(row[j]) > c.trial_fence ? -1 : 1;
      });
      if (lead <= 0) return 0;
    }
    for (Column* c = columns_; c < columns_ + m_; ++c) {
      const double clipped = c->trial_fence * (c->departures - c->trial_departures);
      if (clipped > 0) c->squares = c->trial_squares + clipped;
    }
    counts_.trial_end = 0;
    return Index(counts_.rows - counts_.trial_row);
  }

  void add_up() {
    for (int j = 0; j < m_; ++j) sums_[j] = {columns_[j].fence(), 0, 0, 0, 0, false, false};
    complete_ = 0;
    for_complete_rows([&](Index, const double* row) {
      ++complete_;
      for_cells(row, [&](int j, double square, bool absurd) {
        Sums& s = sums_[j];
        s.departures += square > 0, s.absurd += absurd;
        s.clipped_squares += absurd ? s.fence : square;
        s.peak = std::max(s.peak, absurd ? square : 0);
        if (j < m_ - 1 || square <= s.fence) return;
        for (int k = 0; k < j; ++k) sums_[k].blamed |= is_rare(k, row);
      });
    });
    for (int j = 0; j < m_; ++j) {
      const Column& c = columns_[j];
      sums_[j].confirmed = (sums_[j].mostly_absurd() && c.run >= kConfirmations - 1) ||
                           (sums_[j].lingers(c) && c.lingering >= kLingering - 1);
    }
  }

  bool begin_trial() {
    const auto tried = [&](int j) {
      const Column& c = columns_[j];
      return sums_[j].mostly_absurd() && c.run >= kConfirmations - 2 &&
             c.moves - c.run >= kConfirmations;
    };
    bool begins = false;
    for (int j = 0; j < m_; ++j) begins |= tried(j);
    if (!begins || counts_.times < counts_.trial_end) return false;
    counts_.trial_row = counts_.rows, counts_.trial_end = counts_.times + kTrial;
    for (int j = 0; j < m_; ++j) {
      Column& c = columns_[j];
      c.trial_fence = tried(j) ? sums_[j].fence : 0;
      c.trial_squares = c.squares, c.trial_departures = c.departures;
    }
    return true;
  }

  // Returns whether the column's first departures are taken back.
  static bool learn(Column& c, const Sums& s) {
    if (!s.departures) return false;
    const bool retracted =
        c.moves == 1 &&
        kRetraction * kRetraction * s.clipped_squares * c.departures < c.squares * s.departures;
    if (retracted) c.moves = c.departures = c.squares = 0;
    c.moves += 1, c.departures += s.departures, c.squares += s.clipped_squares;
    c.run = s.mostly_absurd() && !s.confirmed ? c.run + 1 : 0;
    c.lingering = s.lingers(c) && !s.confirmed ? c.lingering + 1 : 0;
    c.peak = s.peak;
    c.blamed = c.blamed || s.blamed;
    if (s.confirmed) c.squares = c.departures * s.peak * ((2 / kFence) * (2 / kFence));
    return retracted;
  }

  const ScreenJob& job_;
  int m_;
  Column* columns_;
  Counts& counts_;
  Sums* sums_;
  Index begin_ = 0, end_ = 0, complete_ = 0;
};

}  // namespace

Index screen(const ScreenJob& job, void* scratch) {
  if (!scratch) return job.columns * sizeof(Sums);
  Screen screen(job, static_cast<Sums*>(scratch));
  const Span& span = job.span;
  for (Index row = 0, q = span.query;;) {
    while (q < span.query + span.queries && job.known[q] <= row) screen.answer(q++);
    if (row == span.rows) return 0;
    const Index begin = span.row + row++;
    while (row < span.rows && job.time[span.row + row] == job.time[begin]) ++row;
    screen.take(begin, span.row + row);
  }
}

}  // namespace jwerm
