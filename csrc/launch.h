// How the CUDA kernels' work is divided among threads. The plugin and Python both launch by these rules.
#pragma once

namespace vreid {

constexpr int kThreadsPerBlock = 256;
constexpr int kVectorBytes = 16;   // channels-last, an item is this much of one pixel
constexpr int kPlanesPerItem = 8;  // in NCHW, one sample position serves this many channels

#ifndef __CUDACC_RTC__  // NVRTC compiles no host code
// The threads that the warp needs for one image.
inline int warp_items(int channels, int height, int width, bool half, bool channels_last) {
  const int channel_bytes = half ? 2 : 4;
  const int per_item = channels_last ? kVectorBytes / channel_bytes : kPlanesPerItem;
  return height * width * ((channels + per_item - 1) / per_item);
}
#endif

}  // namespace vreid
