// What the kernels share: vector types, aligned scratch memory and access to rows of any stride.
#pragma once

#include <cstring>
#include <new>

#include "kernels.h"

// Kernel bodies are inlined into one wrapper for each instruction set, and compiled anew there.
#define VREID_INLINE inline __attribute__((always_inline))

namespace vreid {

template <int Lanes>
struct Simd {
  typedef float Floats __attribute__((vector_size(4 * Lanes), aligned(4), may_alias));
};

template <class T>
struct CacheAligned {
  using value_type = T;
  CacheAligned() = default;
  template <class U>
  CacheAligned(const CacheAligned<U>&) {}
  T* allocate(size_t n) { return static_cast<T*>(::operator new(n * sizeof(T), std::align_val_t{64})); }
  void deallocate(T* p, size_t) { ::operator delete(p, std::align_val_t{64}); }
  bool operator==(const CacheAligned&) const { return true; }
  bool operator!=(const CacheAligned&) const { return false; }
};
using Buffer = std::vector<float, CacheAligned<float>>;

constexpr int round_up(int n, int step) { return (n + step - 1) / step * step; }

// Row y as packed pixels: in place where it is packed already, else gathered into `scratch`.
VREID_INLINE const uint8_t* packed_row(const Image& image, int y, std::vector<uint8_t>& scratch) {
  const uint8_t* row = image.data + y * image.row_stride;
  if (image.pixel_stride == 3 && image.channel_stride == 1) return row;
  scratch.resize(3 * size_t(image.width));
  uint8_t* __restrict to = scratch.data();
  const std::ptrdiff_t pixel = image.pixel_stride, channel = image.channel_stride;
  for (int x = 0, width = image.width; x < width; ++x)
    for (int c = 0; c < 3; ++c) to[3 * x + c] = row[x * pixel + c * channel];
  return to;
}

}  // namespace vreid
