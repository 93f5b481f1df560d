"""The names that the authors' released code gives to PRVS's weights."""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

# Applied in order, to turn their names into ours.
_RENAMES = (
    (r"^module\.", ""),
    (r"edge_generator\.p_conv", "structure.conv"),
    (r"edge_generator\.edge_resolver", "structure.bottleneck"),
    (r"edge_generator\.out_layer", "structure.to_edges"),
    (r"feat_rec", "conv"),
    (r"\.(batchnorm|bn)\.", ".norm."),
    (r"^(dec_[3-8])\.conv", r"\1.conv.conv"),
    (r"^(dec_[3-8])\.deconv", r"\1.conv.up"),
    (r"^dec_2\.deconv", "dec_2.up"),
    (r"^deconv", "bottom"),
    (r"^resolver", "head"),
    (r"^output", "to_image"),
)


def renamed(checkpoint: Mapping[str, Any]) -> dict[str, Tensor]:
    """Takes their generator's state_dict, or their checkpoint, which holds it under "generator"."""
    weights = {}
    for name, tensor in checkpoint.get("generator", checkpoint).items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        weights[name] = tensor
    return weights
