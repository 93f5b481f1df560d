"""The layer in plain PyTorch."""

import torch.nn.functional as F
from torch import Tensor

from lsic_prvs_ops.batch_norm.problem import Norm


def normalise(problem: Norm) -> Tensor:
    input, residual, weight, bias, mean, variance, momentum, eps, slope = problem
    output = F.batch_norm(input, mean, variance, weight, bias, momentum is not None, momentum or 0.0, eps)
    if residual is not None:
        output += residual
    return output if slope == 1 else F.leaky_relu_(output, slope)
