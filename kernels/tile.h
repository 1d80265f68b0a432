// Adds several rows to a factor at once, by one Householder reflection a pivot.
#pragma once

#include "factor.h"

namespace jwerm::JWERM_LEVEL {

constexpr int kTile = 8;

JWERM_HOT V tile_dot(const V* a, const V* b) {
  V even = a[0] * b[0], odd = a[1] * b[1];
  JWERM_UNROLL
  for (int m = 2; m < kTile; m += 2) {
    even = mul_add(a[m], b[m], even);
    odd = mul_add(a[m + 1], b[m + 1], odd);
  }
  return even + odd;
}

// to = from + the rows, where tile[k * kTile + m] is column k of row m. Overwrites the tile.
JWERM_FN void add_tile(Factor to, Factor from, V* tile, const V* weights, V* work) {
  const Index n = to.n;
  V total = from.total();
  V rank{};  // Each empty pivot that is filled uses up a row; after the last, all is rounding
             // error.
  for (int m = 0; m < kTile; ++m) {
    total += weights[m];
    rank += pick(weights[m] > 0, splat(1), V{});
    if (all(weights[m] == 1)) continue;
    const V scale = root(weights[m]);
    for (Index k = 0; k <= n; ++k) tile[k * kTile + m] *= scale;
  }
  to.total() = total;
  for (Index k = 0; k < n; ++k) {
    to.squares()[k] = from.squares()[k] + tile_dot(tile + k * kTile, tile + k * kTile);
  }
  const V noise = to.noise();

  // Each reflection is prepared as soon as its column is ready, so that its square root and
  // divisions overlap with the rest of the reflection before it.
  struct Reflection {
    V keep, gain, old_share, updated_share;
  };
  const auto prepare = [&](Index j) __attribute__((always_inline)) {
    const V gained = tile_dot(tile + j * kTile, tile + j * kTile);
    const V old_inverse = from.inverse()[j], pivot = 1 / old_inverse,
            inverse = 1 / (pivot + gained);
    const V signal = pick(rank > 0, gained, V{});
    const Mask turn = is_signal(to, j, signal, pivot, noise, work) && inverse < kInfinity;
    rank -= pick(turn && pivot == 0, splat(1), V{});
    to.inverse()[j] = pick(turn, inverse, old_inverse);
    const V keep = pick(turn, pivot * inverse, splat(1)), cosine = root(keep);
    const V share = -1 / (1 + cosine);
    return Reflection{keep, pick(turn, inverse, V{}), cosine * share, share};
  };
  Reflection next = prepare(0);
  for (Index j = 0; j < n; ++j) {
    const Reflection h = next;
    V z[kTile];
    JWERM_UNROLL
    for (int m = 0; m < kTile; ++m) z[m] = tile[j * kTile + m];
    const V* old = from.row(j);
    V* row = to.row(j);
    const auto reflect = [&](Index k) __attribute__((always_inline)) {
      V* column = tile + k * kTile;
      const V r = old[k], updated = mul_add(h.gain, tile_dot(z, column), h.keep * r);
      const V step = mul_add(h.updated_share, updated, h.old_share * r);
      row[k] = updated;
      JWERM_UNROLL
      for (int m = 0; m < kTile; ++m) column[m] = mul_add(z[m], step, column[m]);
    };
    reflect(j + 1);
    if (j + 1 < n) next = prepare(j + 1);
    for (Index k = j + 2; k <= n; ++k) reflect(k);
  }
}

}  // namespace jwerm::JWERM_LEVEL
