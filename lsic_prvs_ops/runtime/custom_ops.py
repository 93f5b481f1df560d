"""Registers custom ops, and gives their Functions a way to higher derivatives."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_library = torch.library.Library("lsic_prvs_ops", "DEF")


def define_op(schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> torch._ops.OpOverload:
    """An op that is opaque to torch.compile. This costs a call less than torch.library.custom_op does."""
    name = _library.define(schema, tags=(torch.Tag.needs_exact_strides,))
    untraced = functools.cache(lambda: torch.compiler.disable(kernel))

    def run(*args: Any) -> Any:
        # A result must not be known as a view of a temporary, or it could not be changed in place.
        with torch._C._AutoDispatchBelowADInplaceOrView():
            # The compiler must not trace a launcher, but takes seconds to import for those who never use it.
            return untraced()(*args) if "torch._dynamo" in sys.modules else kernel(*args)

    _library.impl(name, run, "CPU")
    _library.impl(name, run, "CUDA")
    torch.library.register_fake(f"{_library.ns}::{name}", fake, lib=_library)
    return getattr(getattr(torch.ops, _library.ns), name).default


def define_autograd(op: torch._ops.OpOverload, apply: Callable[..., Any]) -> None:
    """Makes `apply`, which calls a Function whose forward uses below_autograd, the op's autograd kernel."""

    def kernel(*args: Any) -> Any:
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*args):
            return apply(*args)
        return below_autograd(op, *args)

    _library.impl(op, kernel, "Autograd")


def below_autograd(op: torch._ops.OpOverload, *args: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return op(*args)


def backward_needs_reference(gradient: Tensor) -> bool:
    """Whether this backward pass is itself being differentiated or batched."""
    return (
        torch.is_grad_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._functorch.is_legacy_batchedtensor(gradient)
    )


def reference_gradients(
    formula: Callable[..., Tensor], arguments: Sequence[Tensor | None], needed: Sequence[bool], gradient: Tensor
) -> list[Tensor | None]:
    """Gradients of formula(*arguments) by autograd, differentiable in turn if grad mode is on."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Fresh views keep the gradients partial when one argument is, or depends on, another.
        views = [a if a is None else a.view_as(a) if create_graph else a.detach() for a in arguments]
        wanted = [view.requires_grad_() for view, need in zip(views, needed, strict=True) if need and view is not None]
        found = iter(torch.autograd.grad(formula(*views), wanted, gradient, create_graph=create_graph))
    return [next(found) if need else None for need in needed]


def check_gradient(gradient: Tensor, shape: Sequence[int], like: Tensor) -> None:
    """Anyone may call a backward op, so it does not trust its caller."""
    if gradient.shape != tuple(shape) or gradient.device != like.device or gradient.dtype != like.dtype:
        raise ValueError(
            f"The gradient is {tuple(gradient.shape)}, {gradient.dtype}, on {gradient.device}, "
            f"but the output was {tuple(shape)}, {like.dtype}, on {like.device}."
        )
