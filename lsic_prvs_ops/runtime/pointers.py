"""The one gate between tensors and raw addresses."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

# In the order of Dtype in csrc/common/tensor.h.
DTYPE_CODES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2, torch.uint8: 3, torch.bool: 3}
CPU = torch.device("cpu")
FLOAT32 = (torch.float32,)
FLOATS = (torch.float32, torch.float16, torch.bfloat16)

# Address, type code, the shape to broadcast to, shape, strides, and the tensor itself, which keeps the memory alive.
Pointer = tuple[int, int, Sequence[int], Sequence[int], Sequence[int], Tensor]


def _address(tensor: Tensor, device: torch.device, dtypes: Collection[torch.dtype]) -> int:
    if tensor.device != device or tensor.dtype not in dtypes:
        raise ValueError(f"A kernel on {device} cannot take a {tensor.dtype} tensor on {tensor.device}.")
    address = tensor.data_ptr()
    if address == 0 and tensor.numel() > 0:
        raise ValueError("A tensor has no memory behind it. Its storage may have been freed.")
    return address


def checked(
    tensor: Tensor, shape: Sequence[int], device: torch.device, dtypes: Collection[torch.dtype] = FLOAT32
) -> Tensor:
    """For Triton: `tensor` broadcast to the shape that a kernel will index it with, or an error."""
    _address(tensor, device, dtypes)
    return tensor if tensor.shape == tuple(shape) else tensor.expand(shape)


def pointer(
    tensor: Tensor | None, shape: Sequence[int], device: torch.device, dtypes: Collection[torch.dtype] = FLOAT32
) -> Pointer | None:
    """The same for C++, where csrc/common/bindings.h does the broadcasting."""
    if tensor is None:
        return None
    return _address(tensor, device, dtypes), DTYPE_CODES[tensor.dtype], shape, tensor.shape, tensor.stride(), tensor


def image_pointer(image: Tensor | None, shape: Sequence[int]) -> Pointer | None:
    """An image on the CPU as (batch, channels, pixels). A dense image is not copied, so it may be written to."""
    return None if image is None else pointer(image.flatten(2), (shape[0], shape[1], shape[2] * shape[3]), CPU, FLOATS)
