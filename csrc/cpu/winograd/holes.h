// Finds the tiles that lie wholly in a hole. Their products would all be multiplied by 0, so they are not computed.
#pragma once

#include "cpu/kernels.h"
#include "cpu/parallel.h"

namespace lsic::LSIC_ISA {

// Whether every part of the image has a factor of one plane. Dense ones would take too long to read.
inline bool has_planes(const Image& image) {
  for (const Part* part = image.parts; part < image.parts + image.part_count; ++part)
    if (!part->factor || (part->factor.stride[1] != 0 && part->factor.size[1] > 1)) return false;
  return true;
}

// Whether those planes are all 0 within a rectangle, which may reach outside the image.
inline bool is_hole(const Image& image, Index sample, Range rows, Range columns) {
  for (const Part* part = image.parts; part < image.parts + image.part_count; ++part)
    for (Index y = greater(0, rows.first); y < lesser(rows.end(), image.height()); ++y)
      for (Index x = greater(0, columns.first); x < lesser(columns.end(), image.width()); ++x)
        if (*part->factor.floats(sample, 0, y, x) != 0.0f) return false;
  return true;
}

}  // namespace lsic::LSIC_ISA
