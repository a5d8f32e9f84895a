// Resizes crops of a frame that is in GPU memory, with the host's filter.
#pragma once

#include "triangle.h"

namespace vreid {

constexpr int kCropsPerLaunch = 64;  // kernel arguments may take 4 KB

struct CropJob {
  unsigned char* out;  // crops x size x size x 3, RGB
  int size;
  Image crops[kCropsPerLaunch];
};

// Writes output pixel `item` of crop n.
VREID_SHARED void crop_item(const CropJob& job, int n, int item) {
  if (item >= job.size * job.size) return;
  const Image& in = job.crops[n];
  const Triangle down(in.height, job.size, item / job.size), across(in.width, job.size, item % job.size);
  const unsigned char* corner = in.data + down.first * in.row_stride + across.first * in.pixel_stride;
  float sum[3] = {0.5f, 0.5f, 0.5f};
  for (int y = 0; y < down.count; ++y) {
    const float row_weight = down.weight(y);
    for (int x = 0; x < across.count; ++x) {
      const float weight = row_weight * across.weight(x);
      for (int c = 0; c < 3; ++c) sum[c] += weight * corner[y * in.row_stride + x * in.pixel_stride + c * in.channel_stride];
    }
  }
  unsigned char* out = job.out + 3 * (1LL * n * job.size * job.size + item);
  for (int c = 0; c < 3; ++c) out[in.bgr ? 2 - c : c] = (unsigned char)fminf(sum[c], 255);
}

}  // namespace vreid
