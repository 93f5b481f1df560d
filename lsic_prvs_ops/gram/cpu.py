"""The fused route on a CPU: launches csrc/cpu/gram.cpp."""

import torch
from torch import Tensor

from lsic_prvs_ops.runtime.extensions import cpu_extension, shares_of_sample
from lsic_prvs_ops.runtime.pointers import CPU, image_pointer, pointer
from lsic_prvs_ops.runtime.routes import Refusal
from lsic_prvs_ops.runtime.tensors import empty_like


def declines(features: Tensor) -> Refusal | None:
    return None


def forward(features: Tensor) -> Tensor:
    batch, channels, height, width = features.shape
    gram = features.new_empty((batch, channels, channels), dtype=torch.float32)
    cpu_extension().gram(
        pointer(gram, gram.shape, CPU),
        image_pointer(features, features.shape),
        1 / (channels * height * width),
        shares_of_sample(batch, height * width),
        torch.get_num_threads(),
    )
    return gram


def mix_channels(features: Tensor, symmetric: Tensor) -> Tensor:
    batch, channels, height, width = features.shape
    mixed = empty_like(features)
    cpu_extension().mix_channels(
        image_pointer(mixed, features.shape),
        image_pointer(features, features.shape),
        pointer(symmetric, (batch, channels, channels), CPU),
        shares_of_sample(batch, height * width),
        torch.get_num_threads(),
    )
    return mixed
