"""The fused route on a CPU: launches the Winograd engine of csrc/cpu/winograd."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from lsic_prvs_ops.conv import passes, winograd_costs
from lsic_prvs_ops.conv.geometry import Geometry
from lsic_prvs_ops.conv.problem import Convolution, Gradients, Needs
from lsic_prvs_ops.runtime.extensions import cpu_extension
from lsic_prvs_ops.runtime.pointers import CPU, Pointer, pointer
from lsic_prvs_ops.runtime.routes import Refusal
from lsic_prvs_ops.runtime.tensors import empty_like, format_of

_WORK_FOR_THREADS = 500_000  # Fewer multiplications take less time than waking a thread does.


class _Unknown(IntEnum):
    """As in csrc/cpu/kernels.h. A convolution strides over its fine image to make its coarse one."""

    COARSE = 0
    FINE = 1
    WEIGHT = 2


class _Image(NamedTuple):
    parts: Sequence[tuple[Pointer | None, ...]]  # Each part's values, factor and activation's output.
    slope: float
    shape: Sequence[int]


def declines(problem: Convolution) -> Refusal | None:
    geometry = problem.geometry
    if len(geometry.stride) != 2 or geometry.groups != 1 or max(geometry.dilation) != 1:
        return Refusal("the Winograd kernel is for two dimensions, one group and no dilation")
    kernel_size, stride = problem.weight.shape[2:], tuple(geometry.stride)
    if not winograd_costs.has_transform(kernel_size, stride):
        return Refusal("the Winograd kernel has no transform for this kernel size and stride")
    dtype = problem.weight.dtype
    if dtype == torch.bfloat16 and torch.cpu._is_amx_tile_supported():
        return Refusal("this processor multiplies bfloat16 matrices in hardware", only_slower=True)
    # Without the instructions for it, torch's half-precision convolution is never the faster.
    has_rival = dtype == torch.float32 or (dtype == torch.bfloat16 and torch.cpu._is_avx512_bf16_supported())
    coarse = problem.inputs[0].shape if geometry.transposed else problem.output_shape()
    if has_rival and not winograd_costs.beats_direct(problem.weight.shape, stride, coarse[0], coarse[2:]):
        return Refusal("the transforms would cost more than they save at this shape", only_slower=True)
    scale, limit = problem.scale, problem.scale_limit
    if limit > 0 and scale is not None and scale.numel() > 0 and scale.max() > limit:
        return Refusal("dividing by a nearly empty window would magnify the tile's rounding error", only_slower=True)
    return None


def forward(problem: Convolution) -> Tensor:
    dtype, problem = problem.weight.dtype, _in_float32(problem)
    output = problem.empty_output()
    unknown = _Unknown.FINE if problem.geometry.transposed else _Unknown.COARSE
    inputs = _image(problem.inputs, problem.masks, problem.inputs[0].shape)
    outputs = _image([output], [problem.scale], output.shape, None, problem.slope)
    bias, gate = (
        pointer(problem.bias, output.shape[1:2], CPU),
        pointer(problem.gate, (len(output), 1, *output.shape[2:]), CPU),
    )
    _solve(unknown, problem.geometry, inputs, outputs, problem.weight, bias, gate)
    return _cast(output, dtype)


def backward(problem: Convolution, gradient: Tensor, activated: Tensor | None, needs: Needs) -> Gradients:
    bias = passes.bias_gradient(gradient, problem.gate, activated, problem.slope) if needs.bias else None
    dtype, problem = problem.weight.dtype, _in_float32(problem)
    geometry, shape = problem.geometry, problem.inputs[0].shape
    outputs = _image(
        [_cast(gradient, torch.float32)], [problem.scale], gradient.shape, _float(activated), problem.slope
    )
    inputs: list[Tensor | None] = [None] * len(problem.inputs)
    if any(needs.inputs):
        # Channels before the first wanted input and after the last are not computed.
        wanted = [index for index, need in enumerate(needs.inputs) if need]
        span, widths = slice(wanted[0], wanted[-1] + 1), problem.widths()
        results = [empty_like(part) for part in problem.inputs[span]]
        weights = problem.weight_for(sum(widths[: span.start]), sum(widths[span]))
        unknown = _Unknown.COARSE if geometry.transposed else _Unknown.FINE
        _solve(unknown, geometry, _image(results, problem.masks[span], shape), outputs, weights)
        for index in wanted:
            inputs[index] = _cast(results[index - span.start], dtype)
    weight = None
    if needs.weight:
        weight = empty_like(problem.weight)
        _solve(_Unknown.WEIGHT, geometry, _image(problem.inputs, problem.masks, shape), outputs, weight)
        weight = _cast(weight, dtype)
    return Gradients(inputs, weight, bias)


def _image(
    parts: Sequence[Tensor],
    factors: Sequence[Tensor | None],
    shape: Sequence[int],
    activated: Tensor | None = None,
    slope: float = 1.0,
) -> _Image:
    described = []
    for part, factor in zip(parts, factors, strict=True):
        own = (shape[0], part.shape[1], shape[2], shape[3])
        described.append((pointer(part, own, CPU), pointer(factor, own, CPU), pointer(activated, own, CPU)))
    return _Image(described, slope, shape)


def _solve(
    unknown: _Unknown,
    geometry: Geometry,
    inputs: _Image,
    outputs: _Image,
    weight: Tensor,
    bias: Pointer | None = None,
    gate: Pointer | None = None,
) -> None:
    fine, coarse = (outputs, inputs) if geometry.transposed else (inputs, outputs)
    grid = tuple(coarse.shape[2:])
    if unknown == _Unknown.FINE:
        axes = zip(fine.shape[2:], geometry.stride, geometry.padding, strict=True)
        grid = tuple(math.ceil((size + padding % stride) / stride) for size, stride, padding in axes)
    values, transform = winograd_costs.cheapest_transform(weight.shape[2:], tuple(geometry.stride), fine.shape[0], grid)
    is_tiny = values * math.prod(geometry.stride) * (weight.shape[0] + 16) * (weight.shape[1] + 16) < _WORK_FOR_THREADS
    cpu_extension().winograd(
        unknown,
        fine[:2],
        coarse[:2],
        pointer(weight, weight.shape, CPU),
        bias,
        gate,
        geometry.stride,
        geometry.padding,
        transform,
        1 if is_tiny else torch.get_num_threads(),
    )


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def _float(tensor: Tensor | None) -> Tensor | None:
    """In float32, without writing out a channel axis that is only broadcast."""
    if tensor is None or tensor.dtype == torch.float32:
        return tensor
    return (tensor[:, :1] if tensor.dim() > 1 and tensor.stride(1) == 0 else tensor).float()


def _in_float32(problem: Convolution) -> Convolution:
    """Rounding Winograd's operands to half precision would lose ten times what a direct convolution does."""
    weight = _cast(problem.weight, torch.float32)
    return problem._replace(
        inputs=[_cast(part, torch.float32) for part in problem.inputs],
        masks=[_float(mask) for mask in problem.masks],
        weight=weight.contiguous(memory_format=format_of(weight)),
        bias=_float(problem.bias),
    )
