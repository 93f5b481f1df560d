"""Launches the Triton kernels. Both passes divide the image among programs in the same way."""

from typing import Any

import torch
from torch import Tensor

from lsic_prvs_ops.batch_norm.problem import Norm, Saved
from lsic_prvs_ops.runtime.routes import Refusal
from lsic_prvs_ops.runtime.tensors import empty_like
from lsic_prvs_ops.runtime.triton_launch import block_for, ceil_div, launch, refusal_for, split_pixels

_TILE_BYTES = 2**13


def declines(image: Tensor) -> Refusal | None:
    return refusal_for(image.device, 1, image.numel() // image.shape[1])


def _division(image: Tensor) -> tuple[tuple[int, int], Tensor, dict[str, Any]]:
    """The grid, room for two sums from each share, and the arguments that describe them."""
    channels = image.shape[1]
    pixels, block_channels = image.numel() // channels, block_for(channels, 64)
    block_pixels, blocks = _TILE_BYTES // image.element_size() // block_channels, ceil_div(channels, block_channels)
    shares, share_length = split_pixels(pixels, block_pixels, blocks)
    sums = image.new_empty((shares, 2, channels), dtype=torch.float32)
    sizes = {"CHANNELS": channels, "BLOCK_PIXELS": block_pixels, "BLOCK_CHANNELS": block_channels}
    return (blocks, shares), sums, {"pixels": pixels, "share_length": share_length, **sizes, "num_warps": 8}


def forward(problem: Norm) -> tuple[Tensor, Tensor]:
    from lsic_prvs_ops.batch_norm.triton_norm import moments_kernel, normalise_kernel

    input = problem.input
    grid, sums, division = _division(input)
    output, statistics = empty_like(input), sums.new_empty(sums.shape[1:])
    if problem.momentum is not None:
        launch(moments_kernel, grid, input.device, sums, input, **division)
    launch(normalise_kernel, grid, input.device, output, statistics, sums, *problem, **division)
    return output, statistics


def backward(saved: Saved, gradient: Tensor, for_residual: bool) -> tuple[Tensor | None, ...]:
    from lsic_prvs_ops.batch_norm.triton_norm import gradient_sums_kernel, normalise_backward_kernel

    input = saved.input
    grid, sums, division = _division(input)
    found = (empty_like(input), empty_like(input) if for_residual else None, *map(empty_like, saved[2:4]))
    given = (gradient, *saved[:5], saved.slope)
    launch(gradient_sums_kernel, grid, input.device, sums, *given, **division)
    launch(normalise_backward_kernel, grid, input.device, *found, sums, *given, **division, FROM_BATCH=saved.from_batch)
    return found
