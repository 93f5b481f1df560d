// Runs the shared passes on a GPU. Only launch.cu needs nvcc.
#pragma once

#include <utility>

#include "common/passes.h"
#include "common/window.h"

namespace lsic {

struct OnStream {
  using Context = std::pair<int, std::uintptr_t>;  // The tensors' device, and torch's current stream on it.

  template <class Pass>
  static void run(const Pass& pass, Context context);
};

}  // namespace lsic
