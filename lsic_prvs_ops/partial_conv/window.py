"""What the window count needs to know of a partial convolution."""

import functools
import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from lsic_prvs_ops.conv.geometry import Geometry
from lsic_prvs_ops.conv.problem import Convolution


class Rule(IntEnum):
    """How a window's count becomes its scale and gate. reference.py gives the formulas."""

    CLAMP = 0
    CLAMP_BIASED = 1
    PAPER = 2
    MEAN = 3


RULES = {"clamp": Rule.CLAMP, "paper": Rule.PAPER, "mean": Rule.MEAN}


class Window(NamedTuple):
    masks: Sequence[Tensor]
    widths: Sequence[int]  # How many channels each mask counts for.
    kernel_size: Sequence[int]
    rule: int
    geometry: Geometry

    def groups(self) -> int:
        """A lone plane gives every group the same count."""
        return self.geometry.groups if sum(self.widths) > 1 else 1

    def channels(self) -> int:
        return sum(self.widths) // self.groups()

    def scale_limit(self) -> float:
        """The scale of a window whose mask sums to a quarter. Only a soft mask under an unclamped rule passes it."""
        if self.rule == Rule.PAPER:
            return 4.0 * self.channels() * math.prod(self.kernel_size)
        return 4.0 if self.rule == Rule.MEAN else 0.0

    def output_shape(self) -> tuple[int, ...]:
        batch = self.masks[0].shape[0]
        for mask in self.masks[1:]:
            batch = mask.shape[0] if batch == 1 else batch
        return (batch, self.groups(), *self.geometry.output_size(self.masks[0].shape[2:], self.kernel_size))

    def coverage(self, dtype: torch.dtype) -> Tensor:
        """The masks summed over each group's channels."""
        pairs = list(zip(self.masks, self.widths, strict=True))
        if self.groups() == 1:
            planes = [
                m.to(dtype) * width if m.shape[1] == 1 else m.sum(1, keepdim=True, dtype=dtype) for m, width in pairs
            ]
            return functools.reduce(torch.add, planes)
        batch = self.output_shape()[0]
        joined = torch.cat([mask.to(dtype).expand(batch, width, *mask.shape[2:]) for mask, width in pairs], dim=1)
        return joined.unflatten(1, (self.groups(), self.channels())).sum(2)


def window_of(problem: Convolution, rule: str, per_channel: bool) -> Window:
    """A lone one-plane mask counts once, unless `per_channel`. In a list, a plane counts for its input's channels."""
    if rule not in RULES:
        raise ValueError(f"There is no rule {rule!r}. Choose from {', '.join(RULES)}.")
    first = problem.inputs[0]
    masks = [first.new_ones((1, 1, *first.shape[2:])) if mask is None else mask.detach() for mask in problem.masks]
    widths = problem.widths() if per_channel or len(masks) > 1 else [masks[0].shape[1]]
    variant = Rule.CLAMP_BIASED if rule == "clamp" and problem.bias is not None else RULES[rule]
    return Window(masks, widths, problem.weight.shape[2:], int(variant), problem.geometry)
