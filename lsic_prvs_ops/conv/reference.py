"""The engine's formula in plain PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lsic_prvs_ops.conv.problem import Convolution
from lsic_prvs_ops.runtime.tensors import without_autocast


def masked(values: Tensor, mask: Tensor | None) -> Tensor:
    """values * mask, except that NaN and Inf under a 0 have no effect."""
    if mask is None:
        return values
    keep = mask != 0
    if mask.requires_grad:
        keep = keep | values.isfinite()  # The mask's gradient is the pixel's value, in a hole too.
    return (torch.where(keep, values, 0) * mask).to(values.dtype)


def per_channel(planes: Tensor, channels: int) -> Tensor:
    """Repeats each group's plane for the group's channels, unless broadcasting will do."""
    groups = planes.shape[1]
    return (
        planes
        if groups == 1
        else planes.unsqueeze(2).expand(-1, -1, channels // groups, *planes.shape[2:]).flatten(1, 2)
    )


def shift_and_activate(output: Tensor, bias: Tensor | None, gate: Tensor | None, slope: float) -> Tensor:
    if bias is not None:
        shift = bias.reshape(-1, *[1] * (output.dim() - 2))
        output = output + (shift if gate is None else shift * per_channel(gate, output.shape[1]))
    return output if slope == 1 else F.relu(output) if slope == 0 else F.leaky_relu(output, slope)


def convolve(problem: Convolution) -> Tensor:
    parts = [masked(part, mask) for part, mask in zip(problem.inputs, problem.masks, strict=True)]
    joined = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
    early_bias, late_bias = problem.biases()
    with without_autocast(joined.device):
        output = torch.convolution(joined, problem.weight, early_bias, *problem.geometry)
    if problem.scale is not None:
        output = output * per_channel(problem.scale, output.shape[1])
    return shift_and_activate(output, late_bias, problem.gate, problem.slope).to(joined.dtype)
