// What the `_cpu` and `_cuda` modules have in common: the Tensor conversion and the passes' signatures.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <tuple>

#include "common/passes.h"
#include "common/window.h"

namespace pybind11::detail {

// Takes None, or the (address, dtype, shape, strides, owner) that runtime/pointers.py makes.
template <>
struct type_caster<lsic::Tensor> {
  PYBIND11_TYPE_CASTER(lsic::Tensor, const_name("Pointer"));

  bool load(handle source, bool) {
    if (source.is_none()) return true;
    const auto [address, dtype, size, stride, owner] =
        source.cast<std::tuple<std::uintptr_t, int, tuple, tuple, object>>();
    if (size.size() > lsic::kMaxRank || size.size() != stride.size()) return false;
    value.data = reinterpret_cast<void*>(address);
    value.dtype = static_cast<lsic::Dtype>(dtype);
    for (std::size_t axis = 0; axis < size.size(); ++axis) {
      value.size[axis] = size[axis].cast<lsic::Index>();
      value.stride[axis] = stride[axis].cast<lsic::Index>();
    }
    return true;
  }
};

}  // namespace pybind11::detail

namespace lsic {

using WithoutGil = pybind11::call_guard<pybind11::gil_scoped_release>;

// `Launch::run(pass, context)` runs a pass. The context is a thread count or a CUDA device and stream.
template <class Launch>
void bind_passes(pybind11::module_& module) {
  using Context = typename Launch::Context;
  module.def(
      "rescale",
      [](Tensor target, Tensor source, Tensor factor, Tensor bias, Tensor gate, Tensor activated, float slope,
         Context context) {
        Launch::run(Rescale{target, source, factor, bias, gate, activated, slope}, context);
      },
      WithoutGil());
  module.def(
      "bias_gradient",
      [](Tensor sums, Tensor gradient, Tensor gate, Tensor activated, float slope, Context context) {
        Launch::run(BiasGradient{sums, gradient, gate, activated, slope}, context);
      },
      WithoutGil());
  module.def(
      "window_count",
      [](Tensor scale, Tensor gate, Tensor coverage, std::array<std::array<Index, 4>, 3> axes, float coverage_weight,
         float channels, bool transposed, int rule, Context context) {
        const auto axis = [&](int i) { return WindowAxis{axes[i][0], axes[i][1], axes[i][2], axes[i][3]}; };
        Launch::run(WindowCount{scale, gate, coverage, axis(0), axis(1), axis(2), coverage_weight, channels, transposed,
                                static_cast<Rule>(rule)},
                    context);
      },
      WithoutGil());
}

}  // namespace lsic
