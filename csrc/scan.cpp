// Scans blocks of codes with the best instruction set, on several threads. scan_group.h has the method.
#include "scan.h"

#include "parallel.h"
#include "scan_products.h"
#include "scan_sifting.h"

namespace vreid {
namespace {

namespace baseline {

// Compilers turn these loops into 16-bit multiply-adds on every processor.
VREID_INLINE void multiply_two_rows(const Group& group, const TileRows& codes, int r, int q, Dots& dots) {
  const int width = group.width;
  const uint8_t *a = codes[r], *b = codes[r + 1];
  const int8_t* query = &group.by_query[q * width];
  int32_t sum[2][4] = {};
  for (int i = 0; i < width; ++i)
    for (int j = 0; j < 4; ++j) {
      sum[0][j] += int16_t(a[i]) * int16_t(query[j * width + i]);
      sum[1][j] += int16_t(b[i]) * int16_t(query[j * width + i]);
    }
  std::copy_n(sum[0], 4, &dots[r][q]);
  std::copy_n(sum[1], 4, &dots[r + 1][q]);
}

VREID_INLINE void multiply_tile(const Group& group, const TileRows& codes, Dots& dots) {
  for (int r = 0; r < kTile; r += 2)
    for (int q = 0; q < group.count; q += 4) multiply_two_rows(group, codes, r, q, dots);
}

VREID_INLINE void multiply_along(const int8_t* query, int width, const uint8_t* const* codes, const uint8_t* due,
                                 int32_t* dots) {
  prefetch(due, kAbreast * width);
  const uint8_t *a = codes[0], *b = codes[1], *c = codes[2], *d = codes[3];
  int32_t sum[kAbreast] = {};
  for (int i = 0; i < width; ++i) {
    const int16_t value = query[i];
    sum[0] += int16_t(a[i]) * value;
    sum[1] += int16_t(b[i]) * value;
    sum[2] += int16_t(c[i]) * value;
    sum[3] += int16_t(d[i]) * value;
  }
  std::copy_n(sum, kAbreast, dots);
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
    result.lows[q].reserve(group.lows[q].size());
    for (; !group.lows[q].empty(); group.lows[q].pop()) result.lows[q].push_back(group.lows[q].top());
    auto& highs = result.highs[q] = std::move(group.highs[q]);
    const auto is_out = [&](const auto& high) { return high.first < group.floor[q]; };
    highs.erase(std::remove_if(highs.begin(), highs.end(), is_out), highs.end());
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
  const int64_t usually_found = 2 * job.count * std::min<int64_t>(job.k, 100);
  result.queries.reserve(usually_found);
  result.ids.reserve(usually_found);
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
