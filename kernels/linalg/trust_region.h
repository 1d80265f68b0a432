// The trust-region subproblem: minimise b'Ab - 2c'b for |b| <= radius, where A may be indefinite.
#pragma once

#include "linalg/moments.h"

namespace jwerm::JWERM_ISA {

class TrustRegion {
 public:
  JWERM_FN TrustRegion(int p, Arena& arena)
      : p_(p), a_(arena.take(p * p)), q_(arena.take(p * p)), c_(arena.take(p)), u_(arena.take(p)) {}

  // `equations` is the triangle [A c]. Writes b and returns the Lagrange multiplier.
  JWERM_FN V solve(const V* equations, V radius, Mask indefinite, V* b) {
    diagonalise(equations);
    V lowest = splat(kInfinity), widest{};
    for (int i = 0; i < p_; ++i) {
      lowest = smaller(lowest, value(i));
      widest = larger(widest, magnitude(value(i)));
    }
    // The unknown is the lowest eigenvalue plus the multiplier, which keeps its digits near zero.
    V shift = larger(lowest, splat(1e-280));
    for (int i = 0; i < p_; ++i) {
      c_[i] = V{};
      for (int k = 0; k < p_; ++k)
        c_[i] += q_[i * p_ + k] * equations[triangle_row(p_ + 1, k) + p_];
      shift = larger(shift, magnitude(c_[i]) / radius - (value(i) - lowest));
    }
    // Newton's method on 1 / |b| climbs to the root without passing it.
    V length{};
    for (int step = 0; step < 100; ++step) {
      V slope{};
      length = V{};
      for (int i = 0; i < p_; ++i) {
        const V pivot = value(i) - lowest + shift;
        u_[i] = c_[i] / pivot;
        length += u_[i] * u_[i];
        slope += u_[i] * u_[i] / pivot;
      }
      const V excess = root(length) / radius - 1;
      if (!any(excess > 1e-15)) break;
      shift += pick(excess > 1e-15, excess * length / slope, V{});
    }
    // If c has no part along the lowest eigenvector, that direction takes up the rest of the
    // radius.
    V rest = pick(indefinite, larger(radius * radius - length, V{}), V{});
    fill(b, p_, V{});
    for (int i = 0; i < p_; ++i) {
      const Mask fills = value(i) == lowest && rest > 0;
      const V part = root(mul_add(u_[i], u_[i], rest));
      const V along = pick(fills, pick(u_[i] < 0, -part, part), u_[i]);
      rest = pick(fills, V{}, rest);
      for (int k = 0; k < p_; ++k) b[k] += along * q_[i * p_ + k];
    }
    // The margin keeps A + multiplier * I fit to be factored; b does not depend on it.
    return larger(shift, pick(indefinite, 1e-9 * widest, V{})) - lowest;
  }

 private:
  JWERM_HOT V value(int i) const { return a_[i * p_ + i]; }

  // Cyclic Jacobi: no branches by lane, and small eigenvalues survive badly scaled columns.
  JWERM_FN void diagonalise(const V* equations) {
    for (int j = 0; j < p_; ++j) {
      for (int k = j; k < p_; ++k) {
        a_[j * p_ + k] = a_[k * p_ + j] = equations[triangle_row(p_ + 1, j) + k];
        q_[j * p_ + k] = q_[k * p_ + j] = splat(j == k);
      }
    }
    bool moved = true;
    for (int sweep = 0; moved && sweep < 50; ++sweep) {
      moved = false;
      for (int j = 0; j < p_; ++j) {
        for (int k = j + 1; k < p_; ++k) moved |= annihilate(j, k);
      }
    }
  }

  JWERM_FN bool annihilate(int j, int k) {
    const V off = a_[j * p_ + k], first = value(j), second = value(k);
    const Mask needed = magnitude(off) > 1e-16 * root(magnitude(first)) * root(magnitude(second));
    if (!any(needed)) return false;
    const V cotangent = (second - first) / (2 * off);
    const V size = 1 / (magnitude(cotangent) + root(mul_add(cotangent, cotangent, splat(1))));
    const V tangent = pick(needed, pick(cotangent < 0, -size, size), V{});
    const V cosine = 1 / root(mul_add(tangent, tangent, splat(1))), sine = tangent * cosine;
    for (int i = 0; i < p_; ++i) {
      const V aj = a_[j * p_ + i], ak = a_[k * p_ + i], qj = q_[j * p_ + i], qk = q_[k * p_ + i];
      q_[j * p_ + i] = cosine * qj - sine * qk;
      q_[k * p_ + i] = sine * qj + cosine * qk;
      if (i == j || i == k) continue;
      a_[j * p_ + i] = a_[i * p_ + j] = cosine * aj - sine * ak;
      a_[k * p_ + i] = a_[i * p_ + k] = sine * aj + cosine * ak;
    }
    a_[j * p_ + j] = first - tangent * off;
    a_[k * p_ + k] = second + tangent * off;
    a_[j * p_ + k] = a_[k * p_ + j] = V{};
    return true;
  }

  int p_;
  V* a_;  // A, rotated until it is diagonal.
  V* q_;  // Eigenvectors, one a row.
  V* c_;  // c and the solution, in the eigenbasis.
  V* u_;
};

}  // namespace jwerm::JWERM_ISA
