// Conversion between float and the types that tensors are stored in. All round to nearest even.
#pragma once

#include <cstring>

#include "common/tensor.h"

#if defined(__CUDACC__)
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace lsic {

struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

template <class To, class From>
LSIC_INLINE To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

LSIC_INLINE float widen(float value) { return value; }
LSIC_INLINE float widen(std::uint8_t value) { return value; }
LSIC_INLINE float widen(BFloat16 value) { return bit_cast<float>(std::uint32_t{value.bits} << 16); }

// The host's float16 code has no branches, so that loops over it vectorise.
LSIC_INLINE float widen(Float16 value) {
#if defined(__CUDA_ARCH__)
  return __half2float(__ushort_as_half(value.bits));
#else
  const std::uint32_t sign = (value.bits & 0x8000u) << 16;
  const std::uint32_t shifted = (value.bits & 0x7fffu) << 13;
  const auto rebiased = bit_cast<std::uint32_t>(bit_cast<float>(shifted) * 0x1p112f);
  const bool finite = (value.bits & 0x7c00u) != 0x7c00u;
  return bit_cast<float>(sign | rebiased | (finite ? 0u : 0x7f800000u));
#endif
}

LSIC_INLINE void narrow(float value, float& stored) { stored = value; }

LSIC_INLINE void narrow(float value, std::uint8_t& stored) { stored = static_cast<std::uint8_t>(value); }

LSIC_INLINE void narrow(float value, BFloat16& stored) {
#if defined(__CUDA_ARCH__)
  stored.bits = __bfloat16_as_ushort(__float2bfloat16_rn(value));
#else
  const auto bits = bit_cast<std::uint32_t>(value);
  const std::uint32_t rounded = (bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16;
  stored.bits = static_cast<std::uint16_t>(value != value ? 0x7fc0u : rounded);
#endif
}

LSIC_INLINE void narrow(float value, Float16& stored) {
#if defined(__CUDA_ARCH__)
  stored.bits = __half_as_ushort(__float2half_rn(value));
#else
  const auto bits = bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & 0x7fffffffu;
  const float size = bit_cast<float>(magnitude);
  // Floats near 0.5 are spaced as float16's subnormals are, so adding 0.5 does the rounding.
  const std::uint32_t subnormal = bit_cast<std::uint32_t>(size + 0.5f) - bit_cast<std::uint32_t>(0.5f);
  const std::uint32_t normal = (magnitude - (112u << 23) + 0xfffu + ((magnitude >> 13) & 1u)) >> 13;
  const std::uint32_t finite = size < 0x1p-14f ? subnormal : normal;
  const std::uint32_t special = value != value ? 0x7e00u : 0x7c00u;
  stored.bits = static_cast<std::uint16_t>(((bits >> 16) & 0x8000u) | (size < 0x1p16f ? finite : special));
#endif
}

// Calls visit with a value of the type that stores `dtype`.
template <class Visit>
LSIC_INLINE void with_stored_type(Dtype dtype, const Visit& visit) {
  if (dtype == Dtype::Float32)
    visit(float{});
  else if (dtype == Dtype::Float16)
    visit(Float16{});
  else if (dtype == Dtype::BFloat16)
    visit(BFloat16{});
  else
    visit(std::uint8_t{});
}

}  // namespace lsic
