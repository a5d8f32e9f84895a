// Each instruction set's products of bytes. scan_loops.h builds the same loops from any of them.
//
// `Sums` has kLanes 32-bit sums, and each lane takes four bytes at a time.
//   add_along:  adds the products of 4 x kLanes codes with as many values of one query.
//   add_across: adds those of kStep codes with kLanes queries, which lie as in `Group::by_quad`.
// The registers hold kVectors sums for each row of a tile. With kRemovesBias, the codes count from -128.
#pragma once

#include "isa.h"
#include "scan_group.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(VREID_HAS_DOT_PRODUCT)
#include <arm_neon.h>
#endif

namespace vreid {

inline int32_t quad_at(const uint8_t* codes) {
  int32_t quad;
  std::memcpy(&quad, codes, 4);
  return quad;
}

#if defined(__x86_64__)
#define VREID_AVX2 __attribute__((target("avx2,fma")))
#define VREID_AVX_VNNI __attribute__((target("avx2,fma,avxvnni")))
#define VREID_AVX512_VNNI __attribute__((target("avx2,fma,avx512f,avx512bw,avx512vl,avx512dq,avx512vnni")))

VREID_AVX2 VREID_INLINE __m256i load_256(const void* bytes) { return _mm256_loadu_si256(static_cast<const __m256i*>(bytes)); }

struct Avx2Products {
  typedef int32_t Sums __attribute__((vector_size(32)));
  static constexpr int kLanes = 8, kStep = 16, kVectors = 1;
  static constexpr bool kRemovesBias = false;
  static constexpr Rounding kRounding = Rounding::kShortSums;

  VREID_AVX2 VREID_INLINE static Sums add_along(Sums sums, const uint8_t* codes, const int8_t* query) {
    return sums + widened(_mm256_maddubs_epi16(load_256(codes), load_256(query)));
  }

  VREID_AVX2 VREID_INLINE static Sums add_across(Sums sums, const uint8_t* codes, const int8_t* queries) {
    __m256i pairs[4];
    for (int quad = 0; quad < 4; ++quad)
      pairs[quad] = _mm256_maddubs_epi16(_mm256_set1_epi32(quad_at(codes + 4 * quad)), load_256(queries + 4 * kGroup * quad));
    return sums + widened(_mm256_add_epi16(_mm256_add_epi16(pairs[0], pairs[1]), _mm256_add_epi16(pairs[2], pairs[3])));
  }

  VREID_AVX2 VREID_INLINE static Sums widened(__m256i shorts) { return Sums(_mm256_madd_epi16(shorts, _mm256_set1_epi16(1))); }
};

// Both VNNI forms write their instruction out, because GCC otherwise moves the sums out of their registers.
#ifdef VREID_HAS_AVX_VNNI
struct AvxVnniProducts {
  using Sums = Avx2Products::Sums;
  static constexpr int kLanes = 8, kStep = 4, kVectors = 2;
  static constexpr bool kRemovesBias = false;
  static constexpr Rounding kRounding = Rounding::kFullRange;

  VREID_AVX_VNNI VREID_INLINE static Sums add_along(Sums sums, const uint8_t* codes, const int8_t* query) {
    return add(sums, load_256(codes), query);
  }

  VREID_AVX_VNNI VREID_INLINE static Sums add_across(Sums sums, const uint8_t* codes, const int8_t* queries) {
    return add(sums, _mm256_set1_epi32(quad_at(codes)), queries);
  }

  VREID_AVX_VNNI VREID_INLINE static Sums add(Sums sums, __m256i codes, const int8_t* values) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(codes), "x"(load_256(values)));
    return sums;
  }
};
#endif

struct Avx512VnniProducts {
  typedef int32_t Sums __attribute__((vector_size(64)));
  static constexpr int kLanes = 16, kStep = 4, kVectors = 4;
  static constexpr bool kRemovesBias = false;
  static constexpr Rounding kRounding = Rounding::kFullRange;

  VREID_AVX512_VNNI VREID_INLINE static Sums add_along(Sums sums, const uint8_t* codes, const int8_t* query) {
    return add(sums, _mm512_loadu_si512(codes), query);
  }

  VREID_AVX512_VNNI VREID_INLINE static Sums add_across(Sums sums, const uint8_t* codes, const int8_t* queries) {
    return add(sums, _mm512_set1_epi32(quad_at(codes)), queries);
  }

  VREID_AVX512_VNNI VREID_INLINE static Sums add(Sums sums, __m512i codes, const int8_t* values) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(_mm512_loadu_si512(values)));
    return sums;
  }
};

#elif defined(VREID_HAS_DOT_PRODUCT)
#define VREID_DOT_PRODUCT __attribute__((target("arch=armv8.2-a+dotprod")))

struct ArmProducts {
  using Sums = int32x4_t;
  static constexpr int kLanes = 4, kStep = 16, kVectors = 2;
  static constexpr bool kRemovesBias = true;  // SDOT takes signed bytes on both sides
  static constexpr Rounding kRounding = Rounding::kFullRange;

  VREID_DOT_PRODUCT VREID_INLINE static Sums add_along(Sums sums, const uint8_t* codes, const int8_t* query) {
    return vdotq_s32(sums, centred(codes), vld1q_s8(query));
  }

  VREID_DOT_PRODUCT VREID_INLINE static Sums add_across(Sums sums, const uint8_t* codes, const int8_t* queries) {
    const int8x16_t quads = centred(codes);
    sums = vdotq_laneq_s32(sums, vld1q_s8(queries), quads, 0);
    sums = vdotq_laneq_s32(sums, vld1q_s8(queries + 4 * kGroup), quads, 1);
    sums = vdotq_laneq_s32(sums, vld1q_s8(queries + 8 * kGroup), quads, 2);
    return vdotq_laneq_s32(sums, vld1q_s8(queries + 12 * kGroup), quads, 3);
  }

  VREID_DOT_PRODUCT VREID_INLINE static int8x16_t centred(const uint8_t* codes) {
    return vreinterpretq_s8_u8(veorq_u8(vld1q_u8(codes), vdupq_n_u8(128)));
  }
};
#endif

}  // namespace vreid
