"""Triton helpers that address a (pixels, channels) tile of an image in either layout."""

import triton
import triton.language as tl

from lsic_prvs_ops.runtime import triton_launch

CHANNELS_LAST = tl.constexpr(triton_launch.CHANNELS_LAST)
ONE_PLANE = tl.constexpr(triton_launch.ONE_PLANE)
ABSENT = tl.constexpr(triton_launch.ABSENT)
ALIGNED_PLANAR = tl.constexpr(triton_launch.ALIGNED_PLANAR)
ALIGNED_PIXELS = tl.constexpr(triton_launch.ALIGNED_PIXELS)


@triton.jit
def restated(pixels: tl.tensor, LAYOUT: tl.constexpr) -> tl.tensor:
    """The same number of pixels. If the layout makes it a multiple of a run, the compiler now knows."""
    return pixels // ALIGNED_PIXELS * ALIGNED_PIXELS if LAYOUT == ALIGNED_PLANAR else pixels


@triton.jit
def block_from(start: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """`start` is a multiple of BLOCK. On a loop's counter, tl.multiple_of would not tell the compiler so."""
    return start // BLOCK * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def tile_offsets(
    sample: tl.tensor, pixel: tl.tensor, channel: tl.tensor, area: tl.tensor,
    CHANNELS: tl.constexpr, LAYOUT: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """`sample` is a scalar or a column, `pixel` a column and `channel` a row.

    CHANNELS is a constant, which is what lets the compiler prove 16-byte alignment.
    """
    area = restated(area, LAYOUT)
    first = sample.to(tl.int64) * area
    if LAYOUT == CHANNELS_LAST:
        offsets = (first + pixel) * CHANNELS + channel
    else:
        offsets = first * CHANNELS + channel.to(tl.int64) * area + pixel
    return offsets


@triton.jit
def load_tile(
    image: tl.tensor, sample: tl.tensor, pixel: tl.tensor, channel: tl.tensor, area: tl.tensor,
    CHANNELS: tl.constexpr, LAYOUT: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    inside = (pixel < restated(area, LAYOUT)) & (channel < CHANNELS)
    return tl.load(image + tile_offsets(sample, pixel, channel, area, CHANNELS, LAYOUT), inside, other=0)


@triton.jit
def store_tile(
    image: tl.tensor, values: tl.tensor, sample: tl.tensor, pixel: tl.tensor, channel: tl.tensor, area: tl.tensor,
    CHANNELS: tl.constexpr, LAYOUT: tl.constexpr,
) -> None:  # fmt: skip
    inside = (pixel < restated(area, LAYOUT)) & (channel < CHANNELS)
    tl.store(image + tile_offsets(sample, pixel, channel, area, CHANNELS, LAYOUT), values, inside)


@triton.jit
def masked(values: tl.tensor, factor: tl.tensor) -> tl.tensor:
    """In float32. Selects rather than multiplies, because NaN times 0 is NaN."""
    factor = factor.to(tl.float32)
    return tl.where(factor != 0, values.to(tl.float32) * factor, 0.0)
