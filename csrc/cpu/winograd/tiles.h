// Transforms tiles of an image to points and back, a strip of neighbouring tiles at a time.
#pragma once

#include "cpu/winograd/plan.h"
#include "cpu/rows.h"
#include "cpu/winograd/transform.h"

namespace lsic::LSIC_ISA {

constexpr int kLongestRow = 72;

template <int Points, int Taps>
struct Tiles {
  static constexpr int kSide = Points - Taps + 1;
  static constexpr int kStrip = (kLongestRow - Taps + 1) / kSide;
  static constexpr Index kStageRow = skewed(kLongestRow * kBlock);
  static constexpr Index kStageFloats = Points * kStageRow;

  // Calls visit(the start of a strip's first row, its tiles counted from tiles.first).
  template <class Visit>
  static void for_each_strip(const Plan& plan, const Side& side, const Segment& segment, Range tiles,
                             const Visit& visit) {
    for (Index tile = tiles.first; tile < tiles.end();) {
      const Index place = plan.order[tile];
      const Index most = lesser(kStrip, lesser(plan.tiles_across - place % plan.tiles_across, tiles.end() - tile));
      Index count = 1;
      while (count < most && plan.order[tile + count] == place + count) ++count;
      Row row = plan.corner(side, place);
      row.y += segment.phase[0], row.x += segment.phase[1];
      visit(row, Range{tile - tiles.first, count});
      tile += count;
    }
  }

  // Asks for all phases of the pixels that some tiles cover, `span` positions from each tile's corner.
  static void look_ahead(Lookahead& ahead, const Plan& plan, const Side& side, Range tiles, int span) {
    for_each_strip(plan, side, side.segment(0), tiles, [&](Row row, Range strip) {
      row.count = ((strip.count - 1) * kSide + span) * side.step[1];
      row.step = 1;
      for (Index y = 0; y < span * side.step[0]; ++y, ++row.y) look_ahead_to_row(ahead, side.image, row);
    });
  }

  // Transforms the columns of the stage in place. Overlapping tiles share this half of the work.
  template <class Transform>
  static void transform_columns(float* stage, Index pixels, Index channels) {
    for (Index pixel = 0; pixel < pixels; ++pixel)
      for (Index c = 0; c < channels; c += kLanes)
        apply_strided<Transform>(stage + pixel * kBlock + c, kStageRow, stage + pixel * kBlock + c, kStageRow);
  }

  // Writes one segment's tiles to the rows of `spectrum`.
  template <class Transform>
  static void read(Spectrum spectrum, const Plan& plan, const Side& side, Segment segment, Range tiles, float* stage) {
    const Index channels = segment.channels.count;
    for_each_strip(plan, side, segment, tiles, [&](Row row, Range strip) {
      row.count = (strip.count - 1) * kSide + Transform::kIn;
      for (int y = 0; y < Transform::kIn; ++y, row.y += side.step[0])
        read_row({stage + y * kStageRow, kBlock}, side.image, row, segment.channels);
      transform_columns<Transform>(stage, row.count, channels);
      for (int y = 0; y < Points; ++y)
        for (Index tile = 0; tile < strip.count; ++tile)
          for (Index c = 0; c < channels; c += kLanes)
            apply_strided<Transform>(&spectrum.point(y * Points).at(strip.first + tile, c), spectrum.point_stride,
                                     stage + y * kStageRow + tile * kSide * kBlock + c, kBlock);
    });
  }

  static void read_source(Spectrum spectrum, const Plan& plan, Index segment, Range tiles, float* stage) {
    read<Interpolate<Points>>(spectrum, plan, plan.source, plan.source.segment(segment), tiles, stage);
  }

  static void read_sink(Spectrum spectrum, const Plan& plan, Index segment, Range tiles, float* stage) {
    read<Evaluate<kSide, Points>>(spectrum, plan, plan.sink, plan.sink.segment(segment), tiles, stage);
  }

  static void write_sink(const Plan& plan, Index index, Range tiles, Spectrum spectrum, float* stage) {
    using Transform = Collect<Points, kSide>;
    const Segment segment = plan.sink.segment(index);
    const Index channels = segment.channels.count;
    for_each_strip(plan, plan.sink, segment, tiles, [&](Row row, Range strip) {
      row.count = strip.count * kSide;
      for (int y = 0; y < Points; ++y)
        for (Index tile = 0; tile < strip.count; ++tile)
          for (Index c = 0; c < channels; c += kLanes)
            apply_strided<Transform>(stage + y * kStageRow + tile * kSide * kBlock + c, kBlock,
                                     &spectrum.point(y * Points).at(strip.first + tile, c), spectrum.point_stride);
      transform_columns<Transform>(stage, row.count, channels);
      for (int y = 0; y < kSide; ++y, row.y += plan.sink.step[0])
        write_row(plan.sink.image, plan.problem.bias, plan.problem.gate, {stage + y * kStageRow, kBlock}, row,
                  segment.channels);
    });
  }

  // The sink's factor is 0 there, so this writes the bias alone.
  static void write_holes(const Plan& plan, Range tiles, float* stage) {
    clear({stage, kBlock}, kLongestRow, kBlock);
    for (Index index = 0; index < plan.sink.segments(); ++index) {
      const Segment segment = plan.sink.segment(index);
      for_each_strip(plan, plan.sink, segment, tiles, [&](Row row, Range strip) {
        row.count = strip.count * kSide;
        for (int y = 0; y < kSide; ++y, row.y += plan.sink.step[0])
          write_row(plan.sink.image, plan.problem.bias, plan.problem.gate, {stage, kBlock}, row, segment.channels);
      });
    }
  }
};

}  // namespace lsic::LSIC_ISA
