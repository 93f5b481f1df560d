"""Convolution as an implicit matrix product: the output and input gradient, and the weight gradient.

Operands are channels-last with a multiple of 8 channels, so that every load is 16 bytes. The depth of
the product runs over taps, then channels. Image sizes are not specialised on, so they never recompile.
"""

import triton
import triton.language as tl

from lsic_prvs_ops.runtime.triton_tiles import masked, tile_offsets


@triton.jit
def _locate(position: tl.tensor, height: tl.tensor, width: tl.tensor) -> tl.tuple:
    line = position // width
    return (line // height)[:, None], (line % height)[:, None], (position % width)[:, None]


@triton.jit
def _load_patches(
    image: tl.tensor, mask: tl.tensor, sample: tl.tensor, y: tl.tensor, x: tl.tensor, present: tl.tensor,
    first: tl.tensor, height: tl.tensor, width: tl.tensor,
    CHANNELS: tl.constexpr, TAPS_Y: tl.constexpr, TAPS_X: tl.constexpr, DILATION_Y: tl.constexpr,
    DILATION_X: tl.constexpr, BLOCK_DEPTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Columns `first` onwards of the masked patches whose corners are at (y, x)."""
    steps = tl.arange(0, BLOCK_DEPTH)[None, :]
    if CHANNELS % BLOCK_DEPTH == 0:  # The block lies within one tap, so one mask value serves a row.
        tap = first // CHANNELS
        channel = tl.multiple_of(first % CHANNELS, BLOCK_DEPTH) + steps
    else:
        depth = tl.multiple_of(first, BLOCK_DEPTH) + steps
        tap = depth // CHANNELS
        channel = depth % CHANNELS
        present = present & (tap < TAPS_Y * TAPS_X)
    y += tap // TAPS_X * DILATION_Y
    x += tap % TAPS_X * DILATION_X
    inside = present & (y >= 0) & (y < height) & (x >= 0) & (x < width)
    pixel = (sample * height + y) * width + x
    patches = tl.load(image + pixel.to(tl.int64) * CHANNELS + channel, inside, other=0)
    if mask is not None:
        patches = masked(patches, tl.load(mask + pixel, inside, other=0)).to(patches.dtype)
    return patches


@triton.jit(do_not_specialize=["positions", "grid_height", "grid_width", "height", "width", "out_height", "out_width"])
def convolve_kernel(
    images: tl.tuple, masks: tl.tuple, weights: tl.tuple, output: tl.tensor, scale: tl.tensor, bias: tl.tensor,
    gate: tl.tensor, slope: tl.tensor, positions: tl.tensor, grid_height: tl.tensor, grid_width: tl.tensor,
    height: tl.tensor, width: tl.tensor, out_height: tl.tensor, out_width: tl.tensor,
    WIDTHS: tl.constexpr, BLOCK_DEPTHS: tl.constexpr, OUT_CHANNELS: tl.constexpr, OUT_LAYOUT: tl.constexpr,
    TAPS_Y: tl.constexpr, TAPS_X: tl.constexpr, DILATION_Y: tl.constexpr, DILATION_X: tl.constexpr,
    STEP_Y: tl.constexpr, STEP_X: tl.constexpr, ORIGIN_Y: tl.constexpr, ORIGIN_X: tl.constexpr,
    OUT_STEP_Y: tl.constexpr, OUT_STEP_X: tl.constexpr, OUT_ORIGIN_Y: tl.constexpr, OUT_ORIGIN_X: tl.constexpr,
    PRECISION: tl.constexpr, BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """Position i of the grid reads the patch at ORIGIN + i * STEP and writes OUT_ORIGIN + i * OUT_STEP + phase.

    A transposed convolution has one phase for each step of its stride, so it multiplies no inserted zeros.
    Each image has its own (phases, channels, depth) weights, padded to whole blocks.
    """
    phase = tl.program_id(2)
    position = tl.program_id(0) * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)
    present = (position < positions)[:, None]
    sample, y, x = _locate(position, grid_height, grid_width)
    channel = (tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS))[None, :]
    weight_row = (phase * tl.num_programs(1) * BLOCK_CHANNELS + channel).to(tl.int64)

    total = tl.zeros((BLOCK_PIXELS, BLOCK_CHANNELS), tl.float32)
    for part in tl.static_range(len(images)):
        total = _add_image(
            total, images[part], masks[part], weights[part], weight_row,
            sample, ORIGIN_Y + y * STEP_Y, ORIGIN_X + x * STEP_X, present, height, width,
            WIDTHS[part], TAPS_Y, TAPS_X, DILATION_Y, DILATION_X, PRECISION, BLOCK_DEPTHS[part],
        )  # fmt: skip

    y = OUT_ORIGIN_Y + y * OUT_STEP_Y + phase // OUT_STEP_X
    x = OUT_ORIGIN_X + x * OUT_STEP_X + phase % OUT_STEP_X
    present = present & (y >= 0) & (y < out_height) & (x >= 0) & (x < out_width)
    pixel, area = y * out_width + x, out_height * out_width
    if scale is not None:
        total = masked(total, tl.load(scale + sample * area + pixel, present, other=0))
    if bias is not None:
        shift = tl.load(bias + channel, channel < OUT_CHANNELS, other=0).to(tl.float32)
        if gate is not None:
            shift = shift * tl.load(gate + sample * area + pixel, present, other=0)
        total += shift
    if slope is not None:
        total = tl.where(total < 0, total * slope, total)
    offsets = tile_offsets(sample, pixel, channel, area, OUT_CHANNELS, OUT_LAYOUT)
    tl.store(output + offsets, total, present & (channel < OUT_CHANNELS))


@triton.jit
def _add_image(
    total: tl.tensor, image: tl.tensor, mask: tl.tensor, weight: tl.tensor, weight_row: tl.tensor, sample: tl.tensor,
    y: tl.tensor, x: tl.tensor, present: tl.tensor, height: tl.tensor, width: tl.tensor,
    CHANNELS: tl.constexpr, TAPS_Y: tl.constexpr, TAPS_X: tl.constexpr, DILATION_Y: tl.constexpr,
    DILATION_X: tl.constexpr, PRECISION: tl.constexpr, BLOCK_DEPTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    DEPTH: tl.constexpr = (TAPS_Y * TAPS_X * CHANNELS + BLOCK_DEPTH - 1) // BLOCK_DEPTH * BLOCK_DEPTH
    weight += weight_row * DEPTH + tl.arange(0, BLOCK_DEPTH)[:, None]
    for first in range(0, DEPTH, BLOCK_DEPTH):
        patches = _load_patches(
            image, mask, sample, y, x, present, first, height, width,
            CHANNELS, TAPS_Y, TAPS_X, DILATION_Y, DILATION_X, BLOCK_DEPTH,
        )  # fmt: skip
        total = tl.dot(patches, tl.load(weight + first), total, input_precision=PRECISION)
    return total


@triton.jit(do_not_specialize=["positions", "share_length", "coarse_height", "coarse_width", "height", "width"])
def weight_gradient_kernel(
    fine: tl.tensor, fine_mask: tl.tensor, coarse: tl.tensor, coarse_mask: tl.tensor, sums: tl.tensor,
    positions: tl.tensor, share_length: tl.tensor, coarse_height: tl.tensor, coarse_width: tl.tensor, height: tl.tensor,
    width: tl.tensor,
    FINE_CHANNELS: tl.constexpr, COARSE_CHANNELS: tl.constexpr, TAPS_Y: tl.constexpr, TAPS_X: tl.constexpr,
    DILATION_Y: tl.constexpr, DILATION_X: tl.constexpr, STEP_Y: tl.constexpr, STEP_X: tl.constexpr,
    ORIGIN_Y: tl.constexpr, ORIGIN_X: tl.constexpr, PRECISION: tl.constexpr, BLOCK_PIXELS: tl.constexpr,
    BLOCK_DEPTH: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """sums[share] = (the fine image's patches)^T (the coarse image), over that share of the positions.

    The caller adds up the shares. With no atomics, every run gives the same bits.
    """
    DEPTH: tl.constexpr = TAPS_Y * TAPS_X * FINE_CHANNELS
    first, share = tl.program_id(0) * BLOCK_DEPTH, tl.program_id(2)
    channel = (tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS))[None, :]
    total = tl.zeros((BLOCK_DEPTH, BLOCK_CHANNELS), tl.float32)
    for start in range(share * share_length, tl.minimum((share + 1) * share_length, positions), BLOCK_PIXELS):
        position = start + tl.arange(0, BLOCK_PIXELS)
        present = (position < positions)[:, None]
        sample, y, x = _locate(position, coarse_height, coarse_width)
        patches = _load_patches(
            fine, fine_mask, sample, ORIGIN_Y + y * STEP_Y, ORIGIN_X + x * STEP_X, present, first, height, width,
            FINE_CHANNELS, TAPS_Y, TAPS_X, DILATION_Y, DILATION_X, BLOCK_DEPTH,
        )  # fmt: skip
        offsets = position[:, None].to(tl.int64) * COARSE_CHANNELS + channel
        pixels = tl.load(coarse + offsets, present & (channel < COARSE_CHANNELS), other=0)
        if coarse_mask is not None:
            pixels = masked(pixels, tl.load(coarse_mask + position[:, None], present, other=0)).to(pixels.dtype)
        total = tl.dot(tl.trans(patches), pixels, total, input_precision=PRECISION)
    depth = (first + tl.arange(0, BLOCK_DEPTH))[:, None]
    offsets = (share.to(tl.int64) * DEPTH + depth) * COARSE_CHANNELS + channel
    tl.store(sums + offsets, total, (depth < DEPTH) & (channel < COARSE_CHANNELS))
