"""The engine's custom ops and the autograd Function over them."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from lsic_prvs_ops.conv import cpu, cuda, library, reference
from lsic_prvs_ops.conv.geometry import SCHEMA, Geometry
from lsic_prvs_ops.conv.problem import Convolution, Needs
from lsic_prvs_ops.runtime import custom_ops, routes
from lsic_prvs_ops.runtime.pointers import DTYPE_CODES
from lsic_prvs_ops.runtime.tensors import empty_like, format_of

_BACKENDS = routes.Backends("convolution", cpu, cuda, library)
_ARGUMENTS = (
    f"Tensor[] inputs, Tensor?[] masks, Tensor weight, Tensor? bias, Tensor? scale, Tensor? gate, float slope, "
    f"float scale_limit, {SCHEMA}"
)


def convolve(problem: Convolution, route: str) -> Tensor:
    """Runs a checked problem on a route from routes.route_for."""
    if route == "reference":
        output = reference.convolve(problem)
        if routes.is_being_transformed():
            return output
        return output.contiguous(memory_format=format_of(problem.widest_input()))
    inputs, masks = list(problem.inputs), list(problem.masks)
    for index, mask in enumerate(masks):
        if mask is not None and mask.requires_grad and torch.is_grad_enabled():
            inputs[index], masks[index] = reference.masked(inputs[index], mask), None
        elif mask is not None and mask.dtype not in DTYPE_CODES:
            masks[index] = mask.float()
    return convolve_op(route, inputs, masks, *problem[2:-1], *problem.geometry)


def _problem(arguments: Sequence[Any]) -> Convolution:
    return Convolution._make((*arguments[:-6], Geometry._make(arguments[-6:])))


def _backend(route: str, problem: Convolution) -> ModuleType:
    problem.check()
    name = "transposed convolution" if problem.geometry.transposed else "convolution"
    return routes.choose(name, route, problem.weight, problem, _BACKENDS)


def _forward(route: str, *arguments: Any) -> Tensor:
    problem = _problem(arguments)
    backend = _backend(route, problem)
    return backend.forward(problem) if problem.inputs[0].shape[0] > 0 else problem.empty_output()


def _backward(
    gradient: Tensor, activated: Tensor | None, needed: list[bool], route: str, *arguments: Any
) -> list[Tensor]:
    """The needed gradients, in the order weight, bias, inputs."""
    problem = _problem(arguments)
    backend = _backend(route, problem)
    custom_ops.check_gradient(gradient, problem.output_shape(), problem.weight)
    if len(needed) != 2 + len(problem.inputs):
        raise ValueError("`needed` must have an entry for the weight, the bias and each input.")
    if gradient.shape[0] == 0:
        return [empty.zero_() for empty in _empty_gradients(gradient, activated, needed, route, *arguments)]
    found = backend.backward(problem, gradient, activated, Needs(needed[2:], needed[0], needed[1]))
    return [tensor for tensor in (found.weight, found.bias, *found.inputs) if tensor is not None]


def _empty_gradients(
    gradient: Tensor, activated: Tensor | None, needed: list[bool], route: str, *arguments: Any
) -> list[Tensor]:
    problem = _problem(arguments)
    tensors = (problem.weight, problem.bias, *problem.inputs)
    return [empty_like(tensor) for tensor, need in zip(tensors, needed, strict=True) if need and tensor is not None]


convolve_op = custom_ops.define_op(
    f"convolve(str route, {_ARGUMENTS}) -> Tensor", _forward, lambda _, *arguments: _problem(arguments).empty_output()
)
convolve_backward_op = custom_ops.define_op(
    f"convolve_backward(Tensor gradient, Tensor? activated, bool[] needed, str route, {_ARGUMENTS}) -> Tensor[]",
    _backward,
    _empty_gradients,
)


class ConvolveFunction(torch.autograd.Function):
    """Takes the op's arguments, and then again those that have gradients, where autograd can see them."""

    @staticmethod
    def forward(ctx: Any, arguments: tuple[Any, ...], *differentiable: Tensor | None) -> Tensor:
        output = custom_ops.below_autograd(convolve_op, *arguments)
        ctx.route, inputs, masks, weight, bias, scale, gate, *ctx.settings = arguments
        activated = output if _problem(arguments[1:]).slope != 1 else None
        ctx.save_for_backward(activated, scale, gate, weight, bias, *inputs, *masks)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        activated, scale, gate, weight, bias, *rest = ctx.saved_tensors
        inputs, masks, needed = rest[: len(rest) // 2], rest[len(rest) // 2 :], ctx.needs_input_grad[1:]
        if custom_ops.backward_needs_reference(gradient):

            def formula(weight: Tensor, bias: Tensor | None, *inputs: Tensor) -> Tensor:
                return reference.convolve(_problem((inputs, masks, weight, bias, scale, gate, *ctx.settings)))

            return None, *custom_ops.reference_gradients(formula, (weight, bias, *inputs), needed, gradient)
        arguments = (ctx.route, inputs, masks, weight, bias, scale, gate, *ctx.settings)
        found = iter(convolve_backward_op(gradient, activated, needed, *arguments))
        return None, *(next(found) if need else None for need in needed)


def _apply(*arguments: Any) -> Tensor:
    _, inputs, _, weight, bias = arguments[:5]
    return ConvolveFunction.apply(arguments, weight, bias, *inputs)


custom_ops.define_autograd(convolve_op, _apply)
