"""The fused route on a CPU: launches the Winograd engine or the direct kernel of csrc/cpu."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lsic_prvs_ops.conv import cpu_costs
from lsic_prvs_ops.conv.cpu_costs import Plan, Unknown
from lsic_prvs_ops.conv.geometry import Geometry
from lsic_prvs_ops.conv.problem import Convolution, Gradients, Needs
from lsic_prvs_ops.runtime.extensions import cpu_extension, threads_for
from lsic_prvs_ops.runtime.pointers import CPU, DTYPE_CODES, FLOATS, Pointer, pointer
from lsic_prvs_ops.runtime.routes import Refusal
from lsic_prvs_ops.runtime.tensors import empty_like, format_of

# Each part's values, factor and activation's output, and the activation's slope.
_Image = tuple[Sequence[tuple[Pointer | None, ...]], float]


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
    # Dividing by a nearly empty window would magnify the rounding error of a Winograd tile.
    is_delicate = limit > 0 and scale is not None and scale.numel() > 0 and bool(scale.max() > limit)
    shapes = (problem.inputs[0].shape, problem.output_shape)
    fine, coarse = shapes[::-1] if geometry.transposed else shapes
    kernels, steps = cpu_extension(), (tuple(geometry.stride), tuple(geometry.padding))
    is_native = weight.dtype == torch.bfloat16 and kernels.multiplies_bfloat16()
    multiplier = "bfloat16" if is_native else kernels.instruction_set()
    return cpu_costs.plan(weight.shape, *steps, fine, coarse, is_delicate, multiplier)


def forward(problem: Convolution) -> Tensor:
    problem, shape = _readable(problem), problem.output_shape
    output = problem.empty_output()
    inputs = _image(problem.inputs, problem.masks, problem.inputs[0].shape)
    outputs = [(pointer(output, shape, CPU, FLOATS), pointer(problem.scale, shape, CPU), None)], problem.slope
    bias, gate = pointer(problem.bias, shape[1:2], CPU), pointer(problem.gate, shape, CPU)
    unknown = Unknown.FINE if problem.geometry.transposed else Unknown.COARSE
    _solve(unknown, _plan(problem, problem.weight), problem.geometry, inputs, outputs, problem.weight, bias, gate)
    return output


def backward(problem: Convolution, gradient: Tensor, activated: Tensor | None, needs: Needs) -> Gradients:
    problem, shape = _readable(problem), problem.output_shape
    geometry, in_shape, plan = problem.geometry, problem.inputs[0].shape, _plan(problem, problem.weight)
    values, signs = pointer(gradient, shape, CPU, FLOATS), pointer(activated, shape, CPU, DTYPE_CODES)
    outputs = [(values, pointer(problem.scale, shape, CPU), signs)], problem.slope
    inputs: list[Tensor | None] = [None] * len(problem.inputs)
    weight = bias = None
    if needs.bias:
        bias = gradient.new_empty(shape[1], dtype=torch.float32)
        gated = [(values, pointer(problem.gate, shape, CPU), signs)], problem.slope
        cpu_extension().sum_pixels(pointer(bias, shape[1:2], CPU), gated, threads_for(gradient.numel()))
        bias = bias.to(gradient.dtype)
    if needs.weight:
        weight = empty_like(problem.weight)
        _solve(Unknown.WEIGHT, plan, geometry, _image(problem.inputs, problem.masks, in_shape), outputs, weight)
    if any(needs.inputs):
        first, end, weights = 0, len(inputs), problem.weight
        if not all(needs.inputs):  # Channels before the first wanted input and after the last are not computed.
            first, end, widths = needs.inputs.index(True), end - needs.inputs[::-1].index(True), problem.widths()
            weights = problem.weight_for(sum(widths[:first]), sum(widths[first:end]))
            plan = _plan(problem, weights)
        results = [empty_like(part) for part in problem.inputs[first:end]]
        unknown = Unknown.COARSE if geometry.transposed else Unknown.FINE
        _solve(unknown, plan, geometry, _image(results, problem.masks[first:end], in_shape), outputs, weights)
        for index, result in enumerate(results, first):
            inputs[index] = result if needs.inputs[index] else None
    return Gradients(inputs, weight, bias)


def _image(parts: Sequence[Tensor], masks: Sequence[Tensor | None], shape: Sequence[int]) -> _Image:
    described = []
    for part, mask in zip(parts, masks, strict=True):
        own = (shape[0], part.shape[1], shape[2], shape[3])
        described.append((pointer(part, own, CPU, FLOATS), pointer(mask, own, CPU, DTYPE_CODES), None))
    return described, 1.0


def _solve(
    unknown: Unknown,
    plan: Plan,
    geometry: Geometry,
    inputs: _Image,
    outputs: _Image,
    weight: Tensor,
    bias: Pointer | None = None,
    gate: Pointer | None = None,
) -> None:
    fine, coarse = (outputs, inputs) if geometry.transposed else (inputs, outputs)
    cpu_extension().convolve(
        unknown, fine, coarse, pointer(weight, weight.shape, CPU, FLOATS), bias, gate, geometry.stride,
        geometry.padding, plan.transforms[unknown], 1 if plan.is_tiny else torch.get_num_threads(),
    )  # fmt: skip


def _readable_mask(mask: Tensor | None) -> Tensor | None:
    if mask is None or mask.dtype == torch.float32 or (mask.shape[1] > 1 and mask.stride(1) != 0):
        return mask
    return mask[:, :1].float()


def _readable(problem: Convolution) -> Convolution:
    """The kernels widen images and weights as they go. They need the weight dense, and planes and bias in float32."""
    weight, bias = problem.weight, problem.bias
    is_ready = weight.is_contiguous() or weight.is_contiguous(memory_format=torch.channels_last)
    for tensor in (bias, *problem.masks):
        is_ready = is_ready and (tensor is None or tensor.dtype == torch.float32)
    if is_ready and (bias is None or bias.is_contiguous()):
        return problem
    return Convolution(
        problem.inputs,
        [_readable_mask(mask) for mask in problem.masks],
        weight.contiguous(memory_format=format_of(weight)),
        None if bias is None else bias.float().contiguous(),
        *problem[4:],
    )
