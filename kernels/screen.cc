#include "screen.h"

#include <algorithm>
#include <cmath>

namespace jwerm {
namespace {

constexpr double kFence = 20, kFarFence = 1000, kRare = 0.1, kConfirmations = 3, kTrial = 250,
                 kRetraction = 100, kSeasoned = 31;

// The state's layout is that of `ScreenState` in jwerm/engines/states.py.
struct Screen {
  int m;
  double *usual, *squares, *departures, *run, *blamed, *trial_fence, *trial_squares,
      *trial_departures;
  double &rows, &complete, &trial_end;
  double *fresh, *fence;  // The present row's squared departures, and their limits.

  Screen(int m, double* state, double* scratch)
      : m(m),
        usual(state),
        squares(state + m),
        departures(state + 2 * m),
        run(state + 3 * m),
        blamed(state + 4 * m),
        trial_fence(state + 5 * m),
        trial_squares(state + 6 * m),
        trial_departures(state + 7 * m),
        rows(state[8 * m]),
        complete(state[8 * m + 1]),
        trial_end(state[8 * m + 2]),
        fresh(scratch),
        fence(scratch + m) {}

  double fence_of(int j) const {
    return departures[j] > 0 ? kFence * kFence * squares[j] / departures[j] : HUGE_VAL;
  }

  double reach(int j) const {
    return run[j] >= kConfirmations - 1 ? HUGE_VAL : std::sqrt(fence_of(j));
  }

  bool pull_in(const double* features, double* believable) const {
    bool clipped = false;
    for (int j = 0; j < m - 1; ++j) {
      const double away = features[j] - usual[j], near = reach(j);
      const bool far =
          std::fabs(away) > (departures[j] >= kSeasoned ? kFarFence / kFence : 1) * near;
      believable[j] = far ? usual[j] + std::copysign(near, away) : features[j];
      clipped |= far;
    }
    return clipped;
  }

  Index end_trial_if_back() {
    if (rows >= trial_end) return 0;
    for (int j = 0; j < m; ++j) {
      if (trial_fence[j] > 0 && fresh[j] > trial_fence[j]) return 0;
    }
    for (int j = 0; j < m; ++j) {
      const double clipped = trial_fence[j] * (departures[j] - trial_departures[j]);
      if (clipped > 0) squares[j] = trial_squares[j] + clipped;
    }
    const Index length = Index(rows - (trial_end - kTrial));
    trial_end = 0;
    return length;
  }

  bool excuses_target() {
    const bool near = fresh[m - 1] <= (kFarFence / kFence) * (kFarFence / kFence) * fence[m - 1];
    bool excused = false;
    for (int j = 0; j < m - 1; ++j) {
      if (!(fresh[j] > 0 && departures[j] <= kRare * complete)) continue;
      excused |= near || blamed[j];
      blamed[j] = 1;
    }
    return excused;
  }

  void judge(Ruling& ruling, bool* retracted) {
    ruling.glitch = end_trial_if_back();
    for (int j = 0; j < m; ++j) fence[j] = fence_of(j);
    const bool excused = fresh[m - 1] > fence[m - 1] && excuses_target();
    const auto absurd = [&](int j) { return fresh[j] > fence[j] && !(excused && j == m - 1); };
    const auto tried = [&](int j) {
      return absurd(j) && run[j] >= kConfirmations - 2 && departures[j] - run[j] >= kConfirmations;
    };
    for (int j = 0; j < m; ++j) ruling.change |= tried(j) && rows >= trial_end;
    if (ruling.change) {
      trial_end = rows + kTrial;
      for (int j = 0; j < m; ++j) trial_fence[j] = tried(j) ? fence[j] : 0;
      std::copy_n(squares, m, trial_squares);
      std::copy_n(departures, m, trial_departures);
    }
    for (int j = 0; j < m; ++j) {
      if (!(fresh[j] > 0)) continue;
      retracted[j] = departures[j] == 1 && kRetraction * kRetraction * fresh[j] < squares[j];
      if (retracted[j]) departures[j] = squares[j] = 0;
      departures[j] += 1;
      squares[j] += absurd(j) ? fence[j] : fresh[j];
      run[j] = absurd(j) ? run[j] + 1 : 0;
      if (run[j] >= kConfirmations) {
        squares[j] = departures[j] * fresh[j] * ((2 / kFence) * (2 / kFence));
        run[j] = 0;
      } else {
        ruling.aside |= absurd(j);
      }
    }
    complete += 1;
  }

  Ruling take(const double* row, bool* retracted) {
    Ruling ruling{};
    bool whole = true;
    for (int j = 0; j < m; ++j) {
      const double square = (row[j] - usual[j]) * (row[j] - usual[j]), last_bit = 1e-15 * usual[j];
      fresh[j] = square > last_bit * last_bit ? square : 0;
      whole &= square == square;
      retracted[j] = false;
    }
    if (whole) judge(ruling, retracted);
    rows += 1;
    ruling.believed =
        (whole && !ruling.aside) || std::fabs(row[m - 1] - usual[m - 1]) <= reach(m - 1);
    return ruling;
  }
};

}  // namespace

Index screen(const ScreenJob& job, void* scratch) {
  const int m = job.columns;
  if (!scratch) return 2 * m * sizeof(double);
  Screen screen(m, job.state, static_cast<double*>(scratch));
  for (Index row = 0, q = job.span.query;; ++row) {
    for (; q < job.span.query + job.span.queries && job.known[q] == row; ++q) {
      job.clipped[q] = screen.pull_in(job.queries + q * (m - 1), job.believable + q * (m - 1));
    }
    if (row == job.span.rows) return 0;
    const Index at = job.span.row + row;
    job.rulings[at] = screen.take(job.rows + at * m, job.retracted + at * m);
  }
}

}  // namespace jwerm
