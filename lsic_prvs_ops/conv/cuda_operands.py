"""Moves images and weights to and from the form that tensor cores want: channels-last, in whole 16-byte runs."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lsic_prvs_ops.runtime.pointers import DTYPE_CODES, checked
from lsic_prvs_ops.runtime.triton_launch import (
    ABSENT,
    ALIGNED_PLANAR,
    ALL_REGISTERS,
    CHANNELS_LAST,
    ONE_PLANE,
    PLANAR,
    add_shares,
    ceil_div,
    dense,
    launch,
    split_pixels,
)

ALIGNED_CHANNELS = 8  # 16 bytes in half precision.
_TILE_ELEMENTS = 4096


class Part(NamedTuple):
    """One of the images that lie side by side in a joined one. The last four are Triton constants."""

    image: Tensor
    factor: Tensor | None
    first: Any  # Its first channel in the joined image.
    channels: Any
    layout: Any
    factor_layout: Any


Parts = tuple[Part, ...]


class Epilogue(NamedTuple):
    bias: Tensor | None = None
    gate: Tensor | None = None
    slope: float | None = None


def aligned(channels: int) -> int:
    return ceil_div(channels, ALIGNED_CHANNELS) * ALIGNED_CHANNELS


def empty_joined(like: Tensor, shape: Sequence[int]) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=torch.channels_last)


def plane_for(factor: Tensor | None, image: Tensor) -> Tensor | None:
    if factor is None:
        return None
    plane = factor if factor.shape[1] == 1 else factor[:, :1]
    return checked(plane, (image.shape[0], 1, *image.shape[2:]), image.device, DTYPE_CODES).contiguous()


def _laid_out(image: Tensor) -> tuple[Tensor, int]:
    """One channel, or one pixel, is in both layouts, and counts as the faster."""
    return (image, CHANNELS_LAST) if image.is_contiguous(memory_format=torch.channels_last) else dense(image)


@functools.lru_cache(4096)
def _as_constants(*values: int) -> tuple[Any, ...]:
    from triton.language import constexpr

    return tuple(map(constexpr, values))


def parts_of(images: Sequence[Tensor], factors: Sequence[Tensor | None], firsts: Sequence[int] = (0,)) -> Parts:
    """An image with gaps is copied, so one that is to be written must have none."""
    found = []
    for image, factor, first in zip(images, factors, firsts, strict=True):
        image, layout = _laid_out(checked(image, image.shape, images[0].device, (images[0].dtype,)))
        if factor is None:
            factor, factor_layout = image, ABSENT  # Triton 3.6 cannot take None in a nested tuple.
        elif factor.shape[1] == 1 or factor.stride(1) == 0:
            factor, factor_layout = plane_for(factor, image), ONE_PLANE
        else:
            factor, factor_layout = _laid_out(checked(factor, image.shape, image.device, DTYPE_CODES))
        found.append(Part(image, factor, *_as_constants(first, image.shape[1], layout, factor_layout)))
    return tuple(found)


def end_of(parts: Parts) -> int:
    return parts[-1].first.value + parts[-1].channels.value


def _layout_of(parts: Parts, other: int = CHANNELS_LAST) -> int:
    """Planar if any image is."""
    for layout in (other, *(one.value for part in parts for one in (part.layout, part.factor_layout))):
        if layout in (PLANAR, ALIGNED_PLANAR):
            return layout
    return CHANNELS_LAST


def _tiling(shape: Sequence[int], layout: int) -> tuple[int, int, int, dict[str, int]]:
    """Samples, their pixels, blocks of channels, and the tile. Channels-last samples count as one."""
    batch, channels, height, width = shape
    block = min(64, 1 << (channels - 1).bit_length())
    samples, area = (1, batch * height * width) if layout == CHANNELS_LAST else (batch, height * width)
    tile = {"CHANNELS": channels, "LAYOUT": layout, "BLOCK_PIXELS": _TILE_ELEMENTS // block, "BLOCK_CHANNELS": block}
    return samples, area, ceil_div(channels, block), tile


def join(parts: Parts, batch: int | None = None) -> Tensor:
    """The parts times their factors, with zeros up to aligned channels and up to `batch`."""
    return _join(parts, batch or len(parts[0].image))[0]


def join_gradient(
    parts: Parts, activated: Tensor | None, slope: float, gate: Tensor | None, with_bias: bool
) -> tuple[Tensor, Tensor | None]:
    """The gradient of the bare convolution's output, and the bias's gradient from the same pass."""
    return _join(parts, len(parts[0].image), activated, slope, gate, with_bias)


def _join(
    parts: Parts,
    batch: int,
    activated: Tensor | None = None,
    slope: float = 1.0,
    gate: Tensor | None = None,
    with_bias: bool = False,
) -> tuple[Tensor, Tensor | None]:
    from lsic_prvs_ops.conv.triton_pack import join_kernel

    first = parts[0].image
    shape = (batch, aligned(end_of(parts)), *first.shape[2:])
    is_plain = parts[0].factor_layout.value == ABSENT and activated is None
    is_ready = is_plain and first.shape == shape and parts[0].layout.value == CHANNELS_LAST
    if is_ready and not with_bias:
        return first, None
    joined = first if is_ready else empty_joined(first, shape)
    activated_layout = CHANNELS_LAST
    if activated is not None:
        activated, activated_layout = _laid_out(checked(activated, first.shape, first.device, (first.dtype,)))
    samples, area, blocks, tile = _tiling(joined.shape, _layout_of(parts, activated_layout))
    shares, share_length, sums = ceil_div(area, tile["BLOCK_PIXELS"]), tile["BLOCK_PIXELS"], None
    if with_bias:
        shares, share_length = split_pixels(area, share_length, blocks * samples, waves=2)
        sums = first.new_empty((1, samples * shares, first.shape[1]), dtype=torch.float32)
    launch(
        join_kernel, (blocks * shares, samples), first.device,
        None if is_ready else joined, parts, activated, slope,
        plane_for(gate, first) if with_bias else None, sums, area, first.numel() // first.shape[1], share_length,
        ACTIVATED_LAYOUT=activated_layout, **tile, **ALL_REGISTERS,
    )  # fmt: skip
    if sums is None:
        return joined, None
    bias = first.new_empty(first.shape[1])
    add_shares([bias], [sums], are_short=True)
    return joined, bias


def split(joined: Tensor, parts: Parts, epilogue: Epilogue) -> None:
    """Fills the parts, which may have a smaller batch. One may be the joined image itself."""
    from lsic_prvs_ops.conv.triton_pack import split_kernel

    samples, area, blocks, tile = _tiling((len(parts[0].image), *joined.shape[1:]), _layout_of(parts))
    launch(
        split_kernel, (blocks * ceil_div(area, tile["BLOCK_PIXELS"]), samples), joined.device,
        joined, parts, *epilogue, area, **tile,
    )  # fmt: skip
