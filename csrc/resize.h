// Antialiased bilinear resizing on the host: first down the columns, then along the rows.
#pragma once

#include <algorithm>

#include "rows.h"
#include "triangle.h"

namespace vreid {

// The filter of every output along one axis, as a table.
struct Taps {
  int count;
  std::vector<int> first;
  std::vector<float> weights;

  Taps(int from, int to) : count(Triangle(from, to, 0).count), first(to), weights(size_t(to) * count) {
    for (int i = 0; i < to; ++i) {
      const Triangle filter(from, to, i);
      first[i] = filter.first;
      for (int t = 0; t < count; ++t) weights[size_t(i) * count + t] = filter.weight(t);
    }
  }
};

// One pixel is one four-lane vector whose last lane is ignored, so both rows need a spare float.
// A non-zero Count fixes the number of taps at compile time.
template <int Count>
VREID_INLINE void resample_row(const float* in, const Taps& taps, int width, bool swap, float* out) {
  using Pixel = Simd<4>::Floats;
  const int count = Count ? Count : taps.count;
  const int* first = taps.first.data();
  const float* weights = taps.weights.data();
  for (int x = 0; x < width; ++x, weights += count) {
    const float* from = in + 3 * first[x];
    Pixel sum = {0.5f, 0.5f, 0.5f, 0.5f};
    for (int t = 0; t < count; ++t) sum += weights[t] * *reinterpret_cast<const Pixel*>(from + 3 * t);
    *reinterpret_cast<Pixel*>(out + 3 * x) = swap ? Pixel{sum[2], sum[1], sum[0], sum[3]} : sum;
  }
}

VREID_INLINE void resize_body(Image in, int height, int width, uint8_t* out) {
  if (in.channel_stride == -1) {  // a[..., ::-1] is packed, in the other channel order
    in.data -= 2;
    in.channel_stride = 1;
    in.bgr = !in.bgr;
  }
  const Taps down(in.height, height), across(in.width, width);
  const int values = 3 * in.width;
  Buffer blend(values + 1), resampled(3 * width + 1);
  std::vector<uint8_t> scratch[4];
  for (int y = 0; y < height; ++y) {
    float* __restrict sum = blend.data();
    std::fill_n(sum, values, 0.0f);
    int t = 0;
    for (; t + 4 <= down.count; t += 4) {  // large crops: a quarter of the passes over the sums
      const float* weights = &down.weights[size_t(y) * down.count + t];
      const float p = weights[0], q = weights[1], r = weights[2], s = weights[3];
      const uint8_t* __restrict a = packed_row(in, down.first[y] + t, scratch[0]);
      const uint8_t* __restrict b = packed_row(in, down.first[y] + t + 1, scratch[1]);
      const uint8_t* __restrict c = packed_row(in, down.first[y] + t + 2, scratch[2]);
      const uint8_t* __restrict d = packed_row(in, down.first[y] + t + 3, scratch[3]);
      for (int i = 0; i < values; ++i) sum[i] = sum[i] + p * a[i] + q * b[i] + r * c[i] + s * d[i];
    }
    for (; t < down.count; ++t) {
      const float weight = down.weights[size_t(y) * down.count + t];
      if (weight == 0) continue;
      const uint8_t* __restrict row = packed_row(in, down.first[y] + t, scratch[0]);
      for (int i = 0; i < values; ++i) sum[i] += weight * row[i];
    }
    float* row = resampled.data();
    switch (across.count) {
      case 2: resample_row<2>(sum, across, width, in.bgr, row); break;
      case 3: resample_row<3>(sum, across, width, in.bgr, row); break;
      case 4: resample_row<4>(sum, across, width, in.bgr, row); break;
      default: resample_row<0>(sum, across, width, in.bgr, row);
    }
    uint8_t* __restrict to = out + size_t(y) * width * 3;
    for (int i = 0; i < 3 * width; ++i) to[i] = uint8_t(int(row[i]));
  }
}

}  // namespace vreid
