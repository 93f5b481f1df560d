"""Launches the Triton kernels."""

from typing import Any

from torch import Tensor

from lsic_prvs_ops.runtime.routes import Refusal
from lsic_prvs_ops.runtime.triton_launch import ceil_div, launch, refusal_for

_BLOCK = 1024


def declines(image: Tensor) -> Refusal | None:
    return refusal_for(image.device, 1, image.numel() // image.shape[1])


def _launch(kernel: Any, features: Tensor, *others: Tensor) -> None:
    batch, channels, height, width = features.shape
    across = ceil_div(ceil_div(width, 2) * channels, _BLOCK)
    grid = (batch * ceil_div(height, 2) * across,)
    launch(kernel, grid, features.device, features, *others, height, width, across, CHANNELS=channels, BLOCK=_BLOCK)


def pool(pooled: Tensor, choices: Tensor, features: Tensor, bias: Tensor) -> None:
    from lsic_prvs_ops.pooling.triton_pooling import pool_kernel

    _launch(pool_kernel, features, pooled, choices, bias)


def spread(features: Tensor, pooled: Tensor, choices: Tensor) -> None:
    from lsic_prvs_ops.pooling.triton_pooling import spread_kernel

    _launch(spread_kernel, features, pooled, choices)
