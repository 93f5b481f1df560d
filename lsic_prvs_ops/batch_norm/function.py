"""The autograd Function: two passes over the image in each direction, where torch makes three or four."""

from typing import Any

import torch
from torch import Tensor

from lsic_prvs_ops.batch_norm import cpu, cuda, reference
from lsic_prvs_ops.batch_norm.problem import Norm, Saved
from lsic_prvs_ops.runtime import custom_ops, routes


def normalise(problem: Norm) -> Tensor:
    backend = routes.fused_or_none("batch norm", cpu, cuda, *problem[:6])
    if backend is None or not problem.suits_kernels():
        return reference.normalise(problem)
    return NormFunction.apply(backend, problem, *problem[:4])


def _dense(image: Tensor | None) -> Tensor | None:
    return None if image is None else image.contiguous(memory_format=torch.channels_last)


_forward = custom_ops.launcher(lambda backend, problem: backend.forward(problem))
_backward = custom_ops.launcher(lambda backend, *arguments: backend.backward(*arguments))


class NormFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, backend: Any, problem: Norm, input: Tensor, residual: Tensor | None, weight: Tensor, bias: Tensor
    ) -> Tensor:
        output, statistics = _forward(backend, problem._replace(residual=_dense(residual)))
        ctx.backend, ctx.settings = backend, problem[6:]
        ctx.save_for_backward(input, None if residual is None else output, weight, bias, statistics)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        momentum, eps, slope = ctx.settings
        input, output, *vectors = ctx.saved_tensors
        # A hook may have stored them elsewhere, and brought them back with other strides.
        saved = Saved._make(
            (_dense(input), _dense(output), *map(Tensor.contiguous, vectors), momentum is not None, slope)
        )
        if custom_ops.backward_needs_reference(gradient) or not custom_ops.is_eager(gradient):
            return None, None, *_differentiable_gradients(saved, eps, gradient, ctx.needs_input_grad[2:])
        return None, None, *_backward(ctx.backend, saved, _dense(gradient), ctx.needs_input_grad[3])


def _differentiable_gradients(saved: Saved, eps: float, gradient: Tensor, needed: tuple[bool, ...]) -> list[Any]:
    if saved.output is not None:
        gradient = torch.where(saved.output > 0, gradient, gradient * saved.slope)
    mean, variance = saved.statistics[0], saved.statistics[1] ** -2 - eps

    def formula(input: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        running = (mean.to(weight.dtype, copy=True), variance.to(weight.dtype, copy=True))
        slope = saved.slope if saved.output is None else 1.0
        return reference.normalise(
            Norm(input, None, weight, bias, *running, 0.0 if saved.from_batch else None, eps, slope)
        )

    wanted = (needed[0], *needed[2:])
    found: list[Tensor | None] = [None] * 3
    if any(wanted):
        found = custom_ops.reference_gradients(formula, (saved.input, saved.weight, saved.bias), wanted, gradient)
    return [found[0], gradient if needed[1] else None, *found[1:]]
