#include "cpu/kernels.h"

namespace lsic::LSIC_ISA {

Kernels kernels() { return {rescale, bias_gradient, window_count, winograd, mask_changes, attend, gram, mix_channels}; }

}  // namespace lsic::LSIC_ISA
