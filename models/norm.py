"""Batch normalisation with the residual sum and activation that follow it."""

import torch.nn.functional as F
from torch import Tensor, nn


class BatchNormActivation(nn.BatchNorm2d):
    """leaky_relu(batch_norm(input) + residual, slope). A slope of 0 is ReLU, and 1 is no activation."""

    def __init__(self, channels: int, slope: float) -> None:
        super().__init__(channels)
        self.slope = slope

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        if self.training and input.numel() == input.shape[1]:  # One value has no variance, as at batch 1 and 1×1.
            output = F.batch_norm(input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        else:
            output = super().forward(input)
        if residual is not None:
            output += residual
        return output if self.slope == 1 else F.leaky_relu_(output, self.slope)
