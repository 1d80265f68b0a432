// What the kernels' checks share: the linked instruction sets, seeded cases, and comparison.
#pragma once

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "dispatch/instruction_set.h"
#include "online/long_run.h"

namespace jwerm {

// Each array is a heap block of just its size, so the sanitizer sees any step outside it.
using Reals = std::vector<double>;
using Integers = std::vector<Index>;
using Flags = std::vector<char>;

template <class T>
T* or_null(std::vector<T>& array) {
  return array.empty() ? nullptr : array.data();
}
inline bool* bools(Flags& flags) { return reinterpret_cast<bool*>(flags.data()); }

// It starts as other numbers each time, so that reading before writing shows in the results. NaN
// would not: it sends a kernel the careful way.
inline std::unique_ptr<void, void (*)(void*)> scratch(Index bytes) {
  static int turn = 0;
  void* memory = nullptr;
  if (posix_memalign(&memory, 64, bytes ? bytes : 1)) std::abort();
  return {std::memset(memory, 0x3F + ++turn % 3, bytes), &std::free};
}

template <class Kernel>
void with_scratch(Kernel kernel) {
  kernel(scratch(kernel(nullptr)).get());
}

class Case {
 public:
  static inline std::string name;  // For whoever reports a failure.

  Case(const char* kernel, int number) : random_(number) {
    name = std::string(kernel) + " " + std::to_string(number) + ":";
  }

  Index choose(const char* what, std::initializer_list<Index> options) {
    const Index value = options.begin()[below(options.size())];
    name += std::string(" ") + what + "=" + std::to_string(value);
    return value;
  }
  bool maybe(const char* what, int one_in = 2) {
    const bool value = below(one_in) == 0;
    if (value) name += std::string(" ") + what;
    return value;
  }
  Index below(Index limit) { return random_() % limit; }
  Reals reals(Index count) {
    Reals values(count);
    for (double& value : values) value = random_() * 0x1p-31 - 1;
    return values;
  }
  // Ones, some of which are missing or halved.
  Reals weights(Index count) {
    Reals values(count, 1);
    if (maybe("weighted")) {
      for (double& value : values) value = below(20) ? 1 - 0.5 * below(2) : 0;
    }
    return values;
  }
  Integers clock(Index count) {
    Integers ticks(count);
    for (Index i = 1; i < count; ++i) ticks[i] = ticks[i - 1] + below(3);
    return ticks;
  }

 private:
  std::mt19937 random_;
};

// The scalar one comes first.
const std::vector<const InstructionSet*>& instruction_sets();

inline int failures = 0;

// Reports a failure unless `outputs(isa)` is nearly the same on every instruction set.
template <class Outputs>
void compare(double tolerance, Outputs outputs) {
  const std::vector<Reals> expected = outputs(*instruction_sets()[0]);
  for (std::size_t l = 1; l < instruction_sets().size(); ++l) {
    const std::vector<Reals> found = outputs(*instruction_sets()[l]);
    for (std::size_t k = 0; k < expected.size(); ++k) {
      for (std::size_t i = 0; i < expected[k].size(); ++i) {
        const double a = expected[k][i], b = found[k][i];
        if (a == b || (a != a && b != b) || std::abs(a - b) <= tolerance * (1 + std::abs(a)))
          continue;
        std::fprintf(stderr, "%s\nOutput %zu[%zu] is %.17g with one lane but %.17g with %d.\n",
                     Case::name.c_str(), k, i, a, b, instruction_sets()[l]->lanes);
        ++failures;
        return;
      }
    }
  }
}

inline Reals as_reals(const Flags& flags) { return {flags.begin(), flags.end()}; }

// Each query's place among the marked ones, of which there are at most `most_marks`.
inline Integers some_marks(Case& c, Index queries, Index most_marks) {
  Integers marks(most_marks ? queries : 0, -1);
  for (Index mark = 0; mark < most_marks; ++mark) marks[c.below(queries)] = mark;
  return marks;
}

// The covariance and the mean weight at each query.
inline std::pair<Reals, Reals> long_run(int p, const std::vector<Span>& spans, const Reals& rows,
                                        const Reals& weights, const Integers& known) {
  const Index products = (p + 1) * (p + 2) / 2;
  Reals covariance(known.size() * products), mean_weight(known.size());
  for (const Span& span : spans) {
    Reals state(p + 3 + products);
    const LongRunJob job{p,
                         span,
                         rows.data(),
                         weights.data(),
                         known.data(),
                         state.data(),
                         covariance.data(),
                         mean_weight.data()};
    with_scratch([&](void* memory) { return scalar::long_run(job, memory); });
  }
  return {covariance, mean_weight};
}

}  // namespace jwerm
