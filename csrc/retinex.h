// Multi-scale Retinex on luminance. The formula is in docs/preprocessing.md.
#pragma once

#include "blur_basis.h"
#include "pixels_x86.h"

namespace vreid {

// c (+)= a b, for `rows` a multiple of kTileRows and `columns` of kTileColumns; b and c are packed.
template <int Lanes, bool Add = false>
VREID_INLINE void product(const float* a, size_t a_stride, const float* b, float* c, int rows, int depth,
                          size_t columns) {
  using V = typename Simd<Lanes>::Floats;
  constexpr int kWide = Lanes == 16 ? 4 : 2;  // what the register file holds
  for (size_t x = 0; x < columns; x += kWide * Lanes)
    for (int y = 0; y < rows; y += kTileRows) {
      V sum[kTileRows][kWide];
      for (int i = 0; i < kTileRows; ++i)
        for (int j = 0; j < kWide; ++j) sum[i][j] = Add ? reinterpret_cast<V*>(c + (y + i) * columns + x)[j] : V{};
      for (int k = 0; k < depth; ++k)
        for (int i = 0; i < kTileRows; ++i)
          for (int j = 0; j < kWide; ++j)
            sum[i][j] += a[(y + i) * a_stride + k] * reinterpret_cast<const V*>(b + k * columns + x)[j];
      for (int i = 0; i < kTileRows; ++i)
        for (int j = 0; j < kWide; ++j) reinterpret_cast<V*>(c + (y + i) * columns + x)[j] = sum[i][j];
    }
}

template <class To, class From>
VREID_INLINE To bits(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

// Polynomials, good to about 2e-4, because the library's log and exp keep a loop scalar.
VREID_INLINE float fast_log2(float x) {
  const int32_t raw = bits<int32_t>(x);
  const float m = bits<float>((raw & 0x7fffff) | 0x3f800000) - 1;
  return float((raw >> 23) - 127) + m * (1.4386369f + m * (-0.6777350f + m * (0.3218632f + m * -0.0828509f)));
}

VREID_INLINE float fast_exp2(float x) {
  const int32_t whole = int32_t(x + 127);
  const float f = x + 127 - float(whole);
  return bits<float>(whole << 23) * (1 + f * (0.6955651f + f * (0.2261653f + f * 0.0781446f)));
}

template <int Lanes>
VREID_INLINE void luminance(const uint8_t* __restrict row, int width, bool bgr, float* __restrict out) {
  const float first = bgr ? 0.114f : 0.299f, last = bgr ? 0.299f : 0.114f;
  const int done = Lanes > 4 ? (Lanes == 8 ? luminance_avx2 : luminance_avx512)(row, width, first, 0.587f, last, out) : 0;
  for (int x = done; x < width; ++x) out[x] = first * row[3 * x] + 0.587f * row[3 * x + 1] + last * row[3 * x + 2];
}

// Scales each pixel by its gain, or by less where a channel would clip and so shift the hue.
template <int Lanes>
VREID_INLINE void apply_gain(const uint8_t* row, const float* __restrict gain, int width, uint8_t* out) {
  const int done = Lanes > 4 ? (Lanes == 8 ? apply_gain_avx2 : apply_gain_avx512)(row, gain, width, out) : 0;
#pragma GCC ivdep
  for (int x = done; x < width; ++x) {
    const float a = row[3 * x], b = row[3 * x + 1], c = row[3 * x + 2];
    const float g = std::min(gain[x], 255 / std::max(std::max(a, b), std::max(c, 1.0f)));
    out[3 * x] = uint8_t(int(a * g + 0.5f));
    out[3 * x + 1] = uint8_t(int(b * g + 0.5f));
    out[3 * x + 2] = uint8_t(int(c * g + 0.5f));
  }
}

// Cubic interpolation for the `step` rows that follow the second of four coarse rows.
struct Cubic {
  Buffer by_row, by_point;  // step x 4, padded to whole tiles; and 4 x step

  explicit Cubic(int step) : by_row(4 * round_up(step, kTileRows)), by_point(4 * step) {
    for (int y = 0; y < step; ++y) {
      const float t = float(y) / step;
      const float weights[] = {-t * (t - 1) * (t - 2) / 6, (t + 1) * (t - 1) * (t - 2) / 2,
                               -(t + 1) * t * (t - 2) / 2, (t + 1) * t * (t - 1) / 6};
      for (int k = 0; k < 4; ++k) by_row[4 * y + k] = by_point[k * step + y] = weights[k];
    }
  }
};

// Replaces the coarse rows of luminance with the gain on those rows.
template <int Lanes>
VREID_INLINE void luminance_to_gain(const BlurBasis& down, const BlurBasis& across, const RetinexSettings& settings,
                                    float* coarse) {
  const size_t stride = across.padded, terms_stride = across.padded_terms, tile = kTileRows * stride;
  Buffer columns(down.terms * stride), spectrum(down.terms * terms_stride), light(3 * tile);
  product<Lanes>(down.by_term.data(), down.padded, coarse, columns.data(), down.terms, down.points, stride);
  product<Lanes>(columns.data(), stride, across.by_position.data(), spectrum.data(), down.terms, across.length,
                 terms_stride);

  // Each blur, transformed back along the rows only.
  Buffer blurs[3];
  for (int s = 0; s < 3; ++s) {
    const auto &vertical = down.response[s], &horizontal = across.response[s];
    const int rows = round_up(int(vertical.size()), kTileRows);
    Buffer kept(rows * horizontal.size());
    for (size_t i = 0; i < vertical.size(); ++i)
      for (size_t j = 0; j < horizontal.size(); ++j)
        kept[i * horizontal.size() + j] = spectrum[i * terms_stride + j] * vertical[i] * horizontal[j];
    blurs[s].resize(rows * stride);
    product<Lanes>(kept.data(), horizontal.size(), across.by_term.data(), blurs[s].data(), rows,
                   int(horizontal.size()), stride);
  }

  // Finish the blurs a tile of rows at a time. One logarithm of their product gives the gain.
  const float offset = settings.offset, slope = -settings.strength / 3;
  const float intercept = settings.strength * std::log2(settings.target + offset);
  for (int top = 0; top < down.points; top += kTileRows) {
    for (int s = 0; s < 3; ++s)
      product<Lanes>(&down.by_position[size_t(top) * down.padded_terms], down.padded_terms, blurs[s].data(),
                     &light[s * tile], kTileRows, int(down.response[s].size()), stride);
    const float* __restrict blurred = light.data();
    float* __restrict gain = coarse + top * stride;
    for (size_t i = 0; i < tile; ++i) {
      const float all = (blurred[i] + offset) * (blurred[tile + i] + offset) * (blurred[2 * tile + i] + offset);
      gain[i] = fast_exp2(intercept + slope * fast_log2(all));
    }
  }
}

// The light is smooth, so it is worked out on a few coarse rows. The image's rows are spread onto
// those with the transpose of the interpolation that later brings the gain back to every row.
template <int Lanes>
VREID_INLINE void retinex_body(const Image& in, const RetinexSettings& settings, uint8_t* out) {
  static thread_local BlurBasis cached[2];
  BlurBasis &down = cached[0], &across = cached[1];
  down.prepare(in.height, settings.sigmas, true);
  across.prepare(in.width, settings.sigmas);
  const int width = in.width, step = down.step, band_rows = round_up(step, kTileRows);
  const size_t stride = across.padded;
  const Cubic cubic(step);
  Buffer band(band_rows * stride), coarse(round_up(down.points, kTileRows) * stride);
  std::vector<uint8_t> scratch;

  for (int top = 0; top < in.height; top += step) {
    const int rows = std::min(step, in.height - top);
    for (int y = 0; y < rows; ++y) luminance<Lanes>(packed_row(in, top + y, scratch), width, in.bgr, &band[y * stride]);
    product<Lanes, true>(cubic.by_point.data(), step, band.data(), &coarse[top / step * stride], 4, rows, stride);
  }
  luminance_to_gain<Lanes>(down, across, settings, coarse.data());
  for (int top = 0; top < in.height; top += step) {
    product<Lanes>(cubic.by_row.data(), 4, &coarse[top / step * stride], band.data(), band_rows, 4, stride);
    for (int y = top; y < std::min(top + step, in.height); ++y)
      apply_gain<Lanes>(packed_row(in, y, scratch), &band[(y - top) * stride], width, out + size_t(y) * width * 3);
  }
}

}  // namespace vreid
