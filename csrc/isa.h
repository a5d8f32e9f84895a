// Which instruction sets the kernels may use: those that the processor has, up to any limit in $VREID_ISA.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <string>

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace vreid {

// In ascending order on each kind of processor.
enum class Isa { kBaseline, kDotProduct, kAvx2, kAvxVnni, kAvx512 };

inline bool is_allowed(Isa isa) {
  static const std::string kNames[] = {"baseline", "dotprod", "avx2", "avx-vnni", "avx512"};
  const char* limit = std::getenv("VREID_ISA");
  if (!limit || !*limit) return true;
  const std::string* found = std::find(std::begin(kNames), std::end(kNames), limit);
  if (found == std::end(kNames))
    throw std::invalid_argument("expected VREID_ISA to be baseline, dotprod, avx2, avx-vnni or avx512, got " +
                                std::string(limit));
  return int(isa) <= found - kNames;
}

#if defined(__x86_64__)
inline bool may_use_avx2() {
  return is_allowed(Isa::kAvx2) && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

inline bool may_use_avx512() {
  return is_allowed(Isa::kAvx512) && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
         __builtin_cpu_supports("avx512dq");
}

#if __GNUC__ >= 11 || __clang_major__ >= 19  // earlier compilers cannot ask for it
#define VREID_HAS_AVX_VNNI
inline bool may_use_avx_vnni() { return is_allowed(Isa::kAvxVnni) && __builtin_cpu_supports("avxvnni"); }
#endif

#elif defined(__aarch64__) && defined(__linux__) && (!defined(__clang__) || __clang_major__ >= 16)
#define VREID_HAS_DOT_PRODUCT
inline bool may_use_dot_product() { return is_allowed(Isa::kDotProduct) && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP); }
#endif

}  // namespace vreid
