"""Moves the partial convolutions of someone else's net onto our kernels."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from lsic_prvs_ops.conv.plain import Conv2d, ConvTranspose2d
from lsic_prvs_ops.conversion.behaviour import Conv
from lsic_prvs_ops.conversion.converted import Converted, change_class, converted_class, own_class
from lsic_prvs_ops.conversion.probes import Unreproducible, learn
from lsic_prvs_ops.partial_conv.module import PartialConv1d, PartialConv2d, PartialConv3d
from lsic_prvs_ops.partial_deconv.module import PartialConvTranspose2d
from lsic_prvs_ops.runtime.routes import use_route
from lsic_prvs_ops.runtime.tensors import without_autocast

_PLAIN: dict[type, type] = {nn.Conv2d: Conv2d, nn.ConvTranspose2d: ConvTranspose2d}
_OUR_PARTIAL_LAYERS = (Converted, PartialConv1d, PartialConv2d, PartialConv3d, PartialConvTranspose2d)


@dataclass
class Report:
    converted: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # Each layer's reason.

    def __str__(self) -> str:
        lines = [f"Converted {len(self.converted)} layers and left {len(self.skipped)} alone."]
        return "\n".join(lines + [f"  {name or 'The model'}: {reason}." for name, reason in self.skipped.items()])


def convert(model: nn.Module, plain: bool = False) -> Report:
    """Converts in place each layer whose results our kernels reproduce, and with `plain` torch's own 2d layers too.

    Layers stay the same objects, with the same parameters, state_dict, hooks and mode.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"convert takes an nn.Module, not a {type(model).__name__}.")
    report = Report()
    for name, layer in model.named_modules():
        if _may_be_partial(layer):
            try:
                findings = _learn_in_isolation(layer)
            except Unreproducible as reason:
                report.skipped[name] = str(reason)
            else:
                layer.findings = findings
                change_class(layer, converted_class(own_class(layer)))
                report.converted.append(name)
    if plain:
        inner = {id(part) for layer in model.modules() if isinstance(layer, Converted) for part in layer.children()}
        for name, layer in model.named_modules():
            if own_class(layer) in _PLAIN and id(layer) not in inner:
                change_class(layer, _PLAIN[own_class(layer)])
                report.converted.append(name)
    return report


def _defined_elsewhere(layer: nn.Module) -> bool:
    """Whether its forward method is neither torch's nor ours."""
    return not type(layer).forward.__module__.startswith(("torch.", "lsic_prvs_ops."))


def _may_be_partial(layer: nn.Module) -> bool:
    """A convolution with a forward of its own, or an innermost holder of one that takes a second argument."""
    if isinstance(layer, torch.jit.ScriptModule) or not _defined_elsewhere(layer):
        return False
    if isinstance(layer, Conv):
        return True
    convolves = any(isinstance(part, Conv) for part in layer.children()) or any(
        p.dim() > 2 for p in layer.parameters(recurse=False)
    )
    if not convolves or len(inspect.signature(layer.forward).parameters) < 2:
        return False
    inner = [part for part in layer.modules() if part is not layer]
    return not any(isinstance(part, _OUR_PARTIAL_LAYERS) or _may_be_partial(part) for part in inner)


@contextmanager
def _without_tf32() -> Iterator[None]:
    switch = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    previous, switch.fp32_precision = switch.fp32_precision, "ieee"
    try:
        yield
    finally:
        switch.fp32_precision = previous


def _learn_in_isolation(layer: nn.Module) -> Any:
    """In full float32, whatever the caller has switched on, and with the random state put back."""
    device = next(layer.parameters(), torch.empty(0)).device
    if device.type == "meta":
        raise Unreproducible("it is on the meta device, where it cannot be run")
    with (
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        torch.inference_mode(False),
        torch.enable_grad(),
        without_autocast(device),
        _without_tf32() if device.type == "cuda" else nullcontext(),
        use_route("reference"),
    ):
        return learn(layer)
