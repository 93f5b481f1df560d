"""Launches the Triton matrix products, on aligned images and weights, and says where they lead cuDNN's."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lsic_prvs_ops.conv.cuda_operands import ALIGNED_CHANNELS, Epilogue, Parts, end_of
from lsic_prvs_ops.conv.geometry import Geometry
from lsic_prvs_ops.runtime.triton_launch import (
    ABSENT,
    ALL_REGISTERS,
    ONE_PLANE,
    add_shares,
    block_for,
    ceil_div,
    launch,
    product_options,
    split_pixels,
)

# Multiplications for each element moved, past which cuDNN's product is the faster. Timed on an H100.
_MOST_FOR_OUTPUT = 400  # Here ours also saves the pass that finishes the output.
_MOST_FOR_INPUT_GRADIENT, _MOST_FOR_WEIGHT = 150, 100


class _Axis(NamedTuple):
    """One axis as convolve_kernel sees it."""

    grid: int
    kernel: int
    taps: int
    dilation: int
    step: int
    origin: int
    out_step: int
    out_origin: int


class _Tile(NamedTuple):
    BLOCK_PIXELS: int
    BLOCK_CHANNELS: int
    BLOCK_DEPTH: int
    num_warps: int
    num_stages: int


def _intensity(weight: Tensor, geometry: Geometry) -> float:
    return weight.numel() / (weight.shape[0] + weight.shape[1] * math.prod(geometry.stride))


def leads_for_image(weight: Tensor, geometry: Geometry, is_forward: bool) -> bool:
    to_fine = geometry.transposed == is_forward
    if to_fine and any(min(pair) > 1 for pair in zip(geometry.stride, geometry.dilation, strict=True)):
        return False  # The kernel cannot split that by phase.
    channels = weight.shape[1 if to_fine else 0]
    waste = ceil_div(channels, 64) * min(channels, 64) / channels  # A last block that is part empty costs as much.
    return waste * _intensity(weight, geometry) <= (_MOST_FOR_OUTPUT if is_forward else _MOST_FOR_INPUT_GRADIENT)


def leads_for_weight(weight: Tensor, geometry: Geometry) -> bool:
    coarse, fine = weight.shape[:2]
    is_ragged = coarse <= 64 and fine < 128 and fine % 64 != 0  # cuDNN's tiles are then largely empty.
    return _intensity(weight, geometry) <= _MOST_FOR_WEIGHT * (10 if is_ragged else 1)


def _image_tile(source: Tensor, channels: int, taps: int, parts: Parts) -> _Tile:
    if source.element_size() != 2:
        return _Tile(64, block_for(channels, 64), 32, 4, 3)
    # Finishing several parts, or reading a dense mask, takes the registers of half the pixels.
    is_plain = len(parts) == 1 and parts[0].factor_layout.value in (ONE_PLANE, ABSENT)
    if is_plain and channels <= 16 and taps > 1:
        return _Tile(128, 16, 32, 4, 4)
    return _Tile(128 if is_plain else 64, block_for(channels, 64), block_for(taps * source.shape[1], 64), 4, 3)


def _weight_tile(coarse: Tensor, depth: int) -> _Tile:
    if coarse.element_size() != 2:
        return _Tile(32, block_for(coarse.shape[1], 64), 64, 4, 3)
    return _Tile(64, block_for(coarse.shape[1], 64), block_for(depth, 128 if -depth % 128 < 64 else 64), 4, 4)


def _axes(geometry: Geometry, kernel_size: Sequence[int], out_size: Sequence[int], to_fine: bool) -> list[_Axis]:
    axes = []
    for size, taps, stride, padding, dilation in zip(out_size, kernel_size, *geometry[:3], strict=True):
        if to_fine:  # Each phase of the output meets every stride-th tap, walking the input backwards.
            skipped = padding // stride
            origin = skipped * stride - padding
            grid = ceil_div(size - origin, stride)
            axes.append(_Axis(grid, taps, ceil_div(taps, stride), -dilation, 1, skipped, stride, origin))
        else:
            axes.append(_Axis(size, taps, taps, dilation, stride, -padding, 1, 0))
    return axes


def _constants(axes: Sequence[_Axis], fields: Sequence[str], dtype: torch.dtype) -> dict[str, Any]:
    pairs = [(name, letter, axis) for name in fields for letter, axis in zip("YX", axes, strict=True)]
    options = product_options(dtype, torch.backends.cudnn.conv)  # type: ignore[attr-defined]
    return {f"{name.upper()}_{letter}": getattr(axis, name) for name, letter, axis in pairs} | options


def convolve(
    parts: Parts, source: Tensor, weight: Tensor, geometry: Geometry, to_fine: bool, epilogue: Epilogue
) -> None:
    """Fills the parts. Channels before the first and after the last are not computed."""
    from lsic_prvs_ops.conv.triton_gemm import convolve_kernel

    batch, _, *out_size = parts[0].image.shape
    down, across = _axes(geometry, weight.shape[2:], out_size, to_fine)
    first = parts[0].first.value // ALIGNED_CHANNELS * ALIGNED_CHANNELS
    tile, positions = (
        _image_tile(source, end_of(parts) - first, down.taps * across.taps, parts),
        batch * down.grid * across.grid,
    )
    blocks = ceil_div(end_of(parts) - first, tile.BLOCK_CHANNELS)
    programs = ceil_div(positions, tile.BLOCK_PIXELS) * blocks * down.out_step * across.out_step
    launch(
        convolve_kernel, (programs,), source.device,
        parts, *epilogue, source, weight, positions, down.grid, across.grid,
        *source.shape[2:], *out_size,
        FIRST_CHANNEL=first, BLOCKS=blocks, TO_FINE=to_fine, CHANNELS=source.shape[1],
        OUT_CHANNELS=weight.shape[1 if to_fine else 0], **tile._asdict(),
        **_constants((down, across), _Axis._fields[1:], source.dtype),
    )  # fmt: skip


def correlate(result: Tensor, fine: Tensor, coarse: Tensor, geometry: Geometry) -> None:
    """Fills an aligned weight's gradient."""
    from lsic_prvs_ops.conv.triton_gemm import weight_gradient_kernel

    batch, channels, *grid = coarse.shape
    depth, positions = result.numel() // channels, batch * math.prod(grid)
    tile = _weight_tile(coarse, depth)
    blocks = (ceil_div(depth, tile.BLOCK_DEPTH), ceil_div(channels, tile.BLOCK_CHANNELS))
    shares, share_length = split_pixels(positions, tile.BLOCK_PIXELS, math.prod(blocks), fewest_blocks=4)
    sums = fine.new_empty((1, shares, result.numel()), dtype=torch.float32)
    axes = _axes(geometry, result.shape[2:], grid, to_fine=False)
    launch(
        weight_gradient_kernel, (*blocks, shares), sums.device,
        fine, coarse, sums, positions, share_length, *grid, *fine.shape[2:],
        FINE_CHANNELS=fine.shape[1], COARSE_CHANNELS=channels, **tile._asdict(),
        **_constants(axes, ("taps", "dilation", "step", "origin"), fine.dtype) | ALL_REGISTERS,
    )  # fmt: skip
    add_shares([result], [sums], are_short=result.numel() <= 4096)
