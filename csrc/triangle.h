// The antialiased bilinear filter along one axis: a triangle that widens with the reduction.
#pragma once

#include "portable.h"

namespace vreid {

#ifdef __CUDACC__
using Position = int;  // enough for 65,535 inputs and a model's 2,048 outputs
#else
using Position = long long;
#endif

// Output i of `to` is a weighted sum of `count` inputs from `first`.
struct Triangle {
  int first, count;
  float radius, start, total;

  // Positions are whole numbers of steps, which is exact without FP64. An Orin has almost no units for that.
  VREID_SHARED Triangle(int from, int to, int i) {
    const Position steps_per_input = 2 * to;
    const Position reach = 2 * (from > to ? from : to);
    const Position centre = Position(2 * i + 1) * from - to;
    count = int((2 * reach + steps_per_input - 1) / steps_per_input);
    if (count > from) count = from;
    first = int((centre - reach + steps_per_input) / steps_per_input);
    first = first < 0 ? 0 : first > from - count ? from - count : first;
    radius = float(reach) / steps_per_input;
    start = float(first * steps_per_input - centre) / steps_per_input;
    total = 0;
    for (int t = 0; t < count; ++t) total += height(t);
  }

  VREID_SHARED float height(int t) const {
    const float above = radius - fabsf(start + t);
    return above > 0 ? above : 0;
  }

  VREID_SHARED float weight(int t) const { return height(t) / total; }
};

}  // namespace vreid
