"""One call of node attention, and what makes it valid."""

from typing import NamedTuple

import torch
from torch import Tensor

from lsic_prvs_ops.runtime.tensors import check_alike, check_device, check_tensor


class Attention(NamedTuple):
    pixels: Tensor
    keys: Tensor
    values: Tensor
    node_mask: Tensor | None

    def check(self) -> None:
        check_alike("tensor of keys", self.keys, "tensor of pixels", self.pixels)
        check_alike("tensor of values", self.values, "tensor of pixels", self.pixels)
        keys, pixels = self.keys.shape, self.pixels.shape
        if len(pixels) != 4 or len(keys) != 3 or keys != self.values.shape or (keys[0], keys[2]) != pixels[:2]:
            raise ValueError(
                "Pixels must be (batch, channels, height, width), and keys and values (batch, nodes, channels), "
                f"but they are {tuple(pixels)}, {tuple(keys)} and {tuple(self.values.shape)}."
            )
        if self.node_mask is not None:
            check_node_mask(self.node_mask, self.keys)


def check_node_mask(node_mask: Tensor, nodes: Tensor) -> None:
    check_tensor("node mask", node_mask)
    check_device("node mask", node_mask, "tensor of nodes", nodes)
    if node_mask.shape != nodes.shape[:-1]:
        raise ValueError(f"The node mask has shape {tuple(node_mask.shape)}, but needs {tuple(nodes.shape[:-1])}.")
    if node_mask.dtype != torch.bool:
        raise TypeError(f"The node mask is {node_mask.dtype}, but must be torch.bool, with True for a real node.")
