// Copies between layouts.
#include "cpu/matrix.h"

#if defined(__clang__)
#define LSIC_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define LSIC_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, QuadIndex{__VA_ARGS__})
#endif

namespace lsic::LSIC_ISA {
namespace {

using Quad = float __attribute__((vector_size(16), aligned(4), may_alias));
using QuadIndex = int __attribute__((vector_size(16)));

LSIC_INLINE void transpose_4x4(float* to, Index to_stride, const float* from, Index from_stride) {
  const auto row = [&](int i) { return *reinterpret_cast<const Quad*>(from + i * from_stride); };
  const Quad low01 = LSIC_SHUFFLE(row(0), row(1), 0, 4, 1, 5), high01 = LSIC_SHUFFLE(row(0), row(1), 2, 6, 3, 7);
  const Quad low23 = LSIC_SHUFFLE(row(2), row(3), 0, 4, 1, 5), high23 = LSIC_SHUFFLE(row(2), row(3), 2, 6, 3, 7);
  *reinterpret_cast<Quad*>(to) = LSIC_SHUFFLE(low01, low23, 0, 1, 4, 5);
  *reinterpret_cast<Quad*>(to + to_stride) = LSIC_SHUFFLE(low01, low23, 2, 3, 6, 7);
  *reinterpret_cast<Quad*>(to + 2 * to_stride) = LSIC_SHUFFLE(high01, high23, 0, 1, 4, 5);
  *reinterpret_cast<Quad*>(to + 3 * to_stride) = LSIC_SHUFFLE(high01, high23, 2, 3, 6, 7);
}

// The target's rows and the source's columns are contiguous. A ragged end overlaps the block before it.
void copy_transposing(Matrix target, Matrix source, Index rows, Index columns) {
  const auto block = [&](Index row, Index column) {
    row = lesser(row, rows - 4), column = lesser(column, columns - 4);
    transpose_4x4(target.data + row * target.row_stride + column, target.row_stride,
                  source.data + column * source.column_stride + row, source.column_stride);
  };
  // Finish the cache lines of the side whose lines are far apart, as they may all share one cache set.
  if (source.column_stride > target.row_stride) {
    for (Index column = 0; column < columns; column += 4)
      for (Index row = 0; row < rows; row += 4) block(row, column);
  } else {
    for (Index row = 0; row < rows; row += 4)
      for (Index column = 0; column < columns; column += 4) block(row, column);
  }
}

void copy_rows(Matrix target, Matrix source, Index rows, Index columns) {
  for (Index row = 0; row < rows; ++row) {
    float* to = target.data + row * target.row_stride;
    const float* from = source.data + row * source.row_stride;
    if (columns == kBlock) {
      LSIC_UNROLL for (int column = 0; column < kBlock; column += kLanes)
          store_vec(to + column, load_vec(from + column));
    } else {
      for (Index next = 0; next < columns; next += kLanes) {
        const Index column = lesser(next, columns - kLanes);
        store_vec(to + column, load_vec(from + column));
      }
    }
  }
}

void copy_elements(Matrix target, Matrix source, Index rows, Index columns) {
  for (Index column = 0; column < columns; ++column)
    for (Index row = 0; row < rows; ++row) target.at(row, column) = source.at(row, column);
}

}  // namespace

void copy(Matrix target, Matrix source, Index rows, Index columns) {
  const bool has_quads = rows >= 4 && columns >= 4;
  if (target.column_stride == 1 && source.column_stride == 1 && columns >= kLanes)
    copy_rows(target, source, rows, columns);
  else if (target.column_stride == 1 && source.row_stride == 1 && has_quads)
    copy_transposing(target, source, rows, columns);
  else if (target.row_stride == 1 && source.column_stride == 1 && has_quads)
    copy_transposing(target.transposed(), source.transposed(), columns, rows);
  else
    copy_elements(target, source, rows, columns);
}

}  // namespace lsic::LSIC_ISA
