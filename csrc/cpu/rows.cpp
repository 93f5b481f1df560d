#include "cpu/rows.h"

namespace lsic::LSIC_ISA {
namespace {

// Trims a row to the image, and returns how many pixels it lost at the front.
Index clip(Row& row, const Image& image) {
  const Index before = row.x < 0 ? lesser(row.count, ceil_div(-row.x, row.step)) : 0;
  row.x += before * row.step;
  const bool inside = row.y >= 0 && row.y < image.height() && row.x >= 0 && row.x < image.width();
  row.count = inside ? lesser(row.count - before, ceil_div(image.width() - row.x, row.step)) : 0;
  return before;
}

Stored pixels_of(const Tensor& tensor, const Row& row, Index channel) {
  return {tensor, tensor.offset(row.sample, channel, row.y, row.x), tensor.stride[3] * row.step, tensor.stride[1]};
}

// Calls visit(part, its channels within `channels`, where they start in the stage).
template <class Visit>
LSIC_INLINE void for_each_part(const Image& image, Range channels, const Visit& visit) {
  Index start = 0;
  for (const Part* part = image.parts; part < image.parts + image.part_count; start += part++->values.size[1]) {
    const Index first = greater(channels.first, start), end = lesser(channels.end(), start + part->values.size[1]);
    if (first < end) visit(*part, Range{first - start, end - first}, first - channels.first);
  }
}

// values[c] = combine(values[c], others[c]) for the first `count` channels and no more.
template <class Combine>
LSIC_INLINE void combine_contiguous(Matrix stage, Matrix other, Index pixels, Index count, const Combine& combine) {
  for (Index pixel = 0; pixel < pixels; ++pixel) {
    float* values = stage.data + pixel * stage.row_stride;
    const float* others = other.data + pixel * other.row_stride;
    for_each_vector(count, [&](Index c, auto lanes) {
      lanes.store(values + c, combine(lanes.load(values + c), lanes.load(others + c)));
    });
  }
}

template <class Combine>
LSIC_INLINE void combine_rows(Matrix stage, Stored other, Index pixels, Index count, const Combine& combine) {
  if (other.column_stride == 1 && other.dtype == Dtype::Float32)
    return combine_contiguous(stage, other.floats(), pixels, count, combine);
  constexpr Index kGathered = 96;
  alignas(64) float gathered[kGathered * kBlock];
  for (Index pixel = 0; pixel < pixels; pixel += kGathered) {
    for (Index c = 0; c < count; c += kBlock) {
      const Index rows = lesser(kGathered, pixels - pixel), columns = lesser(kBlock, count - c);
      copy(Matrix{gathered, kBlock}, other.from(pixel, c), rows, columns);
      combine_contiguous(stage.from(pixel, c), {gathered, kBlock}, rows, columns, combine);
    }
  }
}

void apply_factor(Matrix stage, const Tensor& factor, const Row& row, Range channels) {
  const Stored factors = pixels_of(factor, row, channels.first);
  if (factor.dtype != Dtype::Float32 || (factors.column_stride != 0 && channels.count > 1))
    return combine_rows(stage, factors, row.count, channels.count,
                        [](auto value, auto by) { return masked(value, by); });
  for (Index pixel = 0; pixel < row.count; ++pixel) {
    const float by = factors.floats().at(pixel, 0);
    if (by == 1.0f) continue;  // As it is nearly everywhere, for masks and scales alike.
    float* values = stage.data + pixel * stage.row_stride;
    // As `masked`, but a hole is not loaded, which would stall on the copy that has just stored it.
    for_each_vector(channels.count, [&](Index c, auto lanes) {
      lanes.store(values + c, by == 0.0f ? lanes.filled(0.0f) : lanes.load(values + c) * by);
    });
  }
}

void shift_and_activate(Matrix stage, const Tensor& bias, const Tensor& gate, float slope, const Row& row,
                        Range channels) {
  float open = 1.0f;
  const Matrix gates = gate ? pixels_of(gate, row, 0).floats() : Matrix{&open, 0};
  const float* shifts = bias ? bias.floats(channels.first) : nullptr;  // Python makes it contiguous.
  for (Index pixel = 0; pixel < row.count; ++pixel) {
    const float opening = gates.at(pixel, 0);
    float* values = stage.data + pixel * stage.row_stride;
    for_each_vector(channels.count, [&](Index c, auto lanes) {
      const auto shift = shifts ? lanes.load(shifts + c) * opening : lanes.filled(0.0f);
      lanes.store(values + c, activate(lanes.load(values + c) + shift, slope));
    });
  }
}

}  // namespace

void read_row(Matrix stage, const Image& image, Row row, Range channels) {
  const Index length = row.count, before = clip(row, image);
  const Matrix inside = stage.from(before, 0);
  clear(stage, before, channels.count);
  clear(inside.from(row.count, 0), length - before - row.count, channels.count);
  if (row.count == 0) return;
  clear_padding(inside, row.count, channels.count);
  for_each_part(image, channels, [&](const Part& part, Range own, Index column) {
    const Matrix target = inside.from(0, column);
    copy(target, pixels_of(part.values, row, own.first), row.count, own.count);
    if (part.activated)
      combine_rows(
          target, pixels_of(part.activated, row, own.first), row.count, own.count,
          [slope = image.slope](auto value, auto output) { return activation_gradient(value, output, slope); });
    if (part.factor) apply_factor(target, part.factor, row, own);
  });
}

void look_ahead_to_row(Lookahead& ahead, const Image& image, Row row) {
  clip(row, image);
  if (row.count == 0) return;
  for (const Part* part = image.parts; part < image.parts + image.part_count; ++part) {
    if (image.is_output)
      ahead.add_output(pixels_of(part->values, row, 0), row.count, part->values.size[1]);
    else
      ahead.add(pixels_of(part->values, row, 0), row.count, part->values.size[1]);
    if (part->activated) ahead.add(pixels_of(part->activated, row, 0), row.count, part->values.size[1]);
  }
}

void write_row(const Image& image, const Tensor& bias, const Tensor& gate, Matrix stage, Row row, Range channels) {
  const Matrix inside = stage.from(clip(row, image), 0);
  if (row.count == 0) return;
  for_each_part(image, channels, [&](const Part& part, Range own, Index column) {
    if (part.factor) apply_factor(inside.from(0, column), part.factor, row, own);
  });
  if (bias || image.slope != 1.0f) shift_and_activate(inside, bias, gate, image.slope, row, channels);
  for_each_part(image, channels, [&](const Part& part, Range own, Index column) {
    write_out(pixels_of(part.values, row, own.first), inside.from(0, column), row.count, own.count);
  });
}

}  // namespace lsic::LSIC_ISA
