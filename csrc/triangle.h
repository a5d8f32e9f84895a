// The antialiased bilinear filter along one axis: a triangle that widens with the reduction.
#pragma once

#include "portable.h"

namespace vreid {

// Output i of `to` is a weighted sum of `count` inputs from `first`.
struct Triangle {
  int first, count;
  float radius, start, total;

  VREID_SHARED Triangle(int from, int to, int i) {
    const double scale = double(from) / to, reach = scale > 1 ? scale : 1, centre = (i + 0.5) * scale - 0.5;
    count = int(ceil(2 * reach));
    if (count > from) count = from;
    first = int(floor(centre - reach)) + 1;
    first = first < 0 ? 0 : first > from - count ? from - count : first;
    radius = float(reach);
    start = float(first - centre);
    total = 0;
    for (int t = 0; t < count; ++t) total += height(t);
  }

  VREID_SHARED float weight(int t) const { return height(t) / total; }

 private:
  VREID_SHARED float height(int t) const {
    const float above = radius - fabsf(start + t);
    return above > 0 ? above : 0;
  }
};

}  // namespace vreid
