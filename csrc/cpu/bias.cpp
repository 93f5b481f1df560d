// The bias's gradient, for an image as the convolution kernels take it.
#include "cpu/rows.h"

namespace lsic::LSIC_ISA {

void sum_pixels(const Tensor& totals, const Image& image, int threads) {
  const Index channels = totals.size[0], stride = skewed(channels), pixels_at_once = ceil_div(4096, stride);
  const Index height = image.height(), lines = image.batch() * height, shares = lesser(threads, lines);
  // A share has a stage, and sums for one line, one sample and all its samples, so that no sum grows long.
  const Scratch memory((pixels_at_once + 3) * stride, shares);
  parallel_for(shares, threads, [&](Index share, int) {
    const Matrix total{memory[share], stride}, of_sample = total.from(1, 0), of_line = total.from(2, 0),
                                               stage = total.from(3, 0);
    clear(total, 3, channels);
    const auto carry = [&](Matrix to, Matrix from) { add(to, from, 1, channels), clear(from, 1, channels); };
    const Range own = share_of(lines, shares, share);
    for (Index line = own.first; line < own.end(); ++line) {
      for (Index x = 0; x < image.width(); x += pixels_at_once) {
        const Index count = lesser(pixels_at_once, image.width() - x);
        read_row(stage, image, {line / height, line % height, x, 1, count}, {0, channels});
        add({of_line.data, 0}, stage, count, channels);
      }
      carry(of_sample, of_line);
      if ((line + 1) % height == 0 || line + 1 == own.end()) carry(total, of_sample);
    }
  });
  for (Index channel = 0; channel < channels; ++channel) {
    float total = 0.0f;
    for (Index share = 0; share < shares; ++share) total += memory[share][channel];
    *totals.floats(channel) = total;
  }
}

}  // namespace lsic::LSIC_ISA
