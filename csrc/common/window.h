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

struct WindowAxis {
  Index taps, stride, padding, dilation;
};

// All tensors are float32 (batch, groups, depth, height, width); scale and gate are contiguous.
struct WindowCount {
  Tensor scale, gate, coverage;
  WindowAxis depth, height, width;
  float coverage_weight;  // How many channels each entry of `coverage` stands for.
  float channels;         // How many channels a window spans.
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

  LSIC_INLINE void operator()(Index plane, Index line, Index item) const {
    const Index sample = plane / scale.size[1], group = plane % scale.size[1];
    const Index z = line / scale.size[3], y = line % scale.size[3], x = item * kWindowsPerItem;
    float valid[kWindowsPerItem] = {}, reached[kWindowsPerItem] = {};
    for (Index tap_z = 0; tap_z < depth.taps; ++tap_z) {
      const Index from_z = input_position(depth, coverage.size[2], z, tap_z);
      for (Index tap_y = 0; tap_y < height.taps; ++tap_y) {
        const Index from_y = input_position(height, coverage.size[3], y, tap_y);
        if (from_z >= 0 && from_y >= 0) add_row(coverage.floats(sample, group, from_z, from_y), x, valid, reached);
      }
    }
    const float area = static_cast<float>(depth.taps * height.taps * width.taps);
    float* scales = scale.floats(sample, group, z, y, x);
    float* gates = gate.floats(sample, group, z, y, x);
    const Index count = lesser(kWindowsPerItem, scale.size[4] - x);
    for (int i = 0; i < kWindowsPerItem && i < count; ++i) {
      const auto result =
          renormalisation(rule, valid[i] * coverage_weight, (transposed ? reached[i] : area) * channels);
      scales[i] = result.scale;
      gates[i] = result.gate;
    }
  }

  LSIC_INLINE void add_row(const float* row, Index x, float* valid, float* reached) const {
    const Index size = coverage.size[4], step = coverage.stride[4];
    for (Index tap = 0; tap < width.taps; ++tap) {
      const Index first = x + tap * width.dilation - width.padding;
      if (!transposed && width.stride == 1 && step == 1 && first >= 0 && first + kWindowsPerItem <= size) {
        for (int i = 0; i < kWindowsPerItem; ++i) valid[i] += row[first + i];
        continue;
      }
      for (int i = 0; i < kWindowsPerItem; ++i) {
        const Index from = input_position(width, size, x + i, tap);
        if (from < 0) continue;
        valid[i] += row[from * step];
        reached[i] += 1.0f;
      }
    }
  }
};

}  // namespace lsic
