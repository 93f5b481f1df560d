"""The autograd Function and its launchers. The sum is its own adjoint, with the two sets of rows exchanged."""

from typing import Any

import torch
from torch import Tensor

from lsic_prvs_ops.diagonals.reference import DIAGONALS, NeighbourSum
from lsic_prvs_ops.runtime import custom_ops, first_use, routes
from lsic_prvs_ops.runtime.extensions import cpu_extension
from lsic_prvs_ops.runtime.pointers import CPU, pointer
from lsic_prvs_ops.runtime.triton_launch import ceil_div, launch, refusal_for

Size = tuple[int, int]
_BLOCK = 1024


def takes_chosen_rows(features: Tensor, marks: Tensor) -> bool:
    return (
        len(features) == 1 and features.dtype == torch.float32 and routes.may_read(features) and routes.may_read(marks)
    )


def sum_diagonals(scores: Tensor, size: Size, given: Tensor | None = None, wanted: Tensor | None = None) -> Tensor:
    """sums[p, q] = the sum of scores[p + d, q + d] over the nine shifts d, for (batch, positions, positions) scores.

    Where `takes_chosen_rows`, planes of booleans may say which positions have rows in the scores and in the sums.
    """
    if given is None and not _suits_triton(scores):
        return _formula(scores, size)
    return DiagonalsFunction.apply(scores, size, given, wanted)


def _formula(scores: Tensor, size: Size) -> Tensor:
    return NeighbourSum.apply(scores.reshape(-1, *size, *size), DIAGONALS).reshape(scores.shape)


def _suits_triton(scores: Tensor) -> bool:
    if not routes.may_fuse(scores) or not (scores.is_cuda or routes.state.route == "triton"):
        return False
    if (
        scores.dtype != torch.float32
        or scores.numel() == 0
        or refusal_for(scores.device, *scores.shape[:2]) is not None
    ):
        return False
    if scores.is_cuda:
        first_use.verify("diagonal sum", "fused", scores.device, scores.dtype)
    return True


@custom_ops.launcher
def _all_rows(scores: Tensor, size: Size) -> Tensor:
    from lsic_prvs_ops.diagonals.triton_diagonals import diagonals_kernel

    sums, positions = torch.empty_like(scores), size[0] * size[1]
    grid = (scores.numel() // positions, ceil_div(positions, _BLOCK))
    launch(diagonals_kernel, grid, scores.device, sums, scores.view(-1, *size, *size), *size, BLOCK=_BLOCK)
    return sums


@custom_ops.launcher
def _chosen_rows(scores: Tensor, size: Size, given: Tensor, wanted: Tensor) -> Tensor:
    sums = scores.new_empty((1, int(wanted.sum()), size[0] * size[1]))
    cpu_extension().sum_diagonals(
        *(pointer(matrix.view(matrix.shape[1], *size), (matrix.shape[1], *size), CPU) for matrix in (sums, scores)),
        *(pointer(marks.reshape(size).contiguous(), size, CPU, (torch.bool,)) for marks in (wanted, given)),
        torch.get_num_threads(),
    )
    return sums


class DiagonalsFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, size: Size, given: Tensor | None, wanted: Tensor | None) -> Tensor:
        ctx.size, ctx.marks = size, (given, wanted)
        if given is None:
            return _all_rows(scores.contiguous(), size)
        return _chosen_rows(scores.contiguous(), size, given, wanted)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        given, wanted = ctx.marks
        if custom_ops.is_eager(gradient) and not custom_ops.backward_needs_reference(gradient):
            return DiagonalsFunction.apply(gradient, ctx.size, wanted, given), None, None, None
        if given is None:
            return _formula(gradient, ctx.size), None, None, None
        whole = gradient.new_zeros((1, given.numel(), given.numel())).index_copy(
            1, wanted.flatten().nonzero()[:, 0], gradient
        )
        return _formula(whole, ctx.size)[:, given.flatten()], None, None, None
