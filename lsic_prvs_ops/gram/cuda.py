"""The fused route on a GPU: launches the Triton kernels."""

from typing import Any

import torch
from torch import Tensor

from lsic_prvs_ops.runtime import triton_launch
from lsic_prvs_ops.runtime.pointers import checked
from lsic_prvs_ops.runtime.routes import Refusal
from lsic_prvs_ops.runtime.tensors import empty_like
from lsic_prvs_ops.runtime.triton_launch import (
    ALL_REGISTERS,
    SHARES_TILE,
    add_shares,
    block_for,
    ceil_div,
    dense,
    launch,
    product_options,
    refusal_for,
    split_pixels,
)

_MOST_CHANNELS = 2**15  # One matrix is indexed in 32 bits.
_PIXELS_PER_CHANNEL = 4  # In a share at least, or its sums would be more bytes than its pixels.


def declines(features: Tensor) -> Refusal | None:
    batch, channels, height, width = features.shape
    if channels > _MOST_CHANNELS:
        return Refusal(f"the Triton kernels take up to {_MOST_CHANNELS} channels")
    return refusal_for(features.device, batch, height * width)


def _constants(features: Tensor, layout: int) -> dict[str, Any]:
    return {
        "CHANNELS": features.shape[1],
        "LAYOUT": layout,
        **product_options(features.dtype, torch.backends.cuda.matmul),
        "BLOCK_PIXELS": 128 if features.element_size() == 2 else 32,
        "BLOCK_CHANNELS": block_for(features.shape[1], 64),
        "num_warps": 4,
        "num_stages": 3,
    }


def _partial_matrices(features: Tensor) -> Tensor:
    """(batch, shares, channels, channels)."""
    from lsic_prvs_ops.gram.triton_gram import gram_kernel

    features, layout = dense(features)
    constants = _constants(features, layout)
    batch, channels, height, width = features.shape
    side, area, block = ceil_div(channels, constants["BLOCK_CHANNELS"]), height * width, constants["BLOCK_PIXELS"]
    fewest_blocks = ceil_div(_PIXELS_PER_CHANNEL * channels, block)
    shares, share_length = split_pixels(area, block, side * (side + 1) // 2 * batch, fewest_blocks)
    sums = features.new_empty((batch, shares, channels, channels), dtype=torch.float32)
    if triton_launch.chip_of(sums.device) >= 100:  # On sm_89 it would cause the spills that it prevents here.
        constants |= ALL_REGISTERS
    launch(
        gram_kernel, (side**2, shares, batch), sums.device,
        features, sums, 1 / (channels * area), area, share_length, **constants,
    )  # fmt: skip
    return sums


def forward(features: Tensor) -> Tensor:
    sums = _partial_matrices(features)
    if sums.shape[1] == 1:
        return sums.squeeze(1)
    matrix = sums.new_empty((len(sums), *sums.shape[2:]))
    add_shares([matrix], [sums])
    return matrix


def l1_distance(features: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """mean |gram(features) - wanted|, and the difference's signs plus their transpose."""
    from lsic_prvs_ops.gram.triton_gram import distance_kernel

    sums = _partial_matrices(features)
    batch, shares, channels = sums.shape[:3]
    signs = features.new_empty((batch, channels, channels))
    wanted = checked(wanted.contiguous(), signs.shape, features.device)
    # A larger matrix has fewer shares.
    tile = SHARES_TILE if channels <= 64 else {"BLOCK_SHARES": 8 if channels <= 128 else 2, "BLOCK": 512}
    grid = (ceil_div(channels**2, tile["BLOCK"]), batch)
    distances = sums.new_empty(grid)
    launch(
        distance_kernel, grid, sums.device, distances, signs, sums, wanted, wanted.stride(0), shares,
        1 / signs.numel(), CHANNELS=channels, **tile,
    )  # fmt: skip
    return distances.sum(), signs


def mix_channels(features: Tensor, symmetric: Tensor) -> Tensor:
    # The matrix is far too small for float16 as it is.
    magnitude = symmetric.abs().amax((1, 2), keepdim=True).clamp(min=torch.finfo(torch.float32).tiny)
    return mix_scaled(features, (symmetric / magnitude).to(features.dtype), magnitude.flatten(), 1.0)


def mix_scaled(features: Tensor, matrix: Tensor, magnitude: Tensor, scale: float) -> Tensor:
    """scale * magnitude * matrix · features, for a symmetric matrix and one float32 magnitude or one a sample."""
    from lsic_prvs_ops.gram.triton_gram import mix_channels_kernel

    mixed = empty_like(features)
    features, layout = dense(features)
    constants = _constants(features, layout)
    batch, channels, height, width = features.shape
    magnitude = checked(magnitude, (batch,), features.device)
    programs = ceil_div(height * width, constants["BLOCK_PIXELS"]) * ceil_div(channels, constants["BLOCK_CHANNELS"])
    launch(
        mix_channels_kernel, (programs, batch), mixed.device,
        features, matrix.contiguous(), magnitude, magnitude.stride(0), scale, mixed, height * width, **constants,
    )  # fmt: skip
    return mixed
