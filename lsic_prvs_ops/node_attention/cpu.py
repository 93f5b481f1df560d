"""The fused route on a CPU: launches csrc/cpu/attention.cpp."""

import torch
from torch import Tensor

from lsic_prvs_ops.node_attention.problem import Attention
from lsic_prvs_ops.runtime.extensions import cpu_extension, shares_of_sample
from lsic_prvs_ops.runtime.pointers import CPU, FLOATS, image_pointer, pointer
from lsic_prvs_ops.runtime.routes import Refusal
from lsic_prvs_ops.runtime.tensors import empty_like


def declines(problem: Attention) -> Refusal | None:
    return None


def forward(problem: Attention) -> Tensor:
    output = empty_like(problem.pixels)
    _attend(problem, output, None, for_nodes=False)
    return output


def backward(problem: Attention, gradient: Tensor, for_pixels: bool, for_nodes: bool) -> list[Tensor]:
    of_pixels = [empty_like(problem.pixels)] if for_pixels else []
    sums = _attend(problem, of_pixels[0] if for_pixels else None, gradient, for_nodes)
    of_nodes = [shares.sum(1) if shares.shape[1] > 1 else shares.squeeze(1) for shares in sums]
    return of_pixels + [one.to(gradient.dtype) for one in of_nodes]


def _attend(problem: Attention, result: Tensor | None, gradient: Tensor | None, for_nodes: bool) -> list[Tensor]:
    """Fills `result`, and returns each share's part of the keys' and the values' gradients."""
    shape, (batch, nodes, channels) = problem.pixels.shape, problem.keys.shape
    shares = shares_of_sample(batch, shape[2] * shape[3])
    sums_shape = (batch, shares, nodes, channels)
    sums = [torch.zeros(sums_shape, dtype=torch.float32, device=CPU) for _ in range(2 * for_nodes)]
    cpu_extension().attend(
        image_pointer(problem.pixels, shape),
        pointer(problem.keys, (batch, nodes, channels), CPU, FLOATS),
        pointer(problem.values, (batch, nodes, channels), CPU, FLOATS),
        pointer(problem.node_mask, (batch, nodes), CPU, (torch.bool,)),
        image_pointer(result, shape),
        image_pointer(gradient, shape),
        *([pointer(part, sums_shape, CPU) for part in sums] or [None, None]),
        shares,
        torch.get_num_threads(),
    )
    return sums
