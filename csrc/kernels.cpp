// Compiles the kernels once for each instruction set, and finds those that the processor runs.
#include "isa.h"
#include "resize.h"
#include "retinex.h"

namespace vreid {
namespace {

#define VREID_VARIANT(name, lanes, target)                                                 \
  target void retinex_##name(const Image& in, const RetinexSettings& with, uint8_t* out) { \
    retinex_body<lanes>(in, with, out);                                                    \
  }                                                                                        \
  target void resize_##name(const Image& in, int height, int width, uint8_t* out) {        \
    resize_body(in, height, width, out);                                                   \
  }                                                                                        \
  const Kernels name = {#name, retinex_##name, resize_##name};

VREID_VARIANT(baseline, 4, )
#if defined(__x86_64__)
VREID_VARIANT(avx2, 8, __attribute__((target("avx2,fma"))))
VREID_VARIANT(avx512, 16, __attribute__((target("avx2,fma,avx512f,avx512bw,avx512vl,avx512dq,avx512vbmi"))))
#endif

std::vector<Kernels> detect() {
  std::vector<Kernels> found;
#if defined(__x86_64__)
  if (may_use_avx512() && __builtin_cpu_supports("avx512vbmi")) found.push_back(avx512);
  if (may_use_avx2()) found.push_back(avx2);
#endif
  found.push_back(baseline);
  return found;
}

}  // namespace

const std::vector<Kernels>& supported_kernels() {
  static const std::vector<Kernels> found = detect();
  return found;
}

}  // namespace vreid
