// A short run of elements of a (batch, channels, pixels) tensor, of any type and strides, as floats.
#pragma once

#include "common/storage.h"

namespace lsic {

#if defined(LSIC_FOR_GPU)
constexpr int kPacket = 8;  // One 16-byte access in half precision, two in float32.
#else
constexpr int kPacket = 16;
#endif

struct Packet {
  float at[kPacket];
};

// Where a packet lies. It runs along whichever of channels and pixels is contiguous in memory.
struct Place {
  Index sample, channel, pixel;
  int count;
  bool along_channels;
};

// The work items of a pass. The CPU loops over them and a GPU gives each to a thread.
struct Extent {
  Index samples, lines, items;
};

template <class Stored>
struct alignas(sizeof(Stored) * kPacket < 16 ? sizeof(Stored) * kPacket : 16) Aligned {
  Stored at[kPacket];

  LSIC_INLINE static bool fits(const Stored* first, Index step, int count) {
    return step == 1 && count == kPacket && reinterpret_cast<std::uintptr_t>(first) % alignof(Aligned) == 0;
  }
};

template <class Stored>
LSIC_INLINE Packet load_run(const Stored* first, Index step, int count) {
  Packet packet;
  if (Aligned<Stored>::fits(first, step, count)) {
    const auto whole = *reinterpret_cast<const Aligned<Stored>*>(first);
    for (int i = 0; i < kPacket; ++i) packet.at[i] = widen(whole.at[i]);
  } else if (step == 0) {
    const float value = widen(*first);
    for (int i = 0; i < kPacket; ++i) packet.at[i] = value;
  } else {
    for (int i = 0; i < kPacket; ++i) packet.at[i] = i < count ? widen(first[i * step]) : 0.0f;
  }
  return packet;
}

template <class Stored>
LSIC_INLINE void store_run(Stored* first, Index step, int count, const Packet& packet) {
  Aligned<Stored> whole;
  for (int i = 0; i < kPacket; ++i) narrow(packet.at[i], whole.at[i]);
  if (Aligned<Stored>::fits(first, step, count)) {
    *reinterpret_cast<Aligned<Stored>*>(first) = whole;
  } else {
    for (int i = 0; i < kPacket; ++i)
      if (i < count) first[i * step] = whole.at[i];
  }
}

LSIC_INLINE Packet load(const Tensor& tensor, const Place& place) {
  const Index first = tensor.offset(place.sample, place.channel, place.pixel);
  const Index step = place.along_channels ? tensor.stride[1] : tensor.stride[2];
  switch (tensor.dtype) {
    case Dtype::Float32:
      return load_run(static_cast<const float*>(tensor.data) + first, step, place.count);
    case Dtype::Float16:
      return load_run(static_cast<const Float16*>(tensor.data) + first, step, place.count);
    case Dtype::BFloat16:
      return load_run(static_cast<const BFloat16*>(tensor.data) + first, step, place.count);
    default:
      return load_run(static_cast<const std::uint8_t*>(tensor.data) + first, step, place.count);
  }
}

// Loads from a tensor that holds one plane for each group of the `channels` channels.
LSIC_INLINE Packet load_grouped(const Tensor& planes, Place place, Index channels) {
  if (planes.size[1] == channels) return load(planes, place);
  const Index group_width = channels / planes.size[1];
  if (!place.along_channels) {
    place.channel /= group_width;
    return load(planes, place);
  }
  Packet packet;
  for (int i = 0; i < kPacket; ++i)
    packet.at[i] =
        i < place.count ? *planes.floats(place.sample, (place.channel + i) / group_width, place.pixel) : 0.0f;
  return packet;
}

LSIC_INLINE void store(const Tensor& tensor, const Place& place, const Packet& packet) {
  const Index first = tensor.offset(place.sample, place.channel, place.pixel);
  const Index step = place.along_channels ? tensor.stride[1] : tensor.stride[2];
  switch (tensor.dtype) {
    case Dtype::Float32:
      return store_run(static_cast<float*>(tensor.data) + first, step, place.count, packet);
    case Dtype::Float16:
      return store_run(static_cast<Float16*>(tensor.data) + first, step, place.count, packet);
    default:
      return store_run(static_cast<BFloat16*>(tensor.data) + first, step, place.count, packet);
  }
}

LSIC_INLINE bool runs_along_channels(const Tensor& tensor) {
  return tensor.size[2] == 1 || (tensor.stride[1] == 1 && tensor.size[1] > 1);
}

}  // namespace lsic
