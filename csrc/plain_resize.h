// Bilinear resizing without antialiasing, rounded as OpenCV rounds it, for models that were trained that way.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "portable.h"

namespace vreid {

// The two inputs of one output along an axis, with weights that add up to 2,048.
struct PlainTap {
  int low, high, low_weight, high_weight;

  // Along rows, an output beyond the edge takes the edge whole. Down columns it keeps both its weights.
  PlainTap(int from, int to, int i, bool along_rows) {
    const float at = float((i + 0.5) * (1 / (double(to) / from)) - 0.5);
    const int below = int(std::floor(at));
    const float share = along_rows && (below < 0 || below >= from - 1) ? 0 : at - below;
    low = std::clamp(below, 0, from - 1);
    high = std::clamp(below + 1, 0, from - 1);
    low_weight = int(std::lrint((1 - share) * 2048));
    high_weight = int(std::lrint(share * 2048));
  }
};

inline void plain_resize(const Image& in, int height, int width, uint8_t* out) {
  std::vector<PlainTap> columns;
  for (int x = 0; x < width; ++x) columns.emplace_back(in.width, width, x, true);

  // An input row at the output's width, in 128ths of a grey level. Neighbouring outputs share rows.
  std::vector<int16_t> rows[2] = {std::vector<int16_t>(3 * width), std::vector<int16_t>(3 * width)};
  int held[2] = {-1, -1};
  const auto row = [&](int y) {
    int16_t* __restrict values = rows[y % 2].data();
    if (held[y % 2] == y) return values;
    held[y % 2] = y;
    const long long pixel = in.pixel_stride, channel = in.channel_stride;
    const uint8_t* start = in.data + y * in.row_stride;
    for (int x = 0; x < width; ++x) {
      const PlainTap tap = columns[x];
      for (int c = 0; c < 3; ++c)
        values[3 * x + c] = (start[tap.low * pixel + c * channel] * tap.low_weight +
                             start[tap.high * pixel + c * channel] * tap.high_weight) >> 4;
    }
    return values;
  };

  for (int y = 0; y < height; ++y, out += 3 * width) {
    const PlainTap tap(in.height, height, y, false);
    const int16_t *upper = row(tap.low), *lower = row(tap.high);
    const int16_t upper_weight = tap.low_weight, lower_weight = tap.high_weight;
    for (int i = 0; i < 3 * width; ++i) out[i] = ((upper[i] * upper_weight >> 16) + (lower[i] * lower_weight >> 16) + 2) >> 2;
  }
}

}  // namespace vreid
