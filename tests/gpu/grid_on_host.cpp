// The `_cuda` module with a loop over threads in place of the launch.
#include "common/bindings.h"
#include "cuda/thread.h"

struct EveryThreadInTurn {
  using Context = int;  // The most blocks and samples in a grid. A small one makes threads loop.

  template <class Pass>
  static void run(const Pass& pass, int most) {
    const lsic::Extent extent = pass.extent();
    const lsic::Grid whole = lsic::grid_for(extent),
                     grid{lsic::lesser(whole.blocks, most), lsic::lesser(whole.samples, most)};
    for (lsic::Index sample = 0; sample < grid.samples; ++sample)
      for (lsic::Index thread = 0; thread < grid.blocks * lsic::kThreadsPerBlock; ++thread)
        lsic::run_thread(pass, extent, grid, thread, sample);
  }
};

PYBIND11_MODULE(grid_on_host, module) { lsic::bind_passes<EveryThreadInTurn>(module); }
