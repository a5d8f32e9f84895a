// The queries that go through a gallery's codes together, and the rows that each has kept so far.
//
// An integer product with rounded queries rules out most rows. The rest get a float product with
// the exact query, which bounds their true score by the row's error alone (Cauchy-Schwarz).
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <queue>

#include "rows.h"
#include "scan.h"

namespace vreid {

constexpr int kGroup = 64, kTile = 6;  // queries and rows that meet in registers
constexpr int kFewQueries = 4;         // up to so many, a register holds part of one query, and not several
constexpr float kSlack = 2e-5f;        // covers float32 rounding, here and in the exact rescoring

// How queries are rounded to bytes.
enum class Rounding {
  kFullRange,
  // AVX2 adds products in 16 bits: two neighbours from each of four quads. So the positive values among
  // those eight add up to 128 at most, as do the negative ones, since 255 x 128 still fits.
  // For few queries, it adds only two neighbours.
  kShortSums,
};

struct Group {
  const float* exact;
  int count, width;
  size_t k;
  int64_t budget, held = 0, considered = 0;
  std::vector<int8_t, CacheAligned<int8_t>> by_query;  // count x width
  std::vector<int8_t, CacheAligned<int8_t>> by_quad;   // width / 4 x kGroup x 4
  alignas(64) float scale[kGroup] = {}, error[kGroup] = {}, floor[kGroup] = {};
  alignas(64) int32_t bias[kGroup] = {};  // what the codes' offset of 128 adds to a product
  std::vector<std::priority_queue<float, std::vector<float>, std::greater<>>> lows;  // the k best lower bounds
  std::vector<std::vector<std::pair<float, int64_t>>> highs;                         // upper bound and id

  Group(const Scan& job, int64_t first, Rounding rounding)
      : exact(job.queries + first * job.width), count(int(std::min<int64_t>(kGroup, job.count - first))),
        width(job.width), k(job.k), budget(job.budget), by_query(round_up(count, 4) * width),
        by_quad(count > kFewQueries ? kGroup * width : 0), lows(count), highs(count) {
    std::fill_n(floor, kGroup, 3);  // above any score, so that a place without a query keeps nothing
    for (int q = 0; q < count; ++q) {
      round_query(q, rounding);
      floor[q] = -2;
      highs[q].reserve(kUsuallyKept);
      for (int i = 0; i < width && count > kFewQueries; i += 4)
        std::memcpy(&by_quad[i * kGroup + 4 * q], &by_query[q * width + i], 4);
    }
  }

  void keep(int q, float score, const CodedRow& row) {
    const float low = score - row.error - kSlack, high = score + row.error + kSlack;
    if (high < floor[q]) return;
    highs[q].emplace_back(high, row.id);
    ++held;
    if (low <= floor[q]) return;
    lows[q].push(low);
    if (lows[q].size() > k) lows[q].pop();
    if (lows[q].size() == k) floor[q] = lows[q].top();
  }

 private:
  void round_query(int q, Rounding rounding) {
    const float* values = exact + q * width;
    scale[q] = step_for(values, rounding);
    const float step = scale[q], per_step = 1 / step;
    int8_t* codes = &by_query[q * width];
    float missed[kLanes] = {};
    int32_t total = 0;
    for (int i = 0; i < width; i += kLanes)
      for (int j = 0; j < kLanes; ++j) {
        const int code = int(values[i + j] * per_step + 128.5f) - 128;
        codes[i + j] = int8_t(code);
        total += code;
        missed[j] += (values[i + j] - code * step) * (values[i + j] - code * step);
      }
    bias[q] = 128 * total;
    error[q] = std::sqrt(std::accumulate(missed, missed + kLanes, 0.0f));
  }

  float step_for(const float* values, Rounding rounding) const {
    if (rounding == Rounding::kFullRange) return largest(values) / 127;
    // Rounding adds up to a half to each of a sum's values.
    return count <= kFewQueries ? largest_pair(values) / 127 : largest_short_sum(values) / 124;
  }

  float largest_pair(const float* values) const {
    float found[kLanes] = {};
    for (int i = 0; i < width; i += 2 * kLanes)
      for (int j = 0; j < kLanes; ++j) {
        const float a = values[i + 2 * j], b = values[i + 2 * j + 1];
        found[j] = std::max(found[j], (std::abs(a) + std::abs(b) + std::abs(a + b)) / 2);
      }
    return *std::max_element(found, found + kLanes);
  }

  float largest(const float* values) const {
    float found[kLanes] = {};
    for (int i = 0; i < width; i += kLanes)
      for (int j = 0; j < kLanes; ++j) found[j] = std::max(found[j], std::abs(values[i + j]));
    return *std::max_element(found, found + kLanes);
  }

  float largest_short_sum(const float* values) const {
    float found = 0;
    for (int i = 0; i < width; i += 16) {
      float sum[4] = {}, size[4] = {};
      for (int quad = 0; quad < 16; quad += 4)
        for (int j = 0; j < 4; ++j) sum[j] += values[i + quad + j], size[j] += std::abs(values[i + quad + j]);
      for (int j : {0, 2})  // the larger of the positive and the negative values' sum
        found = std::max(found, (size[j] + size[j + 1] + std::abs(sum[j] + sum[j + 1])) / 2);
    }
    return found;
  }

  static constexpr int kLanes = 16, kUsuallyKept = 48;
};

using Dots = int32_t[kTile][kGroup];
using TileRows = const uint8_t* [kTile];

}  // namespace vreid
