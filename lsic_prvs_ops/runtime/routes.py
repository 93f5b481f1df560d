"""Which implementation of an operator runs.

The reference is chosen first, from nothing that varies with a shape, so that torch.compile does
not recompile. The choice among our kernels is made inside the custom op, at run time.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lsic_prvs_ops.runtime import first_use
from lsic_prvs_ops.runtime.custom_ops import is_eager
from lsic_prvs_ops.runtime.pointers import FLOATS

ROUTES = ("auto", "fused", "library", "reference", "triton")


@dataclass(frozen=True)
class Refusal:
    reason: str
    only_slower: bool = False  # Then use_route may overrule it.


class Backends(NamedTuple):
    """A kernel family's launchers. The two fused ones have `declines(problem) -> Refusal | None`."""

    family: str
    cpu: ModuleType
    cuda: ModuleType
    library: ModuleType


@dataclass
class Decision:
    """The route that one call took, and why each route ahead of it declined."""

    operator: str
    route: str
    declined: dict[str, str] = field(default_factory=dict)
    layer: str = ""

    def __str__(self) -> str:
        reasons = "; ".join(f"not {route}: {reason}" for route, reason in self.declined.items())
        return f"{self.layer or self.operator}: {self.route}" + (f" ({reasons})" if reasons else "")


def _known(route: str) -> str:
    if route not in ROUTES:
        raise ValueError(f"There is no route {route!r}. Choose from {', '.join(ROUTES)}.")
    return route


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.route = _known(os.environ.get("LSIC_PRVS_ROUTE", "auto"))
        self.listener: Callable[[Decision], None] | None = None


state = _ThreadState()


@contextmanager
def use_route(route: str) -> Iterator[None]:
    """Forces a route for this thread's calls, and their backward passes. A call that it cannot serve is an error."""
    previous, state.route = state.route, _known(route)
    try:
        yield
    finally:
        state.route = previous


def is_being_transformed() -> bool:
    """Whether torch is exporting, or applying a transform that custom ops take no part in."""
    if torch.compiler.is_compiling():
        return torch.compiler.is_exporting()
    return (
        torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch.jit.is_tracing()
    )


def route_for(operator: str, tensor: Tensor) -> str:
    """Either "reference", or the route to pass to the operator's custom op."""
    route = state.route
    if route == "reference":
        reason = "use_route asked for the reference"
    elif not (tensor.is_cpu or tensor.is_cuda):
        reason = f"there are no kernels for {tensor.device.type} tensors"
    elif tensor.dtype not in FLOATS:
        reason = f"there are no kernels for {tensor.dtype}"
    elif is_being_transformed():
        reason = "export and torch.func need standard operators"
    else:
        return route
    if route not in ("auto", "reference"):
        raise _unable(operator, route, reason)
    if state.listener is not None:
        state.listener(Decision(operator, "reference", {"fused or library": reason}))
    return "reference"


def choose(operator: str, route: str, tensor: Tensor, problem: Any, backends: Backends) -> Any:
    """The backend that is to serve a problem. The library route serves all that the fused one declines."""
    fused = backends.cuda if tensor.is_cuda or route == "triton" else backends.cpu
    refusal = None if route == "library" else fused.declines(problem)
    if route == "auto":
        route = "fused" if refusal is None else "library"
    elif refusal is not None and not refusal.only_slower:
        raise _unable(operator, route, refusal.reason)
    if state.listener is not None:
        declined = {"fused": refusal.reason} if refusal is not None and route == "library" else {}
        state.listener(Decision(operator, route, declined))
    if tensor.is_cuda:
        first_use.verify(backends.family, "library" if route == "library" else "fused", tensor.device, tensor.dtype)
    return backends.library if route == "library" else fused


def may_fuse(*tensors: Tensor | None) -> bool:
    """For the models' own layers, which are not ops: they leave to torch, and to its compiler, what they decline."""
    return state.route not in ("reference", "library") and is_eager(*tensors) and not is_being_transformed()


def may_read(tensor: Tensor) -> bool:
    """Whether a layer may choose its work by a tensor's values. That would make a GPU wait and a compiler guess."""
    return tensor.is_cpu and state.route != "triton" and may_fuse(tensor)


def fused_or_none(family: str, cpu: ModuleType, cuda: ModuleType, image: Tensor, *others: Tensor | None) -> Any:
    """The backend for one of the models' layers on a channels-last image."""
    if not may_fuse(image, *others) or not (image.is_cpu or image.is_cuda) or image.dtype not in FLOATS:
        return None
    if image.dim() != 4 or image.numel() == 0 or not image.is_contiguous(memory_format=torch.channels_last):
        return None
    fused = cuda if image.is_cuda or state.route == "triton" else cpu
    if fused.declines(image) is not None:
        return None
    if image.is_cuda:
        first_use.verify(family, "fused", image.device, image.dtype)
    return fused


def _unable(operator: str, route: str, reason: str) -> RuntimeError:
    return RuntimeError(f"The {route} route cannot serve this {operator}: {reason}. Call it outside use_route.")
