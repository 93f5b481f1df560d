"""Pools first, then adds the bias and activates a quarter of the values. Backward needs a byte for each of those."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lsic_prvs_ops.conv.arguments import Settings
from lsic_prvs_ops.conv.plain import plain_convolution
from lsic_prvs_ops.pooling import cpu, cuda
from lsic_prvs_ops.runtime import custom_ops, routes
from lsic_prvs_ops.runtime.tensors import autocast


def convolve_and_pool(input: Tensor, weight: Tensor, bias: Tensor, padding: int) -> Tensor:
    """max_pool2d(relu(conv2d(input, weight, bias, padding=padding)), 2)."""
    input, settings = autocast(input), Settings(2, padding=padding)
    backend = routes.fused_or_none("pooling", cpu, cuda, input, weight, bias)
    if backend is None or bias.shape != weight.shape[:1] or bias.device != input.device:
        return F.max_pool2d(plain_convolution(input, weight, bias, settings._replace(slope=0.0)), 2)
    features = plain_convolution(input, weight, None, settings).contiguous(memory_format=torch.channels_last)
    if min(features.shape[2:]) < 2:
        raise ValueError(f"Pooling needs 2 pixels a side or more, but the features are {tuple(features.shape)}.")
    return PoolFunction.apply(backend, features, bias.float().contiguous())


@custom_ops.launcher
def _forward(backend: Any, features: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    batch, channels, height, width = features.shape
    pooled = _empty_image((batch, channels, height // 2, width // 2), features)
    choices = torch.empty_like(pooled, dtype=torch.uint8)
    backend.pool(pooled, choices, features, bias)
    return pooled, choices


@custom_ops.launcher
def _backward(backend: Any, shape: torch.Size, gradient: Tensor, choices: Tensor) -> Tensor:
    spread = _empty_image(shape, gradient)
    backend.spread(spread, *(image.contiguous(memory_format=torch.channels_last) for image in (gradient, choices)))
    return spread


def _empty_image(shape: Sequence[int], like: Tensor) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=torch.channels_last)


class PoolFunction(torch.autograd.Function):
    """A choice is 2 * row + column of a window's first maximum, or 4 where the ReLU gives 0."""

    @staticmethod
    def forward(ctx: Any, backend: Any, features: Tensor, bias: Tensor) -> Tensor:
        pooled, choices = _forward(backend, features, bias)
        ctx.backend, ctx.shape = backend, features.shape
        ctx.save_for_backward(choices)
        return pooled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (choices,) = ctx.saved_tensors
        if custom_ops.backward_needs_reference(gradient) or not custom_ops.is_eager(gradient):
            corners = torch.stack([torch.where(choices == corner, gradient, 0) for corner in range(4)], 2)
            even = F.pixel_shuffle(corners.flatten(1, 2), 2)
            spread = F.pad(even, (0, ctx.shape[3] % 2, 0, ctx.shape[2] % 2))
        else:
            spread = _backward(ctx.backend, ctx.shape, gradient, choices)
        return None, spread, spread.sum((0, 2, 3), dtype=torch.float32) if ctx.needs_input_grad[2] else None
