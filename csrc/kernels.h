// The image kernels, free of Python. Outputs are packed height x width x 3 bytes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "portable.h"

namespace vreid {

struct RetinexSettings {
  std::array<double, 3> sigmas;  // in pixels, for a side of 256
  float strength, target, offset;
};

// The kernels as compiled for one instruction set.
struct Kernels {
  const char* name;
  // Keeps the channel order. `out` may be the input itself when that is packed.
  void (*retinex)(const Image& in, const RetinexSettings& settings, uint8_t* out);
  // Writes RGB.
  void (*resize)(const Image& in, int height, int width, uint8_t* out);
};

// The variants that this processor runs, fastest first.
const std::vector<Kernels>& supported_kernels();

}  // namespace vreid
