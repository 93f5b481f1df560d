"""Streams between a list of images, in any layouts, and the one aligned image that a matrix product takes or gives.

The joined image is channels-last with a multiple of 8 channels. Each of the others is a Part of cuda_operands.py.
A tile's `rows` are three vectors, their samples, their pixels and which exist, and then the area of a sample.
"""

import triton
import triton.language as tl

from lsic_prvs_ops.runtime.triton_tiles import (
    ABSENT,
    CHANNELS_LAST,
    ONE_PLANE,
    block_from,
    load_tile,
    masked,
    restated,
    store_tile,
    tile_offsets,
)


@triton.jit
def _overlaps(part: tl.tuple, first_channel: tl.tensor, BLOCK_CHANNELS: tl.constexpr) -> tl.tensor:
    return (first_channel < part.first + part.channels) & (first_channel + BLOCK_CHANNELS > part.first)


@triton.jit
def _own_channels(part: tl.tuple, first_channel: tl.tensor, BLOCK_CHANNELS: tl.constexpr) -> tl.tensor:
    return (first_channel - part.first + tl.arange(0, BLOCK_CHANNELS))[None, :]


@triton.jit
def _address(
    image: tl.tensor, part: tl.tuple, rows: tl.tuple, channel: tl.tensor, LAYOUT: tl.constexpr
) -> tl.tuple:  # fmt: skip
    """Pointers into an image of the part's shape, and which of them it has."""
    sample, pixel, present, area = rows
    pointers = image + tile_offsets(sample[:, None], pixel[:, None], channel, area, part.channels, LAYOUT)
    return pointers, present[:, None] & (channel >= 0) & (channel < part.channels)


@triton.jit
def _load(image: tl.tensor, part: tl.tuple, rows: tl.tuple, channel: tl.tensor, LAYOUT: tl.constexpr) -> tl.tensor:
    if LAYOUT == ONE_PLANE:  # As a column, each value would be loaded once for each of a thread's channels.
        sample, pixel, present, area = rows
        values = tl.load(image + sample * area + pixel, present, other=0)[:, None]
    else:
        pointers, inside = _address(image, part, rows, channel, LAYOUT)
        values = tl.load(pointers, inside, other=0)
    return values.to(tl.float32)


@triton.jit
def _times_factor(values: tl.tensor, part: tl.tuple, rows: tl.tuple, channel: tl.tensor) -> tl.tensor:
    if part.factor_layout != ABSENT:
        values = masked(values, _load(part.factor, part, rows, channel, part.factor_layout))
    return values


@triton.jit(do_not_specialize=["area", "positions", "share_length"])
def join_kernel(
    joined: tl.tensor, parts: tl.tuple, activated: tl.tensor, slope: tl.tensor, gate: tl.tensor, bias_sums: tl.tensor,
    area: tl.tensor, positions: tl.tensor, share_length: tl.tensor,
    CHANNELS: tl.constexpr, LAYOUT: tl.constexpr, ACTIVATED_LAYOUT: tl.constexpr, BLOCK_PIXELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """Channels that no part has are 0, as are the pixels past the parts' `positions`.

    A gradient, which is one part, also goes back through the activation and leaves this share of the bias's gradient.
    """
    BLOCKS: tl.constexpr = (CHANNELS + BLOCK_CHANNELS - 1) // BLOCK_CHANNELS
    first_channel = tl.program_id(0) % BLOCKS * BLOCK_CHANNELS
    share, sample = tl.program_id(0) // BLOCKS, tl.program_id(1)
    area, positions = restated(area, LAYOUT), restated(positions, LAYOUT)
    joined_channel = (first_channel + tl.arange(0, BLOCK_CHANNELS))[None, :]
    gated = tl.zeros((BLOCK_PIXELS, BLOCK_CHANNELS), tl.float32)
    for start in range(share * share_length, tl.minimum((share + 1) * share_length, area), BLOCK_PIXELS):
        pixel = block_from(start, BLOCK_PIXELS)
        rows = (
            tl.full((BLOCK_PIXELS,), sample, tl.int32),
            pixel,
            (pixel < area) & (sample * area + pixel < positions),
            area,
        )
        tile = tl.zeros((BLOCK_PIXELS, BLOCK_CHANNELS), tl.float32)
        for index in tl.static_range(len(parts)):
            if len(parts) == 1 or _overlaps(parts[index], first_channel, BLOCK_CHANNELS):
                channel = _own_channels(parts[index], first_channel, BLOCK_CHANNELS)
                values = _load(parts[index].image, parts[index], rows, channel, parts[index].layout)
                if activated is not None:
                    outputs = _load(activated, parts[index], rows, channel, ACTIVATED_LAYOUT)
                    values = tl.where(outputs > 0, values, values * slope)
                if bias_sums is not None:
                    gated += values if gate is None else masked(values, _load(gate, parts[0], rows, channel, ONE_PLANE))
                values = _times_factor(values, parts[index], rows, channel)
                tile = tl.where((channel >= 0) & (channel < parts[index].channels), values, tile)
        if joined is not None:
            store_tile(joined, tile, sample, pixel[:, None], joined_channel, area, CHANNELS, CHANNELS_LAST)
    if bias_sums is not None:
        bias_sums += (sample * (tl.num_programs(0) // BLOCKS) + share).to(tl.int64) * parts[0].channels
        tl.store(bias_sums + joined_channel, tl.sum(gated, 0, keep_dims=True), joined_channel < parts[0].channels)


@triton.jit
def store_parts(
    tile: tl.tensor, parts: tl.tuple, bias: tl.tensor, gate: tl.tensor, slope: tl.tensor, rows: tl.tuple,
    first_channel: tl.tensor, BLOCK_CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """Writes activate(tile * factor + bias * gate) to the parts that own a float32 tile's channels."""
    for index in tl.static_range(len(parts)):
        if len(parts) == 1 or _overlaps(parts[index], first_channel, BLOCK_CHANNELS):
            channel = _own_channels(parts[index], first_channel, BLOCK_CHANNELS)
            values = _times_factor(tile, parts[index], rows, channel)
            if bias is not None:
                shift = tl.load(bias + channel, channel < parts[index].channels, other=0).to(tl.float32)
                values += shift if gate is None else shift * _load(gate, parts[index], rows, channel, ONE_PLANE)
            if slope is not None:
                values = tl.where(values < 0, values * slope, values)
            pointers, inside = _address(parts[index].image, parts[index], rows, channel, parts[index].layout)
            tl.store(pointers, values, inside)


@triton.jit(do_not_specialize=["area"])
def split_kernel(
    joined: tl.tensor, parts: tl.tuple, bias: tl.tensor, gate: tl.tensor, slope: tl.tensor, area: tl.tensor,
    CHANNELS: tl.constexpr, LAYOUT: tl.constexpr, BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    area = restated(area, LAYOUT)
    BLOCKS: tl.constexpr = (CHANNELS + BLOCK_CHANNELS - 1) // BLOCK_CHANNELS
    first_channel, sample = tl.program_id(0) % BLOCKS * BLOCK_CHANNELS, tl.program_id(1)
    pixel = tl.program_id(0) // BLOCKS * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)
    channel = (first_channel + tl.arange(0, BLOCK_CHANNELS))[None, :]
    tile = load_tile(joined, sample, pixel[:, None], channel, area, CHANNELS, CHANNELS_LAST).to(tl.float32)
    rows = (tl.full((BLOCK_PIXELS,), sample, tl.int32), pixel, pixel < area, area)
    store_parts(tile, parts, bias, gate, slope, rows, first_channel, BLOCK_CHANNELS)
