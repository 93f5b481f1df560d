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
from lsic_prvs_ops.runtime.tensors import empty_like, format_of, zeros_in_little_memory

_BACKENDS = routes.Backends("convolution", cpu, cuda, library)
_WORTH_SHRINKING = 2**16  # Output values.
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
    for mask in problem.masks:
        if mask is not None and (mask.requires_grad or mask.dtype not in DTYPE_CODES):
            problem = _with_plain_masks(problem)
            break
    if not custom_ops.is_eager(*problem.inputs, *problem.masks, *problem[2:6]):
        return convolve_op.dispatch(route, *_arguments(problem))
    backend = _backend(route, problem)
    if custom_ops.needs_graph(problem.weight, problem.bias, *problem.inputs):
        return ConvolveFunction.apply(backend, route, problem, problem.weight, problem.bias, *problem.inputs)
    return _launch_forward(backend, problem)


def _with_plain_masks(problem: Convolution) -> Convolution:
    """The kernels take only some types of mask, and give them no gradient."""
    inputs, masks = list(problem.inputs), list(problem.masks)
    for index, mask in enumerate(masks):
        if mask is not None and mask.requires_grad and torch.is_grad_enabled():
            inputs[index], masks[index] = reference.masked(inputs[index], mask), None
        elif mask is not None and mask.dtype not in DTYPE_CODES:
            masks[index] = mask.float()
    return problem._replace(inputs=inputs, masks=masks)


def _arguments(problem: Convolution) -> tuple[Any, ...]:
    return list(problem.inputs), list(problem.masks), *problem[2:8], *problem.geometry


def _problem(arguments: Sequence[Any]) -> Convolution:
    """Anyone may call an op, so it does not trust its caller."""
    problem = Convolution._make((*arguments[:-6], Geometry._make(arguments[-6:]), ()))
    problem.check()
    return problem.sized()


def _backend(route: str, problem: Convolution) -> ModuleType:
    name = "transposed convolution" if problem.geometry.transposed else "convolution"
    return routes.choose(name, route, problem.weight, problem, _BACKENDS)


def _forward(backend: ModuleType, problem: Convolution) -> Tensor:
    return backend.forward(problem) if problem.output_shape[0] > 0 else problem.empty_output()


def _backward(
    gradient: Tensor, activated: Tensor | None, needed: Sequence[bool], backend: ModuleType, problem: Convolution
) -> list[Tensor]:
    """The needed gradients, in the order weight, bias, inputs."""
    custom_ops.check_gradient(gradient, problem.output_shape, problem.weight)
    if len(needed) != 2 + len(problem.inputs):
        raise ValueError("`needed` must have an entry for the weight, the bias and each input.")
    if problem.output_shape[0] == 0:
        return [empty.zero_() for empty in _empty_gradients(needed, problem)]
    found = backend.backward(problem, gradient, activated, Needs(needed[2:], needed[0], needed[1]))
    return [tensor for tensor in (found.weight, found.bias, *found.inputs) if tensor is not None]


def _empty_gradients(needed: Sequence[bool], problem: Convolution) -> list[Tensor]:
    tensors = (problem.weight, problem.bias, *problem.inputs)
    return [empty_like(tensor) for tensor, need in zip(tensors, needed, strict=True) if need and tensor is not None]


def _choose(route: str, *arguments: Any) -> tuple[ModuleType, Convolution]:
    problem = _problem(arguments)
    return _backend(route, problem), problem


_launch_forward, _launch_backward = custom_ops.launcher(_forward), custom_ops.launcher(_backward)
convolve_op = custom_ops.Op(
    f"convolve(str route, {_ARGUMENTS}) -> Tensor",
    lambda *arguments: _forward(*_choose(*arguments)),
    lambda _, *arguments: _problem(arguments).empty_output(),
)
convolve_backward_op = custom_ops.Op(
    f"convolve_backward(Tensor gradient, Tensor? activated, bool[] needed, str route, {_ARGUMENTS}) -> Tensor[]",
    lambda gradient, activated, needed, *rest: _backward(gradient, activated, needed, *_choose(*rest)),
    lambda _, __, needed, ___, *rest: _empty_gradients(needed, _problem(rest)),
)


class ConvolveFunction(torch.autograd.Function):
    """Takes the problem, and then again its tensors that have gradients, where autograd can see them.

    An eager call brings its backend. Otherwise the ops choose one when they run.
    """

    @staticmethod
    def forward(
        ctx: Any, backend: ModuleType | None, route: str, problem: Convolution, *differentiable: Tensor | None
    ) -> Tensor:
        if backend is None:
            output = convolve_op.dispatch_below_autograd(route, *_arguments(problem))
        else:
            output = _launch_forward(backend, problem)
        ctx.backend, ctx.route, ctx.settings = backend, route, problem[6:]
        activated, inputs = output if problem.slope != 1 else None, problem.inputs
        if backend is cpu and not ctx.needs_input_grad[3] and output.numel() >= _WORTH_SHRINKING:
            # With a frozen weight, backward reads only the output's signs and the inputs' shapes.
            activated, inputs = None if activated is None else output > 0, [zeros_in_little_memory(x) for x in inputs]
        ctx.save_for_backward(activated, *problem[2:6], *inputs, *problem.masks)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        saved, needed = ctx.saved_tensors, ctx.needs_input_grad[3:]
        activated, first_mask = saved[0], 3 + len(needed)
        problem = Convolution(saved[5:first_mask], saved[first_mask:], *saved[1:5], *ctx.settings)
        if custom_ops.backward_needs_reference(gradient):

            def formula(weight: Tensor, bias: Tensor | None, *inputs: Tensor) -> Tensor:
                given = problem._replace(inputs=inputs, weight=weight, bias=bias)
                if activated is None or activated.dtype != torch.bool:
                    return reference.convolve(given)
                # The inputs were not kept, so the signs say which side of the activation each value is on.
                linear = reference.convolve(given._replace(slope=1.0))
                sides = linear - linear.detach() + torch.where(activated, 1, -1)
                return reference.shift_and_activate(sides, None, None, problem.slope)

            tensors = (problem.weight, problem.bias, *problem.inputs)
            return None, None, None, *custom_ops.reference_gradients(formula, tensors, needed, gradient)
        if ctx.backend is not None and custom_ops.is_eager(gradient, *saved):
            found = iter(_launch_backward(gradient, activated, needed, ctx.backend, problem))
        else:
            found = iter(convolve_backward_op.dispatch(gradient, activated, needed, ctx.route, *_arguments(problem)))
        return None, None, None, *[next(found) if need else None for need in needed]


def _apply(route: str, *arguments: Any) -> Tensor:
    problem = _problem(arguments)
    return ConvolveFunction.apply(None, route, problem, problem.weight, problem.bias, *problem.inputs)


convolve_op.differentiate_with(_apply)
