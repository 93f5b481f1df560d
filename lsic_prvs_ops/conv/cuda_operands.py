"""Readies images for the Triton matrix kernels, copying only those that cannot be read in place."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lsic_prvs_ops.runtime.pointers import DTYPE_CODES, checked
from lsic_prvs_ops.runtime.triton_launch import CHANNELS_LAST, ONE_PLANE, block_for, ceil_div, dense, launch

ALIGNED_CHANNELS = 8  # 16 bytes in half precision.
MASKED_CHANNELS = 32  # A masked image is read in blocks that each lie within one tap.
_TILE_ELEMENTS = 2048


class Operand(NamedTuple):
    """A channels-last image with aligned channels, and a plane still to be applied to it."""

    image: Tensor
    mask: Tensor | None
    spans: Sequence[slice]  # Which of the convolution's channels it holds, before its padding.

    def own_weights(self, weight: Tensor, axis: int) -> Tensor:
        pieces = [weight.narrow(axis, span.start, span.stop - span.start) for span in self.spans]
        own = pieces[0] if len(pieces) == 1 else torch.cat(pieces, axis)
        return padded(own, axis, self.image.shape[1])


def padded(tensor: Tensor, axis: int, size: int) -> Tensor:
    missing = size - tensor.shape[axis]
    return F.pad(tensor, (0, 0) * (tensor.dim() - 1 - axis) + (0, missing)) if missing else tensor


def is_plane(factor: Tensor | None) -> bool:
    return factor is None or factor.shape[1] == 1 or factor.stride(1) == 0


def plane_for(factor: Tensor | None, image: Tensor) -> Tensor | None:
    if factor is None:
        return None
    return checked(factor[:, :1].float(), (image.shape[0], 1, *image.shape[2:]), image.device).contiguous()


def _is_readable(image: Tensor, mask: Tensor | None) -> bool:
    multiple = ALIGNED_CHANNELS if mask is None else MASKED_CHANNELS
    return image.is_contiguous(memory_format=torch.channels_last) and image.shape[1] % multiple == 0 and is_plane(mask)


def _empty_packed(like: Tensor, channels: int) -> Tensor:
    shape = (like.shape[0], ceil_div(channels, ALIGNED_CHANNELS) * ALIGNED_CHANNELS, *like.shape[2:])
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=torch.channels_last)


def input_operands(inputs: Sequence[Tensor], masks: Sequence[Tensor | None]) -> list[Operand]:
    """The inputs that need a copy, such as an RGB image and an edge map, share one."""
    operands, unreadable, first = [], [], 0
    for image, mask in zip(inputs, masks, strict=True):
        span = slice(first, first + image.shape[1])
        if _is_readable(image, mask):
            operands.append(Operand(image, plane_for(mask, image), [span]))
        else:
            unreadable.append((image, mask, span))
        first = span.stop
    if unreadable:
        packed, first = _empty_packed(inputs[0], sum(image.shape[1] for image, _, _ in unreadable)), 0
        for index, (image, mask, _) in enumerate(unreadable):
            written = packed.shape[1] - first if index == len(unreadable) - 1 else image.shape[1]
            pack(packed, CHANNELS_LAST, image, mask, first_channel=first, written_channels=written)
            first += written
        operands.append(Operand(packed, None, [span for _, _, span in unreadable]))
    return operands


def gradient_operand(
    gradient: Tensor, scale: Tensor | None, gate: Tensor | None, activated: Tensor | None, slope: float, with_bias: bool
) -> tuple[Operand, Tensor | None]:
    """The gradient of the bare convolution's output, and the bias's gradient from the same pass."""
    spans = [slice(0, gradient.shape[1])]
    if scale is None and gate is None and activated is None and _is_readable(gradient, None):
        return Operand(gradient, None, spans), gradient.sum((0, 2, 3)) if with_bias else None
    packed = _empty_packed(gradient, gradient.shape[1])
    bias = pack(packed, CHANNELS_LAST, gradient, scale, 0, packed.shape[1], activated, slope, gate, with_bias)
    return Operand(packed, None, spans), bias


def pack(
    target: Tensor,
    target_layout: int,
    source: Tensor,
    factor: Tensor | None,
    first_channel: int,
    written_channels: int,
    activated: Tensor | None = None,
    slope: float = 1.0,
    gate: Tensor | None = None,
    with_bias: bool = False,
) -> Tensor | None:
    from lsic_prvs_ops.conv.triton_pack import pack_kernel

    batch, channels, height, width = source.shape
    source, source_layout = dense(checked(source, source.shape, target.device, (target.dtype,)))
    factor_layout = activated_layout = ONE_PLANE
    if factor is None or is_plane(factor):
        factor = plane_for(factor, source)
    else:
        factor, factor_layout = dense(checked(factor, source.shape, source.device, DTYPE_CODES))
    if activated is not None:
        activated, activated_layout = dense(checked(activated, source.shape, source.device, (source.dtype,)))
    block_channels = block_for(written_channels, 64)
    block_pixels = _TILE_ELEMENTS // block_channels
    grid = (ceil_div(height * width, block_pixels), ceil_div(written_channels, block_channels), batch)
    sums = source.new_empty((batch * grid[0], channels), dtype=torch.float32) if with_bias else None
    launch(
        pack_kernel, grid, source.device,
        target, source, factor, activated, plane_for(gate, source) if with_bias else None, sums, slope, height * width,
        CHANNELS=channels, WRITTEN_CHANNELS=written_channels, TARGET_CHANNELS=target.shape[1],
        FIRST_CHANNEL=first_channel, TARGET_LAYOUT=target_layout, SOURCE_LAYOUT=source_layout,
        FACTOR_LAYOUT=factor_layout, ACTIVATED_LAYOUT=activated_layout,
        BLOCK_PIXELS=block_pixels, BLOCK_CHANNELS=block_channels,
    )  # fmt: skip
    return None if sums is None else sums.sum(0).to(source.dtype)
