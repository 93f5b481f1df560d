"""torch's own convolutions on our engine. The input may be a list, which stands for its concatenation."""

from typing import Any

from torch import Tensor, nn

from lsic_prvs_ops.conv.arguments import Padding, Settings, prepare
from lsic_prvs_ops.conv.function import convolve
from lsic_prvs_ops.conv.geometry import Ints
from lsic_prvs_ops.runtime.routes import route_for
from lsic_prvs_ops.runtime.tensors import Tensors, as_list


def plain_convolution(input: Tensors, weight: Tensor, bias: Tensor | None, settings: Settings) -> Tensor:
    problem, unbatched = prepare(input, None, weight, bias, settings, is_partial=False)
    output = convolve(problem, route_for("convolution", problem.weight))
    return output.squeeze(0) if unbatched else output


def conv2d(
    input: Tensors,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    *,
    negative_slope: float = 1.0,
) -> Tensor:
    """F.leaky_relu(F.conv2d(...), negative_slope). A slope of 0 is ReLU, and 1 is no activation."""
    return plain_convolution(input, weight, bias, Settings(2, stride, padding, dilation, groups, slope=negative_slope))


def conv_transpose2d(
    input: Tensors,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """F.conv_transpose2d(...)."""
    return plain_convolution(input, weight, bias, Settings(2, stride, padding, dilation, groups, output_padding))


def settings_of(layer: nn.modules.conv._ConvNd, slope: float = 1.0) -> Settings:
    axes = len(layer.kernel_size)
    return Settings(axes, layer.stride, layer.padding, layer.dilation, layer.groups, None, layer.padding_mode, slope)


def transposed_settings_of(layer: nn.ConvTranspose2d, input: Tensors, output_size: list[int] | None) -> Settings:
    sizes: list[Any] = [layer.stride, layer.padding, layer.kernel_size, 2, layer.dilation]
    output_padding = layer._output_padding(as_list(input)[0], output_size, *sizes)
    return settings_of(layer)._replace(output_padding=output_padding)


class Conv2d(nn.Conv2d):
    """nn.Conv2d. `negative_slope` adds a LeakyReLU in the same pass: 0 is ReLU, and 1 is no activation."""

    negative_slope = 1.0

    def __init__(self, *args: Any, negative_slope: float = 1.0, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.negative_slope = negative_slope

    def forward(self, input: Tensors) -> Tensor:
        return plain_convolution(input, self.weight, self.bias, settings_of(self, self.negative_slope))

    def extra_repr(self) -> str:
        return super().extra_repr() + ("" if self.negative_slope == 1 else f", negative_slope={self.negative_slope}")


class ConvTranspose2d(nn.ConvTranspose2d):
    """nn.ConvTranspose2d."""

    def forward(self, input: Tensors, output_size: list[int] | None = None) -> Tensor:
        return plain_convolution(input, self.weight, self.bias, transposed_settings_of(self, input, output_size))
