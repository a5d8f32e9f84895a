// Lets one body compile for the host, for nvcc and for NVRTC, which has no standard headers.
#pragma once

#ifdef __CUDACC__
#define VREID_SHARED __device__ __forceinline__
#else
#include <math.h>
#define VREID_SHARED inline
#endif

namespace vreid {

// A three-channel 8-bit picture. Strides are in bytes and may be zero or negative.
struct Image {
  const unsigned char* data;
  int height, width;
  long long row_stride, pixel_stride, channel_stride;
  bool bgr;
};

}  // namespace vreid
