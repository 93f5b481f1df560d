"""Batch normalisation with the residual sum and activation that follow it."""

from typing import Any

from torch import Tensor, nn

from lsic_prvs_ops.batch_norm.function import normalise
from lsic_prvs_ops.batch_norm.problem import Norm


class BatchNormActivation(nn.BatchNorm2d):
    """leaky_relu(batch_norm(input) + residual, slope). A slope of 0 is ReLU, and 1 is no activation."""

    def __init__(self, channels: int, slope: float) -> None:
        super().__init__(channels)
        self.slope = slope

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        momentum = None
        if self.training and input.numel() > input.shape[1]:  # One value has no variance, as at batch 1 and 1×1.
            assert self.num_batches_tracked is not None
            self.num_batches_tracked.add_(1)
            # With no momentum, torch's layers keep a plain average.
            momentum = 1 / float(self.num_batches_tracked) if self.momentum is None else self.momentum
        vectors: list[Any] = [self.weight, self.bias, self.running_mean, self.running_var]
        return normalise(Norm._make((input, residual, *vectors, momentum, self.eps, self.slope)))
