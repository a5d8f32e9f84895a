// The products of a tile of rows with a group's queries. scan.cpp includes this once for each instruction
// set, in a namespace that names its `Products`, and with VREID_TARGET set to its attribute.

using Sums = Products::Sums;
constexpr int kLanes = Products::kLanes;

// For few queries, where memory is the limit: each row is read from start to end.
VREID_TARGET VREID_INLINE void multiply_along(const Group& group, const TileRows& codes, Dots& dots) {
  const int width = group.width;
  for (int q = 0; q < group.count; ++q) {
    const int8_t* query = &group.by_query[q * width];
    for (int r = 0; r < kTile; r += 2) {
      Sums first = {}, second = {};
      for (int i = 0; i < width; i += 4 * kLanes) {
        first = Products::add_along(first, codes[r] + i, query + i);
        second = Products::add_along(second, codes[r + 1] + i, query + i);
      }
      int32_t totals[2] = {};
      for (int lane = 0; lane < kLanes; ++lane) totals[0] += first[lane], totals[1] += second[lane];
      dots[r][q] = totals[0], dots[r + 1][q] = totals[1];
    }
  }
}

// For Vectors x kLanes queries from `first`.
template <int Vectors>
VREID_TARGET void multiply_across(const Group& group, const TileRows& codes, int first, Dots& dots) {
  Sums sums[kTile][Vectors];
#pragma GCC unroll 24
  for (int n = 0; n < kTile * Vectors; ++n) sums[n / Vectors][n % Vectors] = Sums{};
  const int8_t* queries = &group.by_quad[4 * first];
  for (int64_t i = 0, width = group.width; i < width; i += Products::kStep, queries += Products::kStep * kGroup)
#pragma GCC unroll 6
    for (int r = 0; r < kTile; ++r)
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v)
        sums[r][v] = Products::add_across(sums[r][v], codes[r] + i, queries + 4 * kLanes * v);
#pragma GCC unroll 24
  for (int n = 0; n < kTile * Vectors; ++n) {
    const Sums finished = sums[n / Vectors][n % Vectors];
    std::memcpy(&dots[n / Vectors][first + kLanes * (n % Vectors)], &finished, sizeof(Sums));
  }
}

VREID_TARGET VREID_INLINE void multiply(const Group& group, const TileRows& codes, Dots& dots) {
  if (group.count <= kFewQueries) return multiply_along(group, codes, dots);
  constexpr int kMost = Products::kVectors;
  for (int first = 0; first < group.count; first += kMost * kLanes) {
    const int left = group.count - first;
    if (left <= kLanes) multiply_across<1>(group, codes, first, dots);
    else if (left <= 2 * kLanes) multiply_across<std::min(2, kMost)>(group, codes, first, dots);
    else multiply_across<kMost>(group, codes, first, dots);
  }
}

VREID_SCAN_BLOCK(VREID_TARGET, Products::kRemovesBias)
constexpr Rounding kRounding = Products::kRounding;

#undef VREID_TARGET
