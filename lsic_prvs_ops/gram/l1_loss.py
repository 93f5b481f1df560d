"""The usual style loss in three launches and one back. On a GPU its small matrices' passes would take the most time."""

import math
from typing import Any

import torch
from torch import Tensor

from lsic_prvs_ops.gram import cuda
from lsic_prvs_ops.runtime import custom_ops

_distance, _mix = custom_ops.launcher(cuda.l1_distance), custom_ops.launcher(cuda.mix_scaled)


def serves(route: str, features: Tensor, wanted: Tensor) -> bool:
    return (
        (route == "triton" or (features.is_cuda and route in ("auto", "fused")))
        and custom_ops.is_eager(features, wanted)
        and features.dtype != torch.float64
        and wanted.dtype == torch.float32
        and not wanted.requires_grad
        and features.dim() == 4
        and len(features) > 0
        and cuda.declines(features) is None
    )


class L1LossFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, wanted: Tensor) -> Tensor:
        loss, signs = _distance(features, wanted)
        ctx.save_for_backward(features, signs)
        return loss

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        features, signs = ctx.saved_tensors
        scale = 1 / (signs.numel() * math.prod(features.shape[1:]))
        if custom_ops.backward_needs_reference(gradient) or not custom_ops.is_eager(gradient):
            mixed = (signs.float() @ features.flatten(2).float()) * (gradient * scale)
            return mixed.unflatten(2, features.shape[2:]).to(features.dtype), None
        return _mix(features, signs, gradient, scale), None
