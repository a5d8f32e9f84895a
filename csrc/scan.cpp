// Scans blocks of codes with the best instruction set, on several threads. scan_group.h has the method.
#include "scan.h"

#include "parallel.h"
#include "scan_products.h"

namespace vreid {
namespace {

constexpr int kRowsAhead = 12;  // how far before their use rows are requested from memory

VREID_INLINE float float_dot(const uint8_t* codes, const float* query, int width) {
  float sum[kCodeAlignment] = {};
  for (int i = 0; i < width; i += kCodeAlignment)
    for (int j = 0; j < kCodeAlignment; ++j) sum[j] += float(codes[i + j] - 128) * query[i + j];
  Simd<4>::Floats total = {};
  for (int j = 0; j < kCodeAlignment; j += 4) total += *reinterpret_cast<const Simd<4>::Floats*>(sum + j);
  return (total[0] + total[1]) + (total[2] + total[3]);
}

// Keeps a row for the queries whose integer product does not rule it out.
template <bool BiasIsRemoved>
VREID_INLINE void sift(Group& group, const CodedRow& row, const uint8_t* codes, const int32_t* dots) {
  const float scale = row.scale, error = row.error + kSlack, length = 1 + row.error;
  const auto possible = [&](int q) {
    const float dot = float(BiasIsRemoved ? dots[q] : dots[q] - group.bias[q]);
    return dot * group.scale[q] * scale + group.error[q] * length + error >= group.floor[q];
  };
  const auto keep = [&](int q) __attribute__((always_inline)) {
    group.keep(q, scale * float_dot(codes, group.exact + q * group.width, group.width), row);
  };
  if (group.count <= kFewQueries) {
    for (int q = 0; q < group.count; ++q)
      if (possible(q)) keep(q);
    return;
  }
  uint8_t flags[kGroup];
  for (int q = 0; q < kGroup; ++q) flags[q] = possible(q);  // a constant length, for whole vectors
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

// Defines `scan_block` around the `multiply` of its namespace.
#define VREID_SCAN_BLOCK(target, removes_bias)                                                      \
  target void scan_block(Group& group, const CodedBlock& block, const RowFilter& filter) {          \
    alignas(64) Dots dots = {};                                                                     \
    for (int64_t next = 0; next < block.count;) {                                                   \
      const CodedRow* rows[kTile];                                                                  \
      TileRows codes;                                                                               \
      int found = 0;                                                                                \
      for (; found < kTile && next < block.count; ++next)                                           \
        if (passes(filter, block.rows[next]))                                                       \
          rows[found] = &block.rows[next], codes[found++] = block.codes + next * group.width;       \
      if (!found) break;                                                                            \
      std::fill(codes + found, codes + kTile, codes[0]);                                            \
      prefetch(block, next + kRowsAhead, group.width);                                              \
      multiply(group, codes, dots);                                                                 \
      for (int r = 0; r < found; ++r) sift<removes_bias>(group, *rows[r], codes[r], dots[r]);       \
      group.considered += found;                                                                    \
    }                                                                                               \
  }

namespace baseline {

// Compilers turn this into 16-bit multiply-adds on every processor.
template <int Queries>
VREID_INLINE void multiply_two_rows(const Group& group, const TileRows& codes, int r, int q, Dots& dots) {
  const int width = group.width;
  const uint8_t *a = codes[r], *b = codes[r + 1];
  const int8_t* query = &group.by_query[q * width];
  int32_t sum[2][Queries] = {};
  for (int i = 0; i < width; ++i)
    for (int j = 0; j < Queries; ++j) {
      sum[0][j] += int16_t(a[i]) * int16_t(query[j * width + i]);
      sum[1][j] += int16_t(b[i]) * int16_t(query[j * width + i]);
    }
  std::copy_n(sum[0], Queries, &dots[r][q]);
  std::copy_n(sum[1], Queries, &dots[r + 1][q]);
}

VREID_INLINE void multiply(const Group& group, const TileRows& codes, Dots& dots) {
  for (int r = 0; r < kTile; r += 2) {
    int q = 0;
    for (; q + 1 < group.count; q += 4) multiply_two_rows<4>(group, codes, r, q, dots);
    if (q < group.count) multiply_two_rows<1>(group, codes, r, q, dots);
  }
}

VREID_SCAN_BLOCK(, false)

}  // namespace baseline

#if defined(__x86_64__)
namespace avx2 {
using Products = Avx2Products;
#define VREID_TARGET VREID_AVX2
#include "scan_loops.h"
}  // namespace avx2

namespace avx512_vnni {
using Products = Avx512VnniProducts;
#define VREID_TARGET VREID_AVX512_VNNI
#include "scan_loops.h"
}  // namespace avx512_vnni
#endif

#ifdef VREID_HAS_AVX_VNNI
namespace avx_vnni {
using Products = AvxVnniProducts;
#define VREID_TARGET VREID_AVX_VNNI
#include "scan_loops.h"
}  // namespace avx_vnni
#endif

#ifdef VREID_HAS_DOT_PRODUCT
namespace dot_product {
using Products = ArmProducts;
#define VREID_TARGET VREID_DOT_PRODUCT
#include "scan_loops.h"
}  // namespace dot_product
#endif

struct Variant {
  std::string name;
  void (*scan_block)(Group&, const CodedBlock&, const RowFilter&);
  Rounding rounding;
};

std::vector<Variant> detect() {
  std::vector<Variant> found;
#if defined(__x86_64__)
  if (may_use_avx512() && __builtin_cpu_supports("avx512vnni"))
    found.push_back({"vnni", avx512_vnni::scan_block, avx512_vnni::kRounding});
#ifdef VREID_HAS_AVX_VNNI
  if (may_use_avx_vnni()) found.push_back({"avx-vnni", avx_vnni::scan_block, avx_vnni::kRounding});
#endif
  if (may_use_avx2()) found.push_back({"avx2", avx2::scan_block, avx2::kRounding});
#elif defined(VREID_HAS_DOT_PRODUCT)
  if (may_use_dot_product()) found.push_back({"dotprod", dot_product::scan_block, dot_product::kRounding});
#endif
  found.push_back({"baseline", baseline::scan_block, Rounding::kFullRange});
  return found;
}

const std::vector<Variant>& variants() {
  static const std::vector<Variant> found = detect();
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
  for (const auto& variant : variants()) names.push_back(variant.name);
  return names;
}

Candidates scan(const Scan& job, int threads, const std::string& variant) {
  const auto chosen = std::find_if(variants().begin(), variants().end(), [&](const Variant& one) { return one.name == variant; });
  if (chosen == variants().end()) throw std::invalid_argument("this processor does not run the scan '" + variant + "'");

  // Many queries keep the threads busy by themselves. For a few, the threads share the blocks.
  const int64_t groups = (job.count + kGroup - 1) / kGroup, blocks = job.blocks.size();
  const int64_t parts = groups >= 2 * threads ? 1 : std::clamp<int64_t>(blocks, 1, threads);
  std::vector<Partial> partials(groups * parts);
  std::vector<std::atomic<int64_t>> taken(groups);  // so that a thread that starts late gets fewer blocks
  std::atomic<bool> complete{true};
  parallel_for(groups * parts, threads, [&](int64_t n, int) {
    Group group(job, n / parts * kGroup, chosen->rounding);
    for (int64_t b; complete && (b = taken[n / parts]++) < blocks;) {
      chosen->scan_block(group, job.blocks[b], job.filter);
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
