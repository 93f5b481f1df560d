"""Partial convolution as the window-count op followed by the engine's Function."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lsic_prvs_ops.conv.arguments import Masks, Padding, Settings, prepare
from lsic_prvs_ops.conv.function import convolve
from lsic_prvs_ops.conv.geometry import SCHEMA, Geometry, Ints
from lsic_prvs_ops.partial_conv import passes, reference
from lsic_prvs_ops.partial_conv.runs import with_planes_for_runs
from lsic_prvs_ops.partial_conv.window import Window, window_of
from lsic_prvs_ops.runtime.custom_ops import define_op
from lsic_prvs_ops.runtime.extensions import has_passes
from lsic_prvs_ops.runtime.routes import route_for
from lsic_prvs_ops.runtime.tensors import Tensors, accumulation_dtype


def _window(arguments: Sequence[Any]) -> Window:
    return Window._make((*arguments[:4], Geometry._make(arguments[4:])))


def _empty_planes(window: Window) -> tuple[Tensor, Tensor]:
    shape, mask = window.output_shape(), window.masks[0]
    return mask.new_empty(shape, dtype=torch.float32), mask.new_empty(shape, dtype=torch.float32)


def _count_windows(*arguments: Any) -> tuple[Tensor, Tensor]:
    window = _window(arguments)
    masks = [mask[:, :1] if mask.stride(1) == 0 else mask for mask in window.masks]
    if any(mask.shape[2:] != masks[0].shape[2:] for mask in masks) or not 3 <= masks[0].dim() <= 5:
        raise ValueError("Masks must have one size, in one to three dimensions.")
    if not has_passes(masks[0].device):
        planes = reference.scale_and_gate(window._replace(masks=masks), torch.float32)
        return planes[0].clone(memory_format=torch.contiguous_format), planes[1].clone(
            memory_format=torch.contiguous_format
        )
    scale, gate = _empty_planes(window)
    if len(masks) == 1 and masks[0].shape[1] == 1:
        coverage, weight = masks[0].float(), window.channels()
    else:
        coverage, weight = window._replace(masks=masks).coverage(torch.float32), 1
    if scale.numel() > 0:
        passes.count_windows(scale, gate, coverage, weight, window)
    return scale, gate


count_windows_op = define_op(
    f"count_windows(Tensor[] masks, SymInt[] widths, SymInt[] kernel_size, int rule, {SCHEMA}) -> (Tensor, Tensor)",
    _count_windows,
    lambda *arguments: _empty_planes(_window(arguments)),
)


def partial_convolution(
    input: Tensors,
    mask: Masks,
    weight: Tensor,
    bias: Tensor | None,
    settings: Settings,
    rule: str = "clamp",
    per_channel: bool = False,
) -> tuple[Tensor, Tensor]:
    """Every partial convolution: one to three dimensions, transposed or not."""
    problem, unbatched = prepare(input, mask, weight, bias, settings, is_partial=True)
    route = route_for("convolution", problem.weight)
    if route != "reference" and (split := with_planes_for_runs(problem)) is not problem:
        problem, per_channel = split, True
    window = window_of(problem, rule, per_channel)
    if route == "reference":
        scale, gate = reference.scale_and_gate(window, accumulation_dtype(problem.weight.dtype))
    else:
        scale, gate = count_windows_op(*window[:4], *window.geometry)
    output = convolve(
        problem._replace(scale=scale, gate=None if bias is None else gate, scale_limit=window.scale_limit()), route
    )
    return reference.finish(output, gate, unbatched)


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
    """Convolves the valid pixels and rescales by their count. Returns the output and the new mask.

    The mask is 1 where valid and 0 in holes, with one plane or one for each channel. None is all valid.
    `input` and `mask` may be lists of equal length, which stand for their concatenation along channels.
    The new mask has one plane, or one for each group if the mask has one for each channel.
    """
    return partial_convolution(input, mask, weight, bias, Settings(2, stride, padding, dilation, groups), rule)
