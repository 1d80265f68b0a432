// Lanes of dual numbers, on which a kernel gives its own derivative in forward mode.
//
// A value is rounded as in a plain lane, and comparisons see only values, so the kernel takes the
// same branches. An infinite value, such as the inverse of an empty pivot, may have any tangent:
// dividing by it gives a constant zero.
#pragma once

#include "common/vector.h"

namespace jwerm::JWERM_ISA {

using plain::any;
using plain::kLanes;
using plain::Mask;

struct V {
  plain::V value, tangent;
};

// Tangents are kept this much smaller, so that those of a fading pivot's inverse, which are its
// value times its age, do not overflow before the value does.
constexpr double kTangentScale = 0x1p-40;

JWERM_HOT V constant(plain::V a) { return {a, plain::V{}}; }
JWERM_HOT V splat(double a) { return constant(plain::splat(a)); }
JWERM_HOT double lane(V a, int l) { return plain::lane(a.value, l); }
template <class F>
JWERM_HOT V by_lane(F value) {
  return constant(plain::by_lane(value));
}

// A variable, from two constants.
JWERM_HOT V moving(V at, V speed) { return {at.value, speed.value * kTangentScale}; }
// As a constant. It is zero where the value is not finite.
JWERM_HOT V derivative(V a) {
  return constant(plain::pick(a.value - a.value == 0, a.tangent * (1 / kTangentScale), plain::V{}));
}

JWERM_HOT V operator-(V a) { return {-a.value, -a.tangent}; }
JWERM_HOT V operator+(V a, V b) { return {a.value + b.value, a.tangent + b.tangent}; }
JWERM_HOT V operator+(V a, double b) { return {a.value + b, a.tangent}; }
JWERM_HOT V operator-(V a, V b) { return {a.value - b.value, a.tangent - b.tangent}; }
JWERM_HOT V operator-(V a, double b) { return {a.value - b, a.tangent}; }
JWERM_HOT V operator-(double a, V b) { return {a - b.value, -b.tangent}; }
JWERM_HOT V operator*(V a, double b) { return {a.value * b, a.tangent * b}; }
JWERM_HOT V operator*(double a, V b) { return b * a; }
JWERM_HOT V operator*(V a, V b) {
  return {a.value * b.value, plain::mul_add(a.value, b.tangent, a.tangent * b.value)};
}

JWERM_HOT V operator/(V a, V b) {
  const plain::V ratio = a.value / b.value, rest = plain::mul_sub(ratio, b.tangent, a.tangent);
  return {ratio, plain::pick(b.value - b.value == 0, rest / b.value, plain::V{})};
}
// This one is hot, and where `a` is 1 it takes a single division.
JWERM_HOT V operator/(double a, V b) {
  const plain::V ratio = a / b.value, inverse = 1 / b.value;
  return {ratio, plain::pick(inverse != 0, -(inverse * b.tangent) * ratio, plain::V{})};
}

JWERM_HOT V& operator+=(V& a, V b) { return a = a + b; }
JWERM_HOT V& operator-=(V& a, V b) { return a = a - b; }
JWERM_HOT V& operator*=(V& a, V b) { return a = a * b; }

#define JWERM_COMPARISON(op)                                          \
  JWERM_HOT Mask operator op(V a, V b) { return a.value op b.value; } \
  JWERM_HOT Mask operator op(V a, double b) { return a.value op b; }
JWERM_COMPARISON(<)
JWERM_COMPARISON(<=)
JWERM_COMPARISON(>)
JWERM_COMPARISON(>=)
JWERM_COMPARISON(==)
JWERM_COMPARISON(!=)
#undef JWERM_COMPARISON

JWERM_HOT V mul_add(V a, V b, V c) {
  return {plain::mul_add(a.value, b.value, c.value),
          plain::mul_add(a.value, b.tangent, plain::mul_add(a.tangent, b.value, c.tangent))};
}

JWERM_HOT V mul_sub(V a, V b, V c) {
  return {plain::mul_sub(a.value, b.value, c.value),
          plain::mul_sub(a.value, b.tangent, plain::mul_sub(a.tangent, b.value, c.tangent))};
}

JWERM_HOT V root(V a) {
  const plain::V value = plain::root(a.value);
  return {value, a.tangent / (2 * value)};
}

JWERM_HOT V exponential(V a) {
  const plain::V value = plain::exponential(a.value);
  return {value, value * a.tangent};
}

JWERM_HOT V pick(Mask m, V a, V b) {
  return {plain::pick(m, a.value, b.value), plain::pick(m, a.tangent, b.tangent)};
}

JWERM_HOT V larger(V a, V b) { return pick(a > b, a, b); }
JWERM_HOT V smaller(V a, V b) { return pick(a < b, a, b); }
JWERM_HOT V in_register(V a) { return a; }

}  // namespace jwerm::JWERM_ISA
