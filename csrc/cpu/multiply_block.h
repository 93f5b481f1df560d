// The matrix micro-kernel, for float32 elements or for pairs of bfloat16 in their place.
#pragma once

#include "cpu/lookahead.h"

namespace lsic::LSIC_ISA {

// Terms::add(sum, left, right) adds the products of two vectors' elements.
template <class Terms>
class Product {
 public:
  static LSIC_INLINE void run(Matrix product, Matrix left, Matrix right, Index rows, Index columns, Index depth,
                              Into into, Lookahead& ahead) {
    for (Index column = 0; column < columns;) {
      const Index remaining = ceil_div(columns - column, kLanes);
      const Index vectors = remaining == 3 ? 3 : lesser(remaining, kPanelVectors);
      const auto multiply = vectors == kPanelVectors ? panel<6, kPanelVectors>
                            : vectors == 3           ? panel<most_rows(3), 3>
                            : vectors == 2           ? panel<most_rows(2), 2>
                                                     : panel<most_rows(1), 1>;
      multiply(product.from(0, column), left, right.from(0, column), rows, depth, into, ahead);
      column += vectors * kLanes;
    }
  }

 private:
  static constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;
  static constexpr int kMultipliesPerLine = kLanes == 16 ? 32 : 48;  // Of vectors, while memory brings one line.

  // As many rows as leave registers for one row of `right` and one element of `left`.
  static constexpr int most_rows(int vectors) { return lesser(8, (kRegisters - 1 - vectors) / vectors); }

  // Holds a Rows x Vectors block of the product in registers for the whole depth.
  template <int Rows, int Vectors>
  static LSIC_INLINE void block(Matrix product, Matrix left, Matrix right, Index depth, Into into) {
    Vec sums[Rows][Vectors] = {};
    const float* lefts = left.data;
    const float* rights = right.data;
#pragma GCC unroll 2
    for (Index step = 0; step < depth; ++step, lefts += left.column_stride, rights += right.row_stride) {
      Vec right_row[Vectors];
      LSIC_UNROLL for (int v = 0; v < Vectors; ++v) right_row[v] = load_vec(rights + v * kLanes);
      LSIC_UNROLL for (int row = 0; row < Rows; ++row) {
        const Vec element = broadcast(lefts[row * left.row_stride]);
        LSIC_UNROLL for (int v = 0; v < Vectors; ++v) sums[row][v] = Terms::add(sums[row][v], element, right_row[v]);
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
  static void panel(Matrix product, Matrix left, Matrix right, Index rows, Index depth, Into into, Lookahead& ahead) {
    Index row = 0;
    for (; rows - row > ceil_div(rows - row, Rows) * (Rows - 1); row += Rows) {
      ahead.fetch(ceil_div(depth * Rows * Vectors, kMultipliesPerLine));
      block<Rows, Vectors>(product.from(row, 0), left.from(row, 0), right, depth, into);
    }
    if constexpr (Rows > 1)
      if (row < rows)
        panel<Rows - 1, Vectors>(product.from(row, 0), left.from(row, 0), right, rows - row, depth, into, ahead);
  }
};

}  // namespace lsic::LSIC_ISA
