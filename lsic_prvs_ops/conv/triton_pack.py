"""Streams between a list of images, in any layouts, and the one aligned image that a matrix product takes or gives.

The joined image is channels-last with a multiple of 8 channels. Each of the others is a Part of cuda_operands.py.
"""

import triton
import triton.language as tl

from lsic_prvs_ops.runtime.triton_tiles import (
    ABSENT,
    CHANNELS_LAST,
    ONE_PLANE,
    load_tile,
    masked,
    store_tile,
    tile_offsets,
)


@triton.jit
def _overlaps(part: tl.tuple, first_channel: tl.tensor, BLOCK_CHANNELS: tl.constexpr) -> tl.tensor:
    return (first_channel < part.first + part.channels) & (first_channel + BLOCK_CHANNELS > part.first)


@triton.jit
def _place_in(
    part: tl.tuple, first_channel: tl.tensor, sample: tl.tensor, pixel: tl.tensor, present: tl.tensor, area: tl.tensor,
    BLOCK_CHANNELS: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """A tile's channels as the part counts them, its pointers, and which of them the part has."""
    channel = (first_channel - part.first + tl.arange(0, BLOCK_CHANNELS))[None, :]
    pointers = part.image + tile_offsets(sample, pixel, channel, area, part.channels, part.layout)
    return channel, pointers, present & (channel >= 0) & (channel < part.channels)


@triton.jit
def _load_plane(
    plane: tl.tensor, sample: tl.tensor, pixel: tl.tensor, present: tl.tensor, area: tl.tensor
) -> tl.tensor:
    return tl.load(plane + sample * area + pixel, present, other=0)


@triton.jit
def _times_factor(
    values: tl.tensor, part: tl.tuple, sample: tl.tensor, pixel: tl.tensor, channel: tl.tensor, present: tl.tensor,
    inside: tl.tensor, area: tl.tensor,
) -> tl.tensor:  # fmt: skip
    if part.factor_layout != ABSENT:
        if part.factor_layout == ONE_PLANE:
            factor = _load_plane(part.factor, sample, pixel, present, area)
        else:
            offsets = tile_offsets(sample, pixel, channel, area, part.channels, part.factor_layout)
            factor = tl.load(part.factor + offsets, inside, other=0)
        values = masked(values, factor)
    return values


@triton.jit(do_not_specialize=["area", "positions", "share_length"])
def join_kernel(
    joined: tl.tensor, parts: tl.tuple, activated: tl.tensor, slope: tl.tensor, gate: tl.tensor, bias_sums: tl.tensor,
    area: tl.tensor, positions: tl.tensor, share_length: tl.tensor,
    CHANNELS: tl.constexpr, ACTIVATED_LAYOUT: tl.constexpr, BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """Channels that no part has are 0, as are the pixels past the parts' `positions`.

    A gradient, which is one part, also goes back through the activation and leaves this share of the bias's gradient.
    """
    BLOCKS: tl.constexpr = (CHANNELS + BLOCK_CHANNELS - 1) // BLOCK_CHANNELS
    first_channel = tl.program_id(0) % BLOCKS * BLOCK_CHANNELS
    share, sample = tl.program_id(0) // BLOCKS, tl.program_id(1)
    joined_channel = (first_channel + tl.arange(0, BLOCK_CHANNELS))[None, :]
    gated = tl.zeros((BLOCK_PIXELS, BLOCK_CHANNELS), tl.float32)
    for start in range(share * share_length, tl.minimum((share + 1) * share_length, area), BLOCK_PIXELS):
        pixel = (start + tl.arange(0, BLOCK_PIXELS))[:, None]
        present = (pixel < area) & (sample * area + pixel < positions)
        tile = tl.zeros((BLOCK_PIXELS, BLOCK_CHANNELS), tl.float32)
        for index in tl.static_range(len(parts)):
            if len(parts) == 1 or _overlaps(parts[index], first_channel, BLOCK_CHANNELS):
                channel, pointers, inside = _place_in(
                    parts[index], first_channel, sample, pixel, present, area, BLOCK_CHANNELS
                )
                values = tl.load(pointers, inside, other=0).to(tl.float32)
                if activated is not None:
                    outputs = load_tile(activated, sample, pixel, channel, area, parts[0].channels, ACTIVATED_LAYOUT)
                    values = tl.where(outputs.to(tl.float32) > 0, values, values * slope)
                if bias_sums is not None:
                    gated += values if gate is None else masked(values, _load_plane(gate, sample, pixel, present, area))
                values = _times_factor(values, parts[index], sample, pixel, channel, present, inside, area)
                tile = tl.where(inside, values, tile)
        if joined is not None:
            store_tile(joined, tile, sample, pixel, joined_channel, area, CHANNELS, CHANNELS_LAST)
    if bias_sums is not None:
        bias_sums += (sample * (tl.num_programs(0) // BLOCKS) + share).to(tl.int64) * parts[0].channels
        tl.store(bias_sums + joined_channel, tl.sum(gated, 0, keep_dims=True), joined_channel < parts[0].channels)


@triton.jit
def store_parts(
    tile: tl.tensor, parts: tl.tuple, bias: tl.tensor, gate: tl.tensor, slope: tl.tensor, first_channel: tl.tensor,
    sample: tl.tensor, pixel: tl.tensor, present: tl.tensor, area: tl.tensor, BLOCK_CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """Writes activate(tile * factor + bias * gate) to the parts that own a float32 tile's channels."""
    for index in tl.static_range(len(parts)):
        if len(parts) == 1 or _overlaps(parts[index], first_channel, BLOCK_CHANNELS):
            channel, pointers, inside = _place_in(
                parts[index], first_channel, sample, pixel, present, area, BLOCK_CHANNELS
            )
            values = _times_factor(tile, parts[index], sample, pixel, channel, present, inside, area)
            if bias is not None:
                shift = tl.load(bias + channel, channel < parts[index].channels, other=0).to(tl.float32)
                values += shift if gate is None else shift * _load_plane(gate, sample, pixel, present, area)
            if slope is not None:
                values = tl.where(values < 0, values * slope, values)
            tl.store(pointers, values, inside)


@triton.jit(do_not_specialize=["area"])
def split_kernel(
    joined: tl.tensor, parts: tl.tuple, bias: tl.tensor, gate: tl.tensor, slope: tl.tensor, area: tl.tensor,
    CHANNELS: tl.constexpr, BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    BLOCKS: tl.constexpr = (CHANNELS + BLOCK_CHANNELS - 1) // BLOCK_CHANNELS
    first_channel, sample = tl.program_id(0) % BLOCKS * BLOCK_CHANNELS, tl.program_id(1)
    pixel = (tl.program_id(0) // BLOCKS * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS))[:, None]
    channel = (first_channel + tl.arange(0, BLOCK_CHANNELS))[None, :]
    tile = load_tile(joined, sample, pixel, channel, area, CHANNELS, CHANNELS_LAST).to(tl.float32)
    store_parts(tile, parts, bias, gate, slope, first_channel, sample, pixel, pixel < area, area, BLOCK_CHANNELS)
