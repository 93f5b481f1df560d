// Runs the shared passes on the CPU's threads.
#include "cpu/kernels.h"
#include "cpu/parallel.h"

namespace lsic::LSIC_ISA {
namespace {

// `restate` tells the compiler, by assigning them again, which of a pass's fields are known.
template <class Pass, class Restate>
void run(const Pass& shared, Index items_per_task, int threads, const Restate& restate) {
  const Extent extent = shared.extent();
  const Index lines = extent.samples * extent.lines;
  if (lines * extent.items == 0) return;
  const Index lines_per_task = ceil_div(items_per_task, extent.items);
  parallel_for(ceil_div(lines, lines_per_task), threads, [&](Index task, int) __attribute__((flatten)) {
    Pass pass = shared;  // A private copy cannot alias the output, so it stays in registers.
    restate(pass);
    const Range range = piece_of(lines, lines_per_task, task);
    Index sample = range.first / extent.lines, line = range.first % extent.lines;
    for (Index done = 0; done < range.count; ++done) {
      for (Index item = 0; item < extent.items; ++item) pass(sample, line, item);
      if (++line == extent.lines) line = 0, ++sample;
    }
  });
}

// The usual pass is over float32 images that all run along the same axis, and is compiled with none of the other cases.
template <bool AlongChannels, class Pass>
void run_along(Pass pass, Index items_per_task, int threads) {
  constexpr int kAxis = AlongChannels ? 1 : 2;
  bool is_usual = true;
  pass.for_each_image(
      [&](Tensor& image) { is_usual &= !image || (image.dtype == Dtype::Float32 && image.stride[kAxis] == 1); });
  if (!is_usual) return run(pass, items_per_task, threads, [](Pass& known) { known.along_channels = AlongChannels; });
  run(pass, items_per_task, threads, [](Pass& known) {
    known.along_channels = AlongChannels;
    known.for_each_image([](Tensor& image) { image.dtype = Dtype::Float32, image.stride[kAxis] = 1; });
  });
}

template <class Pass>
void run_streaming(const Pass& pass, Index items_per_task, int threads) {
  (pass.along_channels ? run_along<true, Pass> : run_along<false, Pass>)(pass, items_per_task, threads);
}

}  // namespace

void rescale(const Rescale& pass, int threads) { run_streaming(pass, 2048, threads); }
void bias_gradient(const BiasGradient& pass, int threads) { run_streaming(pass, 128, threads); }
void window_count(const WindowCount& pass, int threads) {
  run(pass, 256, threads, [](WindowCount&) {});
}

}  // namespace lsic::LSIC_ISA
