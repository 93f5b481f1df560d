"""Launches csrc/cpu/batch_norm.cpp."""

import torch
from torch import Tensor

from lsic_prvs_ops.batch_norm.problem import Norm, Saved
from lsic_prvs_ops.runtime.extensions import cpu_extension, threads_for
from lsic_prvs_ops.runtime.pointers import CPU, pointer
from lsic_prvs_ops.runtime.routes import Refusal
from lsic_prvs_ops.runtime.tensors import empty_like


def declines(image: Tensor) -> Refusal | None:
    if image.dtype != torch.float32 or image.shape[1] % 16 != 0:
        return Refusal("the kernel is for float32, with channels that fill whole vectors")
    return None


def forward(problem: Norm) -> tuple[Tensor, Tensor]:
    input, channels = problem.input, problem.input.shape[1:2]
    output, statistics = empty_like(input), input.new_empty((2, *channels))
    cpu_extension().batch_norm(
        *(pointer(image, input.shape, CPU) for image in (output, input, problem.residual)),
        *(pointer(vector, channels, CPU) for vector in problem[2:6]),
        pointer(statistics, statistics.shape, CPU),
        *problem[6:],
        threads_for(input.numel()),
    )
    return output, statistics


def backward(saved: Saved, gradient: Tensor, for_residual: bool) -> tuple[Tensor | None, ...]:
    input, channels = saved.input, saved.input.shape[1:2]
    images = (empty_like(input), empty_like(input) if for_residual else None)
    vectors = (input.new_empty(channels), input.new_empty(channels))
    cpu_extension().batch_norm_backward(
        *(pointer(image, input.shape, CPU) for image in (*images, gradient, input, saved.output)),
        *(pointer(vector, channels, CPU) for vector in (*vectors, saved.weight, saved.bias)),
        pointer(saved.statistics, (2, *channels), CPU),
        saved.from_batch,
        saved.slope,
        threads_for(input.numel()),
    )
    return *images, *vectors
