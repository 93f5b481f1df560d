"""Contextual attention: rebuilds the hole's features from 3×3 patches of the known area.

Matching 3×3 patches is the same as matching single pixels and summing the scores along nine
diagonals, which is a ninth of the arithmetic. The same goes for pasting the patches back.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lsic_prvs_ops.runtime.tensors import accumulation_dtype, without_autocast

# The scores hold the square of this many entries, so larger maps are pooled down to it.
MOST_POSITIONS = 64 * 64


class _NeighbourSum(torch.autograd.Function):
    """Sums over shifts of -1, 0 and 1 along each group of axes. It is its own adjoint."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, groups: tuple[tuple[int, ...], ...]) -> Tensor:
        ctx.groups = groups
        for axes in groups:
            later = tuple(slice(1, None) if axis in axes else slice(None) for axis in range(values.dim()))
            earlier = tuple(slice(None, -1) if axis in axes else slice(None) for axis in range(values.dim()))
            total = values.clone()
            total[later].add_(values[earlier])
            total[earlier].add_(values[later])
            values = total
        return values

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _NeighbourSum.apply(gradient, ctx.groups), None


class _SharpSoftmax(torch.autograd.Function):
    """Softmax with negligible weights set to 0. Most would be subnormal, which a CPU multiplies slowly."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor) -> Tensor:
        weights = torch.threshold_(scores.softmax(-1), 1e-15, 0.0)
        ctx.save_for_backward(weights)
        return weights

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (weights,) = ctx.saved_tensors
        return torch._softmax_backward_data(gradient, weights, -1, weights.dtype)


_DIAGONALS = ((1, 3), (2, 4))  # Of (batch, y, x, patch y, patch x) scores.
_NEIGHBOURS = ((2,), (3,))  # Of an image.


def contextual_attention(features: Tensor, mask: Tensor) -> Tensor:
    """`mask` may be larger than `features`. A position is known if most of what it covers is."""
    size = features.shape[2:]
    known = F.adaptive_avg_pool2d(mask, (size[0], size[1])) > 0.5
    shrink = math.ceil(math.sqrt(size[0] * size[1] / MOST_POSITIONS))
    with without_autocast(features.device):
        wide = features.to(accumulation_dtype(features.dtype))
        sources = known
        if shrink > 1:
            wide = F.avg_pool2d(wide, shrink, ceil_mode=True)
            sources = F.avg_pool2d(known.to(wide.dtype), shrink, ceil_mode=True) > 0.5
        # On a CPU, one sample's scores at a time are small enough to reuse memory.
        step = 1 if features.device.type == "cpu" else len(features)
        rebuilt = torch.cat([_rebuild(*pair) for pair in zip(wide.split(step), sources.split(step), strict=True)])
        if shrink > 1:
            rebuilt = F.interpolate(rebuilt, scale_factor=shrink)[:, :, : size[0], : size[1]]
    has_no_source = ~sources.flatten(1).any(1).view(-1, 1, 1, 1)
    return torch.where(known | has_no_source, features, rebuilt.to(features.dtype))


def _rebuild(features: Tensor, known: Tensor) -> Tensor:
    batch, _, height, width = features.shape
    grid = (batch, height, width, height, width)
    background = features * known
    patches = background.flatten(2).mT
    inverse_norm = (_NeighbourSum.apply(background.square().sum(1, keepdim=True), _NEIGHBOURS) + 1e-8).rsqrt()
    excluded = torch.where(known, 0.0, -1e30)
    # Scores are linear in the features, so they are summed over the neighbourhood here, where that is cheap.
    queries = _NeighbourSum.apply(features, _NEIGHBOURS).flatten(2).mT

    matches = _NeighbourSum.apply((queries @ patches.mT).view(grid), _DIAGONALS).view(batch, height * width, -1)
    weights = _SharpSoftmax.apply(torch.addcmul(excluded.flatten(2), matches, inverse_norm.flatten(2)))
    pasted = _NeighbourSum.apply(weights.view(grid), _DIAGONALS).view(batch, height * width, -1)
    return (pasted @ patches / 9).mT.unflatten(2, (height, width))
