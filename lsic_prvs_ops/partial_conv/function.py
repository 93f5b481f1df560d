"""Partial convolution as the window-count op followed by the engine's Function."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lsic_prvs_ops.conv.arguments import Masks, Padding, Settings, prepare
from lsic_prvs_ops.conv.function import convolve
from lsic_prvs_ops.conv.geometry import SCHEMA, Geometry, Ints
from lsic_prvs_ops.conv.problem import Convolution
from lsic_prvs_ops.partial_conv import passes, reference
from lsic_prvs_ops.partial_conv.runs import with_planes_for_runs
from lsic_prvs_ops.partial_conv.window import Window, window_of
from lsic_prvs_ops.runtime.custom_ops import Op, is_eager, launcher
from lsic_prvs_ops.runtime.extensions import has_passes
from lsic_prvs_ops.runtime.routes import route_for
from lsic_prvs_ops.runtime.tensors import Tensors, accumulation_dtype


def _window(arguments: Sequence[Any]) -> Window:
    return Window._make((*arguments[:4], Geometry._make(arguments[4:])))


def _empty_planes(window: Window, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    scale = window.masks[0].new_empty(window.output_shape(), dtype=torch.float32)
    return scale, torch.empty_like(scale), torch.empty_like(scale, dtype=dtype)


def _count_windows(dtype: torch.dtype, window: Window) -> tuple[Tensor, Tensor, Tensor]:
    """The scale, the gate, and the gate again in `dtype` as the new mask."""
    scale, gate, new_mask = _empty_planes(window, dtype)
    if not has_passes(scale.device):
        found = reference.scale_and_gate(window, torch.float32)
        return scale.copy_(found[0]), gate.copy_(found[1]), new_mask.copy_(found[1])
    if scale.numel() > 0:
        passes.count_windows(scale, gate, new_mask, window)
    return scale, gate, new_mask


def _count_unchecked_windows(dtype: torch.dtype, *arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    window = _window(arguments)
    first = window.masks[0]
    if any(mask.shape[2:] != first.shape[2:] for mask in window.masks) or not 3 <= first.dim() <= 5:
        raise ValueError("Masks must have one size, in one to three dimensions.")
    return _count_windows(dtype, window)


_launch_count = launcher(_count_windows)
count_windows_op = Op(
    f"count_windows(ScalarType dtype, Tensor[] masks, SymInt[] widths, SymInt[] kernel_size, int rule, {SCHEMA}) "
    "-> (Tensor, Tensor, Tensor)",
    _count_unchecked_windows,
    lambda dtype, *arguments: _empty_planes(_window(arguments), dtype),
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
    dtype, new_mask = problem.weight.dtype, None
    if route == "reference":
        scale, gate = reference.scale_and_gate(window, accumulation_dtype(dtype))
    elif is_eager(*window.masks):
        scale, gate, new_mask = _launch_count(dtype, window)
    else:
        scale, gate, new_mask = count_windows_op.dispatch(dtype, *window[:4], *window.geometry)
    rescaling = (scale, None if bias is None else gate, problem.slope, window.scale_limit())
    output = convolve(Convolution._make((*problem[:4], *rescaling, *problem[8:])), route)
    if new_mask is None or unbatched or new_mask.shape[0] != output.shape[0]:
        return reference.finish(output, gate, unbatched)
    return output, new_mask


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
