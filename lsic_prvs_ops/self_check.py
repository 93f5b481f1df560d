"""Small cases that hold each kernel family, forward and backward, to the float64 reference."""

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor

from lsic_prvs_ops import functional, reference
from lsic_prvs_ops.batch_norm.function import normalise
from lsic_prvs_ops.batch_norm.problem import Norm
from lsic_prvs_ops.diagonals.function import sum_diagonals
from lsic_prvs_ops.pooling.function import convolve_and_pool
from lsic_prvs_ops.runtime.routes import use_route
from lsic_prvs_ops.runtime.tensors import accumulation_dtype

Draw = Callable[..., Tensor]

# Relative L2 errors that rounding stays well under and a faulty kernel does not.
_LIMITS = {torch.float32: 2e-5, torch.float16: 1e-2, torch.bfloat16: 6e-2}
_TF32_LIMIT = 1e-2


class Outcome(NamedTuple):
    error: float
    limit: float

    @property
    def passed(self) -> bool:
        return self.error <= self.limit


def _convolution(ops: ModuleType, draw: Draw) -> list[Tensor]:
    """A wide input with a soft plane and a narrow one with a dense mask, then a transposed convolution."""
    inputs = [draw(2, 64, 7, 9).contiguous(memory_format=torch.channels_last), draw(2, 3, 7, 9)]
    masks = [draw(2, 1, 7, 9, needs_gradient=False).clamp(0, 1), draw(2, 3, 7, 9, needs_gradient=False) > 0]
    return list(ops.partial_deconv2d(inputs, masks, draw(24, 67, 3, 3) / 16, draw(24), draw(24, 5, 4, 4) / 8, draw(5)))


def _attention(ops: ModuleType, draw: Draw) -> list[Tensor]:
    node_mask = draw(2, 7, needs_gradient=False) > -0.5
    pixels = draw(2, 72, 7, 11).contiguous(memory_format=torch.channels_last)
    return [ops.node_attention(pixels, draw(2, 7, 72) / 8, draw(2, 7, 72), node_mask)]


def _gram(ops: ModuleType, draw: Draw) -> list[Tensor]:
    features = draw(2, 72, 7, 11).contiguous(memory_format=torch.channels_last)
    # The target is far from the matrix, so that rounding flips no sign.
    loss = ops.gram_style_loss(features, draw(2, 72, 72, needs_gradient=False).sign().float())
    return [ops.gram_matrix(features) * 1024 + loss * 2**14, loss]


def _batch_norm(_: ModuleType, draw: Draw) -> list[Tensor]:
    """The activation is mild, so that it matters little where rounding flips a sign."""
    image, residual = (draw(2, 80, 17, 11).contiguous(memory_format=torch.channels_last) for _ in range(2))
    mean, variance = (draw(80, needs_gradient=False).abs() for _ in range(2))
    return [normalise(Norm(image, residual, draw(80), draw(80), mean, variance, 0.5, 1e-5, 0.9)), mean, variance]


def _pooling(_: ModuleType, draw: Draw) -> list[Tensor]:
    """Small whole numbers, so that there is no rounding to change a choice."""
    image, weight, bias = draw(2, 24, 7, 10), draw(24, 24, 1, 1), draw(24)
    for tensor in (image, weight, bias):
        tensor.detach().round_()
    return [convolve_and_pool(image.contiguous(memory_format=torch.channels_last), weight, bias, padding=0)]


def _diagonals(_: ModuleType, draw: Draw) -> list[Tensor]:
    scores = draw(2, 35, 35)
    return [sum_diagonals(scores.to(accumulation_dtype(scores.dtype)), (5, 7))]


OPERATORS = {"convolution": _convolution, "node attention": _attention, "Gram matrix": _gram}
CASES = OPERATORS | {"batch norm": _batch_norm, "pooling": _pooling, "diagonal sum": _diagonals}


def _results(
    family: str, ops: ModuleType, rounding: torch.dtype, device: torch.device, dtype: torch.dtype
) -> list[Tensor]:
    generator, leaves = torch.Generator().manual_seed(0), []

    def draw(*shape: int, needs_gradient: bool = True) -> Tensor:
        tensor = (
            torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu").to(rounding).to(device, dtype)
        )
        if needs_gradient:
            leaves.append(tensor.requires_grad_())
        return tensor

    outputs = CASES[family](ops, draw)
    gradient = draw(*outputs[0].shape, needs_gradient=False).to(outputs[0].dtype)
    return [result.detach().double().cpu() for result in (*outputs, *torch.autograd.grad(outputs[0], leaves, gradient))]


def check(family: str, route: str, device: torch.device, dtype: torch.dtype) -> Outcome:
    with use_route("reference"):
        expected = _results(family, reference, dtype, torch.device("cpu"), torch.float64)
    with use_route(route):
        found = _results(family, functional, dtype, device, dtype)
    errors = torch.stack([(ours - exact).norm() / exact.norm() for ours, exact in zip(found, expected, strict=True)])
    switch = torch.backends.cudnn.conv if family in ("convolution", "pooling") else torch.backends.cuda.matmul  # type: ignore[attr-defined]
    uses_tf32 = dtype == torch.float32 and device.type == "cuda" and switch.fp32_precision == "tf32"
    return Outcome(errors.max().item(), _TF32_LIMIT if uses_tf32 else _LIMITS[dtype])
