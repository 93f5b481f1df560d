"""Launches csrc/cpu/pooling.cpp."""

import torch
from torch import Tensor

from lsic_prvs_ops.runtime.extensions import cpu_extension, threads_for
from lsic_prvs_ops.runtime.pointers import CPU, Pointer, pointer
from lsic_prvs_ops.runtime.routes import Refusal


def declines(image: Tensor) -> Refusal | None:
    return None if image.dtype == torch.float32 else Refusal("the kernel is for float32")


def _pointers(features: Tensor, pooled: Tensor, choices: Tensor) -> tuple[Pointer | None, ...]:
    batch, channels, height, width = features.shape
    halved = (batch, channels, height // 2, width // 2)
    return (
        pointer(features, features.shape, CPU),
        pointer(pooled, halved, CPU),
        pointer(choices, halved, CPU, (torch.uint8,)),
    )


def pool(pooled: Tensor, choices: Tensor, features: Tensor, bias: Tensor) -> None:
    shifts = pointer(bias, features.shape[1:2], CPU)
    cpu_extension().pool(*_pointers(features, pooled, choices), shifts, threads_for(features.numel()))


def spread(features: Tensor, pooled: Tensor, choices: Tensor) -> None:
    cpu_extension().spread(*_pointers(features, pooled, choices), threads_for(features.numel()))
