// An integer product with rounded queries rules out most rows. The rest get a float product with
// the exact query, which bounds their true score by the row's error alone (Cauchy-Schwarz).
#include "scan.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <queue>
#include <stdexcept>

#include "parallel.h"
#include "rows.h"
#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace vreid {
namespace {

constexpr int kGroup = 64, kTile = 6;  // queries and rows that meet in registers
constexpr int kRowsAhead = 12;         // how far before their use rows are requested from memory
constexpr float kSlack = 2e-5f;        // covers float32 rounding, here and in the exact rescoring

// Up to kGroup queries on their way through some blocks.
struct Group {
  const float* exact;
  int count, width;
  size_t k;
  int64_t budget, held = 0, considered = 0;
  std::vector<int16_t> wide;                          // count x width, padded to four queries
  std::vector<int8_t, CacheAligned<int8_t>> narrow;   // the same in bytes
  std::vector<int8_t, CacheAligned<int8_t>> by_quad;  // width / 4 x kGroup x 4
  alignas(64) float scale[kGroup] = {}, error[kGroup] = {}, floor[kGroup] = {};
  alignas(64) int32_t bias[kGroup] = {};
  std::priority_queue<float, std::vector<float>, std::greater<>> lows[kGroup];  // the k best lower bounds
  std::vector<std::pair<float, int64_t>> highs[kGroup];                         // upper bound and id

  Group(const Scan& job, int64_t first)
      : exact(job.queries + first * job.width), count(int(std::min<int64_t>(kGroup, job.count - first))),
        width(job.width), k(job.k), budget(job.budget), wide(round_up(count, 4) * width), narrow(count * width),
        by_quad(count > 4 ? kGroup * width : 0) {
    for (int q = 0; q < count; ++q) {
      const float* values = exact + q * width;
      float largest = 0, missed = 0;
      for (int i = 0; i < width; ++i) largest = std::max(largest, std::abs(values[i]));
      scale[q] = largest / 127;
      for (int i = 0; i < width; ++i) {
        const int code = int(values[i] / scale[q] + 128.5f) - 128;
        wide[q * width + i] = narrow[q * width + i] = int8_t(code);
        if (count > 4) by_quad[(i / 4 * kGroup + q) * 4 + i % 4] = int8_t(code);
        bias[q] += 128 * code;
        missed += (values[i] - code * scale[q]) * (values[i] - code * scale[q]);
      }
      error[q] = std::sqrt(missed);
      floor[q] = -2;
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
};

using Dots = int32_t[kTile][kGroup];
using TileRows = const uint8_t* [kTile];

// Compilers turn this into 16-bit multiply-adds on every processor.
VREID_INLINE void portable_dots(const Group& group, const TileRows& codes, Dots& dots) {
  const int width = group.width;
  for (int r = 0; r < kTile; r += 2) {
    const uint8_t *a = codes[r], *b = codes[r + 1];
    int q = 0;
    for (; q + 1 < group.count; q += 4) {
      const int16_t* query = &group.wide[q * width];
      int32_t sum[2][4] = {};
      for (int i = 0; i < width; ++i)
        for (int j = 0; j < 4; ++j) {
          sum[0][j] += int16_t(a[i]) * query[j * width + i];
          sum[1][j] += int16_t(b[i]) * query[j * width + i];
        }
      std::copy_n(sum[0], 4, &dots[r][q]);
      std::copy_n(sum[1], 4, &dots[r + 1][q]);
    }
    if (q < group.count) {
      const int16_t* query = &group.wide[q * width];
      int32_t first = 0, second = 0;
      for (int i = 0; i < width; ++i) first += int16_t(a[i]) * query[i], second += int16_t(b[i]) * query[i];
      dots[r][q] = first, dots[r + 1][q] = second;
    }
  }
}

#if defined(__x86_64__)
#define VREID_VNNI __attribute__((target("avx2,fma,avx512f,avx512bw,avx512vl,avx512dq,avx512vnni")))

// Written out, and by value, because GCC otherwise moves the accumulators out of their registers.
VREID_VNNI VREID_INLINE __m512i add_dots(__m512i sum, __m512i codes, __m512i query) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(query));
  return sum;
}

template <int Vectors>
VREID_VNNI void vnni_across_queries(const Group& group, const TileRows& codes, Dots& dots) {
  __m512i sum[kTile][Vectors];
#pragma GCC unroll 24
  for (int n = 0; n < kTile * Vectors; ++n) sum[n / Vectors][n % Vectors] = _mm512_setzero_si512();
  const __m512i* queries = reinterpret_cast<const __m512i*>(group.by_quad.data());
  for (int i = 0, width = group.width; i < width; i += 4, queries += kGroup / 16)
#pragma GCC unroll 6
    for (int r = 0; r < kTile; ++r) {
      int32_t quad;
      std::memcpy(&quad, codes[r] + i, 4);
      const __m512i repeated = _mm512_set1_epi32(quad);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sum[r][v] = add_dots(sum[r][v], repeated, queries[v]);
    }
#pragma GCC unroll 24
  for (int n = 0; n < kTile * Vectors; ++n)
    _mm512_storeu_si512(&dots[n / Vectors][16 * (n % Vectors)], sum[n / Vectors][n % Vectors]);
}

VREID_VNNI void vnni_dots(const Group& group, const TileRows& codes, Dots& dots) {
  if (group.count > 32) return vnni_across_queries<4>(group, codes, dots);
  if (group.count > 16) return vnni_across_queries<2>(group, codes, dots);
  if (group.count > 4) return vnni_across_queries<1>(group, codes, dots);
  if (group.count == 1) return portable_dots(group, codes, dots);  // memory is the limit, and this reads it in order
  for (int q = 0, width = group.width; q < group.count; ++q) {
    __m512i sum[kTile] = {};
    for (int i = 0; i < width; i += 64) {
      const __m512i query = _mm512_load_si512(&group.narrow[q * width + i]);
#pragma GCC unroll 6
      for (int r = 0; r < kTile; ++r) sum[r] = add_dots(sum[r], _mm512_loadu_si512(codes[r] + i), query);
    }
#pragma GCC unroll 6
    for (int r = 0; r < kTile; ++r) {
      alignas(64) int32_t lanes[16];
      _mm512_store_si512(lanes, sum[r]);
      dots[r][q] = std::accumulate(lanes, lanes + 16, 0);
    }
  }
}
#endif

VREID_INLINE float float_dot(const uint8_t* codes, const float* query, int width) {
  float sum[kCodeAlignment] = {};
  for (int i = 0; i < width; i += kCodeAlignment)
    for (int j = 0; j < kCodeAlignment; ++j) sum[j] += float(codes[i + j] - 128) * query[i + j];
  Simd<4>::Floats total = {};
  for (int j = 0; j < kCodeAlignment; j += 4) total += *reinterpret_cast<const Simd<4>::Floats*>(sum + j);
  return (total[0] + total[1]) + (total[2] + total[3]);
}

VREID_INLINE void sift(Group& group, const CodedRow& row, const uint8_t* codes, const int32_t* dots) {
  const float scale = row.scale, error = row.error + kSlack, length = 1 + row.error;
  const auto possible = [&](int q) {
    return float(dots[q] - group.bias[q]) * group.scale[q] * scale + group.error[q] * length + error >= group.floor[q];
  };
  const auto keep = [&](int q) __attribute__((always_inline)) {
    group.keep(q, scale * float_dot(codes, group.exact + q * group.width, group.width), row);
  };
  if (group.count <= 4) {
    for (int q = 0; q < group.count; ++q)
      if (possible(q)) keep(q);
    return;
  }
  uint8_t flags[kGroup] = {};
  if (group.count == kGroup)  // a constant length, for whole vectors
    for (int q = 0; q < kGroup; ++q) flags[q] = possible(q);
  else
    for (int q = 0; q < group.count; ++q) flags[q] = possible(q);
  for (int first = 0; first < group.count; first += 8) {
    uint64_t eight;
    for (std::memcpy(&eight, flags + first, 8); eight; eight &= eight - 1) keep(first + __builtin_ctzll(eight) / 8);
  }
}

VREID_INLINE bool passes(const RowFilter& filter, const CodedRow& row) {
  return row.id > filter.after_id &&
         (!filter.window || (row.time >= filter.window->first && row.time <= filter.window->second)) &&
         (!filter.cameras || std::binary_search(filter.cameras->begin(), filter.cameras->end(), row.camera));
}

VREID_INLINE void prefetch(const CodedBlock& block, int64_t row, int width) {
  for (int64_t at = row * width, end = std::min(row + kTile, block.count) * width; at < end; at += 64)
    __builtin_prefetch(block.codes + at);
}

#define VREID_SCAN(name, target, multiply)                                                    \
  target void scan_##name(Group& group, const CodedBlock& block, const RowFilter& filter) {   \
    alignas(64) Dots dots;                                                                    \
    for (int64_t next = 0; next < block.count;) {                                             \
      const CodedRow* rows[kTile];                                                            \
      TileRows codes;                                                                         \
      int found = 0;                                                                          \
      for (; found < kTile && next < block.count; ++next)                                     \
        if (passes(filter, block.rows[next]))                                                 \
          rows[found] = &block.rows[next], codes[found++] = block.codes + next * group.width; \
      if (!found) break;                                                                      \
      std::fill(codes + found, codes + kTile, codes[0]);                                      \
      prefetch(block, next + kRowsAhead, group.width);                                        \
      multiply(group, codes, dots);                                                           \
      for (int r = 0; r < found; ++r) sift(group, *rows[r], codes[r], dots[r]);               \
      group.considered += found;                                                              \
    }                                                                                         \
  }

VREID_SCAN(baseline, , portable_dots)
#if defined(__x86_64__)
VREID_SCAN(avx2, __attribute__((target("avx2,fma"))), portable_dots)
VREID_SCAN(vnni, VREID_VNNI, vnni_dots)
#endif

using BlockScan = void (*)(Group&, const CodedBlock&, const RowFilter&);

std::vector<std::pair<std::string, BlockScan>> variants() {
  std::vector<std::pair<std::string, BlockScan>> found;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq"))
    found.emplace_back("vnni", scan_vnni);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) found.emplace_back("avx2", scan_avx2);
#endif
  found.emplace_back("baseline", scan_baseline);
  return found;
}

// What remains of one group after a part of the blocks.
struct Partial {
  std::vector<std::vector<float>> lows;
  std::vector<std::vector<std::pair<float, int64_t>>> highs;
  int64_t considered = 0;
};

Partial finish(Group& group) {
  Partial result{decltype(Partial::lows)(group.count), decltype(Partial::highs)(group.count), group.considered};
  for (int q = 0; q < group.count; ++q) {
    for (; !group.lows[q].empty(); group.lows[q].pop()) result.lows[q].push_back(group.lows[q].top());
    for (const auto& high : group.highs[q])
      if (high.first >= group.floor[q]) result.highs[q].push_back(high);
  }
  return result;
}

}  // namespace

std::vector<std::string> scan_variants() {
  std::vector<std::string> names;
  for (const auto& variant : variants()) names.push_back(variant.first);
  return names;
}

Candidates scan(const Scan& job, int threads, const std::string& variant) {
  BlockScan scan_block = nullptr;
  for (const auto& [name, function] : variants())
    if (name == variant) scan_block = function;
  if (!scan_block) throw std::invalid_argument("this processor does not run the scan '" + variant + "'");

  // Many queries keep the threads busy by themselves. For a few, the threads share the blocks.
  const int64_t groups = (job.count + kGroup - 1) / kGroup, blocks = job.blocks.size();
  const int64_t parts = groups >= 2 * threads ? 1 : std::clamp<int64_t>(blocks, 1, threads);
  std::vector<Partial> partials(groups * parts);
  std::vector<std::atomic<int64_t>> taken(groups);  // so that a thread that starts late gets fewer blocks
  std::atomic<bool> complete{true};
  parallel_for(groups * parts, threads, [&](int64_t n, int) {
    Group group(job, n / parts * kGroup);
    for (int64_t b; complete && (b = taken[n / parts]++) < blocks;) {
      scan_block(group, job.blocks[b], job.filter);
      if (group.held > group.budget) complete = false;
    }
    partials[n] = finish(group);
  });

  Candidates result;
  if (!(result.complete = complete)) return result;
  for (int64_t q = 0; q < job.count; ++q) {
    const Partial* mine = &partials[q / kGroup * parts];
    std::vector<float> lows;
    for (int64_t p = 0; p < parts; ++p) {
      lows.insert(lows.end(), mine[p].lows[q % kGroup].begin(), mine[p].lows[q % kGroup].end());
      if (q == 0) result.considered += mine[p].considered;
    }
    std::sort(lows.begin(), lows.end(), std::greater<>());
    const float floor = int64_t(lows.size()) < job.k ? -2 : lows[job.k - 1];
    for (int64_t p = 0; p < parts; ++p)
      for (const auto& [high, id] : mine[p].highs[q % kGroup])
        if (high >= floor) result.queries.push_back(q), result.ids.push_back(id);
  }
  return result;
}

}  // namespace vreid
