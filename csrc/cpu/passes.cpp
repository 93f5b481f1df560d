// Runs the shared passes on the CPU's threads.
#include "cpu/kernels.h"
#include "cpu/parallel.h"

namespace lsic::LSIC_ISA {
namespace {

template <class Pass>
void run(const Pass& shared, Index items_per_task, int threads) {
  const Extent extent = shared.extent();
  const Index lines = extent.samples * extent.lines;
  if (lines * extent.items == 0) return;
  const Index lines_per_task = ceil_div(items_per_task, extent.items);
  parallel_for(ceil_div(lines, lines_per_task), threads, [&](Index task, int) {
    const Pass pass = shared;  // A private copy cannot alias the output, so it stays in registers.
    const Range range = piece_of(lines, lines_per_task, task);
    Index sample = range.first / extent.lines, line = range.first % extent.lines;
    for (Index done = 0; done < range.count; ++done) {
      for (Index item = 0; item < extent.items; ++item) pass(sample, line, item);
      if (++line == extent.lines) line = 0, ++sample;
    }
  });
}

}  // namespace

void rescale(const Rescale& pass, int threads) { run(pass, 2048, threads); }
void bias_gradient(const BiasGradient& pass, int threads) { run(pass, 128, threads); }
void window_count(const WindowCount& pass, int threads) { run(pass, 256, threads); }

}  // namespace lsic::LSIC_ISA
