"""The fused route on a CPU: launches the Winograd engine of csrc/cpu/winograd."""

import functools
import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from lsic_prvs_ops.conv import passes, winograd_costs
from lsic_prvs_ops.conv.problem import Convolution, Gradients, Needs
from lsic_prvs_ops.runtime.extensions import cpu_extension
from lsic_prvs_ops.runtime.pointers import CPU, Pointer, pointer
from lsic_prvs_ops.runtime.routes import Refusal
from lsic_prvs_ops.runtime.tensors import empty_like, format_of


class _Unknown(IntEnum):
    """As in csrc/cpu/kernels.h. A convolution strides over its fine image to make its coarse one."""

    COARSE = 0
    FINE = 1
    WEIGHT = 2


class _Image(NamedTuple):
    parts: Sequence[Tensor]
    factors: Sequence[Tensor | None]
    activated: Tensor | None = None
    slope: float = 1.0

    def pointers(self, shape: Sequence[int]) -> tuple[list[tuple[Pointer | None, ...]], float]:
        described = []
        for part, factor in zip(self.parts, self.factors, strict=True):
            own = (shape[0], part.shape[1] if len(self.parts) > 1 else shape[1], *shape[2:])
            described.append(tuple(pointer(tensor, own, CPU) for tensor in (part, factor, self.activated)))
        return described, self.slope


def declines(problem: Convolution) -> Refusal | None:
    geometry = problem.geometry
    if len(geometry.stride) != 2 or geometry.groups != 1 or max(geometry.dilation) != 1:
        return Refusal("the Winograd kernel is for two dimensions, one group and no dilation")
    kernel_size, stride = problem.weight.shape[2:], tuple(geometry.stride)
    if not winograd_costs.has_transform(kernel_size, stride):
        return Refusal("the Winograd kernel has no transform for this kernel size and stride")
    if problem.weight.dtype == torch.bfloat16 and _has_matrix_unit():
        return Refusal("this processor multiplies bfloat16 matrices in hardware", only_slower=True)
    coarse = problem.inputs[0].shape if geometry.transposed else problem.output_shape()
    if not winograd_costs.beats_direct(problem.weight.shape, stride, coarse[0], coarse[2:]):
        return Refusal("the transforms would cost more than they save at this shape", only_slower=True)
    scale, limit = problem.scale, problem.scale_limit
    if limit > 0 and scale is not None and scale.numel() > 0 and scale.max() > limit:
        return Refusal("dividing by a nearly empty window would magnify the tile's rounding error", only_slower=True)
    return None


@functools.cache
def _has_matrix_unit() -> bool:
    return torch.cpu._is_amx_tile_supported()


def forward(problem: Convolution) -> Tensor:
    dtype, problem = problem.weight.dtype, _in_float32(problem)
    output = problem.empty_output()
    unknown = _Unknown.FINE if problem.geometry.transposed else _Unknown.COARSE
    outputs = _Image([output], [problem.scale], None, problem.slope)
    _solve(unknown, problem, _Image(problem.inputs, problem.masks), outputs, problem.weight, problem.bias, problem.gate)
    return output.to(dtype)


def backward(problem: Convolution, gradient: Tensor, activated: Tensor | None, needs: Needs) -> Gradients:
    bias = passes.bias_gradient(gradient, problem.gate, activated, problem.slope) if needs.bias else None
    dtype, problem = problem.weight.dtype, _in_float32(problem)
    outputs = _Image([gradient.float()], [problem.scale], _float(activated), problem.slope)
    inputs: list[Tensor | None] = [None] * len(problem.inputs)
    if any(needs.inputs):
        # Channels before the first wanted input and after the last are not computed.
        wanted = [index for index, need in enumerate(needs.inputs) if need]
        span, widths = slice(wanted[0], wanted[-1] + 1), problem.widths()
        results = [empty_like(part) for part in problem.inputs[span]]
        weights = problem.weight_for(sum(widths[: span.start]), sum(widths[span]))
        unknown = _Unknown.COARSE if problem.geometry.transposed else _Unknown.FINE
        _solve(unknown, problem, _Image(results, problem.masks[span]), outputs, weights)
        for index in wanted:
            inputs[index] = results[index - span.start].to(dtype)
    weight = None
    if needs.weight:
        weight = empty_like(problem.weight)
        _solve(_Unknown.WEIGHT, problem, _Image(problem.inputs, problem.masks), outputs, weight)
        weight = weight.to(dtype)
    return Gradients(inputs, weight, bias)


def _solve(
    unknown: _Unknown,
    problem: Convolution,
    inputs: _Image,
    outputs: _Image,
    weight: Tensor,
    bias: Tensor | None = None,
    gate: Tensor | None = None,
) -> None:
    geometry, shape = problem.geometry, problem.output_shape()
    input_shape = (shape[0], weight.shape[0 if geometry.transposed else 1], *problem.inputs[0].shape[2:])
    sides = [(inputs.pointers(input_shape), input_shape), (outputs.pointers(shape), shape)]
    (fine, fine_shape), (coarse, coarse_shape) = reversed(sides) if geometry.transposed else sides
    grid = coarse_shape[2:]
    if unknown == _Unknown.FINE:
        axes = zip(fine_shape[2:], geometry.stride, geometry.padding, strict=True)
        grid = tuple(math.ceil((size + padding % stride) / stride) for size, stride, padding in axes)
    cpu_extension().winograd(
        unknown,
        fine,
        coarse,
        pointer(weight, weight.shape, CPU),
        pointer(bias, shape[1:2], CPU),
        pointer(gate, (shape[0], 1, *shape[2:]), CPU),
        geometry.stride,
        geometry.padding,
        winograd_costs.cheapest_transform(weight.shape[2:], tuple(geometry.stride), shape[0], grid)[1],
        torch.get_num_threads(),
    )


def _float(tensor: Tensor | None) -> Tensor | None:
    """In float32, without writing out a channel axis that is only broadcast."""
    if tensor is None or tensor.dtype == torch.float32:
        return tensor
    return (tensor[:, :1] if tensor.dim() > 1 and tensor.stride(1) == 0 else tensor).float()


def _in_float32(problem: Convolution) -> Convolution:
    """Rounding Winograd's operands to half precision would lose ten times what a direct convolution does."""
    weight = problem.weight.float()
    return problem._replace(
        inputs=[part.float() for part in problem.inputs],
        masks=[_float(mask) for mask in problem.masks],
        weight=weight.contiguous(memory_format=format_of(weight)),
        bias=_float(problem.bias),
    )
