"""The fused route on a GPU. One pass joins, masks and aligns the inputs, and a matrix product follows.

Where memory sets the product's time it is our Triton kernel, which finishes the output as it writes it.
Where arithmetic does it is cuDNN's, and one more pass finishes the output.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, compress

import torch
from torch import Tensor

from lsic_prvs_ops.conv import cuda_products
from lsic_prvs_ops.conv.cuda_operands import (
    Epilogue,
    aligned,
    empty_joined,
    join,
    join_gradient,
    parts_of,
    plane_for,
    split,
)
from lsic_prvs_ops.conv.problem import Convolution, Gradients, Needs
from lsic_prvs_ops.runtime.routes import Refusal
from lsic_prvs_ops.runtime.tensors import empty_like, format_of, without_autocast
from lsic_prvs_ops.runtime.triton_launch import LARGEST_GRID_AXIS, refusal_for


def declines(problem: Convolution) -> Refusal | None:
    geometry, weight = problem.geometry, problem.weight
    if len(geometry.stride) != 2 or geometry.groups != 1:
        return Refusal("the Triton kernels are for two dimensions and one group")
    rows, columns = aligned(weight.shape[0]), aligned(weight.shape[1])
    if rows > LARGEST_GRID_AXIS or rows * columns * math.prod(weight.shape[2:]) >= 2**31:
        return Refusal("the weight is too large for the Triton kernels")
    area = max(math.prod(problem.inputs[0].shape[2:]), math.prod(problem.output_shape[2:]))
    return refusal_for(weight.device, problem.output_shape[0], area)


def forward(problem: Convolution) -> Tensor:
    geometry, inputs, weight = problem.geometry, _joined_inputs(problem), _aligned_weight(problem)
    raw = None
    if not cuda_products.leads_for_image(weight, geometry, is_forward=True):
        with without_autocast(weight.device):
            raw = torch.convolution(inputs, weight, None, *geometry).contiguous(memory_format=torch.channels_last)
    output = _reused(raw, problem.output_shape, problem.widest_input())
    parts = parts_of([output], [problem.scale])
    bias = None if problem.bias is None else problem.bias.contiguous()
    epilogue = Epilogue(bias, plane_for(problem.gate, output), None if problem.slope == 1 else problem.slope)
    if raw is None:
        cuda_products.convolve(parts, inputs, weight, geometry, geometry.transposed, epilogue)
    elif output is not raw or problem.scale is not None or bias is not None or problem.slope != 1:
        split(raw, parts, epilogue)
    return output


def backward(problem: Convolution, gradient: Tensor, activated: Tensor | None, needs: Needs) -> Gradients:
    parts = parts_of([gradient], [problem.scale])
    gradient, bias = join_gradient(parts, activated, problem.slope, problem.gate, needs.bias)
    weight = _weight_gradient(problem, gradient) if needs.weight else None
    found = iter(_input_gradients(problem, gradient, needs.inputs) if any(needs.inputs) else [])
    return Gradients([next(found) if need else None for need in needs.inputs], weight, bias)


def _input_gradients(problem: Convolution, gradient: Tensor, needed: Sequence[bool]) -> list[Tensor]:
    geometry, weight, raw = problem.geometry, _aligned_weight(problem), None
    inputs, masks = list(compress(problem.inputs, needed)), list(compress(problem.masks, needed))
    firsts = list(compress(_firsts(problem), needed))
    if not cuda_products.leads_for_image(weight, geometry, is_forward=False):
        # Only the shape and format of the inputs are read.
        shape = (len(gradient), aligned(problem.in_channels()), *inputs[0].shape[2:])
        raw = _cudnn_gradient(0, gradient, empty_joined(gradient, shape), weight, problem)
    results = [_reused(raw if len(needed) == 1 else None, part.shape, part) for part in inputs]
    if raw is None:
        parts = parts_of(results, masks, firsts)
        cuda_products.convolve(parts, gradient, weight, geometry, not geometry.transposed, Epilogue())
    elif results[0] is not raw or masks[0] is not None:
        split(raw, parts_of(results, masks, firsts), Epilogue())
    return results


def _weight_gradient(problem: Convolution, gradient: Tensor) -> Tensor:
    inputs, geometry, shape = _joined_inputs(problem), problem.geometry, problem.weight.shape
    fine, coarse = (gradient, inputs) if geometry.transposed else (inputs, gradient)
    raw = empty_joined(gradient, (coarse.shape[1], fine.shape[1], *shape[2:]))
    if cuda_products.leads_for_weight(raw, geometry):
        cuda_products.correlate(raw, fine, coarse, geometry)
    else:
        raw = _cudnn_gradient(1, gradient, inputs, raw, problem)
    result = _reused(raw, shape, problem.weight)
    if result is not raw:
        split(raw, parts_of([result], [None]), Epilogue())
    return result


def _cudnn_gradient(which: int, gradient: Tensor, inputs: Tensor, weight: Tensor, problem: Convolution) -> Tensor:
    wanted = (which == 0, which == 1, False)
    found = torch.ops.aten.convolution_backward.default(gradient, inputs, weight, None, *problem.geometry, wanted)
    return found[which].contiguous(memory_format=torch.channels_last)


def _firsts(problem: Convolution) -> list[int]:
    return list(accumulate(problem.widths()[:-1], initial=0))


def _joined_inputs(problem: Convolution) -> Tensor:
    return join(parts_of(problem.inputs, problem.masks, _firsts(problem)))


def _aligned_weight(problem: Convolution) -> Tensor:
    return join(parts_of([problem.weight], [None]), batch=aligned(len(problem.weight)))


def _reused(raw: Tensor | None, shape: Sequence[int], like: Tensor) -> Tensor:
    """`raw` if it has this shape and the memory format of `like`, or else an empty tensor that has."""
    if raw is not None and raw.shape == tuple(shape) and raw.is_contiguous(memory_format=format_of(like)):
        return raw
    return empty_like(like, shape)
