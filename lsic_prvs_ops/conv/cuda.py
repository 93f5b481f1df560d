"""The fused route on a GPU: launches the Triton implicit matrix products."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lsic_prvs_ops.conv.cuda_operands import (
    Operand,
    gradient_operand,
    input_operands,
    is_plane,
    pack,
    padded,
    plane_for,
)
from lsic_prvs_ops.conv.geometry import Geometry
from lsic_prvs_ops.conv.problem import Convolution, Gradients, Needs
from lsic_prvs_ops.runtime.routes import Refusal
from lsic_prvs_ops.runtime.tensors import empty_like
from lsic_prvs_ops.runtime.triton_launch import (
    ALL_REGISTERS,
    block_for,
    ceil_div,
    dense,
    launch,
    product_options,
    refusal_for,
    split_pixels,
)

# Operations for each element moved, past which arithmetic sets a layer's time and cuDNN is the better choice.
_MOST_OPERATIONS_PER_ELEMENT = 1000


class _Axis(NamedTuple):
    """One axis as convolve_kernel sees it."""

    grid: int
    taps: int
    dilation: int
    step: int
    origin: int
    out_step: int
    out_origin: int


def declines(problem: Convolution) -> Refusal | None:
    geometry = problem.geometry
    if len(geometry.stride) != 2 or geometry.groups != 1:
        return Refusal("the Triton kernels are for two dimensions and one group")
    if any(min(pair) > 1 for pair in zip(geometry.stride, geometry.dilation, strict=True)):
        return Refusal("the Triton kernels take a stride or a dilation along an axis, but not both")
    batch, out_channels, *size = problem.output_shape
    in_area, out_area = math.prod(problem.inputs[0].shape[2:]), math.prod(size)
    refusal = refusal_for(problem.weight.device, batch, max(in_area, out_area))
    if refusal is not None:
        return refusal
    if problem.scale is None and problem.slope == 1 and len(problem.inputs) == 1 and problem.masks[0] is None:
        return Refusal("there is nothing to fuse with the convolution", only_slower=True)
    phases = math.prod(geometry.stride)
    fine, coarse = (
        (out_channels, problem.in_channels()) if geometry.transposed else (problem.in_channels(), out_channels)
    )
    if 2 * problem.weight.numel() > _MOST_OPERATIONS_PER_ELEMENT * (fine * phases + coarse):
        return Refusal("the layer is bound by arithmetic, where cuDNN leads", only_slower=True)
    return None


def forward(problem: Convolution) -> Tensor:
    output, geometry = problem.empty_output(), problem.geometry
    operands = input_operands(problem.inputs, problem.masks)
    bias = None if problem.bias is None else problem.bias.contiguous()
    epilogue = (plane_for(problem.scale, output), bias, plane_for(problem.gate, output))
    _convolve(output, operands, problem.weight, geometry, geometry.transposed, *epilogue, problem.slope)
    return output


def backward(problem: Convolution, gradient: Tensor, activated: Tensor | None, needs: Needs) -> Gradients:
    geometry = problem.geometry
    outputs, bias = gradient_operand(gradient, problem.scale, problem.gate, activated, problem.slope, needs.bias)
    inputs: list[Tensor | None] = []
    first = 0
    for part, mask, needed in zip(problem.inputs, problem.masks, needs.inputs, strict=True):
        result = empty_like(part) if needed else None
        if result is not None:
            plane = plane_for(mask, part) if is_plane(mask) else None
            weight = problem.weight_for(first, part.shape[1])
            _convolve(result, [outputs], weight, geometry, not geometry.transposed, plane)
            if not is_plane(mask):
                pack(*dense(result), result, mask, 0, part.shape[1])
        inputs.append(result)
        first += part.shape[1]
    return Gradients(inputs, _weight_gradient(problem, outputs) if needs.weight else None, bias)


def _axes(geometry: Geometry, kernel_size: Sequence[int], out_size: Sequence[int], to_fine: bool) -> list[_Axis]:
    axes = []
    for size, taps, stride, padding, dilation in zip(out_size, kernel_size, *geometry[:3], strict=True):
        if to_fine:  # Each phase of the output meets every stride-th tap, walking the input backwards.
            skipped = padding // stride
            origin = skipped * stride - padding
            axes.append(
                _Axis(ceil_div(size - origin, stride), ceil_div(taps, stride), -dilation, 1, skipped, stride, origin)
            )
        else:
            axes.append(_Axis(size, taps, dilation, stride, -padding, 1, 0))
    return axes


def _axis_constants(axes: Sequence[_Axis], fields: Sequence[str]) -> dict[str, int]:
    return {
        f"{name.upper()}_{letter}": getattr(axis, name)
        for name in fields
        for letter, axis in zip("YX", axes, strict=True)
    }


def _weight_matrix(operand: Operand, weight: Tensor, axes: Sequence[_Axis], to_fine: bool) -> Tensor:
    """(phases, output channels, taps * the operand's channels)."""
    weight = operand.own_weights(weight.transpose(0, 1) if to_fine else weight, 1)
    for dimension, axis in reversed(list(enumerate(axes, start=2))):
        weight = padded(weight, dimension, axis.taps * axis.out_step).unflatten(dimension, (axis.taps, axis.out_step))
    return weight.permute(3, 5, 0, 2, 4, 1).flatten(3).flatten(0, 1)


def _block_depth(operand: Operand, largest: int) -> int:
    """Within one tap where possible, which a masked operand relies on."""
    channels = operand.image.shape[1]
    return math.gcd(channels, largest) if channels % 32 == 0 else min(32, largest)


def _tuning(dtype: torch.dtype) -> dict[str, Any]:
    return {**product_options(dtype, torch.backends.cudnn.conv), "num_warps": 4, "num_stages": 3}  # type: ignore[attr-defined]


def _convolve(
    output: Tensor,
    operands: Sequence[Operand],
    weight: Tensor,
    geometry: Geometry,
    to_fine: bool,
    scale: Tensor | None,
    bias: Tensor | None = None,
    gate: Tensor | None = None,
    slope: float = 1.0,
) -> None:
    from lsic_prvs_ops.conv.triton_gemm import convolve_kernel

    batch, channels, *out_size = output.shape
    axes = _axes(geometry, weight.shape[2:], out_size, to_fine)
    is_half = output.element_size() == 2
    block_pixels, block_channels = 128 if is_half and len(operands) < 3 else 64, block_for(channels, 64)
    block_depths = tuple(_block_depth(operand, 64 if is_half else 32) for operand in operands)
    channel_blocks = ceil_div(channels, block_channels)
    matrices = []
    for operand, block_depth in zip(operands, block_depths, strict=True):
        matrix = padded(_weight_matrix(operand, weight, axes, to_fine), 1, channel_blocks * block_channels)
        matrices.append(padded(matrix, 2, ceil_div(matrix.shape[2], block_depth) * block_depth).contiguous())
    positions = batch * axes[0].grid * axes[1].grid
    launch(
        convolve_kernel, (ceil_div(positions, block_pixels), channel_blocks, matrices[0].shape[0]), output.device,
        tuple(operand.image for operand in operands), tuple(operand.mask for operand in operands), tuple(matrices),
        output, scale, bias, gate, None if slope == 1 else slope,
        positions, axes[0].grid, axes[1].grid, *operands[0].image.shape[2:], *out_size,
        WIDTHS=tuple(operand.image.shape[1] for operand in operands), BLOCK_DEPTHS=block_depths,
        OUT_CHANNELS=channels, OUT_LAYOUT=dense(output)[1], BLOCK_PIXELS=block_pixels, BLOCK_CHANNELS=block_channels,
        **_axis_constants(axes, _Axis._fields[1:]), **_tuning(output.dtype),
    )  # fmt: skip


def _weight_gradient(problem: Convolution, outputs: Operand) -> Tensor:
    result, transposed = empty_like(problem.weight), problem.geometry.transposed
    by_output = result.transpose(0, 1) if transposed else result
    for operand in input_operands(problem.inputs, problem.masks):
        if transposed:
            found = _correlate(outputs, operand, problem).transpose(0, 1)
        else:
            found = _correlate(operand, outputs, problem)
        first = 0
        for span in operand.spans:
            by_output[:, span] = found[: by_output.shape[0], first : first + span.stop - span.start]
            first += span.stop - span.start
    return result


def _correlate(fine: Operand, coarse: Operand, problem: Convolution) -> Tensor:
    """(coarse channels, fine channels, height, width), in float32."""
    from lsic_prvs_ops.conv.triton_gemm import weight_gradient_kernel

    (batch, channels, *grid), fine_channels = coarse.image.shape, fine.image.shape[1]
    kernel_size = problem.weight.shape[2:]
    depth, positions = math.prod(kernel_size) * fine_channels, batch * math.prod(grid)
    block_depth = 64 if fine.mask is None else _block_depth(fine, 64)
    block_pixels, block_channels = 64 if fine.image.element_size() == 2 else 32, block_for(channels, 64)
    blocks = (ceil_div(depth, block_depth), ceil_div(channels, block_channels))
    shares, share_length = split_pixels(positions, block_pixels, math.prod(blocks))
    sums = fine.image.new_empty((shares, *kernel_size, fine_channels, channels), dtype=torch.float32)
    axes = _axes(problem.geometry, kernel_size, grid, to_fine=False)
    launch(
        weight_gradient_kernel, (*blocks, shares), sums.device,
        fine.image, fine.mask, coarse.image, coarse.mask, sums, positions, share_length, *grid, *fine.image.shape[2:],
        FINE_CHANNELS=fine_channels, COARSE_CHANNELS=channels,
        BLOCK_PIXELS=block_pixels, BLOCK_DEPTH=block_depth, BLOCK_CHANNELS=block_channels,
        **_axis_constants(axes, ("taps", "dilation", "step", "origin")), **_tuning(fine.image.dtype) | ALL_REGISTERS,
    )  # fmt: skip
    return sums.sum(0).permute(3, 2, 0, 1)
