"""The library route: torch's matrix products, with the softmax recomputed in backward rather than saved."""

from torch import Tensor

from lsic_prvs_ops.node_attention.problem import Attention
from lsic_prvs_ops.node_attention.reference import attention_maps, node_attention, without_padding
from lsic_prvs_ops.runtime.tensors import empty_like, without_autocast


def forward(problem: Attention) -> Tensor:
    with without_autocast(problem.pixels.device):
        return empty_like(problem.pixels).copy_(node_attention(*problem))


def backward(problem: Attention, gradient: Tensor, for_pixels: bool, for_nodes: bool) -> list[Tensor]:
    pixels, keys, values, node_mask = problem
    found = []
    with without_autocast(pixels.device):
        weights, flat = attention_maps(pixels, keys, node_mask).flatten(2), gradient.flatten(2)
        of_weights = (without_padding(values, node_mask) @ flat).float()
        of_scores = (weights * (of_weights - (weights * of_weights).sum(1, keepdim=True))).to(pixels.dtype)
        if for_pixels:
            of_pixels = flat + without_padding(keys, node_mask).mT @ of_scores
            found.append(empty_like(pixels).copy_(of_pixels.unflatten(2, pixels.shape[2:])))
        if for_nodes:
            found += [of_scores @ pixels.flatten(2).mT, weights @ flat.mT]
    return found
