"""Launches the window count of csrc/common/window.h, on a CPU or a GPU."""

import torch
from torch import Tensor

from lsic_prvs_ops.partial_conv.window import Window
from lsic_prvs_ops.runtime.extensions import passes_on
from lsic_prvs_ops.runtime.pointers import DTYPE_CODES, FLOATS, pointer

_MOST_PLANES = 4


def count_windows(scale: Tensor, gate: Tensor, new_mask: Tensor, window: Window) -> None:
    geometry, device, shape = window.geometry, scale.device, scale.shape
    module, context = passes_on(device)
    mask_shape = (shape[0], shape[1], *window.masks[0].shape[2:])
    module.window_count(
        pointer(scale, shape, device),
        pointer(gate, shape, device),
        pointer(new_mask, shape, device, FLOATS),
        [(pointer(plane, mask_shape, device, DTYPE_CODES), weight) for plane, weight in _weighted_planes(window)],
        list(zip(window.kernel_size, geometry.stride, geometry.padding, geometry.dilation, strict=True)),
        window.channels(),
        geometry.transposed,
        window.rule,
        context,
    )


def _weighted_planes(window: Window) -> list[tuple[Tensor, int]]:
    """A few planes are read as they are. Anything else is first summed over its channels."""
    masks = [mask[:, :1] if mask.stride(1) == 0 else mask for mask in window.masks]
    if len(masks) <= _MOST_PLANES and all(mask.shape[1] == 1 and mask.dtype in DTYPE_CODES for mask in masks):
        if len(masks) == 1:
            return [(masks[0], window.channels())]
        if window.groups() == 1:
            return list(zip(masks, window.widths, strict=True))
    return [(window._replace(masks=masks).coverage(torch.float32), 1)]
