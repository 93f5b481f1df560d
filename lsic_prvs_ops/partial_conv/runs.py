"""Shrinks the dense masks of other people's nets to the few planes that they really hold.

A layer's new mask is the same in every channel, and a skip connection joins two of them. As planes
they cost no time in the kernels and no memory until backward. Looking at values would make a GPU
wait and a compiler guess, so this is for eager calls on a CPU.
"""

import torch
from torch import Tensor

from lsic_prvs_ops.conv.problem import Convolution
from lsic_prvs_ops.runtime.extensions import cpu_extension, shares_of_sample
from lsic_prvs_ops.runtime.pointers import CPU, pointer

_MOST_RUNS = 4
_FEWEST_VALUES = 2**15


def with_planes_for_runs(problem: Convolution) -> Convolution:
    """The same problem, with each input split wherever its mask changes. If nothing is gained, `problem` itself."""
    if torch.compiler.is_compiling() or problem.geometry.groups != 1 or not any(map(_is_worth_reading, problem.masks)):
        return problem
    inputs: list[Tensor] = []
    masks: list[Tensor | None] = []
    for part, mask in zip(problem.inputs, problem.masks, strict=True):
        starts = _run_starts(mask) if mask is not None and _is_worth_reading(mask) else []
        if mask is not None and 0 < len(starts) <= _MOST_RUNS:
            widths = [end - start for start, end in zip(starts, [*starts[1:], part.shape[1]], strict=True)]
            inputs += part.split(widths, dim=1) if len(starts) > 1 else [part]
            masks += [mask[:, start : start + 1].clone(memory_format=torch.contiguous_format) for start in starts]
        else:
            inputs.append(part)
            masks.append(mask)
    return problem._replace(inputs=inputs, masks=masks)


def _is_worth_reading(mask: Tensor | None) -> bool:
    return (
        type(mask) is Tensor
        and mask.shape[1] > 1
        and mask.is_cpu
        and mask.dtype == torch.float32
        and mask.stride(1) != 0
        and mask.numel() >= _FEWEST_VALUES
        and not mask.requires_grad
        and torch._C._len_torch_dispatch_stack() == 0  # A tracer would take these runs for every later mask's.
    )


def _run_starts(mask: Tensor) -> list[int]:
    flat = mask.flatten(2)
    batch, channels, pixels = flat.shape
    changes = flat.new_zeros((batch, shares_of_sample(batch, pixels), channels))
    cpu_extension().mask_changes(
        pointer(changes, changes.shape, CPU), pointer(flat, flat.shape, CPU), torch.get_num_threads()
    )
    return [0, *changes.amax((0, 1)).nonzero().flatten().tolist()]
