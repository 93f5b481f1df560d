"""The fused route on a CPU: launches the Winograd engine or the direct kernel of csrc/cpu."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lsic_prvs_ops.conv import cpu_costs, passes
from lsic_prvs_ops.conv.cpu_costs import Plan, Unknown
from lsic_prvs_ops.conv.problem import Convolution, Gradients, Needs
from lsic_prvs_ops.runtime.extensions import cpu_extension
from lsic_prvs_ops.runtime.pointers import CPU, Pointer, pointer
from lsic_prvs_ops.runtime.routes import Refusal
from lsic_prvs_ops.runtime.tensors import empty_like, format_of

# Each part's values, factor and activation's output, and the activation's slope.
_Image = tuple[list[tuple[Pointer | None, ...]], float]


def declines(problem: Convolution) -> Refusal | None:
    geometry = problem.geometry
    if len(geometry.stride) != 2 or geometry.groups != 1 or max(geometry.dilation) != 1:
        return Refusal("the CPU kernels are for two dimensions, one group and no dilation")
    if max(geometry.stride) > cpu_costs.LARGEST_STRIDE:
        return Refusal(f"the CPU kernels take strides of up to {cpu_costs.LARGEST_STRIDE}")
    dtype = problem.weight.dtype
    if dtype == torch.bfloat16 and torch.cpu._is_amx_tile_supported():
        return Refusal("this processor multiplies bfloat16 matrices in hardware", only_slower=True)
    # Without the instructions for it, torch's half-precision convolution is never the faster.
    has_rival = dtype == torch.float32 or (dtype == torch.bfloat16 and torch.cpu._is_avx512_bf16_supported())
    if has_rival and not _plan(problem, problem.weight).beats_torch:
        return Refusal("torch's convolution is faster at this shape", only_slower=True)
    return None


def _plan(problem: Convolution, weight: Tensor) -> Plan:
    geometry, scale, limit = problem.geometry, problem.scale, problem.scale_limit
    sizes = (problem.inputs[0].shape[2:], problem.output_shape[2:])
    # Dividing by a nearly empty window would magnify the rounding error of a Winograd tile.
    is_delicate = limit > 0 and scale is not None and scale.numel() > 0 and bool(scale.max() > limit)
    fine, coarse = sizes[::-1] if geometry.transposed else sizes
    stride, padding = tuple(geometry.stride), tuple(geometry.padding)
    return cpu_costs.plan(weight.shape, stride, padding, problem.output_shape[0], fine, coarse, is_delicate)


def forward(problem: Convolution) -> Tensor:
    dtype, problem, shape = problem.weight.dtype, _in_float32(problem), problem.output_shape
    output = problem.empty_output()
    inputs = _image(problem.inputs, problem.masks, problem.inputs[0].shape)
    outputs = _image([output], [problem.scale], shape, None, problem.slope)
    bias, gate = pointer(problem.bias, shape[1:2], CPU), pointer(problem.gate, (shape[0], 1, *shape[2:]), CPU)
    unknown = Unknown.FINE if problem.geometry.transposed else Unknown.COARSE
    _solve(unknown, problem, inputs, outputs, problem.weight, bias, gate)
    return _cast(output, dtype)


def backward(problem: Convolution, gradient: Tensor, activated: Tensor | None, needs: Needs) -> Gradients:
    bias = passes.bias_gradient(gradient, problem.gate, activated, problem.slope) if needs.bias else None
    dtype, problem = problem.weight.dtype, _in_float32(problem)
    shape, gradient = problem.inputs[0].shape, _cast(gradient, torch.float32)
    outputs = _image([gradient], [problem.scale], problem.output_shape, _float(activated), problem.slope)
    inputs: list[Tensor | None] = [None] * len(problem.inputs)
    if any(needs.inputs):
        # Channels before the first wanted input and after the last are not computed.
        wanted = [index for index, need in enumerate(needs.inputs) if need]
        span, widths = slice(wanted[0], wanted[-1] + 1), problem.widths()
        results = [empty_like(part) for part in problem.inputs[span]]
        weights = problem.weight_for(sum(widths[: span.start]), sum(widths[span]))
        unknown = Unknown.COARSE if problem.geometry.transposed else Unknown.FINE
        _solve(unknown, problem, _image(results, problem.masks[span], shape), outputs, weights)
        for index in wanted:
            inputs[index] = _cast(results[index - span.start], dtype)
    weight = None
    if needs.weight:
        weight = empty_like(problem.weight)
        _solve(Unknown.WEIGHT, problem, _image(problem.inputs, problem.masks, shape), outputs, weight)
        weight = _cast(weight, dtype)
    return Gradients(inputs, weight, bias)


def _image(
    parts: Sequence[Tensor],
    factors: Sequence[Tensor | None],
    shape: Sequence[int],
    activated: Tensor | None = None,
    slope: float = 1.0,
) -> _Image:
    described: list[tuple[Pointer | None, ...]] = []
    for part, factor in zip(parts, factors, strict=True):
        own = (shape[0], part.shape[1], shape[2], shape[3])
        described.append((pointer(part, own, CPU), pointer(factor, own, CPU), pointer(activated, own, CPU)))
    return described, slope


def _solve(
    unknown: Unknown,
    problem: Convolution,
    inputs: _Image,
    outputs: _Image,
    weight: Tensor,
    bias: Pointer | None = None,
    gate: Pointer | None = None,
) -> None:
    geometry, plan = problem.geometry, _plan(problem, weight)
    fine, coarse = (outputs, inputs) if geometry.transposed else (inputs, outputs)
    cpu_extension().convolve(
        unknown, fine, coarse, pointer(weight, weight.shape, CPU), bias, gate, geometry.stride, geometry.padding,
        plan.transforms[unknown], 1 if plan.is_tiny else torch.get_num_threads(),
    )  # fmt: skip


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
    return Convolution(
        [_cast(part, torch.float32) for part in problem.inputs],
        [_float(mask) for mask in problem.masks],
        weight.contiguous(memory_format=format_of(weight)),
        None if problem.bias is None else _cast(problem.bias, torch.float32).contiguous(),
        *problem[4:],
    )
