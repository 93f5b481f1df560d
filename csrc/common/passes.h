// The streaming passes around torch's convolution, over (batch, channels, pixels) tensors.
// Each is an extent and the body of one work item, so the CPU and CUDA builds run the same code.
#pragma once

#include "common/element.h"
#include "common/packet.h"

namespace lsic {

// Loads a gradient and, where `activated` is the activation's output, takes it back through that.
LSIC_INLINE void load_through_activation(Packet& values, const Tensor& source, const Tensor& activated, float slope,
                                         const Place& place) {
  load(values, source, place);
  if (activated) {
    Packet outputs;
    load(outputs, activated, place);
    LSIC_FOR_PACKET(i) values.at[i] = activation_gradient(values.at[i], outputs.at[i], slope);
  }
}

// target = activate(source * factor + bias * gate). With a mask as the factor it masks an input;
// with the scale it renormalises an output or, given `activated`, that output's gradient.
struct Rescale {
  Tensor target, source, factor, bias, gate, activated;
  float slope;
  bool along_channels;

  template <class Visit>
  LSIC_INLINE void for_each_image(const Visit& visit) {
    visit(target), visit(source), visit(activated);
  }

  LSIC_INLINE Extent extent() const {
    const Index channels = target.size[1], pixels = target.size[2];
    if (along_channels) return {target.size[0], pixels, ceil_div(channels, kPacket)};
    return {target.size[0], channels, ceil_div(pixels, kPacket)};
  }

  LSIC_INLINE void operator()(Index sample, Index line, Index item) const {
    const Index channels = target.size[1], start = item * kPacket;
    const int count = static_cast<int>(lesser(kPacket, (along_channels ? channels : target.size[2]) - start));
    const Place place{sample, along_channels ? start : line, along_channels ? line : start, count, along_channels};

    Packet values;
    load_through_activation(values, source, activated, slope, place);
    if (factor) {
      Packet factors;
      load_grouped(factors, factor, place, channels);
      LSIC_FOR_PACKET(i) values.at[i] = masked(values.at[i], factors.at[i]);
    }
    if (bias) {
      Packet shifts;
      load(shifts, bias, place);
      if (gate) {
        Packet gates;
        load_grouped(gates, gate, place, channels);
        LSIC_FOR_PACKET(i) shifts.at[i] *= gates.at[i];
      }
      LSIC_FOR_PACKET(i) values.at[i] += shifts.at[i];
    }
    if (!activated && slope != 1.0f)
      LSIC_FOR_PACKET(i) values.at[i] = activate(values.at[i], slope);
    store(target, place, values);
  }
};

// Partial sums of gradient * gate, as (batch, channels, shares). The caller adds them up, which
// needs no atomics and so gives the same bits on every run.
struct BiasGradient {
  Tensor sums, gradient, gate, activated;
  float slope;
  bool along_channels;

  template <class Visit>
  LSIC_INLINE void for_each_image(const Visit& visit) {
    visit(gradient), visit(activated);
  }

  LSIC_INLINE Extent extent() const {
    const Index channels = sums.size[1], shares = sums.size[2];
    if (along_channels) return {sums.size[0], shares, ceil_div(channels, kPacket)};
    return {sums.size[0], channels, shares};
  }

  LSIC_INLINE void operator()(Index sample, Index line, Index item) const {
    const Index channels = sums.size[1], shares = sums.size[2], pixels = gradient.size[2];
    Packet total = {};
    if (along_channels) {
      const Index channel = item * kPacket, length = ceil_div(pixels, shares);
      const int count = static_cast<int>(lesser(kPacket, channels - channel));
      for (Index pixel = line * length; pixel < lesser(pixels, (line + 1) * length); ++pixel)
        add(total, {sample, channel, pixel, count, true});
      store(sums, {sample, channel, line, count, true}, total);
    } else {
      // Shares interleave, so that neighbouring GPU threads read neighbouring packets.
      for (Index pixel = item * kPacket; pixel < pixels; pixel += shares * kPacket)
        add(total, {sample, line, pixel, static_cast<int>(lesser(kPacket, pixels - pixel)), false});
      float sum = 0.0f;
      for (const float part : total.at) sum += part;
      *sums.floats(sample, line, item) = sum;
    }
  }

  LSIC_INLINE void add(Packet& total, const Place& place) const {
    Packet values;
    load_through_activation(values, gradient, activated, slope, place);
    if (gate) {
      Packet gates;
      load_grouped(gates, gate, place, sums.size[1]);
      LSIC_FOR_PACKET(i) values.at[i] = masked(values.at[i], gates.at[i]);
    }
    LSIC_FOR_PACKET(i) total.at[i] += values.at[i];
  }
};

}  // namespace lsic
