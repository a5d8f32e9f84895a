// Runs the kernels without Python: packed RGB on standard input; on standard output, for each
// variant, its Retinex and then its resize to 40x56. Arguments: height, width.
#include <cstdio>
#include <cstdlib>

#include "kernels.h"

int main(int, char** argv) {
  const int height = std::atoi(argv[1]), width = std::atoi(argv[2]);
  std::vector<uint8_t> pixels(3 * height * width), enhanced(pixels.size()), resized(3 * 40 * 56);
  if (std::fread(pixels.data(), 1, pixels.size(), stdin) != pixels.size()) return 1;
  const vreid::Image image{pixels.data(), height, width, 3 * width, 3, 1, false};
  for (const auto& variant : vreid::supported_kernels()) {
    variant.retinex(image, {{15, 80, 250}, 0.5f, 128, 8}, enhanced.data());
    variant.resize(image, 40, 56, resized.data());
    std::fwrite(enhanced.data(), 1, enhanced.size(), stdout);
    std::fwrite(resized.data(), 1, resized.size(), stdout);
  }
}
