// The vector type of this build, from the compiler's portable vector extension.
#pragma once

#include "common/tensor.h"

#define LSIC_UNROLL _Pragma("GCC unroll 64")

namespace lsic::LSIC_ISA {

#if defined(LSIC_LANES)  // Lets a machine run the logic of a vector width that it lacks.
constexpr int kLanes = LSIC_LANES;
#elif defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

#if defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = kLanes == 16 ? 32 : 16;
#endif

constexpr int kCacheLine = 16;  // In floats.

// Kernels work on blocks of this many channels at a time.
constexpr int kBlock = 4 * kLanes;

using Vec = float __attribute__((vector_size(kLanes * sizeof(float))));
using UnalignedVec = float __attribute__((vector_size(kLanes * sizeof(float)), aligned(4), may_alias));

LSIC_INLINE Vec load_vec(const float* from) { return *reinterpret_cast<const UnalignedVec*>(from); }
LSIC_INLINE void store_vec(float* to, Vec value) { *reinterpret_cast<UnalignedVec*>(to) = value; }
LSIC_INLINE Vec broadcast(float value) { return value - Vec{}; }

}  // namespace lsic::LSIC_ISA
