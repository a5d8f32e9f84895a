// LFASM's warp in one pass: homography, grid and bilinear sampling, with no grid in memory.
// It follows train/models/perspective.py step by step. Coordinates are always FP32.
#pragma once

#include "launch.h"
#include "portable.h"

namespace vreid {

struct WarpJob {
  const void* maps;
  const float* homographies;  // images x 3 x 3
  void* out;
  int channels, height, width;
  int half;           // FP16 features, else FP32
  int channels_last;  // then a pixel's channels must fill whole 16-byte vectors
};

#ifdef __CUDACC__
struct Half {
  unsigned short bits;
  Half() = default;
  VREID_SHARED Half(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  VREID_SHARED operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
};
// Never fused with an addition: near a zero denominator, the last bit moves the sample.
VREID_SHARED float times(float a, float b) { return __fmul_rn(a, b); }
#else
using Half = _Float16;
inline float times(float a, float b) { return a * b; }
#endif

constexpr float kMinDenominator = 1e-4f;

// Where one axis is read: two neighbours and the share of the second.
struct Neighbours {
  int low, high;
  float share;

  VREID_SHARED Neighbours(float unit, int length) {
    const float last = float(length - 1);
    const float at = fminf(fmaxf(times(unit + 1, 0.5f * length) - 0.5f, 0), last);  // NaN becomes 0
    low = int(at);
    high = low + (at < last);
    share = at - low;
  }
};

struct Sample {
  int at[4];  // pixels, counted along the rows
  float weight[4];

  VREID_SHARED Sample(const float* h, int pixel, int height, int width) {
    const float x = float(2 * (pixel % width) + 1) / width - 1, y = float(2 * (pixel / width) + 1) / height - 1;
    float point[3];
    for (int r = 0; r < 3; ++r) point[r] = times(h[3 * r], x) + (times(h[3 * r + 1], y) + h[3 * r + 2]);
    const float depth = point[2] < 0 ? fminf(point[2], -kMinDenominator) : fmaxf(point[2], kMinDenominator);
    const Neighbours across(point[0] / depth, width), down(point[1] / depth, height);
    for (int k = 0; k < 4; ++k) {
      at[k] = (k & 2 ? down.high : down.low) * width + (k & 1 ? across.high : across.low);
      weight[k] = (k & 2 ? down.share : 1 - down.share) * (k & 1 ? across.share : 1 - across.share);
    }
  }
};

template <class T>
struct alignas(kVectorBytes) Vector {
  static constexpr int kLanes = kVectorBytes / sizeof(T);
  T lane[kLanes];
};

// An item is one vector of one pixel, so neighbouring threads read and write neighbouring memory.
template <class T>
VREID_SHARED void warp_channels_last(const WarpJob& job, const T* maps, const float* h, T* out, int item) {
  const int vectors = job.channels / Vector<T>::kLanes;
  if (item >= job.height * job.width * vectors) return;
  const Sample sample(h, item / vectors, job.height, job.width);
  float sum[Vector<T>::kLanes] = {};
  for (int k = 0; k < 4; ++k) {
    const Vector<T> corner = reinterpret_cast<const Vector<T>*>(maps)[sample.at[k] * vectors + item % vectors];
    for (int c = 0; c < Vector<T>::kLanes; ++c) sum[c] += sample.weight[k] * float(corner.lane[c]);
  }
  Vector<T> result;
  for (int c = 0; c < Vector<T>::kLanes; ++c) result.lane[c] = T(sum[c]);
  reinterpret_cast<Vector<T>*>(out)[item] = result;
}

template <class T>
VREID_SHARED void warp_planes(const WarpJob& job, const T* __restrict__ maps, const float* h, T* __restrict__ out, int item) {
  const int pixels = job.height * job.width, pixel = item % pixels, first = item / pixels * kPlanesPerItem;
  if (first >= job.channels) return;
  const Sample sample(h, pixel, job.height, job.width);
  for (int c = first; c < first + kPlanesPerItem; ++c) {
    if (c >= job.channels) break;
    float sum = 0;
    for (int k = 0; k < 4; ++k) sum += sample.weight[k] * float(maps[c * pixels + sample.at[k]]);
    out[c * pixels + pixel] = T(sum);
  }
}

template <class T>
VREID_SHARED void warp_typed(const WarpJob& job, int n, int item) {
  const long long offset = 1LL * n * job.channels * job.height * job.width;
  const T* maps = static_cast<const T*>(job.maps) + offset;
  T* out = static_cast<T*>(job.out) + offset;
  if (job.channels_last) warp_channels_last(job, maps, job.homographies + 9 * n, out, item);
  else warp_planes(job, maps, job.homographies + 9 * n, out, item);
}

// Does one item of image n. Items past `warp_items` do nothing.
VREID_SHARED void warp_item(const WarpJob& job, int n, int item) {
  if (job.half) warp_typed<Half>(job, n, item);
  else warp_typed<float>(job, n, item);
}

}  // namespace vreid
