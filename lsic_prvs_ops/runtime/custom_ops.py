"""Registers custom ops, and gives their Functions a way to higher derivatives."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_library = torch.library.Library("lsic_prvs_ops", "DEF")
_PLAIN_TENSORS = (Tensor, torch.nn.Parameter)


def is_eager(*arguments: Any) -> bool:
    """Whether no compiler, dispatch mode or tensor subclass needs to see an op, so that a call may skip it."""
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() > 0:
        return False
    for argument in arguments:
        if type(argument) in _PLAIN_TENSORS:
            if argument.is_neg():  # Only the dispatcher applies a pending negation.
                return False
        elif isinstance(argument, Tensor):
            return False
    return True


def needs_graph(*arguments: Any) -> bool:
    return torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments)


def launcher(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function that hands tensors to our kernels."""
    untraced = functools.cache(lambda: torch.compiler.disable(kernel))

    def run(*args: Any) -> Any:
        # A result must not be known as a view of a temporary, or it could not be changed in place.
        with torch._C._AutoDispatchBelowADInplaceOrView():
            # The compiler must not trace a launcher, but takes seconds to import for those who never use it.
            return untraced()(*args) if "torch._dynamo" in sys.modules else kernel(*args)

    return run


class Op:
    """A custom op, opaque to torch.compile. The dispatcher costs more than a small layer, so eager calls skip it."""

    def __init__(self, schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> None:
        name = _library.define(schema, tags=(torch.Tag.needs_exact_strides,))
        self.launch = self._eager = launcher(kernel)
        _library.impl(name, self.launch, "CPU")
        _library.impl(name, self.launch, "CUDA")
        torch.library.register_fake(f"{_library.ns}::{name}", fake, lib=_library)
        self.dispatch = getattr(getattr(torch.ops, _library.ns), name).default

    def __call__(self, *args: Any) -> Any:
        """For an op that has no lists of tensors."""
        return self._eager(*args) if is_eager(*args) else self.dispatch(*args)

    def differentiate_with(self, apply: Callable[..., Any]) -> None:
        """`apply` calls a Function whose forward uses below_autograd."""

        def with_autograd(otherwise: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *args: (apply if needs_graph(*args) else otherwise)(*args)

        self._eager = with_autograd(self.launch)
        _library.impl(self.dispatch, with_autograd(self.dispatch_below_autograd), "Autograd")

    def below_autograd(self, *args: Any) -> Any:
        return self.launch(*args) if is_eager(*args) else self.dispatch_below_autograd(*args)

    def dispatch_below_autograd(self, *args: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return self.dispatch(*args)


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
