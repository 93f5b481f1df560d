// Transforms weights to points and their gradient back, for one block of source and sink channels at a time.
#pragma once

#include "cpu/lookahead.h"
#include "cpu/winograd/plan.h"
#include "cpu/winograd/transform.h"

namespace lsic::LSIC_ISA {

// A block of the weight tensor, laid out as (source channels, taps, kBlock sink channels).
class WeightBlock {
 public:
  static Index floats(const Plan& plan) { return kBlock * plan.kernel_area() * kBlock; }

  WeightBlock(const Plan& plan, Index source_block, Index sink_block, float* buffer)
      : plan_(plan), sources_(plan.source.block(source_block)), sinks_(plan.sink.block(sink_block)), buffer_(buffer) {}

  float* taps_of(Index source) const { return buffer_ + source * plan_.kernel_area() * kBlock; }

  void read() const {
    clear_padding({buffer_, kBlock}, sources_.count * plan_.kernel_area(), sinks_.count);
    for_each_slice([&](Matrix ours, Stored theirs, Index rows) { copy(ours, theirs, rows, sinks_.count); });
  }

  void write() const {
    for_each_slice([&](Matrix ours, Stored theirs, Index rows) { copy(theirs, ours, rows, sinks_.count); });
  }

  void look_ahead(Lookahead& ahead) const {
    for_each_slice([&](Matrix, Stored theirs, Index rows) { ahead.add(theirs, rows, sinks_.count); });
  }

 private:
  // Pairs slices of the buffer with slices of the tensor, along the tensor's longest contiguous runs.
  // Python makes sure that one stride leads through all the taps.
  template <class Visit>
  void for_each_slice(const Visit& visit) const {
    const Tensor& weight = plan_.problem.weight;
    const Index area = plan_.kernel_area(), tap_stride = weight.stride[weight.size[3] > 1 ? 3 : 2];
    const Index source_stride = weight.stride[plan_.reversed ? 0 : 1],
                sink_stride = weight.stride[plan_.reversed ? 1 : 0];
    const Index corner = sources_.first * source_stride + sinks_.first * sink_stride;
    if (source_stride == area * tap_stride) {
      visit(Matrix{buffer_, kBlock}, Stored{weight, corner, tap_stride, sink_stride}, sources_.count * area);
    } else if (source_stride == 1) {
      for (Index tap = 0; tap < area; ++tap)
        visit(Matrix{buffer_ + tap * kBlock, area * kBlock}, Stored{weight, corner + tap * tap_stride, 1, sink_stride},
              sources_.count);
    } else {
      for (Index source = 0; source < sources_.count; ++source)
        visit(Matrix{taps_of(source), kBlock}, Stored{weight, corner + source * source_stride, tap_stride, sink_stride},
              area);
    }
  }

  const Plan& plan_;
  Range sources_, sinks_;
  float* buffer_;
};

template <int Points, int Taps>
class Weights {
 public:
  // The stride-1 kernels from one source segment to one sink segment.
  Weights(const Plan& plan, Index source_segment, Index sink_segment) {
    const Segment from = plan.source.segment(source_segment), to = plan.sink.segment(sink_segment);
    sources_ = from.channels.count;
    sinks_ = to.channels.count;
    for (int y = 0; y < Taps; ++y)
      for (int x = 0; x < Taps; ++x) offset_[y][x] = plan.tap(from, to, y, x) * kBlock;
  }

  void transform(Spectrum spectrum, const WeightBlock& block) const {
    using Transform = Evaluate<Taps, Points>;
    for (Index source = 0; source < sources_; ++source) {
      const float* taps = block.taps_of(source);
      for (Index c = 0; c < sinks_; c += kLanes) {
        Vec halfway[Taps][Points];
        LSIC_UNROLL for (int x = 0; x < Taps; ++x) {
          Vec column[Taps];
          LSIC_UNROLL for (int y = 0; y < Taps; ++y) column[y] =
              offset_[y][x] < 0 ? Vec{} : load_vec(taps + offset_[y][x] + c);
          Transform::apply(column, halfway[x]);
        }
        LSIC_UNROLL for (int y = 0; y < Points; ++y)
            apply_strided<Transform>(&spectrum.point(y * Points).at(source, c), spectrum.point_stride,
                                     reinterpret_cast<const float*>(&halfway[0][y]), Points * kLanes);
      }
    }
  }

  void collect(const WeightBlock& block, Spectrum spectrum) const {
    using Transform = Collect<Points, Taps>;
    for (Index source = 0; source < sources_; ++source) {
      float* taps = block.taps_of(source);
      for (Index c = 0; c < sinks_; c += kLanes) {
        Vec halfway[Taps][Points];
        LSIC_UNROLL for (int y = 0; y < Points; ++y)
            apply_strided<Transform>(reinterpret_cast<float*>(&halfway[0][y]), Points * kLanes,
                                     &spectrum.point(y * Points).at(source, c), spectrum.point_stride);
        LSIC_UNROLL for (int x = 0; x < Taps; ++x) {
          Vec column[Taps];
          Transform::apply(halfway[x], column);
          LSIC_UNROLL for (int y = 0; y < Taps; ++y) if (offset_[y][x] >= 0)
              store_vec(taps + offset_[y][x] + c, column[y]);
        }
      }
    }
  }

 private:
  Index sources_, sinks_;
  Index offset_[Taps][Taps];  // Negative where the kernel has no such tap.
};

}  // namespace lsic::LSIC_ISA
