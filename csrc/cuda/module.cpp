// The `_cuda` module. It links the CUDA runtime statically, and so imports where there is no driver.
#include "common/bindings.h"
#include "cuda/launch.h"

PYBIND11_MODULE(_cuda, module) { lsic::bind_passes<lsic::OnStream>(module); }
