#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "cuda/launch.h"
#include "cuda/thread.h"

namespace lsic {
namespace {

template <class Pass>
__global__ void __launch_bounds__(kThreadsPerBlock) pass_kernel(const Pass pass, Extent extent, Grid grid) {
  run_thread(pass, extent, grid, Index{blockIdx.x} * kThreadsPerBlock + threadIdx.x, blockIdx.y);
}

void check(cudaError_t status) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string("A CUDA pass of lsic_prvs_ops could not start: ") +
                             cudaGetErrorString(status) +
                             ". Install again with an nvcc that suits this GPU and driver, or with LSIC_PRVS_CUDA=0.");
}

class DeviceGuard {
 public:
  explicit DeviceGuard(int device) : device_(device) {
    check(cudaGetDevice(&previous_));
    if (previous_ != device_) check(cudaSetDevice(device_));
  }
  ~DeviceGuard() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }

 private:
  int device_, previous_ = 0;
};

}  // namespace

template <class Pass>
void OnStream::run(const Pass& pass, Context context) {
  const Extent extent = pass.extent();
  if (extent.samples * extent.lines * extent.items == 0) return;
  const Grid grid = grid_for(extent);
  const DeviceGuard guard(context.first);
  const dim3 blocks(static_cast<unsigned>(grid.blocks), static_cast<unsigned>(grid.samples));
  pass_kernel<<<blocks, kThreadsPerBlock, 0, reinterpret_cast<cudaStream_t>(context.second)>>>(pass, extent, grid);
  check(cudaGetLastError());
}

template void OnStream::run(const Rescale&, Context);
template void OnStream::run(const BiasGradient&, Context);
template void OnStream::run(const WindowCount&, Context);

}  // namespace lsic
