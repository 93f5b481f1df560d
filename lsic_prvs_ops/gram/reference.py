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


def style_loss(gram: Callable[[Tensor], Tensor], distance: str, target: Tensor, *predictions: Tensor) -> Tensor:
    """The sum over predictions of the mean distance from the target's matrix, which is computed once."""
    if distance not in DISTANCES:
        raise ValueError(f"There is no distance {distance!r}. Choose from {', '.join(DISTANCES)}.")
    if not predictions:
        raise ValueError("The style loss needs at least one prediction.")
    is_matrix = target.dim() < predictions[0].dim()
    wanted = target if is_matrix else gram(target)
    total = None
    for prediction in predictions:
        check_device("target", target, "prediction", prediction)
        found = gram(prediction)
        if wanted.shape[-2:] != found.shape[-2:] or wanted.shape[:-2] not in (found.shape[:-2], (1,), ()):
            raise ValueError(
                f"A prediction of shape {tuple(prediction.shape)} needs a target with as many channels, and the same "
                f"batch or one of 1, or a Gram matrix of shape {tuple(found.shape)}. It is {tuple(target.shape)}."
            )
        difference = found - wanted
        loss = (difference.abs() if distance == "l1" else difference.square()).mean()
        total = loss if total is None else total + loss
    assert total is not None
    return total


def gram_style_loss(prediction: Tensors, target: Tensor, *, distance: str = "l1") -> Tensor:
    return style_loss(gram_matrix, distance, target, *as_list(prediction))
