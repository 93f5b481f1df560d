"""The fused route on a CPU: launches the Winograd engine of csrc/cpu/winograd."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from lsic_prvs_ops.conv import passes
from lsic_prvs_ops.conv.problem import Convolution, Gradients, Needs
from lsic_prvs_ops.runtime.extensions import cpu_extension
from lsic_prvs_ops.runtime.pointers import CPU, Pointer, pointer
from lsic_prvs_ops.runtime.routes import Refusal
from lsic_prvs_ops.runtime.tensors import empty_like, format_of

# The (points, taps) that winograd.cpp builds. A tile has points - taps + 1 outputs along each axis.
TRANSFORMS = ((4, 2), (6, 2), (4, 3), (6, 3), (6, 4), (8, 5), (8, 7))
LARGEST_STRIDE = 4

# Transforming a weight costs as much as using it on this many tiles.
_TILES_PER_WEIGHT_TRANSFORM = 8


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
    if max(geometry.stride) > LARGEST_STRIDE or _taps_per_phase(problem) > TRANSFORMS[-1][1]:
        return Refusal("the Winograd kernel has no transform for this kernel size and stride")
    return None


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
        _cheapest_transform(_taps_per_phase(problem), shape[0], grid)[1],
        torch.get_num_threads(),
    )


def _taps_per_phase(problem: Convolution) -> int:
    (height, width), (down, across) = problem.weight.shape[2:], problem.geometry.stride
    return max(math.ceil(height / down), math.ceil(width / across))


def _cheapest_transform(taps: int, batch: int, grid: Sequence[int]) -> tuple[int, tuple[int, int]]:
    """The cost, in multiplications for each pair of channels and each phase, and the transform."""
    built = min(size for _, size in TRANSFORMS if size >= taps)
    options = []
    for points, size in TRANSFORMS:
        if size == built and (taps > 1 or points == 4):  # Padding one tap out to a large tile only adds error.
            tiles = batch * math.ceil(grid[0] / (points - size + 1)) * math.ceil(grid[1] / (points - size + 1))
            options.append((points**2 * (tiles + _TILES_PER_WEIGHT_TRANSFORM), (points, size)))
    return min(options)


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
