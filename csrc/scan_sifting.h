// The walk through a block of codes: its rows are filtered, multiplied with the queries, and kept or dropped.
#pragma once

#include <limits>

#include "scan_group.h"

namespace vreid {

// A few queries are multiplied with a strip of rows before any is kept. The first strip is long, to choose
// its likeliest rows from. The others are short, so that memory is never left idle.
constexpr int kStrip = 1024, kShortStrip = 16;
constexpr int kAbreast = 4;     // rows of a strip that are multiplied at once
constexpr int kRowsAhead = 12;  // how far before their use rows are requested from memory
constexpr float kNever = -std::numeric_limits<float>::infinity();

VREID_INLINE bool passes(const RowFilter& filter, const CodedRow& row) {
  return row.id > filter.after_id &&
         (!filter.window || (row.time >= filter.window->first && row.time <= filter.window->second)) &&
         (!filter.cameras || std::binary_search(filter.cameras->begin(), filter.cameras->end(), row.camera));
}

// The next rows of a block that pass the filter.
template <int Size, int Multiple>
struct Gathered {
  const CodedRow* rows[Size];
  const uint8_t* codes[Size];  // filled up to a multiple, by repeating the first
  int count = 0;
  int64_t next = 0;

  VREID_INLINE bool advance(const CodedBlock& block, const RowFilter& filter, int width, int most = Size) {
    int found = 0;
    int64_t at = next;
    const bool takes_all = !filter.window && !filter.cameras && filter.after_id < 0;
    for (const CodedBlock own = block; found < most && at < own.count; ++at) {  // a copy stays in registers
      if (!takes_all && !passes(filter, own.rows[at])) continue;
      rows[found] = &own.rows[at];
      codes[found++] = own.codes + at * width;
    }
    for (int spare = found; spare % Multiple; ++spare) codes[spare] = codes[0];
    next = at;
    count = found;
    return found > 0;
  }
};

// Steps through the ones among `count` bytes that are mostly zero. They are read eight at a time.
struct Flagged {
  const uint8_t* flags;
  int count, place = 0, first = -8;
  uint64_t eight = 0;

  Flagged(const uint8_t* flags, int count) : flags(flags), count(count) {}

  VREID_INLINE bool advance() {
    while (!eight) {
      if ((first += 8) >= count) return false;
      std::memcpy(&eight, flags + first, 8);
    }
    place = first + __builtin_ctzll(eight) / 8;
    eight &= eight - 1;
    return true;
  }
};

using Strip = Gathered<kStrip, kAbreast>;
using Tile = Gathered<kTile, kTile>;

// The codes of the `count` rows that are due kRowsAhead after this one, or of the block's last.
// It also requests the records of later rows, which lie apart from the codes.
VREID_INLINE const uint8_t* codes_due(const CodedBlock& block, const CodedRow* row, int count, int64_t width) {
  const int64_t last = std::max<int64_t>(0, block.count - count);
  __builtin_prefetch(block.rows + std::min(row - block.rows + 4 * kRowsAhead, last));
  __builtin_prefetch(block.rows + std::min(row - block.rows + 4 * kRowsAhead + 2, last));
  return block.codes + std::min(row - block.rows + kRowsAhead, last) * width;
}

VREID_INLINE void prefetch(const uint8_t* codes, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(codes + at);
}

VREID_INLINE float float_dot(const uint8_t* codes, const float* query, int width) {
  constexpr int kSums = 32;
  float sum[kSums];
  for (int j = 0; j < kSums; ++j) sum[j] = float(codes[j] - 128) * query[j];
  for (int i = kSums; i < width; i += kSums)
    for (int j = 0; j < kSums; ++j) sum[j] += float(codes[i + j] - 128) * query[i + j];
  Simd<4>::Floats total = {};
  for (int j = 0; j < kSums; j += 4) total += *reinterpret_cast<const Simd<4>::Floats*>(sum + j);
  return (total[0] + total[1]) + (total[2] + total[3]);
}

// The most that a row can score, from its integer product with a rounded query.
template <bool BiasIsRemoved>
VREID_INLINE float upper_bound(const Group& group, int q, float scale, float error, int32_t product) {
  const float dot = float(BiasIsRemoved ? product : product - group.bias[q]);
  return dot * group.scale[q] * scale + group.error[q] * (1 + error) + (error + kSlack);
}

VREID_INLINE void score_and_keep(Group& group, int q, const CodedRow& row, const uint8_t* codes) {
  group.keep(q, row.scale * float_dot(codes, group.exact + q * group.width, group.width), row);
}

// Keeps a row for those of many queries whose integer product does not rule it out.
template <bool BiasIsRemoved>
VREID_INLINE void sift_row(Group& group, const CodedRow& row, const uint8_t* codes, const int32_t* dots) {
  const float scale = row.scale, error = row.error;
  uint8_t flags[kGroup];
  for (int q = 0; q < kGroup; ++q)  // a constant length, for whole vectors
    flags[q] = upper_bound<BiasIsRemoved>(group, q, scale, error, dots[q]) >= group.floor[q];
  for (Flagged q(flags, group.count); q.advance();) score_and_keep(group, q.place, row, codes);
}

// A value that at least k of the bounds reach, and few more if k is small. Any other would only cost time.
VREID_INLINE float bar_for_best(const float* bounds, int count, size_t k) {
  constexpr size_t kShares = 32;
  float best[kShares];
  std::fill_n(best, kShares, kNever);
  for (int first = 0; first + int(kShares) <= count; first += kShares)
    for (size_t j = 0; j < kShares; ++j) best[j] = std::max(best[j], bounds[first + j]);
  float* kth = best + std::min(k, kShares) - 1;
  std::nth_element(best, kth, best + kShares, std::greater<>());
  return *kth;
}

// Keeps the rows of a strip that one query's integer products do not rule out.
// While the query has no floor, the likeliest go first, which spares most others their float product.
template <bool BiasIsRemoved>
VREID_INLINE void sift_strip(Group& group, int q, const Strip& strip, const int32_t* dots) {
  float bounds[kStrip];
  for (int r = 0; r < strip.count; ++r)
    bounds[r] = upper_bound<BiasIsRemoved>(group, q, strip.rows[r]->scale, strip.rows[r]->error, dots[r]);

  const auto keep_from = [&](float bar) __attribute__((always_inline)) {
    uint8_t flags[kStrip + 8];
    for (int r = 0; r < strip.count; ++r) flags[r] = bounds[r] >= bar;
    std::memset(flags + strip.count, 0, 8);
    for (Flagged r(flags, strip.count); r.advance();) {
      if (bounds[r.place] >= group.floor[q]) score_and_keep(group, q, *strip.rows[r.place], strip.codes[r.place]);
      bounds[r.place] = std::numeric_limits<float>::quiet_NaN();  // which reaches no bar again
    }
  };
  if (group.lows[q].size() < group.k) keep_from(bar_for_best(bounds, strip.count, group.k));
  keep_from(group.floor[q]);
}

// Defines `scan_block` around the `multiply_along` and `multiply_tile` of its namespace.
#define VREID_SCAN_BLOCK(target, removes_bias)                                                              \
  target void scan_for_few(Group& group, const CodedBlock& block, const RowFilter& filter) {                \
    const int width = group.width;                                                                          \
    int32_t dots[kFewQueries][kStrip];                                                                      \
    for (Strip strip; strip.advance(block, filter, width, group.considered ? kShortStrip : kStrip);) {      \
      group.considered += strip.count;                                                                      \
      for (int r = 0; r < strip.count; r += kAbreast) {                                                     \
        const uint8_t* due = codes_due(block, strip.rows[r], kAbreast, width);                              \
        for (int q = 0; q < group.count; ++q)                                                               \
          multiply_along(&group.by_query[q * width], width, strip.codes + r, due, dots[q] + r);             \
      }                                                                                                     \
      for (int q = 0; q < group.count; ++q) sift_strip<removes_bias>(group, q, strip, dots[q]);             \
    }                                                                                                       \
  }                                                                                                         \
                                                                                                            \
  target void scan_block(Group& group, const CodedBlock& block, const RowFilter& filter) {                  \
    if (group.count <= kFewQueries) return scan_for_few(group, block, filter);                              \
    const int width = group.width;                                                                          \
    alignas(64) Dots dots = {};                                                                             \
    for (Tile tile; tile.advance(block, filter, width); group.considered += tile.count) {                   \
      prefetch(codes_due(block, tile.rows[0], kTile, width), kTile * width);                                \
      multiply_tile(group, tile.codes, dots);                                                               \
      for (int r = 0; r < tile.count; ++r)                                                                  \
        sift_row<removes_bias>(group, *tile.rows[r], tile.codes[r], dots[r]);                               \
    }                                                                                                       \
  }

}  // namespace vreid
