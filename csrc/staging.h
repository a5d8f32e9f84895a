// Crops on the host: reading one as RGB, and packing many into one buffer for a single upload.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "crop.h"

namespace vreid {

template <class Reader>
void read_with(const Crop in, const Reader reader, uint8_t* __restrict out) {
  for (int y = in.top; y < in.top + in.height; ++y) {
    for (int x = in.left; x < in.left + in.width; ++x, out += 3) {
      float rgb[3];
      reader.read(in, y, x, rgb);
      for (int c = 0; c < 3; ++c) out[c] = uint8_t(int(rgb[c]));
    }
  }
}

// Writes a crop's pixels, at its own size, as packed RGB.
inline void read_crop(const Crop& in, uint8_t* out) {
  if (in.chroma) read_with(in, Nv12Reader(in), out);
  else read_with(in, RgbReader(), out);
}

// A buffer on the host whose bytes will be copied to `device`.
class Staging {
 public:
  Staging(uint8_t* host, size_t capacity, uintptr_t device) : host_(host), capacity_(capacity), device_(device) {}

  size_t used() const { return used_; }

  // Copies the pixels of the crops that are on the host, and points those crops to their place on the device.
  // Stops at the first that does not fit, and returns how many crops are then ready.
  size_t add(Crop* crops, size_t count) {
    size_t done = 0;
    while (done < count) {
      size_t end = done + 1;
      while (end < count && same_picture(crops[done], crops[end])) ++end;
      if (!crops[done].on_host || add_together(crops + done, end - done)) done = end;
      for (; done < end; ++done)
        if (!add_together(crops + done, 1)) return done;
    }
    return done;
  }

 private:
  static bool same_picture(const Crop& a, const Crop& b) {
    return a.data == b.data && a.chroma == b.chroma && a.row_stride == b.row_stride &&
           a.pixel_stride == b.pixel_stride && a.channel_stride == b.channel_stride && a.on_host == b.on_host &&
           a.matrix == b.matrix && a.full_range == b.full_range;
  }

  static size_t area(const Crop& crop) { return size_t(crop.height) * crop.width; }

  // No copy takes more, not even of NV12 with its margins.
  static size_t most_bytes(const Crop& crop) { return 4 * size_t(crop.height + 1) * (crop.width + 1); }

  // Copies the one rectangle around these crops of a picture, unless that is more than copying each.
  bool add_together(Crop* crops, size_t count) {
    Crop around = crops[0];
    size_t separately = 0;
    int bottom = 0, right = 0;
    for (const Crop* crop = crops; crop < crops + count; ++crop) {
      around.top = std::min(around.top, crop->top);
      around.left = std::min(around.left, crop->left);
      bottom = std::max(bottom, crop->top + crop->height);
      right = std::max(right, crop->left + crop->width);
      separately += area(*crop);
    }
    around.height = bottom - around.top;
    around.width = right - around.left;
    if (area(around) > separately || most_bytes(around) > capacity_ - used_) return false;

    const Crop moved = around.chroma ? copy_nv12(around) : copy_rgb(around);
    for (Crop* crop = crops; crop < crops + count; ++crop) {
      const Crop original = *crop;
      *crop = moved;
      crop->top += original.top - around.top;
      crop->left += original.left - around.left;
      crop->height = original.height;
      crop->width = original.width;
      crop->on_host = false;
    }
    return true;
  }

  Crop copy_rgb(const Crop& in) {
    Crop moved = in;
    moved.top = moved.left = 0;
    const bool has_dense_rows = in.pixel_stride > 0 && in.pixel_stride <= 4 && std::abs(in.channel_stride) <= 1;
    if (has_dense_rows) {  // copied as they lie, in any channel order
      const long long before_red = in.channel_stride < 0 ? 2 : 0;
      const uint8_t* first = in.data + in.top * in.row_stride + in.left * in.pixel_stride - before_red;
      moved.row_stride = (in.width - 1) * in.pixel_stride + 2 * std::abs(in.channel_stride) + 1;
      moved.data = copy_rows(first, in.row_stride, in.height, moved.row_stride) + before_red;
      return moved;
    }
    read_crop(in, host_ + used_);
    moved.data = take(3 * area(in));
    moved.row_stride = 3 * in.width;
    moved.pixel_stride = 3;
    moved.channel_stride = 1;
    return moved;
  }

  // The copy starts on an even row and column, so that pixels keep their chroma.
  Crop copy_nv12(const Crop& in) {
    Crop moved = in;
    moved.top = in.top % 2;
    moved.left = in.left % 2;
    const int top = in.top - moved.top, left = in.left - moved.left;
    const int rows = moved.top + in.height, columns = moved.left + in.width;
    moved.row_stride = columns;
    moved.data = copy_rows(in.data + top * in.row_stride + left, in.row_stride, rows, columns);
    moved.channel_stride = columns + columns % 2;
    const uint8_t* chroma = in.chroma + top / 2 * in.channel_stride + left;
    moved.chroma = copy_rows(chroma, in.channel_stride, (rows + 1) / 2, moved.channel_stride);
    return moved;
  }

  const uint8_t* copy_rows(const uint8_t* first, long long stride, int rows, size_t bytes) {
    for (int y = 0; y < rows; ++y) std::memcpy(host_ + used_ + y * bytes, first + y * stride, bytes);
    return take(rows * bytes);
  }

  // The address on the device of the next bytes.
  const uint8_t* take(size_t bytes) {
    used_ += bytes;
    return reinterpret_cast<const uint8_t*>(device_ + used_ - bytes);
  }

  uint8_t* host_;
  size_t capacity_, used_ = 0;
  uintptr_t device_;
};

}  // namespace vreid
