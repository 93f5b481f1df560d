"""One call of the engine, and what makes it valid."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from lsic_prvs_ops.conv.geometry import Geometry
from lsic_prvs_ops.runtime.tensors import check_alike, check_device, empty_like


class Convolution(NamedTuple):
    """leaky_relu(conv(cat(inputs * masks), weight) * scale + bias * gate, slope).

    A mask has one plane or one for each channel. Scale and gate have one plane or one for each group.
    All three may have a batch of 1, and None stands for ones. A slope of 1 is no activation.
    A scale above `scale_limit` would magnify Winograd's rounding error too much; a limit of 0 is none.
    """

    inputs: Sequence[Tensor]
    masks: Sequence[Tensor | None]
    weight: Tensor
    bias: Tensor | None
    scale: Tensor | None
    gate: Tensor | None
    slope: float
    scale_limit: float
    geometry: Geometry
    output_shape: tuple[int, ...] = ()  # From `sized`.

    def widths(self) -> list[int]:
        return [part.shape[1] for part in self.inputs]

    def in_channels(self) -> int:
        return self.weight.shape[0] if self.geometry.transposed else self.weight.shape[1] * self.geometry.groups

    def out_channels(self) -> int:
        return self.weight.shape[1] * self.geometry.groups if self.geometry.transposed else self.weight.shape[0]

    def sized(self) -> "Convolution":
        """With its output's shape. This also checks the geometry."""
        shape = self.inputs[0].shape
        size = self.geometry.output_size(shape[2:], self.weight.shape[2:])
        return Convolution(*self[:-1], (shape[0], self.out_channels(), *size))

    def widest_input(self) -> Tensor:
        """The input whose memory format the output takes."""
        widest = self.inputs[0]
        for part in self.inputs[1:]:
            if part.shape[1] > widest.shape[1]:
                widest = part
        return widest

    def empty_output(self) -> Tensor:
        return empty_like(self.widest_input(), self.output_shape)

    def biases(self) -> tuple[Tensor | None, Tensor | None]:
        """The bias that torch's convolution can add, and the one that must wait for the scale and gate."""
        return (self.bias, None) if self.scale is None and self.gate is None else (None, self.bias)

    def weight_for(self, first_channel: int, channels: int) -> Tensor:
        """The weights of a range of input channels, where there is one group."""
        if channels == self.in_channels():
            return self.weight
        return self.weight.narrow(0 if self.geometry.transposed else 1, first_channel, channels)

    def check(self) -> None:
        weight, groups = self.weight, self.geometry.groups
        if not self.inputs or len(self.inputs) != len(self.masks):
            raise ValueError(
                f"There are {len(self.inputs)} inputs and {len(self.masks)} masks. "
                "Give at least one input, and a mask or None for each."
            )
        rank = len(self.geometry.stride) + 2
        if weight.dim() != rank or weight.numel() == 0 or groups < 1 or weight.shape[0] % groups != 0:
            raise ValueError(
                f"The weight has shape {tuple(weight.shape)}, but needs {rank} dimensions, none of them empty, "
                f"and a first one that divides into groups={groups}."
            )
        for part, mask in zip(self.inputs, self.masks, strict=True):
            _check_input(part, self.inputs[0], weight)
            if mask is not None:
                _check_mask(mask, part)
        if sum(self.widths()) != self.in_channels():
            raise ValueError(
                f"The input has {' + '.join(map(str, self.widths()))} channels, but a weight of shape "
                f"{tuple(weight.shape)} with groups={groups} takes {self.in_channels()}."
            )
        if self.bias is not None:
            check_alike("bias", self.bias, "weight", weight)
            if self.bias.shape != (self.out_channels(),):
                raise ValueError(f"The bias has shape {tuple(self.bias.shape)}, but needs ({self.out_channels()},).")
        if self.slope < 0:
            raise ValueError(f"The activation's slope must not be negative, but is {self.slope}.")


class Needs(NamedTuple):
    """Which gradients a backward pass is to compute."""

    inputs: Sequence[bool]
    weight: bool
    bias: bool


class Gradients(NamedTuple):
    inputs: Sequence[Tensor | None]
    weight: Tensor | None
    bias: Tensor | None


def _check_input(part: Tensor, first: Tensor, weight: Tensor) -> None:
    check_alike("input", part, "weight", weight)
    if part.dim() != weight.dim() or part.shape[1] == 0:
        raise ValueError(
            f"The input has shape {tuple(part.shape)}, but needs a batch, one or more channels and "
            f"{weight.dim() - 2} spatial dimensions."
        )
    if part is not first and (part.shape[0] != first.shape[0] or part.shape[2:] != first.shape[2:]):
        raise ValueError(
            f"Inputs in a list may differ only in channels, but these have shapes {tuple(first.shape)} "
            f"and {tuple(part.shape)}. Crop or resize them to match."
        )


def _check_mask(mask: Tensor, part: Tensor) -> None:
    check_device("mask", mask, "input", part)
    if mask.is_complex():
        raise TypeError(f"The mask is {mask.dtype}, but must be real: 1 for valid and 0 for a hole.")
    shape, full = mask.shape, part.shape
    if shape[2:] != full[2:] or (shape[0] != 1 and shape[0] != full[0]) or (shape[1] != 1 and shape[1] != full[1]):
        raise ValueError(
            f"The mask has shape {tuple(shape)}, but an input of shape {tuple(full)} needs one of shape "
            f"{(full[0], 1, *full[2:])} or {tuple(full)}."
        )
