"""Adds up the partial sums that programs leave. Unlike atomics, this gives the same bits on every run."""

import triton
import triton.language as tl


@triton.jit
def sum_of_shares(
    sums: tl.tensor, sample: tl.tensor, index: tl.tensor, shares: tl.tensor, length: tl.tensor,
    BLOCK_SHARES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Of (batch, shares, length) sums, at a row of indices."""
    total = tl.zeros((BLOCK_SHARES, index.shape[1]), tl.float32)
    for first in range(0, shares, BLOCK_SHARES):
        share = first + tl.arange(0, BLOCK_SHARES)[:, None]
        total += tl.load(
            sums + (sample * shares + share) * length + index, (share < shares) & (index < length), other=0
        )
    return tl.sum(total, 0, keep_dims=True)


@triton.jit(do_not_specialize=["shares", "length"])
def add_shares_kernel(
    totals: tl.tuple, sums: tl.tuple, shares: tl.tensor, length: tl.tensor,
    MULTIPLE: tl.constexpr, BLOCK_SHARES: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    length = length // MULTIPLE * MULTIPLE  # It is one already. This tells the compiler, which then makes wide loads.
    sample = tl.program_id(1).to(tl.int64)
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[None, :]
    for part in tl.static_range(len(totals)):
        total = sum_of_shares(sums[part], sample, index, shares, length, BLOCK_SHARES)
        tl.store(totals[part] + sample * length + index, total, index < length)
