"""What both models' discriminators share."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def call_frozen(network: nn.Module, *inputs: Any) -> Any:
    """Gradients reach the inputs but not the weights, and none is computed for them."""
    return torch.func.functional_call(network, {name: p.detach() for name, p in network.named_parameters()}, inputs)


def generator_loss(fake_logits: Tensor) -> Tensor:
    """-log D(fake)."""
    return F.softplus(-fake_logits.float()).mean()


def discriminator_loss(logits: Tensor) -> Tensor:
    """-log D(real) - log(1 - D(fake)), for a batch whose first half is real."""
    real, fake = logits.float().chunk(2)
    return F.softplus(-real).mean() + F.softplus(fake).mean()
