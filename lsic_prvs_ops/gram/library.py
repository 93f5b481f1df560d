"""The library route: torch's matrix product, once in each direction."""

from torch import Tensor

from lsic_prvs_ops.gram.reference import gram_matrix
from lsic_prvs_ops.runtime.tensors import empty_like, without_autocast


def forward(features: Tensor) -> Tensor:
    return gram_matrix(features)


def mix_channels(features: Tensor, symmetric: Tensor) -> Tensor:
    with without_autocast(features.device):
        mixed = symmetric @ features.flatten(2).float()
    return empty_like(features).copy_(mixed.unflatten(2, features.shape[2:]))
