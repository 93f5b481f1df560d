// Computes the sink image from the source image and the weights: an output or an input gradient.
//
// Transformed tiles and transformed weights are each several times the size of the originals. So only
// the smaller of the two is stored whole, and the other is made in cache just before it is used.
#pragma once

#include "cpu/winograd/tiles.h"
#include "cpu/winograd/weights.h"

namespace lsic::LSIC_ISA {

template <int Points, int Taps>
class Convolve {
 public:
  static void run(const Plan& plan, int threads) {
    if (plan.tiles > plan.sink.channels * plan.sink.phases())
      with_stored_weights(plan, threads);
    else
      with_stored_tiles(plan, threads);
    const Index holes = plan.all_tiles - plan.tiles;
    const Scratch stages(Tiling::kStageRow, threads);
    parallel_for(ceil_div(holes, kTilesAtOnce), threads, [&](Index task, int worker) {
      const Range own = piece_of(holes, kTilesAtOnce, task);
      Tiling::write_holes(plan, {plan.tiles + own.first, own.count}, stages[worker]);
    });
  }

 private:
  using Tiling = Tiles<Points, Taps>;
  static constexpr int kArea = Points * Points;
  static constexpr Index kTilesAtOnce = Points == 8 ? 24 : 48;  // A segment of them fits in L2.

  static void with_stored_weights(const Plan& plan, int threads) {
    const Index sources = plan.source.segments(), sinks = plan.sink.segments();
    const Scratch stored(Spectrum::floats(kArea, sources, kBlock), sinks);
    const auto weights_to = [&](Index sink) { return Spectrum::at(stored[sink], sources, kBlock); };
    const Scratch blocks(WeightBlock::floats(plan), threads);
    parallel_for(plan.source.blocks() * plan.sink.blocks(), threads, [&](Index task, int worker) {
      const Index source_block = task % plan.source.blocks(), sink_block = task / plan.source.blocks();
      const WeightBlock block(plan, source_block, sink_block, blocks[worker]);
      block.read();
      plan.for_each_pair(source_block, sink_block, [&](Index source, Index sink) {
        Weights<Points, Taps>(plan, source, sink).transform(weights_to(sink).from(source), block);
      });
    });

    const Index batch = lesser(kTilesAtOnce, ceil_div(plan.tiles, threads));
    const Scratch inputs(Spectrum::floats(kArea, sources, batch), threads);
    const Scratch outputs(Spectrum::floats(kArea, 1, batch), threads);
    const Scratch stages(Tiling::kStageFloats, threads);
    parallel_for(ceil_div(plan.tiles, batch), threads, [&](Index task, int worker) {
      const Range tiles = piece_of(plan.tiles, batch, task);
      const Spectrum input = Spectrum::at(inputs[worker], sources, batch),
                     output = Spectrum::at(outputs[worker], 1, batch);
      for (Index source = 0; source < sources; ++source)
        Tiling::read_source(input.from(source), plan, source, tiles, stages[worker]);
      Lookahead ahead;
      Tiling::look_ahead(ahead, plan, plan.sink, tiles, Tiling::kSide);
      Tiling::look_ahead(ahead, plan, plan.source, piece_of(plan.tiles, batch, task + 1), Points);
      for (Index sink = 0; sink < sinks; ++sink) {
        const Index columns = plan.sink.width(sink);
        for (int point = 0; point < kArea; ++point)
          for (Index source = 0; source < sources; ++source)
            plan.multiply_at<Points>(point, source, sink, output.point(point), input.from(source).point(point),
                                     weights_to(sink).from(source).point(point), tiles.count, columns,
                                     plan.source.width(source), add_unless(source == 0), ahead);
        Tiling::write_sink(plan, sink, tiles, output, stages[worker]);
      }
    });
  }

  static void with_stored_tiles(const Plan& plan, int threads) {
    const Index sources = plan.source.segments(), phases = plan.sink.phases();
    const Scratch stored(Spectrum::floats(kArea, 1, plan.tiles), sources);
    const auto input = [&](Index source) { return Spectrum::at(stored[source], 1, plan.tiles); };
    const Scratch stages(Tiling::kStageFloats, threads);
    parallel_for(sources, threads, [&](Index source, int worker) {
      Tiling::read_source(input(source), plan, source, {0, plan.tiles}, stages[worker]);
    });

    // Tiles are divided too when there are fewer blocks of channels than threads.
    const Index shares = lesser(ceil_div(threads, plan.sink.blocks()), ceil_div(plan.tiles, 24));
    const Index batch = ceil_div(plan.tiles, shares);
    const Scratch blocks(WeightBlock::floats(plan), threads);
    const Scratch transformed(Spectrum::floats(kArea, 1, kBlock), threads);
    const Scratch outputs(Spectrum::floats(kArea, 1, batch), threads * phases);
    parallel_for(plan.sink.blocks() * shares, threads, [&](Index task, int worker) {
      const Index sink_block = task / shares;
      const Range tiles = share_of(plan.tiles, shares, task % shares);
      const Spectrum weights = Spectrum::at(transformed[worker], 1, kBlock);
      const auto output = [&](Index sink) { return Spectrum::at(outputs[worker * phases + sink % phases], 1, batch); };
      for (Index source_block = 0; source_block < plan.source.blocks(); ++source_block) {
        const WeightBlock block(plan, source_block, sink_block, blocks[worker]);
        block.read();
        Lookahead ahead;
        if (source_block + 1 < plan.source.blocks())
          WeightBlock(plan, source_block + 1, sink_block, blocks[worker]).look_ahead(ahead);
        plan.for_each_pair(source_block, sink_block, [&](Index source, Index sink) {
          Weights<Points, Taps>(plan, source, sink).transform(weights, block);
          const Spectrum from = input(source).from(0, tiles.first), to = output(sink);
          const Index columns = plan.sink.width(sink), depth = plan.source.width(source);
          for (int point = 0; point < kArea; ++point)
            plan.multiply_at<Points>(point, source, sink, to.point(point), from.point(point), weights.point(point),
                                     tiles.count, columns, depth, add_unless(source == 0), ahead);
        });
      }
      for (Index sink = sink_block * phases; sink < (sink_block + 1) * phases; ++sink)
        Tiling::write_sink(plan, sink, tiles, output(sink), stages[worker]);
    });
  }
};

}  // namespace lsic::LSIC_ISA
