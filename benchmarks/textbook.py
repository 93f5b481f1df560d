"""PRVS as it is usually written: NCHW, dense masks, concatenations and the usual Gram matrices."""

import copy
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import lsic_prvs_ops as ops
from benchmarks.baselines import textbook_partial_conv, usual_gram
from lsic_prvs_ops.runtime.tensors import Tensors, as_list


class _TextbookPartialConv(nn.Conv2d):
    ones: Tensor

    def forward(self, input: Tensors, mask: Tensors) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        parts = as_list(input)
        masks = [plane.expand_as(part) for plane, part in zip(as_list(mask), parts, strict=True)]
        joined = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        output, new_mask = textbook_partial_conv(
            joined, torch.cat(masks, 1), self.weight, self.bias, self.ones, self.stride, self.padding
        )
        return output, new_mask[:, :1]


class _UsualStyleLoss(nn.Module):
    def forward(self, layers: Sequence[Sequence[Tensor]], targets: Sequence[Tensor]) -> Tensor:
        pairs = [(found, target) for layer, target in zip(layers, targets, strict=True) for found in layer]
        return torch.stack([F.l1_loss(usual_gram(found), usual_gram(target)) for found, target in pairs]).sum()


def as_textbook(network: nn.Module) -> nn.Module:
    """A copy with the same weights. Run it on the reference route, where its plain layers are torch's."""
    network = copy.deepcopy(network).to(memory_format=torch.contiguous_format)
    for layer in network.modules():
        if isinstance(layer, ops.PartialConv2d):
            layer.__class__ = _TextbookPartialConv  # type: ignore[assignment]
            layer.register_buffer("ones", torch.ones_like(layer.weight), persistent=False)
        elif isinstance(layer, ops.GramStyleLoss):
            layer.__class__ = _UsualStyleLoss  # type: ignore[assignment]
    return network
