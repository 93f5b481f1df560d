// Batch normalisation of a dense channels-last image whose channels fill whole vectors.
#include <cmath>

#include "cpu/kernels.h"
#include "cpu/parallel.h"

namespace lsic::LSIC_ISA {
namespace {

constexpr Index kShare = 256;  // Pixels that are summed in float32. The shares are then summed in float64.

struct Pair {
  Vec first, second;
};

// An image cut into shares of its pixels, with room for two sums from each.
class Shares {
 public:
  Shares(const Tensor& image, int threads)
      : channels(image.size[1]),
        pixels(image.size[0] * image.size[2] * image.size[3]),
        count(ceil_div(pixels, kShare)),
        threads_(threads),
        sums_(2 * channels, count) {}

  Range range(Index share) const { return piece_of(pixels, kShare, share); }
  double first_sum(Index share, Index channel) const { return sums_[share][channel]; }
  double second_sum(Index share, Index channel) const { return sums_[share][channels + channel]; }

  // Calls visit(share, offset in the image, channel) for each vector.
  template <class Visit>
  void for_each(const Visit& shared) const {
    parallel_for(count, threads_, [&](Index share, int) {
      const Visit visit = shared;  // A private copy cannot alias the output, so it stays in registers.
      const Index width = channels, end = range(share).end() * width;
      for (Index row = range(share).first * width; row < end; row += width)
        for (Index channel = 0; channel < width; channel += kLanes) visit(share, row + channel, channel);
    });
  }

  // Sums the Pair that terms(share, offset in the image, channel) returns.
  template <class Terms>
  void add_up(const Terms& terms) const {
    float* const sums = sums_[0];
    const Index width = channels;
    memset(sums, 0, count * 2 * width * sizeof(float));
    for_each([=](Index share, Index offset, Index channel) {
      const Pair pair = terms(share, offset, channel);
      float* to = sums + share * 2 * width + channel;
      store_vec(to, load_vec(to) + pair.first);
      store_vec(to + width, load_vec(to + width) + pair.second);
    });
  }

  const Index channels, pixels, count;

 private:
  int threads_;
  Scratch sums_;
};

// What takes an input to its normalised value, and that to the output.
struct Affine {
  const float *input, *mean, *inverse_deviation, *gain, *shift;

  explicit Affine(const Norm& problem)
      : input(problem.input.floats()),
        mean(problem.statistics.floats(0)),
        inverse_deviation(problem.statistics.floats(1)),
        gain(problem.weight.floats()),
        shift(problem.bias.floats()) {}

  Vec normalised(Index offset, Index channel) const {
    return (load_vec(input + offset) - load_vec(mean + channel)) * load_vec(inverse_deviation + channel);
  }
  Vec output(Vec normalised, Index channel) const {
    return normalised * load_vec(gain + channel) + load_vec(shift + channel);
  }
};

struct Moments {
  double mean, variance;
};

// Each share was measured from its own first pixel, which avoids cancellation.
Moments merge_moments(const Shares& shares, const float* input, Index channel) {
  double total = 0, squares = 0;
  for (Index share = 0; share < shares.count; ++share) {
    const Range range = shares.range(share);
    const double origin = double{input[range.first * shares.channels + channel]} - input[channel];
    const double sum = shares.first_sum(share, channel);
    total += sum + range.count * origin;
    squares += shares.second_sum(share, channel) + origin * (2 * sum + range.count * origin);
  }
  const double shift = total / shares.pixels, variance = squares / shares.pixels - shift * shift;
  return {input[channel] + shift, variance < 0 ? 0 : variance};
}

}  // namespace

void batch_norm(const Norm& problem, const NormForward& forward, int threads) {
  const Shares shares(problem.input, threads);
  const float* input = problem.input.floats();
  if (problem.from_batch)
    shares.add_up([input, share_stride = kShare * shares.channels](Index share, Index offset, Index channel) {
      const Vec distance = load_vec(input + offset) - load_vec(input + share * share_stride + channel);
      return Pair{distance, distance * distance};
    });
  for (Index channel = 0; channel < shares.channels; ++channel) {
    float &running_mean = *forward.running_mean.floats(channel), &running_var = *forward.running_var.floats(channel);
    Moments moments{running_mean, running_var};
    if (problem.from_batch) {
      moments = merge_moments(shares, input, channel);
      running_mean += forward.momentum * (moments.mean - running_mean);
      running_var += forward.momentum * (moments.variance * shares.pixels / (shares.pixels - 1) - running_var);
    }
    *problem.statistics.floats(0, channel) = moments.mean;
    *problem.statistics.floats(1, channel) = 1 / std::sqrt(moments.variance + forward.eps);
  }
  shares.for_each([affine = Affine(problem), residual = forward.residual.floats(), output = problem.output.floats(),
                   slope = problem.slope](Index, Index offset, Index channel) {
    Vec value = affine.output(affine.normalised(offset, channel), channel);
    if (residual) value += load_vec(residual + offset);
    store_vec(output + offset, activate(value, slope));
  });
}

void batch_norm_backward(const Norm& problem, const NormGradients& found, int threads) {
  const Shares shares(problem.input, threads);
  const Affine affine(problem);
  // The gradient from before the activation, and the normalised input.
  const auto load = [affine, gradient = found.output.floats(), output = problem.output.floats(), slope = problem.slope](
                        Index offset, Index channel) {
    const Vec normalised = affine.normalised(offset, channel);
    const Vec side = output ? load_vec(output + offset) : affine.output(normalised, channel);
    return Pair{activation_gradient(load_vec(gradient + offset), side, slope), normalised};
  };
  shares.add_up([load](Index, Index offset, Index channel) {
    const auto [incoming, normalised] = load(offset, channel);
    return Pair{incoming * normalised, incoming};
  });
  float *of_weight = found.weight.floats(), *of_bias = found.bias.floats();
  for (Index channel = 0; channel < shares.channels; ++channel) {
    double weight = 0, bias = 0;
    for (Index share = 0; share < shares.count; ++share)
      weight += shares.first_sum(share, channel), bias += shares.second_sum(share, channel);
    of_weight[channel] = weight, of_bias[channel] = bias;
  }
  shares.for_each([=, of_input = found.input.floats(), of_residual = found.residual.floats(),
                   from_batch = problem.from_batch, each = 1.0f / shares.pixels](Index, Index offset, Index channel) {
    auto [incoming, normalised] = load(offset, channel);
    if (of_residual) store_vec(of_residual + offset, incoming);
    if (from_batch) incoming -= (load_vec(of_bias + channel) + normalised * load_vec(of_weight + channel)) * each;
    store_vec(of_input + offset,
              incoming * load_vec(affine.gain + channel) * load_vec(affine.inverse_deviation + channel));
  });
}

}  // namespace lsic::LSIC_ISA
