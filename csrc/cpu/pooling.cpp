// 2x2 max pooling of a dense channels-last image, with the bias and the ReLU, and its gradient.
#include "cpu/kernels.h"
#include "cpu/parallel.h"

namespace lsic::LSIC_ISA {
namespace {

constexpr int kNoCorner = 4;

std::uint8_t* choices_at(const Pooling& problem, Index sample, Index y, Index x) {
  return static_cast<std::uint8_t*>(problem.choices.data) + problem.choices.offset(sample, 0, y, x);
}

void pool_window(float* __restrict pooled, std::uint8_t* __restrict choices, const float* top, const float* bottom,
                 const float* bias, Index channels) {
  for (Index c = 0; c < channels; ++c) {
    const float corners[] = {top[c], top[channels + c], bottom[c], bottom[channels + c]};
    float best = corners[0];
    int choice = 0;
    LSIC_UNROLL for (int corner = 1; corner < 4; ++corner) {
      const bool wins = (corners[corner] > best) | (corners[corner] != corners[corner]);
      best = wins ? corners[corner] : best;
      choice = wins ? corner : choice;
    }
    best += bias[c];
    pooled[c] = best <= 0.0f ? 0.0f : best;
    choices[c] = static_cast<std::uint8_t>(best <= 0.0f ? kNoCorner : choice);
  }
}

void spread_to_corner(float* __restrict pixel, const float* gradient, const std::uint8_t* choices, int corner,
                      Index channels) {
  for (Index c = 0; c < channels; ++c) {
    const float value = gradient[c];
    pixel[c] = choices[c] == corner ? value : 0.0f;
  }
}

}  // namespace

void pool(const Pooling& problem, const Tensor& bias, int threads) {
  const Tensor &features = problem.features, &pooled = problem.pooled;
  parallel_for(pooled.size[0] * pooled.size[2], threads, [&](Index line, int) {
    const Index sample = line / pooled.size[2], y = line % pooled.size[2];
    for (Index x = 0; x < pooled.size[3]; ++x)
      pool_window(pooled.floats(sample, 0, y, x), choices_at(problem, sample, y, x),
                  features.floats(sample, 0, 2 * y, 2 * x), features.floats(sample, 0, 2 * y + 1, 2 * x), bias.floats(),
                  pooled.size[1]);
  });
}

void spread(const Pooling& problem, int threads) {
  const Tensor &features = problem.features, &pooled = problem.pooled;
  parallel_for(features.size[0] * features.size[2], threads, [&](Index line, int) {
    const Index sample = line / features.size[2], y = line % features.size[2];
    for (Index x = 0; x < features.size[3]; ++x) {
      float* pixel = features.floats(sample, 0, y, x);
      if (y / 2 < pooled.size[2] && x / 2 < pooled.size[3])
        spread_to_corner(pixel, pooled.floats(sample, 0, y / 2, x / 2), choices_at(problem, sample, y / 2, x / 2),
                         static_cast<int>(y % 2 * 2 + x % 2), pooled.size[1]);
      else
        memset(pixel, 0, features.size[1] * sizeof(float));
    }
  });
}

}  // namespace lsic::LSIC_ISA
