// Fetches what a kernel will touch next a few cache lines at a time, between its multiplications.
// Otherwise a core takes turns at waiting for memory and at arithmetic, and the two times add up.
#pragma once

#include "cpu/matrix.h"

namespace lsic::LSIC_ISA {

class Lookahead {
 public:
  void reset() { count_ = next_ = 0, line_ = end_ = 0; }

  // It is only a hint, so what does not fit, or has no contiguous axis, is dropped.
  void add(Matrix matrix, Index rows, Index columns) {
    if (matrix.column_stride != 1 || (columns == 1 && matrix.row_stride == 1)) {
      if (matrix.row_stride == 1) add_runs(matrix.data, columns, rows, matrix.column_stride);
    } else {
      add_runs(matrix.data, rows, columns, matrix.row_stride);
    }
  }

  LSIC_INLINE void fetch(Index lines) {
    for (; lines > 0 && (line_ < end_ || start_next_run()); --lines, line_ += kLineBytes)
      __builtin_prefetch(reinterpret_cast<const void*>(line_), 0, 2);
  }

 private:
  static constexpr int kCapacity = 128;
  static constexpr std::uintptr_t kLineBytes = kCacheLine * sizeof(float);

  struct Runs {
    const float* first;
    Index count, length, stride;
  };

  void add_runs(const float* first, Index count, Index length, Index stride) {
    if (count_ == kCapacity || count <= 0) return;
    runs_[count_++] = stride == length ? Runs{first, 1, count * length, 0} : Runs{first, count, length, stride};
  }

  LSIC_INLINE bool start_next_run() {
    if (next_ == count_) return false;
    Runs& runs = runs_[next_];
    line_ = reinterpret_cast<std::uintptr_t>(runs.first) & ~(kLineBytes - 1);
    end_ = reinterpret_cast<std::uintptr_t>(runs.first + runs.length);
    runs.first += runs.stride;
    next_ += --runs.count == 0;
    return true;
  }

  Runs runs_[kCapacity];
  int count_ = 0, next_ = 0;
  std::uintptr_t line_ = 0, end_ = 0;
};

}  // namespace lsic::LSIC_ISA
