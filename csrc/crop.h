// Cuts crops out of RGB or NV12 pictures and resizes them, with the host's filter. It uses no FP64.
#pragma once

#include "triangle.h"

namespace vreid {

constexpr int kCropsPerLaunch = 64;  // kernel arguments may take 4 KB

// A rectangle of an 8-bit picture. pixels/crops.py has the same layout.
struct Crop {
  const unsigned char* data;    // the red of the picture's first pixel, or its luma
  const unsigned char* chroma;  // in NV12, the first pair of U and V; otherwise null
  // In bytes; they may be zero or negative. In NV12, the last is the stride of the chroma's rows.
  long long row_stride, pixel_stride, channel_stride;
  unsigned short top, left, height, width;
  unsigned char matrix;  // of NV12: BT.601, BT.709 or BT.2020
  bool full_range, on_host;
};

struct CropJob {
  unsigned char* out;  // crops x height x width x 3, RGB
  int height, width;
  Crop crops[kCropsPerLaunch];
};

struct RgbReader {
  VREID_SHARED void read(const Crop& in, int y, int x, float* rgb) const {
    const unsigned char* red = in.data + y * in.row_stride + x * in.pixel_stride;
    for (int c = 0; c < 3; ++c) rgb[c] = red[c * in.channel_stride];
  }
};

// Gives whole grey levels. Four pixels share one pair of U and V, which is not interpolated.
struct Nv12Reader {
  float black, luma_gain, red_by_v, green_by_u, green_by_v, blue_by_u;

  VREID_SHARED explicit Nv12Reader(const Crop& in) {
    const float red_share = in.matrix == 0 ? 0.299f : in.matrix == 1 ? 0.2126f : 0.2627f;
    const float blue_share = in.matrix == 0 ? 0.114f : in.matrix == 1 ? 0.0722f : 0.0593f;
    const float green_share = 1 - red_share - blue_share;
    const float chroma_gain = in.full_range ? 1 : 255.0f / 224;
    black = in.full_range ? 0 : 16;
    luma_gain = in.full_range ? 1 : 255.0f / 219;
    red_by_v = 2 * (1 - red_share) * chroma_gain;
    blue_by_u = 2 * (1 - blue_share) * chroma_gain;
    green_by_u = -blue_by_u * blue_share / green_share;
    green_by_v = -red_by_v * red_share / green_share;
  }

  VREID_SHARED void read(const Crop& in, int y, int x, float* rgb) const {
    const unsigned char* pair = in.chroma + (y >> 1) * in.channel_stride + (x & ~1);
    const float luma = (in.data[y * in.row_stride + x] - black) * luma_gain;
    const float u = pair[0] - 128.0f, v = pair[1] - 128.0f;
    rgb[0] = level(luma + red_by_v * v);
    rgb[1] = level(luma + green_by_u * u + green_by_v * v);
    rgb[2] = level(luma + blue_by_u * u);
  }

 private:
  VREID_SHARED static float level(float value) {
    const int rounded = int(value + 0.5f);
    return float(rounded < 0 ? 0 : rounded > 255 ? 255 : rounded);
  }
};

template <class Reader>
VREID_SHARED void resize_pixel(const Crop& in, Reader reader, const Triangle& down, const Triangle& across,
                               unsigned char* out) {
  float sum[3] = {};
  for (int y = 0; y < down.count; ++y) {
    for (int x = 0; x < across.count; ++x) {
      float rgb[3];
      reader.read(in, in.top + down.first + y, in.left + across.first + x, rgb);
      const float weight = down.height(y) * across.height(x);
      for (int c = 0; c < 3; ++c) sum[c] += weight * rgb[c];
    }
  }
  const float scale = 1 / (down.total * across.total);
  for (int c = 0; c < 3; ++c) out[c] = (unsigned char)fminf(sum[c] * scale + 0.5f, 255);
}

// Writes output pixel `item` of crop n.
VREID_SHARED void crop_item(const CropJob& job, int n, int item) {
  const int pixels = job.height * job.width;
  if (item >= pixels) return;
  const Crop& in = job.crops[n];
  const Triangle down(in.height, job.height, item / job.width), across(in.width, job.width, item % job.width);
  unsigned char* out = job.out + 3 * (1LL * n * pixels + item);
  if (in.chroma) resize_pixel(in, Nv12Reader(in), down, across, out);
  else resize_pixel(in, RgbReader(), down, across, out);
}

}  // namespace vreid
