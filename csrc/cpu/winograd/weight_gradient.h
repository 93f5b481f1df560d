// Computes the weights' gradient from the two images: at each point, a sum over all the tiles.
// As in convolve.h, whichever of the sums and the tiles is smaller is the one stored whole.
#pragma once

#include "cpu/winograd/tiles.h"
#include "cpu/winograd/weights.h"

namespace lsic::LSIC_ISA {

template <int Points, int Taps>
class WeightGradient {
 public:
  static void run(const Plan& plan, int threads) {
    const Index sources = plan.source.segments(), sinks = plan.sink.segments();
    if (plan.tiles * (sources + sinks) > threads * sources * sinks * kBlock)
      with_stored_sums(plan, threads);
    else
      with_stored_tiles(plan, threads);
  }

 private:
  using Tiling = Tiles<Points, Taps>;
  static constexpr int kArea = Points * Points;
  static constexpr Index kDepth = 3072 / kBlock;  // Tiles in one product, whose factors fit the first-level cache.

  // Writes the gradient, given sum(source, sink, worker, lookahead), which returns that pair's Spectrum.
  template <class Sum>
  static void collect(const Plan& plan, int threads, const Sum& sum) {
    const Scratch blocks(WeightBlock::floats(plan), threads);
    parallel_for(plan.source.blocks() * plan.sink.blocks(), threads, [&](Index task, int worker) {
      const Index source_block = task % plan.source.blocks(), sink_block = task / plan.source.blocks();
      const WeightBlock block(plan, source_block, sink_block, blocks[worker]);
      Lookahead ahead;
      block.look_ahead(ahead);
      plan.for_each_pair(source_block, sink_block, [&](Index source, Index sink) {
        Weights<Points, Taps>(plan, source, sink).collect(block, sum(source, sink, worker, ahead));
      });
      block.write();
    });
  }

  // Each share of the tiles has sums of its own, so the result does not depend on thread timing.
  static void with_stored_sums(const Plan& plan, int threads) {
    const Index sources = plan.source.segments(), sinks = plan.sink.segments();
    const Index batch = lesser(kDepth, plan.tiles), shares = lesser(threads, ceil_div(plan.tiles, batch));
    const Scratch stored(Spectrum::floats(kArea, sinks, kBlock), shares * sources);
    const auto sums = [&](Index share, Index source, Index sink) {
      return Spectrum::at(stored[share * sources + source], sinks, kBlock).from(sink);
    };
    const Scratch inputs(Spectrum::floats(kArea, 1, batch), shares);
    const Scratch gradients(Spectrum::floats(kArea, sinks, batch), shares);
    const Scratch stages(Tiling::kStageFloats, shares);
    parallel_for(shares, threads, [&](Index share, int) {
      const Range own = share_of(plan.tiles, shares, share);
      const Spectrum input = Spectrum::at(inputs[share], 1, batch),
                     gradient = Spectrum::at(gradients[share], sinks, batch);
      for (Index first = own.first; first < own.end(); first += batch) {
        const Range tiles{first, lesser(batch, own.end() - first)};
        for (Index sink = 0; sink < sinks; ++sink)
          Tiling::read_sink(gradient.from(sink), plan, sink, tiles, stages[share]);
        const Range next{tiles.end(), lesser(batch, own.end() - tiles.end())};
        Lookahead ahead;
        Tiling::look_ahead(ahead, plan, plan.sink, next, Tiling::kSide);
        Tiling::look_ahead(ahead, plan, plan.source, next, Points);
        for (Index source = 0; source < sources; ++source) {
          Tiling::read_source(input, plan, source, tiles, stages[share]);
          const Index rows = plan.source.width(source);
          for (int point = 0; point < kArea; ++point)
            for (Index sink = 0; sink < sinks; ++sink)
              plan.multiply_at<Points>(point, source, sink, sums(share, source, sink).point(point),
                                       input.point(point).transposed(), gradient.from(sink).point(point), rows,
                                       plan.sink.width(sink), tiles.count, add_unless(first == own.first), ahead);
        }
      }
    });

    collect(plan, threads, [&](Index source, Index sink, int, Lookahead&) {
      const Spectrum total = sums(0, source, sink);
      for (Index share = 1; share < shares; ++share)
        for (int point = 0; point < kArea; ++point)
          add(total.point(point), sums(share, source, sink).point(point), plan.source.width(source),
              plan.sink.width(sink));
      return total;
    });
  }

  static void with_stored_tiles(const Plan& plan, int threads) {
    const Index sources = plan.source.segments(), segments = sources + plan.sink.segments();
    const Scratch stored(Spectrum::floats(kArea, 1, plan.tiles), segments);
    const auto tiles_of = [&](Index segment) { return Spectrum::at(stored[segment], 1, plan.tiles); };
    const Scratch stages(Tiling::kStageFloats, threads);
    parallel_for(segments, threads, [&](Index segment, int worker) {
      if (segment < sources)
        Tiling::read_source(tiles_of(segment), plan, segment, {0, plan.tiles}, stages[worker]);
      else
        Tiling::read_sink(tiles_of(segment), plan, segment - sources, {0, plan.tiles}, stages[worker]);
    });

    const Scratch sums(Spectrum::floats(kArea, 1, kBlock), threads);
    collect(plan, threads, [&](Index source, Index sink, int worker, Lookahead& ahead) {
      const Spectrum sum = Spectrum::at(sums[worker], 1, kBlock), input = tiles_of(source),
                     gradient = tiles_of(sources + sink);
      const Index rows = plan.source.width(source), columns = plan.sink.width(sink);
      for (int point = 0; point < kArea; ++point)
        for (Index first = 0; first < plan.tiles; first += kDepth)
          plan.multiply_at<Points>(point, source, sink, sum.point(point),
                                   input.point(point).from(first, 0).transposed(), gradient.point(point).from(first, 0),
                                   rows, columns, lesser(kDepth, plan.tiles - first), add_unless(first == 0), ahead);
      return sum;
    });
  }
};

}  // namespace lsic::LSIC_ISA
