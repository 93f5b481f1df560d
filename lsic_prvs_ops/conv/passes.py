"""Launches the streaming passes of csrc/common/passes.h, on a CPU or a GPU.

On a GPU whose passes were not built, torch's operators do the same work.
"""

import math

import torch
from torch import Tensor

from lsic_prvs_ops.conv import reference
from lsic_prvs_ops.runtime.extensions import has_passes, passes_on
from lsic_prvs_ops.runtime.pointers import DTYPE_CODES, FLOAT32, FLOATS, Pointer, pointer

# How many pixels one work item of the bias gradient adds up.
_PIXELS_PER_SHARE = 64
_PIXELS_PER_PLANAR_SHARE = 512


def _flat(tensor: Tensor | None, like: Tensor) -> Pointer | None:
    """As (batch, channels, pixels), broadcast to the shape of `like`."""
    if tensor is None:
        return None
    shape = (like.shape[0], like.shape[1], math.prod(like.shape[2:]))
    return pointer(tensor.flatten(2), shape, like.device, DTYPE_CODES)


def _grouped(planes: Tensor | None, like: Tensor) -> Pointer | None:
    """As _flat, but one plane for each group of channels is taken too."""
    if planes is None or planes.shape[1] in (1, like.shape[1]) or like.shape[1] % planes.shape[1] != 0:
        return _flat(planes, like)
    shape = (like.shape[0], planes.shape[1], math.prod(like.shape[2:]))
    return pointer(planes.flatten(2), shape, like.device, FLOAT32)


def _masked_gradient(source: Tensor, factor: Tensor | None, activated: Tensor | None, slope: float) -> Tensor:
    if activated is not None:
        source = torch.where(activated > 0, source, source * slope)
    return reference.masked(source.float(), None if factor is None else reference.per_channel(factor, source.shape[1]))


def rescale(
    target: Tensor,
    source: Tensor,
    factor: Tensor | None = None,
    *,
    bias: Tensor | None = None,
    gate: Tensor | None = None,
    activated: Tensor | None = None,
    slope: float = 1.0,
) -> Tensor:
    """target = activate(source * factor + bias * gate), where a factor of 0 drops even NaN.

    Given `activated`, the source is a gradient and goes back through the activation instead.
    """
    if not has_passes(target.device):
        source = _masked_gradient(source, factor, activated, slope)
        return target.copy_(reference.shift_and_activate(source, bias, gate, slope if activated is None else 1.0))
    module, context = passes_on(target.device)
    shape = (target.shape[0], target.shape[1], math.prod(target.shape[2:]))
    module.rescale(
        pointer(target.view(shape), shape, target.device, FLOATS),
        _flat(source, target),
        _grouped(factor, target),
        _flat(None if bias is None else bias.view(1, -1, 1), target),
        _grouped(gate, target),
        _flat(activated, target),
        slope,
        context,
    )
    return target


def bias_gradient(gradient: Tensor, gate: Tensor | None, activated: Tensor | None, slope: float) -> Tensor:
    if not has_passes(gradient.device):
        return _masked_gradient(gradient, gate, activated, slope).sum((0, *range(2, gradient.dim()))).to(gradient.dtype)
    module, context = passes_on(gradient.device)
    batch, channels = gradient.shape[:2]
    share = _PIXELS_PER_SHARE if gradient.stride(1) == 1 else _PIXELS_PER_PLANAR_SHARE
    shares = math.ceil(math.prod(gradient.shape[2:]) / share)
    sums = gradient.new_empty((batch, shares, channels), dtype=torch.float32)
    module.bias_gradient(
        pointer(sums.transpose(1, 2), (batch, channels, shares), gradient.device),
        _flat(gradient, gradient),
        _grouped(gate, gradient),
        _flat(activated, gradient),
        slope,
        context,
    )
    return sums.sum((0, 1)).to(gradient.dtype)
