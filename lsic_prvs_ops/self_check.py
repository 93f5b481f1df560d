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
from lsic_prvs_ops.runtime.tensors import accumulation_dtype, empty_like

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
    inputs = [draw(2, 64, 7, 8).contiguous(memory_format=torch.channels_last), draw(2, 3, 7, 8)]
    masks = [draw(2, 1, 7, 8, needs_gradient=False).clamp(0, 1), draw(2, 3, 7, 8, needs_gradient=False) > 0]
    return list(ops.partial_deconv2d(inputs, masks, draw(24, 67, 3, 3) / 16, draw(24), draw(24, 5, 4, 4) / 8, draw(5)))


def _images(draw: Draw) -> list[Tensor]:
    """On a GPU each takes other code: part of a block of channels, exactly one block, and aligned planes."""
    interleaved = [draw(2, channels, 7, 11).contiguous(memory_format=torch.channels_last) for channels in (72, 64)]
    return [*interleaved, draw(2, 24, 8, 11)]


def _attention(ops: ModuleType, draw: Draw) -> list[Tensor]:
    node_mask = draw(2, 7, needs_gradient=False) > -0.5
    return [
        ops.node_attention(pixels, draw(2, 7, pixels.shape[1]) / 8, draw(2, 7, pixels.shape[1]), node_mask)
        for pixels in _images(draw)
    ]


def _gram(ops: ModuleType, draw: Draw) -> list[Tensor]:
    results = []
    for features in _images(draw):
        # The target is far from the matrix, so that rounding flips no sign.
        target = draw(2, features.shape[1], features.shape[1], needs_gradient=False).sign().float()
        loss = ops.gram_style_loss(features, target)
        results += [ops.gram_matrix(features) * 1024 + loss * 2**14, loss]
    return results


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
    roots = [output for output in outputs if output.requires_grad]
    gradients = [empty_like(root).copy_(draw(*root.shape, needs_gradient=False)) for root in roots]
    return [result.detach().double().cpu() for result in (*outputs, *torch.autograd.grad(roots, leaves, gradients))]


def check(family: str, route: str, device: torch.device, dtype: torch.dtype) -> Outcome:
    with use_route("reference"):
        expected = _results(family, reference, dtype, torch.device("cpu"), torch.float64)
    with use_route(route):
        found = _results(family, functional, dtype, device, dtype)
    errors = torch.stack([(ours - exact).norm() / exact.norm() for ours, exact in zip(found, expected, strict=True)])
    switch = torch.backends.cudnn.conv if family in ("convolution", "pooling") else torch.backends.cuda.matmul  # type: ignore[attr-defined]
    uses_tf32 = dtype == torch.float32 and device.type == "cuda" and switch.fp32_precision == "tf32"
    return Outcome(errors.max().item(), _TF32_LIMIT if uses_tf32 else _LIMITS[dtype])
