"""Layers with the constructor, call and state_dict of NVIDIA's partial convolutions."""

from typing import Any

import torch
from torch import Tensor, nn

from lsic_prvs_ops.conv.arguments import Masks
from lsic_prvs_ops.conv.plain import settings_of
from lsic_prvs_ops.partial_conv.function import partial_convolution
from lsic_prvs_ops.runtime.tensors import Tensors


def dense_mask(planes: Tensor, output: Tensor, axes: int) -> Tensor:
    """One plane for each of the output's channels. In an expanded view, a write to one would change them all."""
    axis = -axes - 1
    if planes.shape[axis] > 1:
        planes = planes.repeat_interleave(output.shape[axis] // planes.shape[axis], dim=axis)
    return torch.empty_like(output).copy_(planes.expand_as(output))


class _PartialConvNd(nn.modules.conv._ConvNd):
    def __init__(
        self, *args: Any, multi_channel: bool = False, return_mask: bool = False, rule: str = "clamp", **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.multi_channel = multi_channel
        self.return_mask = return_mask
        self.rule = rule

    def forward(self, input: Tensors, mask_in: Masks = None) -> Any:
        """The output or, with `return_mask`, the output and the new mask."""
        settings = settings_of(self)
        output, new_mask = partial_convolution(
            input, mask_in, self.weight, self.bias, settings, self.rule, self.multi_channel
        )
        if not self.return_mask:
            return output
        return output, dense_mask(new_mask, output, settings.axes) if self.multi_channel else new_mask

    def extra_repr(self) -> str:
        options = f", multi_channel={self.multi_channel}, return_mask={self.return_mask}"
        return super().extra_repr() + options + ("" if self.rule == "clamp" else f", rule={self.rule!r}")


class PartialConv1d(_PartialConvNd, nn.Conv1d):
    """PartialConv2d in one dimension."""


class PartialConv2d(_PartialConvNd, nn.Conv2d):
    """nn.Conv2d over the valid pixels alone. It takes nn.Conv2d's arguments, and:

    multi_channel: count every channel of the mask, and return a new mask of the output's shape.
    return_mask: return (output, new_mask) rather than the output.
    rule: "clamp" (NVIDIA's), "paper" or "mean".
    """


class PartialConv3d(_PartialConvNd, nn.Conv3d):
    """PartialConv2d in three dimensions."""
