// The matrix micro-kernel.
#include "cpu/lookahead.h"

namespace lsic::LSIC_ISA {
namespace {

constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;

constexpr int kMultipliesPerLine = 48;  // Vector multiplications in the time that memory takes to bring one line.

// As many rows as leave registers for one row of `right` and one element of `left`.
constexpr int most_rows(int vectors) { return static_cast<int>(lesser(8, (kRegisters - 1 - vectors) / vectors)); }

// Holds a Rows x Vectors block of the product in registers for the whole depth.
template <int Rows, int Vectors>
LSIC_INLINE void multiply_block(Matrix product, Matrix left, Matrix right, Index depth, Into into) {
  Vec sums[Rows][Vectors] = {};
  const float* lefts = left.data;
  const float* rights = right.data;
#pragma GCC unroll 2
  for (Index step = 0; step < depth; ++step, lefts += left.column_stride, rights += right.row_stride) {
    Vec right_row[Vectors];
    LSIC_UNROLL for (int v = 0; v < Vectors; ++v) right_row[v] = load_vec(rights + v * kLanes);
    LSIC_UNROLL for (int row = 0; row < Rows; ++row) {
      const Vec element = broadcast(lefts[row * left.row_stride]);
      LSIC_UNROLL for (int v = 0; v < Vectors; ++v) sums[row][v] += element * right_row[v];
    }
  }
  LSIC_UNROLL for (int row = 0; row < Rows; ++row) {
    LSIC_UNROLL for (int v = 0; v < Vectors; ++v) {
      float* to = product.data + row * product.row_stride + v * kLanes;
      store_vec(to, into == Into::Add ? load_vec(to) + sums[row][v] : sums[row][v]);
    }
  }
}

// Takes blocks of Rows rows, and hands over to smaller ones early enough that none is left very thin.
template <int Rows, int Vectors>
void multiply_panel(Matrix product, Matrix left, Matrix right, Index rows, Index depth, Into into, Lookahead& ahead) {
  Index row = 0;
  for (; rows - row > ceil_div(rows - row, Rows) * (Rows - 1); row += Rows) {
    ahead.fetch(ceil_div(depth * Rows * Vectors, kMultipliesPerLine));
    multiply_block<Rows, Vectors>(product.from(row, 0), left.from(row, 0), right, depth, into);
  }
  if constexpr (Rows > 1)
    if (row < rows)
      multiply_panel<Rows - 1, Vectors>(product.from(row, 0), left.from(row, 0), right, rows - row, depth, into, ahead);
}

}  // namespace

void multiply(Matrix product, Matrix left, Matrix right, Index rows, Index columns, Index depth, Into into,
              Lookahead& ahead) {
  for (Index column = 0; column < columns;) {
    const Index remaining = ceil_div(columns - column, kLanes);
    const Index vectors = remaining == 3 ? 3 : lesser(remaining, kPanelVectors);
    const auto panel = vectors == kPanelVectors ? multiply_panel<6, kPanelVectors>
                       : vectors == 3           ? multiply_panel<most_rows(3), 3>
                       : vectors == 2           ? multiply_panel<most_rows(2), 2>
                                                : multiply_panel<most_rows(1), 1>;
    panel(product.from(0, column), left, right.from(0, column), rows, depth, into, ahead);
    column += vectors * kLanes;
  }
}

}  // namespace lsic::LSIC_ISA
