// A weighted least-squares problem kept as R' D R, with R unit upper triangular and the targets as
// its last columns. Rows enter by square-root-free Givens rotations and are never removed.
#pragma once

#include "common/lanes.h"

namespace jwerm::JWERM_ISA {

// What is left of a column counts as rounding error below this share of its root mean square.
// The share grows with the number of rows, as the error of a running mean does.
JWERM_HOT V squared_tolerance(V rows) {
  const V tolerance = smaller(larger(rows * 2.5e-16, splat(1e-13)), splat(1e-11));
  return tolerance * tolerance;
}

// A view of one factor's cells.
struct Factor {
  V* cells;
  int n;                     // Pivots.
  int last : 30;             // Columns n to `last` are targets.
  bool keeps_residuals : 1;  // They cost a tenth of the time. As bits, a view fits two registers.

  JWERM_HOT Factor(V* cells = nullptr, int n = 0, int last = 0, bool keeps_residuals = false)
      : cells(cells), n(n), last(last), keeps_residuals(keeps_residuals) {}

  JWERM_HOT int targets() const { return last + 1 - n; }
  JWERM_HOT int size() const { return 2 + 2 * n + n * (2 * last + 1 - n) / 2 + targets(); }
  JWERM_HOT V& total() const { return cells[0]; }
  // The largest weight, against which the others are counted as rows.
  JWERM_HOT V& heaviest() const { return cells[1]; }
  // Weighted sum of squares of each raw column.
  JWERM_HOT V* squares() const { return cells + 2; }
  // 1 / D. Infinite where the rows so far leave a pivot empty.
  JWERM_HOT V* inverse() const { return cells + 2 + n; }
  // Row j of R, indexed by column; columns j + 1 to `last` exist.
  JWERM_HOT V* row(Index j) const { return cells + 1 + 2 * n + (j * (2 * last - 1 - j) >> 1); }
  // Each target's weighted sum of squared residuals, indexed by column.
  JWERM_HOT V* residuals() const { return row(n) + 1; }
  JWERM_HOT V rows() const { return total() / heaviest(); }
  JWERM_HOT V noise() const { return squared_tolerance(rows()) * (heaviest() / total()); }

  // Calls visit(i, cell) for the i-th cell of the factor that target k would have alone.
  template <class Visit>
  JWERM_HOT void for_target(int k, Visit visit) const {
    int i = 0;
    for (; i < 2 + 2 * n; ++i) visit(i, cells[i]);
    for (int j = 0; j < n; ++j) {
      for (int c = j + 1; c < n; ++c) visit(i++, row(j)[c]);
      visit(i++, row(j)[n + k]);
    }
    visit(i, residuals()[n + k]);
  }

  JWERM_FN void clear() const {
    fill(cells, size(), V{});
    fill(inverse(), n, splat(kInfinity));
  }

  JWERM_HOT bool full_rank() const {
    V worst{};
    for (int j = 0; j < n; ++j) worst = larger(worst, inverse()[j]);
    return all(worst < kInfinity);
  }
};

// Solves R b = that column of R, for the pivots before it.
JWERM_FN void back_substitute(Factor f, int column, V* b) {
  const int count = int(least(column, f.n));
  for (int j = count - 1; j >= 0; --j) {
    V value = f.row(j)[column];
    // The newest term comes last, so that the next row need not wait for this one.
    for (int k = count - 1; k > j; --k) value = mul_sub(f.row(j)[k], b[k], value);
    b[j] = value;
  }
}

// A pivot this close to the level of rounding error is weak, and is judged by `noisy_squares`.
constexpr double kWeak = 1e6;

// The size that sets the rounding error left in column j. If the column is nearly a combination of
// earlier ones with large coefficients, their errors count too. Uses j cells of `work`.
JWERM_FN V noisy_squares(Factor f, int j, V* work) {
  back_substitute(f, j, work);
  V inherited{};
  for (int i = 0; i < j; ++i) inherited = mul_add(work[i] * work[i], f.squares()[i], inherited);
  return mul_add(splat(0.01), inherited, f.squares()[j]);
}

// The lanes in which `gained`, about to join pivot j, is more than rounding error.
JWERM_HOT Mask is_signal(Factor f, int j, V gained, V pivot, V noise, V* work) {
  const V floor = f.squares()[j] * noise;
  const Mask doubtful = gained > floor && gained < 1e14 * floor && pivot <= kWeak * floor;
  if (!any(doubtful)) return gained > floor;
  return gained > pick(doubtful, noisy_squares(f, j, work) * noise, floor);
}

// A row of R that keeps more than this share of itself takes the short update, r += gain * what is
// left of x, which saves a third of the work. Its error is that of the full one over sqrt(share).
constexpr double kGentle = 1.0 / 64;

// A bound on kWeak times the noise that needs no division by the total, for a row of weight 1 / t.
JWERM_HOT V caution_for(V total, V t) {
  return mul_add(total, kWeak * 6.25e-32 * t, splat(kWeak * 1e-26));
}

// One row on its way into a factor. `to` may be `from`.
struct Rotation {
  Factor to, from;
  V* x;       // The row; elimination overwrites it.
  V t;        // 1 / the weight that the row has left.
  V growth;   // 1 / the decay of older rows.
  V caution;  // At least kWeak times the factor's noise, or zero to take every residual as real.
  V minus_forecast;  // What `from` predicts for the row's last target, negated.

  // Rotates the row into P pivots, starting at j.
  template <int P>
  JWERM_HOT void panel(Index j) {
    const Index last = to.last, shift = to.cells - from.cells;
    V* old[P];
    V z[P], keep[P], gain[P], inverse[P], ts[P + 1];
    V slack{};
    ts[0] = t;
    JWERM_UNROLL
    for (int a = 0; a < P; ++a) {
      old[a] = a ? old[a - 1] + (last - j - a) : from.row(j);
      z[a] = x[j + a];
      JWERM_UNROLL
      for (int b = 0; b < a; ++b) z[a] = mul_add(-z[b], old[b][j + a], z[a]);
      inverse[a] = from.inverse()[j + a] * growth;
      gain[a] = z[a] * inverse[a];
      ts[a + 1] = mul_add(gain[a], z[a], ts[a]);
    }
    const V floor = caution * ts[P];
    V least_keep{};
    JWERM_UNROLL
    for (int a = 0; a < P; ++a) {
      const V excess = mul_add(-floor, to.squares()[j + a], z[a] * z[a]), weight = 1 / ts[a + 1];
      gain[a] *= weight;
      keep[a] = ts[a] * weight;
      slack = a ? smaller(slack, excess) : excess;
      least_keep = a ? smaller(least_keep, keep[a]) : keep[a];
    }
    const Mask gentle = slack > 0 && least_keep > kGentle;
    if (__builtin_expect(all(gentle), 1)) {
      // The usual case has no division between one pivot and the next.
      JWERM_UNROLL
      for (int a = 0; a < P; ++a) {
        to.inverse()[j + a] = inverse[a] * keep[a];
        minus_forecast = mul_add(-z[a], old[a][last], minus_forecast);
      }
      t = ts[P];
      const auto update = [&](Index k, int pivots) {
        V rest = x[k];
        JWERM_UNROLL
        for (int a = 0; a < P; ++a) {
          if (a == pivots) break;
          const V r = old[a][k];
          rest = mul_add(-z[a], r, rest);
          old[a][k + shift] = mul_add(gain[a], rest, r);
        }
        return rest;
      };
      JWERM_UNROLL
      for (int k = 1; k < P; ++k) update(j + k, k);
      for (Index k = j + P; k <= last; ++k) x[k] = update(k, P);
    } else if constexpr (P > 1) {
      for (int a = 0; a < P; ++a) panel<1>(j + a);
    } else {
      // The other lanes may hold other series, whose rounding must not depend on this one.
      const Mask usual = slack > 0;
      V updated = inverse[0] * keep[0];
      if (!all(usual)) {
        // A pivot is empty, the row is spent, or little more than rounding error is left of it.
        const V pivot = 1 / inverse[0], wz = z[0] / t, grown = 1 / mul_add(wz, z[0], pivot);
        const V noise = pick(caution > 0, to.noise(), V{});
        const Mask rotates = is_signal(to, j, wz * z[0], pivot, noise, x) && grown < kInfinity;
        keep[0] = pick(usual, keep[0], pick(rotates, pivot * grown, splat(1)));
        gain[0] = pick(usual, gain[0], pick(rotates, wz * grown, V{}));
        updated = pick(usual, updated, pick(rotates, grown, inverse[0]));
        ts[1] = pick(usual, ts[1], t / keep[0]);
      }
      to.inverse()[j] = updated;
      t = ts[1];
      minus_forecast = mul_add(-z[0], old[0][last], minus_forecast);
      const V kept = pick(gentle, splat(1), keep[0]);
      for (Index k = j + 1; k <= last; ++k) {
        const V r = old[0][k], rest = mul_add(-z[0], r, x[k]);
        old[0][k + shift] = mul_add(gain[0], pick(gentle, rest, x[k]), kept * r);
        x[k] = rest;
      }
    }
  }

  JWERM_HOT void run(Index j) {
    for (; j + 3 <= to.n; j += 3) panel<3>(j);
    for (; j < to.n; ++j) panel<1>(j);
    if (__builtin_expect(!to.keeps_residuals, 1)) return;
    for (Index k = to.n; k <= to.last; ++k) {
      to.residuals()[k] = from.residuals()[k] / growth + x[k] * x[k] / t;
    }
  }
};

// to = decay * from + weight * x. Returns what `from` predicts for x, bit for bit as `eliminate`.
JWERM_HOT V add_row(Factor to, Factor from, V* x, V weight, V decay) {
  to.total() = mul_add(decay, from.total(), weight);
  to.heaviest() = larger(decay * from.heaviest(), weight);
  for (int k = 0; k < to.n; ++k) {
    to.squares()[k] = mul_add(decay, from.squares()[k], weight * x[k] * x[k]);
  }
  const V t = 1 / weight;
  Rotation rotation{to, from, x, t, 1 / decay, caution_for(to.total(), t), V{}};
  rotation.run(0);
  return 0 - rotation.minus_forecast;
}

JWERM_FN void age(Factor f, V decay) {
  f.total() *= decay;
  f.heaviest() *= decay;
  for (int j = 0; j < f.n; ++j) {
    f.squares()[j] *= decay;
    f.inverse()[j] *= 1 / decay;
  }
  for (int k = f.n; k <= f.last; ++k) f.residuals()[k] *= decay;
}

// Adds a row that is 1 in column j and zero before it, with weight 1 / t. Rows of R above j are not
// copied from `from`.
JWERM_FN void add_from_column(Factor to, Factor from, int j, V* x, V t, V caution) {
  x[j] = splat(1);
  Rotation{to, from, x, t, splat(1), caution, V{}}.run(j);
}

// to = from + other. The rows of R, weighted by D, have the same moments as the rows behind them.
JWERM_FN void merge(Factor to, Factor from, Factor other, V* x) {
  to.total() = from.total() + other.total();
  to.heaviest() = larger(from.heaviest(), other.heaviest());
  for (int k = 0; k < to.n; ++k) to.squares()[k] = from.squares()[k] + other.squares()[k];
  const V caution = kWeak * to.noise();
  for (int j = 0; j < to.n; ++j) {
    // The first row passes through every cell, which spares a copy.
    if (j > 0 && !any(other.inverse()[j] < kInfinity)) continue;
    for (int k = j + 1; k <= to.last; ++k) x[k] = other.row(j)[k];
    add_from_column(to, j ? to : from, j, x, other.inverse()[j], caution);
  }
  for (int k = to.n; k <= to.last && to.keeps_residuals; ++k)
    to.residuals()[k] += other.residuals()[k];
}

// Eliminates all earlier columns from the C that start at column k.
template <int C>
JWERM_HOT void eliminate_columns(Factor f, V* x, Index k) {
  V left[C];
  JWERM_UNROLL
  for (int c = 0; c < C; ++c) left[c] = x[k + c];
  const V* r = f.row(0) + k;
  Index step = f.last;
  for (Index j = 0; j < k; ++j, r += --step) {
    JWERM_UNROLL
    for (int c = 0; c < C; ++c) left[c] = mul_add(-x[j], r[c], left[c]);
  }
  JWERM_UNROLL
  for (int a = 0; a < C; ++a, r += --step) {
    x[k + a] = left[a];
    JWERM_UNROLL
    for (int c = a + 1; c < C; ++c) left[c] = mul_add(-left[a], r[c], left[c]);
  }
}

// Overwrites x with its coordinates in the rows of R and returns its first target's forecast.
JWERM_HOT V eliminate(Factor f, V* x) {
  x[f.n] = V{};
  // Columns 1 to n need work. The odd ones go first, where they have least above them.
  Index k = 1;
  if (f.n & 1) eliminate_columns<1>(f, x, k), k += 1;
  if (f.n & 2) eliminate_columns<2>(f, x, k), k += 2;
  if (f.n & 4) eliminate_columns<4>(f, x, k), k += 4;
  for (; k <= f.n; k += 8) eliminate_columns<8>(f, x, k);
  return 0 - x[f.n];
}

// Any target's forecast from those coordinates, with the same rounding.
JWERM_HOT V forecast_of(Factor f, const V* z, int target) {
  V left{};
  for (int j = 0; j < f.n; ++j) left = mul_add(-z[j], f.row(j)[f.n + target], left);
  return 0 - left;
}

}  // namespace jwerm::JWERM_ISA
