// What the `_cpu` and `_cuda` modules have in common: the Tensor conversion and the passes' signatures.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <tuple>
#include <vector>

#include "common/passes.h"
#include "common/window.h"

namespace pybind11::detail {

// Takes None, or the (address, dtype, wanted shape, shape, strides, owner) that runtime/pointers.py makes.
// It broadcasts to the wanted shape, which is how the kernel will index the tensor.
template <>
struct type_caster<lsic::Tensor> {
  PYBIND11_TYPE_CASTER(lsic::Tensor, const_name("Pointer"));

  bool load(handle source, bool) {
    if (source.is_none()) return true;
    const auto [address, dtype, wanted, size, stride, owner] =
        source.cast<std::tuple<std::uintptr_t, int, tuple, tuple, tuple, object>>();
    if (size.size() > lsic::kMaxRank || size.size() != stride.size() || size.size() != wanted.size()) return false;
    value.data = reinterpret_cast<void*>(address);
    value.dtype = static_cast<lsic::Dtype>(dtype);
    for (std::size_t axis = 0; axis < size.size(); ++axis) {
      const auto own = size[axis].cast<lsic::Index>();
      value.size[axis] = wanted[axis].cast<lsic::Index>();
      value.stride[axis] = own == value.size[axis] ? stride[axis].cast<lsic::Index>() : 0;
      if (own != value.size[axis] && own != 1)
        throw value_error(str("A kernel needs a tensor of shape {}, but has one of {}.").format(wanted, size));
    }
    return true;
  }
};

}  // namespace pybind11::detail

namespace lsic {

using WithoutGil = pybind11::call_guard<pybind11::gil_scoped_release>;

// Gives a (batch, groups, ...) tensor the leading spatial axes that it lacks.
inline Tensor in_3d(const Tensor& planes, int missing) {
  Tensor lifted = planes;
  for (int axis = 2; axis < kMaxRank; ++axis) {
    lifted.size[axis] = axis < 2 + missing ? 1 : planes.size[axis - missing];
    lifted.stride[axis] = axis < 2 + missing ? 0 : planes.stride[axis - missing];
  }
  return lifted;
}

// `Launch::run(pass, context)` runs a pass. The context is a thread count or a CUDA device and stream.
template <class Launch>
void bind_passes(pybind11::module_& module) {
  using Context = typename Launch::Context;
  module.def(
      "rescale",
      [](Tensor target, Tensor source, Tensor factor, Tensor bias, Tensor gate, Tensor activated, float slope,
         Context context) {
        Launch::run(Rescale{target, source, factor, bias, gate, activated, slope, runs_along_channels(target)},
                    context);
      },
      WithoutGil());
  module.def(
      "bias_gradient",
      [](Tensor sums, Tensor gradient, Tensor gate, Tensor activated, float slope, Context context) {
        Launch::run(BiasGradient{sums, gradient, gate, activated, slope, runs_along_channels(gradient)}, context);
      },
      WithoutGil());
  module.def(
      "window_count",
      [](Tensor scale, Tensor gate, Tensor new_mask, const std::vector<std::pair<Tensor, float>>& planes,
         const std::vector<std::array<Index, 4>>& axes, float channels, bool transposed, int rule, Context context) {
        if (planes.size() > kMostPlanes || axes.size() > 3) throw pybind11::value_error("too many planes or axes");
        const int missing = 3 - static_cast<int>(axes.size());
        const auto axis = [&](int i) {
          return i < missing ? WindowAxis{1, 1, 0, 1}
                             : std::apply([](auto... n) { return WindowAxis{n...}; }, axes[i - missing]);
        };
        WindowCount pass{in_3d(scale, missing),
                         gate.floats(),
                         new_mask.data,
                         new_mask.dtype,
                         {},
                         axis(0),
                         axis(1),
                         axis(2),
                         channels,
                         transposed,
                         static_cast<Rule>(rule)};
        for (std::size_t i = 0; i < planes.size(); ++i)
          pass.planes[i] = {in_3d(planes[i].first, missing), planes[i].second};
        Launch::run(pass, context);
      },
      WithoutGil());
}

}  // namespace lsic
