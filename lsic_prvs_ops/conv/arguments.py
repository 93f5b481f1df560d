"""Turns what users pass to a convolution into a checked problem for the engine."""

from collections.abc import Sequence
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from lsic_prvs_ops.conv.geometry import Geometry, Ints, make_geometry
from lsic_prvs_ops.conv.problem import Convolution
from lsic_prvs_ops.runtime.tensors import Tensors, as_list, autocast, check_tensor

Masks = Tensor | Sequence[Tensor | None] | None
Padding = Ints | str


class Settings(NamedTuple):
    """A layer's arguments, as torch.nn has them. An output_padding marks a transposed convolution."""

    axes: int
    stride: Ints = 1
    padding: Padding = 0
    dilation: Ints = 1
    groups: int = 1
    output_padding: Ints | None = None
    padding_mode: str = "zeros"
    slope: float = 1.0


def prepare(
    input: Tensors, mask: Masks, weight: Tensor, bias: Tensor | None, settings: Settings, *, is_partial: bool
) -> tuple[Convolution, bool]:
    """The problem, and whether the input came with no batch dimension."""
    inputs = as_list(input)
    masks = [None] * len(inputs) if mask is None else as_list(mask)
    for part in inputs:
        check_tensor("input", part)
    check_tensor("weight", weight)
    if bias is not None:
        check_tensor("bias", bias)
    for one in masks:
        if one is not None:
            check_tensor("mask", one)
    unbatched = len(inputs) > 0 and inputs[0].dim() == settings.axes + 1
    if unbatched:
        inputs = [part.unsqueeze(0) for part in inputs]
        masks = [one.unsqueeze(0) if one is not None and one.dim() == settings.axes + 1 else one for one in masks]

    padding = 0 if isinstance(settings.padding, str) else settings.padding
    geometry = make_geometry(
        settings.axes, settings.stride, padding, settings.dilation, settings.groups, settings.output_padding
    )
    bias = None if bias is None else autocast(bias)
    inputs = [autocast(part) for part in inputs]
    problem = Convolution(inputs, masks, autocast(weight), bias, None, None, float(settings.slope), 0.0, geometry)
    problem.check()
    if isinstance(settings.padding, str) or settings.padding_mode != "zeros":
        problem = _padded(problem, settings, is_partial)
    return problem.sized(), unbatched


def _margins(padding: Padding, geometry: Geometry, kernel_size: Sequence[int]) -> list[tuple[int, int]]:
    if padding == "same" and not geometry.transposed:
        if max(geometry.stride) != 1:
            raise ValueError(f"padding='same' needs a stride of 1, but it is {tuple(geometry.stride)}.")
        totals = [dilation * (taps - 1) for dilation, taps in zip(geometry.dilation, kernel_size, strict=True)]
        return [(total // 2, total - total // 2) for total in totals]
    if isinstance(padding, str) and padding != "valid":
        raise ValueError(f"padding must be numbers, 'valid' or, if not transposed, 'same', but is {padding!r}.")
    return [(margin, margin) for margin in geometry.padding]


def _padded(problem: Convolution, settings: Settings, is_partial: bool) -> Convolution:
    """Writes out any padding that the engine cannot imply. Masks are padded as their inputs are."""
    margins = _margins(settings.padding, problem.geometry, problem.weight.shape[2:])
    with_zeros = settings.padding_mode == "zeros"
    if with_zeros and all(before == after for before, after in margins):
        return problem._replace(geometry=problem.geometry._replace(padding=tuple(before for before, _ in margins)))
    amounts = [amount for margin in reversed(margins) for amount in margin]
    mode = "constant" if with_zeros else settings.padding_mode
    masks: list[Tensor | None] = []
    for part, mask in zip(problem.inputs, problem.masks, strict=True):
        if mask is None and is_partial and with_zeros:
            mask = part.new_ones((1, 1, *part.shape[2:]))
        masks.append(None if mask is None else F.pad(mask if mask.is_floating_point() else mask.float(), amounts, mode))
    return problem._replace(
        inputs=[F.pad(part, amounts, mode) for part in problem.inputs],
        masks=masks,
        geometry=problem.geometry._replace(padding=(0,) * len(margins)),
    )
