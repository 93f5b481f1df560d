#include "cpu/kernels.h"

namespace lsic::LSIC_ISA {

Kernels kernels() {
  return {multiplies_bfloat16, rescale,      bias_gradient, window_count, winograd,     convolve_directly,
          sum_pixels,          mask_changes, attend,        gram,         mix_channels, batch_norm,
          batch_norm_backward, pool,         spread,        sum_diagonals};
}

}  // namespace lsic::LSIC_ISA
