"""How a kernel moves over an image."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

Ints = int | Sequence[int]

# Keeps every index that a kernel computes far inside 64 bits.
LARGEST_SETTING = 2**20

SCHEMA = "int[] stride, int[] padding, int[] dilation, bool transposed, int[] output_padding, int groups"


class Geometry(NamedTuple):
    """The last six arguments of torch.convolution."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    transposed: bool
    output_padding: Sequence[int]
    groups: int

    def output_size(self, input_size: Sequence[int], kernel_size: Sequence[int]) -> list[int]:
        """The output's spatial size. This also checks the settings."""
        if not 1 <= self.groups <= LARGEST_SETTING:
            raise ValueError(f"groups must be between 1 and {LARGEST_SETTING}, but is {self.groups}.")
        sizes = []
        for size, taps, stride, padding, dilation, extra in zip(
            input_size, kernel_size, self.stride, self.padding, self.dilation, self.output_padding, strict=True
        ):
            if not (
                0 < stride <= LARGEST_SETTING
                and 0 < dilation <= LARGEST_SETTING
                and 0 <= padding <= LARGEST_SETTING
                and extra >= 0
            ):
                raise ValueError(
                    f"Stride and dilation must be at least 1, padding at least 0, and none above {LARGEST_SETTING}, "
                    f"but they are {tuple(self.stride)}, {tuple(self.dilation)} and {tuple(self.padding)}."
                )
            if extra >= stride and extra >= dilation:
                raise ValueError(f"output_padding is {extra}, but must be less than the stride or the dilation.")
            span = dilation * (taps - 1) + 1
            if self.transposed:
                sizes.append((size - 1) * stride - 2 * padding + span + extra)
            else:
                sizes.append((size + 2 * padding - span) // stride + 1)
            if sizes[-1] < 1 or size < 1 or taps < 1:
                raise ValueError(
                    f"An input of size {tuple(input_size)} is too small for a {tuple(kernel_size)} kernel with "
                    f"padding {tuple(self.padding)} and dilation {tuple(self.dilation)}. Use a larger input."
                )
        return sizes


def per_axis(name: str, value: Ints, axes: int) -> tuple[int, ...]:
    if type(value) is int:
        return (value,) * axes
    if type(value) is tuple and len(value) == axes == 2 and type(value[0]) is type(value[1]) is int:
        return value
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    if len(values) not in (1, axes) or not all(hasattr(one, "__index__") for one in values):
        raise ValueError(f"{name} must be one integer or {axes}, but is {value!r}.")
    return tuple(operator.index(one) for one in values) * (axes // len(values))


def make_geometry(
    axes: int, stride: Ints, padding: Ints, dilation: Ints, groups: int, output_padding: Ints | None = None
) -> Geometry:
    """From torch.nn.functional's arguments. An output_padding marks a transposed convolution."""
    return Geometry(
        per_axis("stride", stride, axes),
        per_axis("padding", padding, axes),
        per_axis("dilation", dilation, axes),
        output_padding is not None,
        per_axis("output_padding", output_padding or 0, axes),
        groups,
    )
