"""The operators as people write them, and as well as plain PyTorch can."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.case import Run, Setup, forward_and_backward
from benchmarks.timing import best_graph_times, best_times


def textbook_partial_conv(
    image: Tensor, dense_mask: Tensor, weight: Tensor, bias: Tensor | None, ones: Tensor, stride: Any, padding: Any
) -> tuple[Tensor, Tensor]:
    """Counts by convolving the dense mask with ones of the weight's shape."""
    with torch.no_grad():
        count = F.conv2d(dense_mask, ones, None, stride, padding)
        new_mask = count.clamp(0, 1)
        ratio = ones[0].numel() / (count + (1e-8 if count.dtype != torch.float16 else 1.0 - new_mask)) * new_mask
    output = F.conv2d(image * dense_mask, weight, bias, stride, padding)
    if bias is None:
        return output * ratio, new_mask
    shift = bias.view(1, -1, 1, 1)
    return ((output - shift) * ratio + shift) * new_mask, new_mask


def lean_partial_conv(
    image: Tensor, plane: Tensor, weight: Tensor, bias: Tensor | None, stride: int
) -> tuple[Tensor, Tensor]:
    """One plane, pooled for the count, and one pass over the output."""
    taps = weight.shape[2]
    count = F.avg_pool2d(plane, taps, stride, taps // 2, divisor_override=1)
    new_mask = count.clamp(0, 1)
    output, ratio = F.conv2d(image * plane, weight, None, stride, taps // 2), taps**2 / count.clamp(min=1) * new_mask
    return output * ratio if bias is None else (output * ratio).addcmul_(bias.view(1, -1, 1, 1), new_mask), new_mask


def papers_attention(pixels: Tensor, keys: Tensor, values: Tensor, projection: Tensor) -> Tensor:
    queries = pixels.flatten(2).mT @ projection.mT
    return pixels + ((queries @ keys.mT).softmax(-1) @ values).mT.unflatten(2, pixels.shape[2:])


def sdpa_attention(pixels: Tensor, keys: Tensor, values: Tensor, projection: Tensor) -> Tensor:
    queries = pixels.flatten(2).mT @ projection.mT
    mixed = F.scaled_dot_product_attention(queries[:, None], keys[:, None], values[:, None], scale=1.0)
    return pixels + mixed[:, 0].mT.unflatten(2, pixels.shape[2:])


def folded_attention(pixels: Tensor, keys: Tensor, values: Tensor, projection: Tensor) -> Tensor:
    if pixels.is_contiguous():
        flat = pixels.flatten(2)
        return torch.baddbmm(flat, values.mT, (keys @ projection @ flat).softmax(1)).view_as(pixels)
    rows = pixels.flatten(2).mT
    return torch.baddbmm(rows, (rows @ (keys @ projection).mT).softmax(-1), values).mT.unflatten(2, pixels.shape[2:])


def usual_gram(features: Tensor) -> Tensor:
    flat = features.flatten(2)
    return flat @ flat.mT / features[0].numel()


class OneProductGram(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor) -> Tensor:
        ctx.save_for_backward(features)
        return usual_gram(features)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (features,) = ctx.saved_tensors
        flat, symmetric = features.flatten(2), (gradient + gradient.mT) / features[0].numel()
        return (symmetric @ flat if features.is_contiguous() else (flat.mT @ symmetric).mT).unflatten(
            2, features.shape[2:]
        )


def best_pytorch(
    setup: Setup, make: Callable[[bool], Callable[..., Tensor]], tensors: Sequence[Tensor], only_nchw: bool = False
) -> dict[str, Run]:
    """Eager in both memory formats, and compiled in the faster. `make` takes whether the format is channels-last."""
    eager = {
        last: forward_and_backward(make(last), tensors, last) for last in ([False] if only_nchw else [False, True])
    }
    runs = {"best channels-last" if last else "best NCHW": run for last, run in eager.items()}
    if setup.compiles:
        times = (best_graph_times if setup.device.type == "cuda" else best_times)(runs, setup.device)
        last = min(times, key=times.__getitem__) == "best channels-last"
        torch.compiler.reset()
        compiled = torch.compile(make(last), dynamic=False, options={"layout_optimization": last})
        runs["best compiled"] = forward_and_backward(compiled, tensors, last)
    return runs
