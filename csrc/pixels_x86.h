// Retinex's two loops over pixels, for AVX2 and AVX-512, because compilers split three channels slowly.
// Each does whole groups of pixels, and returns how many pixels that was.
#pragma once

#include <cstdint>
#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace vreid {

#if defined(__x86_64__)
#define VREID_AVX2 __attribute__((target("avx2,fma"))) inline

// Bytes 0 to 15 and 8 to 23, so pixel 4 starts at byte 4 of the upper half.
VREID_AVX2 __m256i eight_pixels(const uint8_t* from) {
  return _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(from + 8), reinterpret_cast<const __m128i*>(from));
}

VREID_AVX2 __m256 channel(__m256i pixels, int c) {
  const int zeros = int(0x80808000u);  // a set top bit selects a zero byte
  const __m256i where = _mm256_add_epi32(_mm256_setr_epi32(0, 3, 6, 9, 4, 7, 10, 13), _mm256_set1_epi32(zeros + c));
  return _mm256_cvtepi32_ps(_mm256_shuffle_epi8(pixels, where));
}

VREID_AVX2 int luminance_avx2(const uint8_t* row, int width, float first, float second, float third, float* out) {
  int x = 0;
  for (; x + 8 <= width; x += 8) {
    const __m256i pixels = eight_pixels(row + 3 * x);
    _mm256_storeu_ps(out + x, first * channel(pixels, 0) + second * channel(pixels, 1) + third * channel(pixels, 2));
  }
  return x;
}

VREID_AVX2 int apply_gain_avx2(const uint8_t* row, const float* gain, int width, uint8_t* out) {
  const __m256i packing = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11, 0, 0, 0, 0));
  int x = 0;
  for (; x + 8 <= width; x += 8) {
    const __m256i pixels = eight_pixels(row + 3 * x);
    const __m256 a = channel(pixels, 0), b = channel(pixels, 1), c = channel(pixels, 2);
    const __m256 brightest = _mm256_max_ps(_mm256_max_ps(a, b), _mm256_max_ps(c, _mm256_set1_ps(1)));
    const __m256 g = _mm256_min_ps(_mm256_loadu_ps(gain + x), 255 / brightest);
    const __m256i ab = _mm256_packus_epi32(_mm256_cvttps_epi32(a * g + 0.5f), _mm256_cvttps_epi32(b * g + 0.5f));
    const __m256i cs = _mm256_cvttps_epi32(c * g + 0.5f);
    const __m256i halves = _mm256_shuffle_epi8(_mm256_packus_epi16(ab, _mm256_packus_epi32(cs, cs)), packing);
    const __m256i bytes = _mm256_permutevar8x32_epi32(halves, _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 0, 0));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out + 3 * x), _mm256_castsi256_si128(bytes));
    _mm_storel_epi64(reinterpret_cast<__m128i*>(out + 3 * x + 16), _mm256_extracti128_si256(bytes, 1));
  }
  return x;
}

#define VREID_AVX512 __attribute__((target("avx2,fma,avx512f,avx512bw,avx512vl,avx512dq,avx512vbmi"))) inline
constexpr uint64_t kSixteenPixels = (1ull << 48) - 1, kLowBytes = 0x1111111111111111;

VREID_AVX512 __m512 channel(const uint8_t* from, int c) {
  const __m512i firsts = _mm512_setr_epi32(0, 3, 6, 9, 12, 15, 18, 21, 24, 27, 30, 33, 36, 39, 42, 45);
  const __m512i where = _mm512_add_epi32(firsts, _mm512_set1_epi32(c));
  // In two parts, since masked loads and stores are slow on memory that is not in the cache.
  const __m512i low = _mm512_castsi256_si512(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
  const __m512i pixels = _mm512_inserti32x4(low, _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + 32)), 2);
  return _mm512_maskz_cvtepi32_ps(0xffff, _mm512_maskz_permutexvar_epi8(kLowBytes, where, pixels));
}

VREID_AVX512 int luminance_avx512(const uint8_t* row, int width, float first, float second, float third, float* out) {
  int x = 0;
  for (; x + 16 <= width; x += 16, row += 48)
    _mm512_storeu_ps(out + x, first * channel(row, 0) + second * channel(row, 1) + third * channel(row, 2));
  return x;
}

VREID_AVX512 int apply_gain_avx512(const uint8_t* row, const float* gain, int width, uint8_t* out) {
  typedef int32_t Ints __attribute__((vector_size(64)));
  alignas(64) uint8_t packing[64];
  for (int i = 0; i < 64; ++i) packing[i] = uint8_t(i + i / 3);  // skips every fourth byte
  const __m512i order = _mm512_load_si512(packing);
  int x = 0;
  for (; x + 16 <= width; x += 16, row += 48, out += 48) {
    const __m512 a = channel(row, 0), b = channel(row, 1), c = channel(row, 2);
    const __m512 brightest = _mm512_maskz_max_ps(0xffff, _mm512_maskz_max_ps(0xffff, a, b), c);
    // The reciprocal is good to 6e-5, and that of black is infinite, which leaves the gain as it is.
    const __m512 g = _mm512_maskz_min_ps(0xffff, _mm512_loadu_ps(gain + x), 255 * _mm512_maskz_rcp14_ps(0xffff, brightest));
    const Ints bytes = __builtin_convertvector(a * g + 0.5f, Ints) | __builtin_convertvector(b * g + 0.5f, Ints) << 8 |
                       __builtin_convertvector(c * g + 0.5f, Ints) << 16;
    const __m512i packed = _mm512_maskz_permutexvar_epi8(kSixteenPixels, order, __m512i(bytes));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), _mm512_maskz_extracti64x4_epi64(15, packed, 0));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out + 32), _mm512_maskz_extracti32x4_epi32(15, packed, 2));
  }
  return x;
}
#else
inline int luminance_avx512(const uint8_t*, int, float, float, float, float*) { return 0; }
inline int apply_gain_avx512(const uint8_t*, const float*, int, uint8_t*) { return 0; }
inline int luminance_avx2(const uint8_t*, int, float, float, float, float*) { return 0; }
inline int apply_gain_avx2(const uint8_t*, const float*, int, uint8_t*) { return 0; }
#endif

}  // namespace vreid
