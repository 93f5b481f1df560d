// The window count: from a mask to the scale and gate planes of a partial convolution.
#pragma once

#include "common/element.h"
#include "common/packet.h"

namespace lsic {

#if defined(LSIC_FOR_GPU)
constexpr int kWindowsPerItem = 1;
#else
constexpr int kWindowsPerItem = 16;
#endif

#if defined(__CUDA_ARCH__)
#define LSIC_PRAGMA(text) _Pragma(#text)
#define LSIC_UNROLL_ON_GPU(times) LSIC_PRAGMA(unroll times)
#else
#define LSIC_UNROLL_ON_GPU(times)
#endif

struct WindowAxis {
  Index taps, stride, padding, dilation;
};

// A (batch, groups, depth, height, width) mask of any type, and how many channels each entry stands for.
struct WeightedPlane {
  Tensor mask;
  float weight;
};

constexpr int kMostPlanes = 4;  // As in partial_conv/passes.py.

// The three results are contiguous and have one shape. The new mask is the gate in another type.
struct WindowCount {
  Tensor scale;
  float* gate;
  void* new_mask;
  Dtype new_mask_dtype;
  WeightedPlane planes[kMostPlanes];
  WindowAxis depth, height, width;
  float channels;  // How many channels a window spans.
  bool transposed;
  Rule rule;

  LSIC_INLINE Extent extent() const {
    return {scale.size[0] * scale.size[1], scale.size[2] * scale.size[3], ceil_div(scale.size[4], kWindowsPerItem)};
  }

  // The input position that a tap joins to an output position, or -1 if there is none.
  LSIC_INLINE Index input_position(const WindowAxis& axis, Index size, Index output, Index tap) const {
    Index position = output * axis.stride + tap * axis.dilation - axis.padding;
    if (transposed) {
      const Index spread = output + axis.padding - tap * axis.dilation;
      position = spread % axis.stride == 0 ? spread / axis.stride : -1;
    }
    return position >= 0 && position < size ? position : -1;
  }

  LSIC_INLINE void operator()(Index image_index, Index line, Index item) const {
    const Index sample = image_index / scale.size[1], group = image_index % scale.size[1];
    const Index z = line / scale.size[3], y = line % scale.size[3], x = item * kWindowsPerItem;
    const int count = static_cast<int>(lesser(kWindowsPerItem, scale.size[4] - x));
    float valid[kWindowsPerItem] = {};
    LSIC_UNROLL_ON_GPU(kMostPlanes)  // Indexing them at run time would make each thread copy all the arguments.
    for (int index = 0; index < kMostPlanes; ++index) {
      const WeightedPlane& plane = planes[index];
      const Tensor& mask = plane.mask;
      if (!mask) break;
      float sums[kWindowsPerItem] = {};
      with_stored_type(mask.dtype, [&](auto stored) {
        const auto* image = static_cast<const decltype(stored)*>(mask.data) + mask.offset(sample, group);
        for (Index tap_z = 0; tap_z < depth.taps; ++tap_z) {
          const Index from_z = input_position(depth, mask.size[2], z, tap_z);
          for (Index tap_y = 0; tap_y < height.taps; ++tap_y) {
            const Index from_y = input_position(height, mask.size[3], y, tap_y);
            if (from_z >= 0 && from_y >= 0) add_row(image + mask.offset(0, 0, from_z, from_y), mask, x, count, sums);
          }
        }
      });
      for (int i = 0; i < kWindowsPerItem; ++i) valid[i] += sums[i] * plane.weight;
    }
    const Index* size = planes[0].mask.size;
    const Index rows = taps_counted(depth, size[2], z) * taps_counted(height, size[3], y);
    const Index first = scale.offset(sample, group, z, y, x);
    float gates[kWindowsPerItem];
    for (int i = 0; i < kWindowsPerItem && i < count; ++i) {
      const auto result = renormalisation(rule, valid[i], channels * (rows * taps_counted(width, size[4], x + i)));
      scale.floats()[first + i] = result.scale;
      gate[first + i] = gates[i] = result.gate;
    }
    with_stored_type(new_mask_dtype, [&](auto stored) {
      for (int i = 0; i < kWindowsPerItem && i < count; ++i)
        narrow(gates[i], static_cast<decltype(stored)*>(new_mask)[first + i]);
    });
  }

  // In a transposed convolution only the taps that reach an output count towards it.
  LSIC_INLINE Index taps_counted(const WindowAxis& axis, Index size, Index output) const {
    if (!transposed) return axis.taps;
    Index reaching = 0;
    for (Index tap = 0; tap < axis.taps; ++tap) reaching += input_position(axis, size, output, tap) >= 0;
    return reaching;
  }

  template <class Stored>
  LSIC_INLINE void add_row(const Stored* row, const Tensor& mask, Index x, int count, float* sums) const {
    const Index size = mask.size[4], step = mask.stride[4], stride = width.stride;
    if (kWindowsPerItem == 1 && !transposed) {  // With no branch between them, a row's loads overlap.
      LSIC_UNROLL_ON_GPU(4)
      for (Index tap = 0, from = x * stride - width.padding; tap < width.taps; ++tap, from += width.dilation) {
        const bool inside = static_cast<std::uint64_t>(from) < static_cast<std::uint64_t>(size);
        const float value = widen(row[inside ? from * step : 0]);
        sums[0] += inside ? value : 0.0f;
      }
      return;
    }
    for (Index tap = 0; tap < width.taps; ++tap) {
      const Index first = x * stride + tap * width.dilation - width.padding;
      const bool inside = !transposed && first >= 0 && first + (kWindowsPerItem - 1) * stride < size;
      if (inside && stride == 1 && step == 1) {
        for (int i = 0; i < kWindowsPerItem; ++i) sums[i] += widen(row[first + i]);
      } else if (inside) {
        for (int i = 0; i < kWindowsPerItem; ++i) sums[i] += widen(row[(first + i * stride) * step]);
      } else {
        for (int i = 0; i < kWindowsPerItem && i < count; ++i) {
          const Index from = input_position(width, size, x + i, tap);
          if (from >= 0) sums[i] += widen(row[from * step]);
        }
      }
    }
  }
};

}  // namespace lsic
