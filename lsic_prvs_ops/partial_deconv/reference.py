"""Partial deconvolution and masked transposed convolution in plain PyTorch."""

import torch.nn.functional as F
from torch import Tensor

from lsic_prvs_ops.conv.arguments import Masks, Settings
from lsic_prvs_ops.conv.geometry import Ints
from lsic_prvs_ops.partial_conv.reference import partial_conv2d, partial_convolution
from lsic_prvs_ops.runtime.tensors import Tensors, check_tensor


def paddings_for(weight: Tensor, up_weight: Tensor) -> tuple[list[int], list[int]]:
    """The paddings with which the first convolution keeps the size and the second doubles it."""
    check_tensor("weight", weight)
    check_tensor("up_weight", up_weight)
    kernel, up_kernel = weight.shape[2:], up_weight.shape[2:]
    if len(kernel) != 2 or len(up_kernel) != 2 or any(k % 2 == 0 for k in kernel) or any(k % 2 for k in up_kernel):
        raise ValueError(
            f"Partial deconvolution needs an odd kernel and an even up-sampling kernel, such as 3×3 and 4×4, "
            f"but the weights have shapes {tuple(weight.shape)} and {tuple(up_weight.shape)}."
        )
    return [taps // 2 for taps in kernel], [taps // 2 - 1 for taps in up_kernel]


def enlarged(mask: Tensor) -> Tensor:
    """Twice the height and width, by nearest neighbour."""
    if mask.dim() == 3:
        return enlarged(mask.unsqueeze(0)).squeeze(0)
    return F.interpolate(mask, scale_factor=2.0, mode="nearest").to(mask.dtype)


def partial_deconv2d(
    input: Tensors, mask: Masks, weight: Tensor, bias: Tensor | None, up_weight: Tensor, up_bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    padding, up_padding = paddings_for(weight, up_weight)
    features, new_mask = partial_conv2d(input, mask, weight, bias, padding=padding)
    return F.conv_transpose2d(features, up_weight, up_bias, stride=2, padding=up_padding), enlarged(new_mask)


def partial_conv_transpose2d(
    input: Tensors,
    mask: Masks,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> tuple[Tensor, Tensor]:
    """Partial convolution's formula, where an output's window is the taps that reach it."""
    return partial_convolution(
        input, mask, weight, bias, Settings(2, stride, padding, dilation, groups, output_padding)
    )
