"""The Gram matrix and style loss in plain PyTorch."""

from collections.abc import Callable

from torch import Tensor

from lsic_prvs_ops.runtime.tensors import Tensors, accumulation_dtype, as_list, check_device, without_autocast

DISTANCES = ("l1", "squared")


def gram_matrix(features: Tensor) -> Tensor:
    """F·Fᵀ / (C·H·W), in float32 at least: half precision would overflow."""
    flat = features.flatten(-2).to(accumulation_dtype(features.dtype))
    with without_autocast(features.device):
        return flat @ flat.mT / (flat.shape[-2] * flat.shape[-1])


def mean_distance(found: Tensor, wanted: Tensor, distance: str) -> Tensor:
    difference = found - wanted
    return (difference.abs() if distance == "l1" else difference.square()).mean()


def style_loss(
    gram: Callable[[Tensor], Tensor],
    loss_of: Callable[[Tensor, Tensor], Tensor],
    distance: str,
    target: Tensor,
    *predictions: Tensor,
) -> Tensor:
    """The sum over predictions of loss_of(prediction, the target's matrix), which is computed once."""
    if distance not in DISTANCES:
        raise ValueError(f"There is no distance {distance!r}. Choose from {', '.join(DISTANCES)}.")
    if not predictions:
        raise ValueError("The style loss needs at least one prediction.")
    is_matrix = target.dim() < predictions[0].dim()
    wanted = target if is_matrix else gram(target)
    total = None
    for prediction in predictions:
        check_device("target", target, "prediction", prediction)
        shape = (*prediction.shape[:-2], prediction.shape[-3])
        if wanted.shape[-2:] != shape[-2:] or wanted.shape[:-2] not in (shape[:-2], (1,), ()):
            raise ValueError(
                f"A prediction of shape {tuple(prediction.shape)} needs a target with as many channels, and the same "
                f"batch or one of 1, or a Gram matrix of shape {shape}. It is {tuple(target.shape)}."
            )
        loss = loss_of(prediction, wanted)
        total = loss if total is None else total + loss
    assert total is not None
    return total


def gram_style_loss(prediction: Tensors, target: Tensor, *, distance: str = "l1") -> Tensor:
    def loss_of(features: Tensor, wanted: Tensor) -> Tensor:
        return mean_distance(gram_matrix(features), wanted, distance)

    return style_loss(gram_matrix, loss_of, distance, target, *as_list(prediction))
