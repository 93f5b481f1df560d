"""The streaming Triton kernel that readies an operand which the matrix kernels cannot read as it is."""

import triton
import triton.language as tl

from lsic_prvs_ops.runtime.triton_tiles import load_tile, masked, tile_offsets


@triton.jit(do_not_specialize=["area"])
def pack_kernel(
    target: tl.tensor, source: tl.tensor, factor: tl.tensor, activated: tl.tensor, gate: tl.tensor,
    bias_sums: tl.tensor, slope: tl.tensor, area: tl.tensor,
    CHANNELS: tl.constexpr, WRITTEN_CHANNELS: tl.constexpr, TARGET_CHANNELS: tl.constexpr, FIRST_CHANNEL: tl.constexpr,
    TARGET_LAYOUT: tl.constexpr, SOURCE_LAYOUT: tl.constexpr, FACTOR_LAYOUT: tl.constexpr,
    ACTIVATED_LAYOUT: tl.constexpr, BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """Writes source * factor to the target from FIRST_CHANNEL on, and zeros up to WRITTEN_CHANNELS.

    A gradient also goes back through the activation, and leaves each block's share of the bias gradient.
    """
    sample = tl.program_id(2)
    pixel = (tl.program_id(0) * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS))[:, None]
    channel = (tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS))[None, :]
    values = load_tile(source, sample, pixel, channel, area, CHANNELS, SOURCE_LAYOUT).to(tl.float32)
    if activated is not None:
        outputs = load_tile(activated, sample, pixel, channel, area, CHANNELS, ACTIVATED_LAYOUT).to(tl.float32)
        values = tl.where(outputs > 0, values, values * slope)
    if bias_sums is not None:
        gated = values
        if gate is not None:
            gated = masked(values, tl.load(gate + sample * area + pixel, pixel < area, other=0))
        row = (sample * tl.num_programs(0) + tl.program_id(0)).to(tl.int64)
        tl.store(bias_sums + row * CHANNELS + channel, tl.sum(gated, 0, keep_dims=True), channel < CHANNELS)
    if factor is not None:
        values = masked(values, load_tile(factor, sample, pixel, channel, area, CHANNELS, FACTOR_LAYOUT))
    offsets = tile_offsets(sample, pixel, FIRST_CHANNEL + channel, area, TARGET_CHANNELS, TARGET_LAYOUT)
    tl.store(target + offsets, values, (pixel < area) & (channel < WRITTEN_CHANNELS))
