"""Memory formats, autocast and the argument checks that every operator shares."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

Tensors = Tensor | Sequence[Tensor]


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]


def format_of(tensor: Tensor) -> torch.memory_format:
    strides = tensor.stride()
    if len(strides) in (4, 5) and (0 < strides[1] < strides[2] or 0 < strides[1] < strides[-1]):
        return torch.channels_last if len(strides) == 4 else torch.channels_last_3d
    return torch.contiguous_format


def empty_like(tensor: Tensor, shape: Sequence[int] | None = None, dtype: torch.dtype | None = None) -> Tensor:
    """A dense tensor in `tensor`'s memory format, whatever gaps or broadcasts its strides have."""
    if shape is None:
        return torch.empty_like(tensor, dtype=dtype, memory_format=format_of(tensor))
    return torch.empty(shape, dtype=dtype or tensor.dtype, device=tensor.device, memory_format=format_of(tensor))


def zeros_in_little_memory(image: Tensor) -> Tensor:
    """With the shape, type and memory format of a 2d image. Its elements overlap, so it is only for reading.

    It hangs from the image's graph, so that a second derivative still finds the image.
    """
    strides = (0, 1, 0, 2) if format_of(image) == torch.channels_last else (0, 0, 0, 0)
    with torch.enable_grad():
        return image[:0].sum().repeat(image.shape[1] + 2 * image.shape[3]).as_strided(image.shape, strides)


def accumulation_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    if device.type != "meta" and torch.is_autocast_enabled(device.type):
        return torch.get_autocast_dtype(device.type)
    return None


def autocast(tensor: Tensor) -> Tensor:
    """Casts as autocast does for a convolution or a matrix product."""
    dtype = autocast_dtype(tensor.device) if torch._C._is_any_autocast_enabled() else None
    if dtype is None or tensor.dtype == torch.float64 or not tensor.is_floating_point():
        return tensor
    return tensor.to(dtype)


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    return nullcontext() if autocast_dtype(device) is None else torch.autocast(device.type, enabled=False)


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"The {name} must be a tensor, but is a {type(value).__name__}.")
    if value.layout != torch.strided:
        raise TypeError(f"The {name} must be a dense tensor, but is {value.layout}. Call .to_dense() on it.")


def check_device(name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    if tensor.device != other.device:
        raise ValueError(
            f"The {name} is on {tensor.device} but the {other_name} is on {other.device}. "
            "Move them to one device with .to()."
        )


def check_alike(name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    """Both are on one device and have one floating-point type."""
    check_device(name, tensor, other_name, other)
    if tensor.dtype != other.dtype or not tensor.is_floating_point():
        raise TypeError(
            f"The {name} is {tensor.dtype} and the {other_name} is {other.dtype}. "
            "Cast them to one floating-point type, or use torch.autocast."
        )
