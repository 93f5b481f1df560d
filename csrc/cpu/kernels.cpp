#include "cpu/kernels.h"

namespace lsic::LSIC_ISA {

Kernels kernels() { return {rescale, bias_gradient, window_count, winograd, attend, gram, mix_channels}; }

}  // namespace lsic::LSIC_ISA
