// How a convolution of any stride becomes one of stride 1, and how that is cut into tiles.
//
// The fine image is split into stride x stride phases, which count as further channels. Each phase
// meets every stride-th tap of the kernel. Going from coarse to fine reverses the taps.
//
// A kernel that is too short for the transform gets zeros in front, where they make its value at the point 0 vanish.
#pragma once

#include <algorithm>
#include <memory>

#include "cpu/kernels.h"
#include "cpu/matrix.h"
#include "cpu/parallel.h"
#include "cpu/rows.h"
#include "cpu/winograd/holes.h"

namespace lsic::LSIC_ISA {

// Up to kBlock channels of one phase: the unit of every transform and product.
struct Segment {
  Range channels;
  Index phase[2];
};

// One image, seen from the stride-1 grid: position i of a phase is pixel origin + i * step + phase.
struct Side {
  Image image;
  Index channels;
  Index origin[2], step[2];

  Index phases() const { return step[0] * step[1]; }
  Index blocks() const { return ceil_div(channels, kBlock); }
  Index segments() const { return blocks() * phases(); }
  Range block(Index index) const { return piece_of(channels, kBlock, index); }
  Index width(Index segment) const { return segment < channels / kBlock * phases() ? kBlock : channels % kBlock; }

  Segment segment(Index index) const {
    const Index phase = index % phases();
    return {block(index / phases()), {phase / step[1], phase % step[1]}};
  }
};

struct Plan {
  Convolution problem;
  bool reversed;
  Index lead[2];      // Zeros before the kernel's first tap. A reversed kernel has them in front already.
  Side source, sink;  // For the weight gradient, the sink is read too.
  Index tile_side, tiles_down, tiles_across;
  Index tiles, all_tiles;          // The first `tiles` are computed, and the others lie in the sink's holes.
  std::unique_ptr<Index[]> order;  // Where each tile is in the grid.

  Plan(const Convolution& convolution, Unknown unknown) : problem(convolution), reversed(unknown == Unknown::Fine) {
    Side fine{problem.fine, problem.weight.size[1], {}, {}}, coarse{problem.coarse, problem.weight.size[0], {}, {1, 1}};
    Index grid[2] = {coarse.image.height(), coarse.image.width()};
    const Index fine_size[2] = {fine.image.height(), fine.image.width()};
    for (int axis = 0; axis < 2; ++axis) {
      const Index stride = problem.stride[axis], padding = problem.padding[axis];
      const Index skipped = reversed ? padding / stride : 0;  // Positions that only reach padding.
      fine.step[axis] = stride;
      lead[axis] = reversed ? 0 : problem.taps * stride - problem.weight.size[2 + axis];
      fine.origin[axis] = skipped * stride - padding - lead[axis];
      if (reversed) {
        coarse.origin[axis] = skipped - (problem.taps - 1);
        grid[axis] = ceil_div(fine_size[axis] - fine.origin[axis], stride);
      }
    }
    source = reversed ? coarse : fine;
    sink = reversed ? fine : coarse;
    tile_side = problem.points - problem.taps + 1;
    tiles_down = ceil_div(grid[0], tile_side);
    tiles_across = ceil_div(grid[1], tile_side);
    all_tiles = fine.image.batch() * tiles_down * tiles_across;
    sort_tiles();
  }

  void sort_tiles() {
    order.reset(new Index[all_tiles]);
    const bool has_holes = has_planes(sink.image);
    Index last = all_tiles;
    tiles = 0;
    for (Index place = 0; place < all_tiles; ++place) {
      const Row start = corner(sink, place);
      // One tile is always computed, so that every sum has a term.
      const bool skips =
          has_holes && place > 0 &&
          is_hole(sink.image, start.sample, {start.y, tile_side * sink.step[0]}, {start.x, tile_side * sink.step[1]});
      order[skips ? --last : tiles++] = place;
    }
    std::reverse(&order[0] + tiles, &order[0] + all_tiles);
  }

  // The first pixel of the tile at a place in the grid.
  Row corner(const Side& side, Index place) const {
    const Index line = place / tiles_across;
    return {line / tiles_down, side.origin[0] + line % tiles_down * tile_side * side.step[0],
            side.origin[1] + place % tiles_across * tile_side * side.step[1], side.step[1], 0};
  }

  Index kernel_area() const { return problem.weight.size[2] * problem.weight.size[3]; }

  // Calls visit(source segment, sink segment) for all the phases of two blocks of channels.
  template <class Visit>
  void for_each_pair(Index source_block, Index sink_block, const Visit& visit) const {
    for (Index from = 0; from < source.phases(); ++from)
      for (Index to = 0; to < sink.phases(); ++to)
        visit(source_block * source.phases() + from, sink_block * sink.phases() + to);
  }

  // The kernel's tap, along one axis, at an index of a phase's stride-1 kernel, or -1 where that is 0.
  Index tap_along(int axis, Index phase, int index) const {
    const Index tap = phase + problem.stride[axis] * (reversed ? problem.taps - 1 - index : index) - lead[axis];
    return tap >= 0 && tap < problem.weight.size[2 + axis] ? tap : -1;
  }

  // The same for both axes of the kernel that joins two segments.
  Index tap(const Segment& from, const Segment& to, int y, int x) const {
    const Index* phase = reversed ? to.phase : from.phase;
    const Index row = tap_along(0, phase[0], y), column = tap_along(1, phase[1], x);
    return row >= 0 && column >= 0 ? row * problem.weight.size[3] + column : -1;
  }

  // One point's product for a pair of segments, unless their kernel vanishes there. Then no tap needs it.
  template <int Points>
  void multiply_at(int point, Index from, Index to, Matrix product, Matrix left, Matrix right, Index rows,
                   Index columns, Index depth, Into into, Lookahead& ahead) const {
    const auto vanishes = [&](int axis) {
      return tap_along(axis, (reversed ? sink.segment(to) : source.segment(from)).phase[axis], 0) < 0;
    };
    if (!((point < Points && vanishes(0)) || (point % Points == 0 && vanishes(1))))
      multiply(product, left, right, rows, columns, depth, into, ahead);
    else if (into == Into::Overwrite)
      clear(product, rows, columns);
  }
};

// Transformed data: for each point and each segment, a (rows, kBlock) matrix.
struct Spectrum {
  float* data;
  Index point_stride, segment_stride;

  static Index point_stride_for(Index segments, Index rows) { return skewed(segments * rows * kBlock); }
  static Index floats(int points, Index segments, Index rows) { return points * point_stride_for(segments, rows); }
  static Spectrum at(float* data, Index segments, Index rows) {
    return {data, point_stride_for(segments, rows), rows * kBlock};
  }

  Spectrum from(Index segment, Index row = 0) const {
    return {data + segment * segment_stride + row * kBlock, point_stride, segment_stride};
  }
  Matrix point(int index) const { return {data + index * point_stride, kBlock}; }
};

}  // namespace lsic::LSIC_ISA
