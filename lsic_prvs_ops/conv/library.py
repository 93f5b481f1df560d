"""The library route: our passes around torch's convolution."""

import torch
from torch import Tensor

from lsic_prvs_ops.conv import passes
from lsic_prvs_ops.conv.problem import Convolution, Gradients, Needs
from lsic_prvs_ops.runtime.tensors import empty_like, format_of, without_autocast


def forward(problem: Convolution) -> Tensor:
    early_bias, late_bias = problem.biases()
    with without_autocast(problem.weight.device):
        raw = torch.convolution(_joined(problem), problem.weight, early_bias, *problem.geometry)
    output = _laid_out(raw, problem.widest_input())
    if problem.scale is None and late_bias is None and problem.slope == 1 and output is raw:
        return raw
    return passes.rescale(output, raw, problem.scale, bias=late_bias, gate=problem.gate, slope=problem.slope)


def backward(problem: Convolution, gradient: Tensor, activated: Tensor | None, needs: Needs) -> Gradients:
    bias = passes.bias_gradient(gradient, problem.gate, activated, problem.slope) if needs.bias else None
    if not needs.weight and not any(needs.inputs):
        return Gradients([None] * len(problem.inputs), None, bias)
    if problem.scale is not None or activated is not None:
        target = empty_like(problem.widest_input(), gradient.shape)
        gradient = passes.rescale(target, gradient, problem.scale, activated=activated, slope=problem.slope)
    # The inputs' gradient depends on their shape and format alone.
    joined = _joined(problem) if needs.weight else _empty_joined(problem)
    of_joined, weight, _ = torch.ops.aten.convolution_backward(
        gradient, joined, problem.weight, None, *problem.geometry, (any(needs.inputs), needs.weight, False)
    )
    del joined, gradient
    inputs: list[Tensor | None] = [None] * len(problem.inputs)
    if any(needs.inputs):
        pieces = of_joined.split(problem.widths(), dim=1) if len(inputs) > 1 else [of_joined]
        for index, (part, mask, piece) in enumerate(zip(problem.inputs, problem.masks, pieces, strict=True)):
            if needs.inputs[index]:
                target = _laid_out(piece, part) if len(inputs) == 1 else empty_like(part)
                inputs[index] = piece if target is piece and mask is None else passes.rescale(target, piece, mask)
    if needs.weight:
        weight = weight.contiguous(memory_format=format_of(problem.weight))
    return Gradients(inputs, weight if needs.weight else None, bias)


def _laid_out(tensor: Tensor, like: Tensor) -> Tensor:
    """`tensor` if it has the memory format of `like`, or else an empty tensor that has."""
    return tensor if tensor.is_contiguous(memory_format=format_of(like)) else empty_like(like, tensor.shape)


def _empty_joined(problem: Convolution) -> Tensor:
    widest = problem.widest_input()
    return empty_like(widest, (widest.shape[0], problem.in_channels(), *widest.shape[2:]))


def _joined(problem: Convolution) -> Tensor:
    """The masked inputs side by side, made in one pass."""
    if len(problem.inputs) == 1 and problem.masks[0] is None:
        return problem.inputs[0]
    joined = _empty_joined(problem)
    pieces = joined.split(problem.widths(), dim=1) if len(problem.inputs) > 1 else [joined]
    for piece, part, mask in zip(pieces, problem.inputs, problem.masks, strict=True):
        passes.rescale(piece, part, mask)
    return joined
