// The arithmetic of one element. `Value` is float, or a vector of floats on the CPU.
#pragma once

#include "common/tensor.h"

namespace lsic {

// Selects rather than multiplies, because NaN times 0 is NaN.
template <class Value>
LSIC_INLINE Value masked(Value value, Value mask) {
  return mask != 0.0f ? value * mask : Value{};
}

// LeakyReLU: slope 0 is ReLU and slope 1 is no activation.
template <class Value>
LSIC_INLINE Value activate(Value value, float slope) {
  return value < 0.0f ? value * slope : value;
}

template <class Value>
LSIC_INLINE Value activation_gradient(Value gradient, Value activated, float slope) {
  return activated > 0.0f ? gradient : gradient * slope;
}

// In the order of Rule in partial_conv/window.py.
enum class Rule : int { Clamp, ClampBiased, Paper, Mean };

struct Renormalisation {
  float scale;
  float gate;  // Multiplies the bias, and is the new mask.
};

// `valid` is the mask's sum over a window and `total` the number of entries in that sum.
LSIC_INLINE Renormalisation renormalisation(Rule rule, float valid, float total) {
  const bool clamps = rule == Rule::Clamp || rule == Rule::ClampBiased;
  const float gate = clamps && valid < 1.0f ? valid : 1.0f;
  const float numerator = rule == Rule::Mean ? 1.0f : total;
  const float ratio = numerator / (clamps && valid < 1.0f ? 1.0f : valid);
  const float scale = rule == Rule::ClampBiased ? ratio * gate : ratio;
  // An output of a transposed convolution that no tap reaches holds the bias alone.
  const float empty_gate = total == 0.0f ? 1.0f : 0.0f;
  return {valid > 0.0f ? scale : 0.0f, valid > 0.0f ? gate : empty_gate};
}

}  // namespace lsic
