"""The fused route on a GPU: launches the Triton kernels."""

from typing import Any

import torch
from torch import Tensor

from lsic_prvs_ops.node_attention.problem import Attention
from lsic_prvs_ops.runtime import triton_launch
from lsic_prvs_ops.runtime.routes import Refusal
from lsic_prvs_ops.runtime.tensors import empty_like, format_of
from lsic_prvs_ops.runtime.triton_launch import (
    ALL_REGISTERS,
    add_shares,
    block_for,
    ceil_div,
    dense,
    launch,
    product_options,
    refusal_for,
    split_pixels,
)

_SMALLEST_NODE_BLOCK, _LARGEST_NODE_BLOCK = 32, 64


def declines(problem: Attention) -> Refusal | None:
    batch, _, height, width = problem.pixels.shape
    refusal = refusal_for(problem.pixels.device, batch, height * width)
    if refusal is None and problem.keys.shape[1] > 2 * _LARGEST_NODE_BLOCK:
        return Refusal("the backward kernel repeats its scores for each block of nodes", only_slower=True)
    return refusal


def _tiles(problem: Attention, gradient: Tensor | None) -> dict[str, int]:
    """Backward's five products need smaller tiles or more warps, or registers spill."""
    channels = problem.pixels.shape[1]
    if problem.pixels.element_size() != 2:
        sizes = (32, block_for(channels, 32), 4, 2) if gradient is None else (16, block_for(channels, 32), 8, 1)
    elif gradient is None:
        sizes = (64, block_for(channels, 128), 4, 2)
    elif _suits_tall_tiles(problem, gradient):
        sizes = (64, 64, 4, 3)
    else:
        sizes = (32, block_for(channels, 64), 8, 2)
    return dict(zip(("BLOCK_PIXELS", "BLOCK_CHANNELS", "num_warps", "num_stages"), sizes, strict=True))


def _suits_tall_tiles(problem: Attention, gradient: Tensor) -> bool:
    """They take half the time, but elsewhere they spill, or ptxas 12.8 compiles them wrongly."""
    tensors = (problem.pixels, gradient, problem.keys, problem.values)
    return (
        triton_launch.chip_of(gradient.device) == 90
        and gradient.shape[1] == 64
        and problem.keys.shape[1] <= _SMALLEST_NODE_BLOCK
        and all(format_of(image) == torch.channels_last for image in tensors[:2])
        and all(tensor.data_ptr() % 16 == 0 for tensor in tensors)
    )


def _arguments(problem: Attention, gradient: Tensor | None) -> tuple[list[Tensor | None], dict[str, Any]]:
    pixels, layout = dense(problem.pixels)
    tables = [None if table is None else table.contiguous() for table in problem[1:]]
    constants = {
        "CHANNELS": pixels.shape[1],
        "LAYOUT": layout,
        **product_options(pixels.dtype, torch.backends.cuda.matmul),
        **_tiles(problem, gradient),
        # Captions of up to 32 words share one kernel.
        "BLOCK_NODES": _SMALLEST_NODE_BLOCK if problem.keys.shape[1] <= _SMALLEST_NODE_BLOCK else _LARGEST_NODE_BLOCK,
        "ONE_NODE_BLOCK": problem.keys.shape[1] <= _LARGEST_NODE_BLOCK,
    }
    return [pixels, *tables], constants


def forward(problem: Attention) -> Tensor:
    from lsic_prvs_ops.node_attention.triton_attention import attend_kernel

    tensors, constants = _arguments(problem, None)
    output = empty_like(problem.pixels)
    batch, channels, height, width = output.shape
    programs = ceil_div(height * width, constants["BLOCK_PIXELS"]) * ceil_div(channels, constants["BLOCK_CHANNELS"])
    launch(
        attend_kernel,
        (programs, batch),
        output.device,
        *tensors,
        output,
        height * width,
        problem.keys.shape[1],
        **constants,
    )
    return output


def backward(problem: Attention, gradient: Tensor, for_pixels: bool, for_nodes: bool) -> list[Tensor]:
    from lsic_prvs_ops.node_attention.triton_attention import attend_backward_kernel

    tensors, constants = _arguments(problem, gradient)
    gradient, gradient_layout = dense(gradient)
    (batch, channels, height, width), nodes = gradient.shape, problem.keys.shape[1]
    node_blocks = ceil_div(nodes, constants["BLOCK_NODES"])
    programs = node_blocks * ceil_div(channels, constants["BLOCK_CHANNELS"])
    shares, share_length = split_pixels(height * width, constants["BLOCK_PIXELS"], programs * batch)
    terms = empty_like(problem.pixels, (node_blocks * batch, channels, height, width))
    sums = [gradient.new_empty((batch, shares, nodes, channels), dtype=torch.float32) for _ in range(2)]
    launch(
        attend_backward_kernel, (programs, shares, batch), gradient.device,
        *tensors, gradient, terms, *sums, height * width, nodes, share_length,
        GRADIENT_LAYOUT=gradient_layout, **constants | ALL_REGISTERS,
    )  # fmt: skip
    if node_blocks > 1:
        terms = empty_like(problem.pixels).copy_(terms.unflatten(0, (node_blocks, batch)).sum(0))
    of_nodes = [empty_like(problem.keys), empty_like(problem.values)] if for_nodes else []
    if for_nodes:
        add_shares(of_nodes, sums)
    return ([terms] if for_pixels else []) + of_nodes
