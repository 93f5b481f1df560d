"""Partial convolution in plain PyTorch.

With c = conv(input * mask), s = the mask's sum over the window, K = the number of entries in that
sum, u = clamp(s, 0, 1), h = (s > 0) and R = u * K / s:

    rule    output                                   new mask
    clamp   (c * R + bias) * u, or c * R if no bias  u
    paper   (c * K / s + bias) * h                   h
    mean    (c / s + bias) * h                       h

Each is c * scale + bias * gate, and the gate is the new mask.
"""

import math

import torch
from torch import Tensor

from lsic_prvs_ops.conv.arguments import Masks, Padding, Settings, prepare
from lsic_prvs_ops.conv.geometry import Ints
from lsic_prvs_ops.conv.reference import convolve
from lsic_prvs_ops.partial_conv.window import Rule, Window, window_of
from lsic_prvs_ops.runtime.tensors import Tensors, accumulation_dtype, without_autocast


def window_sum(planes: Tensor, window: Window) -> Tensor:
    groups = planes.shape[1]
    ones = planes.new_ones((groups, 1, *window.kernel_size))
    with without_autocast(planes.device):
        return torch.convolution(planes, ones, None, *window.geometry[:-1], groups)


def scale_and_gate(window: Window, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    coverage = window.coverage(dtype)
    valid = window_sum(coverage, window)
    total: Tensor | int = window.channels() * math.prod(window.kernel_size)
    if window.geometry.transposed:  # Only the taps that reach an output count towards it.
        total = window.channels() * window_sum(coverage.new_ones((1, 1, *coverage.shape[2:])), window)

    if window.rule in (Rule.CLAMP, Rule.CLAMP_BIASED):
        gate = valid.clamp(0, 1)
        scale = total / valid.clamp(min=1)
        if window.rule == Rule.CLAMP_BIASED:
            scale = scale * gate
    else:
        gate = (valid > 0).to(dtype)
        scale = (total if window.rule == Rule.PAPER else 1) / valid
    if isinstance(total, Tensor):  # An output that no tap reaches holds the bias alone.
        gate = torch.where(total == 0, 1, gate)
    return torch.where(valid > 0, scale, 0), gate


def finish(output: Tensor, gate: Tensor, unbatched: bool) -> tuple[Tensor, Tensor]:
    """The output and its new mask, which is a tensor of its own that the caller may write to."""
    new_mask = gate.expand(output.shape[0], *gate.shape[1:]).to(output.dtype, copy=True)
    return (output.squeeze(0), new_mask.squeeze(0)) if unbatched else (output, new_mask)


def partial_convolution(
    input: Tensors, mask: Masks, weight: Tensor, bias: Tensor | None, settings: Settings, rule: str = "clamp"
) -> tuple[Tensor, Tensor]:
    problem, unbatched = prepare(input, mask, weight, bias, settings, is_partial=True)
    scale, gate = scale_and_gate(window_of(problem, rule, per_channel=False), accumulation_dtype(problem.weight.dtype))
    return finish(convolve(problem._replace(scale=scale, gate=gate)), gate, unbatched)


def partial_conv2d(
    input: Tensors,
    mask: Masks,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    *,
    rule: str = "clamp",
) -> tuple[Tensor, Tensor]:
    return partial_convolution(input, mask, weight, bias, Settings(2, stride, padding, dilation, groups), rule)
