"""One call of the layer."""

from typing import NamedTuple

import torch
from torch import Tensor


class Norm(NamedTuple):
    """leaky_relu(batch_norm(input) + residual, slope). With no momentum it uses the running statistics."""

    input: Tensor
    residual: Tensor | None
    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor
    momentum: float | None
    eps: float
    slope: float

    def suits_kernels(self) -> bool:
        """Anything else goes to torch, which serves it or says what is wrong."""
        input, residual = self.input, self.residual
        if residual is not None and (residual.shape, residual.dtype, residual.device) != (
            input.shape, input.dtype, input.device
        ):  # fmt: skip
            return False
        return self.slope >= 0 and all(
            vector.shape == input.shape[1:2]
            and vector.device == input.device
            and vector.dtype in (input.dtype, torch.float32)
            and vector.is_contiguous()
            for vector in self[2:6]
        )


class Saved(NamedTuple):
    """What backward needs. The output is kept only where the input cannot tell the activation's side."""

    input: Tensor
    output: Tensor | None
    weight: Tensor
    bias: Tensor
    statistics: Tensor  # float32 (2, channels): the mean, and 1 / the deviation.
    from_batch: bool
    slope: float
