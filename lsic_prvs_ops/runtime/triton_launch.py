"""What every Triton launcher needs. Triton itself is imported only with the kernels, on first use."""

import functools
import importlib.util
import math
import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lsic_prvs_ops.runtime.routes import Refusal
from lsic_prvs_ops.runtime.tensors import format_of

# How a (batch, channels, pixels) tensor is stored. Kernels take these as constants.
CHANNELS_LAST, PLANAR, ONE_PLANE, ABSENT = 0, 1, 2, 3
ALIGNED_PLANAR, ALIGNED_PIXELS = 4, 8  # Planes of a multiple of that many pixels allow 16-byte accesses.

# A sum is divided among about this many programs. Being fixed, it gives the same bits on every card.
PROGRAMS_WANTED = 264
SHARES_TILE = {"BLOCK_SHARES": 32, "BLOCK": 128}  # For the programs that add the shares up.
LARGEST_GRID_AXIS = 65535

# Left to itself, ptxas may spill a few registers to fit one more program on a multiprocessor.
ALL_REGISTERS = {"maxnreg": 255}


@functools.cache
def _why_not_on(device: torch.device) -> str | None:
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed"
    if device.type != "cuda":
        return (
            None if os.environ.get("TRITON_INTERPRET") == "1" else "Triton runs on a CPU only with TRITON_INTERPRET=1"
        )
    if torch.version.hip is not None or chip_of(device) < 80:
        return "the Triton kernels need an NVIDIA GPU of compute capability 8.0 or later"
    return None


@functools.cache
def chip_of(device: torch.device) -> int:
    """90 for sm_90, which the interpreter counts as."""
    major, minor = torch.cuda.get_device_capability(device) if device.type == "cuda" else (9, 0)
    return 10 * major + minor


def refusal_for(device: torch.device, batch: int, pixels: int) -> Refusal | None:
    reason = _why_not_on(device)
    if reason is None and (batch * pixels >= 2**30 or batch > LARGEST_GRID_AXIS):
        reason = f"the Triton kernels take up to {LARGEST_GRID_AXIS} samples and 2^30 pixels in all"
    return None if reason is None else Refusal(reason)


def launch(kernel: Any, grid: tuple[int, ...], device: torch.device, *arguments: Any, **constants: Any) -> None:
    if device.type == "cuda" and device.index != torch.cuda.current_device():
        with torch.cuda.device(device):
            kernel[grid](*arguments, **constants)
    else:
        kernel[grid](*arguments, **constants)


def dense(tensor: Tensor) -> tuple[Tensor, int]:
    """Without gaps, so that its strides follow from its shape and a kernel can vectorise, and its layout."""
    memory_format = format_of(tensor)
    layout = CHANNELS_LAST
    if memory_format == torch.contiguous_format:
        layout = PLANAR if tensor.shape[2] * tensor.shape[3] % ALIGNED_PIXELS else ALIGNED_PLANAR
    return tensor.contiguous(memory_format=memory_format), layout


def product_options(dtype: torch.dtype, switch: Any) -> dict[str, Any]:
    """`switch` is torch.backends.cudnn.conv or torch.backends.cuda.matmul. Three TF32 products equal float32."""
    if dtype != torch.float32:
        return {"PRECISION": "tf32"}  # Triton ignores it for other types.
    return {"PRECISION": "tf32" if switch.fp32_precision == "tf32" else "tf32x3", **ALL_REGISTERS}


def block_for(size: int, largest: int) -> int:
    """The smallest power of two that covers `size`, from tl.dot's minimum up to `largest`."""
    return min(largest, max(16, 1 << (size - 1).bit_length()))


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def split_pixels(
    pixels: int, block: int, other_programs: int, fewest_blocks: int = 1, waves: int = 1
) -> tuple[int, int]:
    """Divides a sum over pixels among programs: how many shares, and how many pixels each has."""
    blocks = ceil_div(pixels, block)
    length = block * max(fewest_blocks, ceil_div(blocks, max(1, waves * PROGRAMS_WANTED // other_programs)))
    return ceil_div(pixels, length), length


def add_shares(totals: Sequence[Tensor], sums: Sequence[Tensor], are_short: bool = False) -> None:
    """Fills dense totals, of any type, from float32 (batch, shares, ...) sums that all have one shape."""
    from lsic_prvs_ops.runtime.triton_sums import add_shares_kernel

    batch, shares = sums[0].shape[:2]
    length = sums[0].numel() // (batch * shares)
    tile = {"BLOCK_SHARES": 256, "BLOCK": 16} if are_short else SHARES_TILE
    launch(
        add_shares_kernel, (ceil_div(length, tile["BLOCK"]), batch), sums[0].device,
        tuple(totals), tuple(sums), shares, length, MULTIPLE=math.gcd(length, 4), **tile,
    )  # fmt: skip
