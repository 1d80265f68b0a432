// Turns each query's factor into a quadratic, and minimises that under every setting.
#include "constrained/constrained.h"

#include "constrained/active_set.h"

namespace jwerm::constrained {
namespace {

// The weighted moments of one query's rows, with the target last.
struct Moments {
  int p;
  double *mean, *scatter, *row;  // Of p + 1, p by p + 1, and p + 1 numbers.

  // Multiplies out a factor, as jwerm/numerics/layouts.py packs it. False if it has no rows.
  bool read(const double* factor, int intercept) {
    const int n = p + intercept, m = p + 1;
    const double *squares = factor + 2, *inverse = squares + n, *upper = inverse + n;
    if (!(factor[0] > 0)) return false;
    for (int k = 0; k < m; ++k) mean[k] = intercept ? *upper++ : 0;
    std::fill_n(scatter, p * m, 0.0);
    for (int i = 0; i < p; ++i) {
      const double pivot = 1 / inverse[intercept + i];
      row[i] = 1;
      for (int k = i + 1; k < m; ++k) row[k] = *upper++;
      for (int j = i; j < p && pivot > 0; ++j) {
        const double scaled = pivot * row[j];
        for (int k = j; k < m; ++k) scatter[j * m + k] += scaled * row[k];
      }
    }
    for (int j = 0; j < p; ++j) {
      if (scatter[j * m + j] > kConstant * squares[intercept + j]) continue;
      for (int k = 0; k < m; ++k) scatter[std::min(j, k) * m + std::max(j, k)] = 0;
    }
    return true;
  }
};

// Fills in the quadratic of a setting's ridge, anchor and total.
void pose(Search& search, const Moments& moments, const double* covariance, const double* setting) {
  const int p = moments.p, m = p + 1;
  const double ridge = setting[0], anchor = setting[1], total = setting[3];
  const double* summed = search.summed;
  double *H = search.H, *g = search.g, least = INFINITY, spread = 0;
  for (int j = 0; j < p; covariance += m - j, ++j) {
    const double* own = moments.scatter + j * m;
    for (int k = j; k < p; ++k) H[j * p + k] = H[k * p + j] = own[k] + anchor * covariance[k - j];
    H[j * p + j] += ridge * covariance[0];
    g[j] = own[p] + anchor * covariance[p - j];
    if (H[j * p + j] > 0) least = std::min(least, H[j * p + j]);
  }
  for (int j = 0; j < p; ++j) {
    const double size = H[j * p + j] > 0 ? H[j * p + j] : least < INFINITY ? least : 1;
    H[j * p + j] += kVanishing * size;
    search.length[j] = std::sqrt(size), spread += summed[j] / size;
  }
  search.total = total;
  if (std::isnan(total)) return;
  for (int j = 0; j < p; ++j) {
    const double stiffness = summed[j] / spread;
    for (int k = 0; k < p; ++k) H[j * p + k] += stiffness * summed[k];
    g[j] += stiffness * total;
  }
}

// What an l1 of 1 charges for each slope.
void price(double* prices, const double* covariance, const double* summed, int p) {
  for (int j = 0; j < p; covariance += p + 1 - j, ++j) prices[j] = covariance[0];
  const double mean = dot(summed, prices, p) / std::max(dot(summed, summed, p), 1.0);
  const double target = std::sqrt(covariance[0] > 0 ? covariance[0] : mean);
  for (int j = 0; j < p; ++j) prices[j] = target * std::sqrt(prices[j]);
}

bool share_a_quadratic(const double* one, const double* other) {
  return one[0] == other[0] && one[1] == other[1] && (one[3] == other[3] || std::isnan(one[3]));
}

}  // namespace

Index run(const Job& job, Index series, Index weighting, void* scratch) {
  const int p = job.features, m = p + 1, n = p + job.intercept;
  if (!scratch) return sizeof(double) * (Search::cells(p) + (p + 3) * Index(m));
  double* memory = static_cast<double*>(scratch);
  double* prices = memory;
  Moments moments{p, memory + m, memory + 3 * m, memory + 2 * m};
  Search search(p, memory + (p + 3) * Index(m));

  const Span span = job.spans[series];
  const Index cells = 3 + 2 * n + n * (n + 1) / 2, width = 4 + 4 * p;
  search.summed = job.table + 4 + 3 * p;  // It is the same under every setting.
  bool has_rows = false;
  for (Index q = span.query; q < span.query + span.queries; ++q) {
    const double* covariance = job.covariance + q * (m * (m + 1) / 2);
    const bool is_new = q == span.query || job.known[q] != job.known[q - 1];
    if (is_new) {
      has_rows = moments.read(job.factors + (weighting * job.capacity + q) * cells, job.intercept);
      price(prices, covariance, search.summed, p);
    }
    for (Index s = 0; s < job.settings; ++s) {
      const Index scheme = weighting * job.settings + s, at = scheme * job.capacity + q;
      const double* setting = job.table + s * width;
      double* fit = job.state + (series * job.weightings * job.settings + scheme) * (2 + p);
      double* slopes = fit + 2;
      if (!is_new) {
        job.has_ties[at] = job.has_ties[at - 1], job.status[at] = job.status[at - 1];
      } else if (!has_rows) {
        fit[0] = job.has_ties[at] = false, job.status[at] = 0;
      } else {
        if (s == 0 || !share_a_quadratic(setting, setting - width)) {
          pose(search, moments, covariance, setting);
        }
        for (int j = 0; j < p; ++j) search.l1[j] = setting[2] * prices[j];
        if (!fit[0]) std::copy_n(setting + 4 + 2 * p, p, slopes);
        job.status[at] = !search.minimise(slopes, setting + 4, setting + 4 + p);
        job.has_ties[at] = search.has_ties;
        fit[0] = 1 + search.has_ties, fit[1] = moments.mean[p] - dot(moments.mean, slopes, p);
      }
      job.predictions[at] = fit[0] ? fit[1] + dot(job.queries + q * p, slopes, p) : NAN;
      for (int j = 0; job.coefficients && j < m; ++j) {
        job.coefficients[at * m + j] = fit[0] ? fit[1 + j] : NAN;
      }
    }
  }
  return 0;
}

}  // namespace jwerm::constrained
