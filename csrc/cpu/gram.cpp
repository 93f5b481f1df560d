// The Gram matrix, from one triangle, and the one product of its backward pass.
#include <initializer_list>

#include "cpu/kernels.h"
#include "cpu/lookahead.h"
#include "cpu/parallel.h"

namespace lsic::LSIC_ISA {
namespace {

constexpr Index kPixels = 96;

// A (rows, channels) matrix stored as consecutive (rows, kBlock) blocks.
struct Blocked {
  float* data;
  Index rows, channels;

  static Index floats(Index rows, Index channels) { return rows * round_up(channels, kBlock); }
  Index blocks() const { return ceil_div(channels, kBlock); }
  Index width(Index index) const { return piece_of(channels, kBlock, index).count; }
  Matrix block(Index index) const { return {data + index * rows * kBlock, kBlock}; }

  void fill(Stored source, Index count) const {
    for (Index index = 0; index < blocks(); ++index)
      copy_padded(block(index), source.from(0, index * kBlock), count, width(index));
  }
};

// Adds to the upper triangle of `sums`, and to a little of the lower one beside the diagonal.
void add_products(Multiply multiply, const Blocked& sums, const Blocked& stage, Index pixels, Into into,
                  Lookahead& ahead) {
  constexpr Index kHalf = kBlock / 2;
  for (Index right = 0; right < stage.blocks(); ++right) {
    const Matrix columns = stage.block(right), diagonal = sums.block(right).from(right * kBlock, 0);
    const Index width = stage.width(right);
    for (Index left = 0; left < right; ++left)
      multiply(sums.block(right).from(left * kBlock, 0), stage.block(left).transposed(), columns, kBlock, width, pixels,
               into, ahead);
    for (Index corner = 0; corner < width; corner += kHalf)
      multiply(diagonal.from(corner, corner), columns.from(0, corner).transposed(), columns.from(0, corner),
               lesser(kHalf, width - corner), width - corner, pixels, into, ahead);
  }
}

}  // namespace

void gram(const Tensor& gram, const Tensor& features, float scale, Index shares, int threads) {
  const Index batch = features.size[0], channels = features.size[1], blocks = ceil_div(channels, kBlock);
  const Scratch stages(Blocked::floats(kPixels, channels), threads);
  const Multiply multiply = multiply_for(features.dtype);
  const Scratch partial(Blocked::floats(channels, channels), batch * shares);
  const auto sums = [&](Index sample, Index share) {
    return Blocked{partial[sample * shares + share], channels, channels};
  };
  parallel_for(batch * shares, threads, [&](Index task, int worker) {
    const Index sample = task / shares, share = task % shares;
    const Blocked stage{stages[worker], kPixels, channels};
    const Stored pixels = sample_of(features, sample).transposed();
    const Range own = share_of(features.size[2], shares, share);
    for (Index first = own.first; first < own.end(); first += kPixels) {
      const Index count = lesser(kPixels, own.end() - first);
      stage.fill(pixels.from(first, 0), count);
      Lookahead ahead;
      ahead.add(pixels.from(first + count, 0), lesser(kPixels, own.end() - first - count), channels);
      add_products(multiply, sums(sample, share), stage, count, add_unless(first == own.first), ahead);
    }
  });

  parallel_for(batch * blocks, threads, [&](Index task, int) {
    const Index sample = task / blocks, block = task % blocks;
    const Range columns = piece_of(channels, kBlock, block);
    const Matrix total = sums(sample, 0).block(block);
    const Stored result = sample_of(gram, sample);
    for (Index row = 0; row < columns.end(); ++row) {
      for (Index column = greater(0, row - columns.first) / kLanes * kLanes; column < columns.count; column += kLanes) {
        Vec sum = {};
        for (Index share = 0; share < shares; ++share)
          sum += load_vec(&sums(sample, share).block(block).at(row, column));
        store_vec(&total.at(row, column), sum * scale);
      }
    }
    const Matrix diagonal = total.from(columns.first, 0);
    for (Index row = 1; row < columns.count; ++row)
      for (Index column = 0; column < row; ++column) diagonal.at(row, column) = diagonal.at(column, row);
    copy(result.from(0, columns.first), total, columns.end(), columns.count);
    copy(result.from(columns.first, 0), total.transposed(), columns.count, columns.first);
  });
}

void mix_channels(const Tensor& result, const Tensor& features, const Tensor& matrix, Index shares, int threads) {
  const Index channels = features.size[1];
  const Multiply multiply = multiply_for(features.dtype);
  const Scratch stages(Blocked::floats(kPixels, channels), threads), outputs(kPixels * kBlock, threads);
  const Scratch matrices(Blocked::floats(channels, channels), threads);
  parallel_for(features.size[0] * shares, threads, [&](Index task, int worker) {
    const Index sample = task / shares;
    const Blocked stage{stages[worker], kPixels, channels}, mixing{matrices[worker], channels, channels};
    const Stored mixed = sample_of(result, sample).transposed();
    const Matrix output{outputs[worker], kBlock};
    mixing.fill(sample_of(matrix, sample), channels);
    const Stored pixels = sample_of(features, sample).transposed();
    const Range own = share_of(features.size[2], shares, task % shares);
    for (Index first = own.first; first < own.end(); first += kPixels) {
      const Index count = lesser(kPixels, own.end() - first);
      stage.fill(pixels.from(first, 0), count);
      Lookahead ahead;
      const Range next{first + count, lesser(kPixels, own.end() - first - count)};
      ahead.add(pixels.from(next.first, 0), next.count, channels);
      ahead.add_output(mixed.from(next.first, 0), next.count, channels);
      for (Index to = 0; to < stage.blocks(); ++to) {
        for (Index from = 0; from < stage.blocks(); ++from)
          multiply(output, stage.block(from), mixing.block(to).from(from * kBlock, 0), count, stage.width(to),
                   stage.width(from), add_unless(from == 0), ahead);
        write_out(mixed.from(first, to * kBlock), output, count, stage.width(to));
      }
    }
  });
}

}  // namespace lsic::LSIC_ISA
