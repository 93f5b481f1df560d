"""The fused route on a GPU: launches the Triton kernels."""

from typing import Any

import torch
from torch import Tensor

from lsic_prvs_ops.runtime.routes import Refusal
from lsic_prvs_ops.runtime.tensors import empty_like
from lsic_prvs_ops.runtime.triton_launch import (
    block_for,
    ceil_div,
    dense,
    launch,
    product_options,
    refusal_for,
    split_pixels,
)

_MOST_CHANNELS = 2**15  # One matrix is indexed in 32 bits.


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
        "BLOCK_PIXELS": 64 if features.element_size() == 2 else 32,
        "BLOCK_CHANNELS": block_for(features.shape[1], 64),
        "num_warps": 4,
        "num_stages": 3,
    }


def forward(features: Tensor) -> Tensor:
    from lsic_prvs_ops.gram.triton_gram import gram_kernel

    features, layout = dense(features)
    constants = _constants(features, layout)
    batch, channels, height, width = features.shape
    blocks, area = ceil_div(channels, constants["BLOCK_CHANNELS"]) ** 2, height * width
    shares, share_length = split_pixels(area, constants["BLOCK_PIXELS"], blocks * batch)
    sums = features.new_empty((batch, shares, channels, channels), dtype=torch.float32)
    launch(
        gram_kernel,
        (blocks, shares, batch),
        sums.device,
        features,
        sums,
        1 / (channels * area),
        area,
        share_length,
        **constants,
    )
    return sums.sum(1)


def mix_channels(features: Tensor, symmetric: Tensor) -> Tensor:
    from lsic_prvs_ops.gram.triton_gram import mix_channels_kernel

    mixed = empty_like(features)
    features, layout = dense(features)
    constants = _constants(features, layout)
    batch, channels, height, width = features.shape
    # The matrix is far too small for float16 as it is. Scaled, an L1 loss's is exactly ±1.
    magnitude = symmetric.abs().amax((1, 2), keepdim=True).clamp(min=torch.finfo(torch.float32).tiny)
    matrix = (symmetric / magnitude).to(features.dtype).contiguous()
    programs = ceil_div(height * width, constants["BLOCK_PIXELS"]) * ceil_div(channels, constants["BLOCK_CHANNELS"])
    launch(
        mix_channels_kernel,
        (programs, batch),
        mixed.device,
        features,
        matrix,
        magnitude,
        mixed,
        height * width,
        **constants,
    )
    return mixed
