// The products of rows with a group's queries. scan.cpp includes this once for each instruction
// set, in a namespace that names its `Products`, and with VREID_TARGET set to its attribute.

using Sums = Products::Sums;
constexpr int kLanes = Products::kLanes;

typedef int32_t FourSums __attribute__((vector_size(16)));

VREID_TARGET VREID_INLINE FourSums folded(Sums sums) {
  FourSums parts[kLanes / 4];
  std::memcpy(parts, &sums, sizeof(Sums));
  for (int n = 1; n < kLanes / 4; ++n) parts[0] += parts[n];
  return parts[0];
}

// The sums of neighbours in a, and then in b.
VREID_TARGET VREID_INLINE FourSums pairwise(FourSums a, FourSums b) {
  return FourSums{a[0], a[2], b[0], b[2]} + FourSums{a[1], a[3], b[1], b[3]};
}

// One query with kAbreast rows, each of which is read from start to end. The rows at `due` are requested
// from memory bit by bit, since a burst of requests would stall.
VREID_TARGET VREID_INLINE void multiply_along(const int8_t* query, int width, const uint8_t* const* codes,
                                              const uint8_t* due, int32_t* dots) {
  Sums a = {}, b = {}, c = {}, d = {};
  for (int64_t i = 0; i < width; i += 4 * kLanes) {
    prefetch(due + kAbreast * i, kAbreast * 4 * kLanes);
    a = Products::add_along(a, codes[0] + i, query + i);
    b = Products::add_along(b, codes[1] + i, query + i);
    c = Products::add_along(c, codes[2] + i, query + i);
    d = Products::add_along(d, codes[3] + i, query + i);
  }
  const FourSums totals = pairwise(pairwise(folded(a), folded(b)), pairwise(folded(c), folded(d)));
  std::memcpy(dots, &totals, sizeof(totals));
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

VREID_TARGET VREID_INLINE void multiply_tile(const Group& group, const TileRows& codes, Dots& dots) {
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
