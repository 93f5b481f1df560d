// The CPU kernels' interface. Their sources are compiled once for each instruction set, into a
// namespace named by LSIC_ISA, and module.cpp picks one set at run time.
#pragma once

#include "common/passes.h"
#include "common/window.h"

namespace lsic {

// One (batch, channels, height, width) member of a channel-wise concatenation.
struct Part {
  Tensor values;
  Tensor factor;     // A mask or a scale, applied on reading or writing. One plane must be float32.
  Tensor activated;  // For a gradient that is read: the output of the activation to go back through.
};

struct Image {
  const Part* parts;
  Index part_count;
  float slope;
  bool is_output = false;

  LSIC_INLINE Index batch() const { return parts[0].values.size[0]; }
  LSIC_INLINE Index height() const { return parts[0].values.size[2]; }
  LSIC_INLINE Index width() const { return parts[0].values.size[3]; }
};

// A convolution joins a fine image, which it strides over, to a coarse one. The weight is
// (coarse channels, fine channels, height, width), as torch has it for transposed ones too.
struct Convolution {
  Image fine, coarse;
  Tensor weight;
  Index stride[2], padding[2];
  Tensor bias, gate;  // Added to whichever image is written.
  int points, taps;   // The Winograd transform, or 0 for the direct kernel.
};

enum class Unknown : int { Coarse, Fine, Weight };

// pixels + softmax(pixels . keys) . values. The sums are float32.
struct Attention {
  Tensor pixels;        // (batch, channels, pixels)
  Tensor keys, values;  // (batch, nodes, channels)
  Tensor real;          // (batch, nodes) bytes, or absent if there is no padding.
  Tensor result;        // Like `pixels`: the output or, in backward, the pixels' gradient.
  // For backward: the output's gradient, and zeroed (batch, shares, nodes, channels) partial sums.
  Tensor gradient, key_sums, value_sums;
  Index shares;  // How many tasks each sample's pixels are divided among.
};

// Images are dense, channels-last and float32, and vectors are contiguous.
struct Norm {
  Tensor input, output;  // Backward has the output only if there was a residual.
  Tensor weight, bias;
  Tensor statistics;  // (2, channels): the mean, and 1 / the deviation.
  bool from_batch;
  float slope;
};

struct NormForward {
  Tensor residual, running_mean, running_var;
  double momentum, eps;
};

struct NormGradients {
  Tensor output;  // This one is given.
  Tensor input, residual, weight, bias;
};

// Dense channels-last images. Backward reads a gradient from `pooled` and writes one to `features`.
struct Pooling {
  Tensor features, pooled, choices;
};

struct Kernels {
  bool (*multiplies_bfloat16)();
  void (*rescale)(const Rescale&, int threads);
  void (*bias_gradient)(const BiasGradient&, int threads);
  void (*window_count)(const WindowCount&, int threads);
  // Computes one of the convolution's three tensors from the other two. False if there is no such transform.
  bool (*winograd)(const Convolution&, Unknown, int threads);
  void (*convolve_directly)(const Convolution&, Unknown, int threads);
  void (*sum_pixels)(const Tensor& totals, const Image&, int threads);
  // Sets zeroed (batch, shares, channels) to 1 where a (batch, channels, pixels) mask differs from the channel before.
  void (*mask_changes)(const Tensor& changes, const Tensor& mask, int threads);
  void (*attend)(const Attention&, int threads);
  // With features (batch, channels, pixels): gram = scale * F F^T, and result = matrix^T F.
  void (*gram)(const Tensor& gram, const Tensor& features, float scale, Index shares, int threads);
  void (*mix_channels)(const Tensor& result, const Tensor& features, const Tensor& matrix, Index shares, int threads);
  void (*batch_norm)(const Norm&, const NormForward&, int threads);
  void (*batch_norm_backward)(const Norm&, const NormGradients&, int threads);
  void (*pool)(const Pooling&, const Tensor& bias, int threads);
  void (*spread)(const Pooling&, int threads);
  // Both are contiguous (rows, height, width). The tables give each position's row, or -1 where it has none.
  void (*sum_diagonals)(const Tensor& sums, const Tensor& scores, const Index* sum_rows, const Index* score_rows,
                        int threads);
};

namespace baseline {
Kernels kernels();
}
namespace avx2 {
Kernels kernels();
}
namespace avx512 {
Kernels kernels();
}

#if defined(LSIC_ISA)
namespace LSIC_ISA {
bool multiplies_bfloat16();
void rescale(const Rescale&, int threads);
void bias_gradient(const BiasGradient&, int threads);
void window_count(const WindowCount&, int threads);
bool winograd(const Convolution&, Unknown, int threads);
void convolve_directly(const Convolution&, Unknown, int threads);
void sum_pixels(const Tensor& totals, const Image&, int threads);
void mask_changes(const Tensor& changes, const Tensor& mask, int threads);
void attend(const Attention&, int threads);
void gram(const Tensor& gram, const Tensor& features, float scale, Index shares, int threads);
void mix_channels(const Tensor& result, const Tensor& features, const Tensor& matrix, Index shares, int threads);
void batch_norm(const Norm&, const NormForward&, int threads);
void batch_norm_backward(const Norm&, const NormGradients&, int threads);
void pool(const Pooling&, const Tensor& bias, int threads);
void spread(const Pooling&, int threads);
void sum_diagonals(const Tensor& sums, const Tensor& scores, const Index* sum_rows, const Index* score_rows,
                   int threads);
}  // namespace LSIC_ISA
#endif

}  // namespace lsic
