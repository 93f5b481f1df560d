"""Node attention's custom ops and the autograd Function over them."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from lsic_prvs_ops.node_attention import cpu, cuda, library, reference
from lsic_prvs_ops.node_attention.problem import Attention
from lsic_prvs_ops.runtime import custom_ops, routes
from lsic_prvs_ops.runtime.tensors import autocast, check_tensor, empty_like, without_autocast

_BACKENDS = routes.Backends("node attention", cpu, cuda, library)
_ARGUMENTS = "str route, Tensor pixels, Tensor keys, Tensor values, Tensor? node_mask"


def node_attention(pixels: Tensor, keys: Tensor, values: Tensor, node_mask: Tensor | None = None) -> Tensor:
    """pixels + softmax(pixels · keys) · values, for pixels (N, C, H, W) and keys and values (N, V, C).

    `node_mask` (N, V) is True for real nodes. Padding has no effect, even if it holds NaN, and a
    sample with no real node gets its pixels back.
    """
    check_tensor("pixels", pixels)
    check_tensor("keys", keys)
    check_tensor("values", values)
    if pixels.dim() == 3 and keys.dim() == 2:
        return node_attention(pixels[None], keys[None], values[None], None if node_mask is None else node_mask[None])[0]
    problem = Attention(autocast(pixels), autocast(keys), autocast(values), node_mask)
    problem.check()
    route = routes.route_for("node attention", problem.pixels)
    return _formula(*problem) if route == "reference" else attend_op(route, *problem)


def _formula(pixels: Tensor, keys: Tensor, values: Tensor, node_mask: Tensor | None) -> Tensor:
    with without_autocast(pixels.device):
        return reference.node_attention(pixels, keys, values, node_mask)


def _backend(route: str, problem: Attention) -> ModuleType:
    problem.check()
    backend = routes.choose("node attention", route, problem.pixels, problem, _BACKENDS)
    return backend if problem.pixels.numel() > 0 and problem.keys.numel() > 0 else library


def _forward(route: str, *tensors: Any) -> Tensor:
    problem = Attention(*tensors)
    return _backend(route, problem).forward(problem)


def _backward(gradient: Tensor, for_pixels: bool, for_nodes: bool, route: str, *tensors: Any) -> list[Tensor]:
    """The pixels' gradient if asked for, then the keys' and the values' if asked for."""
    problem = Attention(*tensors)
    custom_ops.check_gradient(gradient, problem.pixels.shape, problem.pixels)
    return _backend(route, problem).backward(problem, gradient, for_pixels, for_nodes)


def _empty_gradients(gradient: Tensor, for_pixels: bool, for_nodes: bool, route: str, *tensors: Any) -> list[Tensor]:
    return [
        empty_like(tensor) for tensor, need in zip(tensors, (for_pixels, for_nodes, for_nodes), strict=False) if need
    ]


attend_op = custom_ops.Op(f"attend({_ARGUMENTS}) -> Tensor", _forward, lambda _, pixels, *rest: empty_like(pixels))
attend_backward_op = custom_ops.Op(
    f"attend_backward(Tensor gradient, bool for_pixels, bool for_nodes, {_ARGUMENTS}) -> Tensor[]",
    _backward,
    _empty_gradients,
)


class NodeAttentionFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, route: str, *tensors: Tensor | None) -> Tensor:
        ctx.route = route
        ctx.save_for_backward(*tensors)
        return attend_op.below_autograd(route, *tensors)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        tensors, needed = ctx.saved_tensors, ctx.needs_input_grad[1:]
        if custom_ops.backward_needs_reference(gradient):
            return None, *custom_ops.reference_gradients(_formula, tensors, needed, gradient)
        for_pixels, for_nodes = needed[0], needed[1] or needed[2]
        found = attend_backward_op(gradient, for_pixels, for_nodes, ctx.route, *tensors)
        return None, found[0] if for_pixels else None, *(found[-2:] if for_nodes else (None, None)), None


attend_op.differentiate_with(NodeAttentionFunction.apply)
