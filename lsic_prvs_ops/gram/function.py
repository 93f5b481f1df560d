"""The Gram matrix's custom ops, the autograd Function over them, and the style loss."""

import math
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from lsic_prvs_ops.gram import cpu, cuda, l1_loss, library, reference
from lsic_prvs_ops.runtime import custom_ops, routes
from lsic_prvs_ops.runtime.tensors import Tensors, as_list, check_tensor, empty_like

_BACKENDS = routes.Backends("Gram matrix", cpu, cuda, library)


def gram_matrix(features: Tensor) -> Tensor:
    """F·Fᵀ / (C·H·W) for features (N, C, H, W). It is float32 for half-precision features."""
    _check(features)
    return _gram_on(routes.route_for("Gram matrix", features), features)


def gram_style_loss(prediction: Tensors, target: Tensor, *, distance: str = "l1") -> Tensor:
    """mean |gram(prediction) - gram(target)|, or the mean square with distance="squared".

    A list of predictions gives the sum of their losses. The target may have another size, a batch
    of 1, or be a matrix from gram_matrix.
    """
    predictions = as_list(prediction)
    check_tensor("target", target)
    for features in predictions:
        _check(features)
    if predictions and target.dim() >= predictions[0].dim():
        _check(target)
    route = routes.route_for("Gram matrix", predictions[0] if predictions else target)

    def gram(features: Tensor) -> Tensor:
        return _gram_on("reference" if features.dtype == torch.float64 else route, features)

    def loss_of(features: Tensor, wanted: Tensor) -> Tensor:
        if distance == "l1" and l1_loss.serves(route, features, wanted):
            _backend(route, features)  # It reports the route, and checks the kernels on first use.
            return l1_loss.L1LossFunction.apply(features, wanted)
        return reference.mean_distance(gram(features), wanted, distance)

    arguments: tuple[Any, ...] = (gram, loss_of, distance, target, *predictions)
    if route != "reference" and torch.is_grad_enabled() and any(map(_is_smaller_than_its_matrix, predictions)):
        return checkpoint(reference.style_loss, *arguments, use_reentrant=False, preserve_rng_state=False)
    return reference.style_loss(*arguments)


def _is_smaller_than_its_matrix(features: Tensor) -> bool:
    """Then backward recomputes the matrices rather than keep their difference. A compiler decides that itself."""
    if torch.compiler.is_compiling():
        return False
    channels, height, width = features.shape[-3:]
    return height * width * features.element_size() < 4 * channels


def _check(features: Tensor) -> None:
    check_tensor("tensor of features", features)
    if not features.is_floating_point():
        raise TypeError(f"Features must be floating-point, but are {features.dtype}.")
    if features.dim() not in (3, 4) or 0 in features.shape[-3:]:
        raise ValueError(
            f"Features must be (batch, channels, height, width) with some pixels, but are {tuple(features.shape)}."
        )


def _gram_on(route: str, features: Tensor) -> Tensor:
    if route == "reference":
        return reference.gram_matrix(features)
    return gram_op(route, features) if features.dim() == 4 else gram_op(route, features[None])[0]


def _backend(route: str, features: Tensor) -> ModuleType:
    _check(features)
    backend = routes.choose("Gram matrix", route, features, features, _BACKENDS)
    return backend if features.shape[0] > 0 else library


def _empty_matrix(route: str, features: Tensor) -> Tensor:
    return features.new_empty((*features.shape[:2], features.shape[1]), dtype=torch.float32)


def _backward(gradient: Tensor, route: str, features: Tensor) -> Tensor:
    matrix = _empty_matrix(route, features)
    custom_ops.check_gradient(gradient, matrix.shape, matrix)
    symmetric = torch.add(gradient, gradient.mT, out=matrix).div_(math.prod(features.shape[1:]))
    return _backend(route, features).mix_channels(features, symmetric)


gram_op = custom_ops.Op(
    "gram(str route, Tensor features) -> Tensor",
    lambda route, features: _backend(route, features).forward(features),
    _empty_matrix,
)
gram_backward_op = custom_ops.Op(
    "gram_backward(Tensor gradient, str route, Tensor features) -> Tensor",
    _backward,
    lambda _, __, features: empty_like(features),
)


class GramFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, route: str, features: Tensor) -> Tensor:
        ctx.route = route
        ctx.save_for_backward(features)
        return gram_op.below_autograd(route, features)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if custom_ops.backward_needs_reference(gradient):
            return None, *custom_ops.reference_gradients(reference.gram_matrix, ctx.saved_tensors, [True], gradient)
        return None, gram_backward_op(gradient, ctx.route, *ctx.saved_tensors)


gram_op.differentiate_with(GramFunction.apply)
