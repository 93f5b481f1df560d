// Moves rows of pixels between an Image and a (pixels, channels) stage with contiguous rows. All that
// concerns layouts, lists, masks, padding, bias and activation happens here.
#pragma once

#include "cpu/kernels.h"
#include "cpu/lookahead.h"
#include "cpu/parallel.h"

namespace lsic::LSIC_ISA {

// The pixels (y, x + i * step) for i < count. They may lie outside the image.
struct Row {
  Index sample, y, x, step, count;
};

// Pixels outside the image read as 0, as do the channels that fill up the last vector. If the
// stage has no room for those, the last pixel's spill over its end.
void read_row(Matrix stage, const Image& image, Row row, Range channels);

// Asks for every channel of a row, of any length.
void look_ahead_to_row(Lookahead& ahead, const Image& image, Row row);

// Writes activate(stage * factor + bias * gate) to the pixels inside the image, and spoils `stage`.
void write_row(const Image& image, const Tensor& bias, const Tensor& gate, Matrix stage, Row row, Range channels);

}  // namespace lsic::LSIC_ISA
