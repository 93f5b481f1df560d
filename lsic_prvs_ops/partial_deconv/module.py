"""The up-sampling layers."""

from typing import Any

from torch import Tensor, nn

from lsic_prvs_ops.conv.arguments import Masks
from lsic_prvs_ops.conv.geometry import Ints, per_axis
from lsic_prvs_ops.conv.plain import ConvTranspose2d, transposed_settings_of
from lsic_prvs_ops.partial_conv.function import partial_convolution
from lsic_prvs_ops.partial_conv.module import PartialConv2d
from lsic_prvs_ops.partial_deconv.reference import enlarged, paddings_for
from lsic_prvs_ops.runtime.tensors import Tensors


class PartialDeconv2d(nn.Module):
    """PRVS's up-sampling. It equals functional.partial_deconv2d with the weights of `conv` and `up`.

    It calls those two layers, so their hooks and weight normalisation work.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints = 3,
        up_kernel_size: Ints = 4,
        bias: bool = True,
        **factory: Any,
    ) -> None:
        super().__init__()
        kernel, up_kernel = per_axis("kernel_size", kernel_size, 2), per_axis("up_kernel_size", up_kernel_size, 2)
        self.conv = PartialConv2d(in_channels, out_channels, kernel, bias=bias, return_mask=True, **factory)
        self.up = ConvTranspose2d(out_channels, out_channels, (up_kernel[0], up_kernel[1]), 2, bias=bias, **factory)
        self.conv.padding, self.up.padding = map(tuple, paddings_for(self.conv.weight, self.up.weight))

    def forward(self, input: Tensors, mask: Masks = None) -> tuple[Tensor, Tensor]:
        features, new_mask = self.conv(input, mask)
        return self.up(features), enlarged(new_mask)


class PartialConvTranspose2d(nn.ConvTranspose2d):
    """nn.ConvTranspose2d over the valid pixels alone. With no holes it equals that layer."""

    def __init__(self, *args: Any, return_mask: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.return_mask = return_mask

    def forward(self, input: Tensors, mask_in: Masks = None, output_size: list[int] | None = None) -> Any:  # type: ignore[override]
        """The output or, with `return_mask`, the output and the new mask."""
        settings = transposed_settings_of(self, input, output_size)
        output, new_mask = partial_convolution(input, mask_in, self.weight, self.bias, settings)
        return (output, new_mask) if self.return_mask else output
