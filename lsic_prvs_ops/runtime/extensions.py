"""Loads the compiled modules. One that was built and fails to load is an error."""

import functools
import importlib
import importlib.util
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch

from lsic_prvs_ops.runtime.pointers import CPU


@functools.cache
def cpu_extension() -> ModuleType:
    if importlib.util.find_spec("lsic_prvs_ops._cpu") is None:
        raise ImportError("lsic_prvs_ops's C++ kernels are not built. Run `pip install .` in its checkout.")
    module = importlib.import_module("lsic_prvs_ops._cpu")
    # ATEN_CPU_CAPABILITY holds torch to an instruction set, and so holds us too.
    held_to = {"default": "baseline", "avx2": "avx2"}.get(os.environ.get("ATEN_CPU_CAPABILITY", ""))
    if held_to in module.instruction_sets():
        module.use_instruction_set(held_to)
    return module


@functools.cache
def cuda_extension() -> ModuleType | None:
    """The CUDA passes, or None if there was no nvcc when the package was installed."""
    if importlib.util.find_spec("lsic_prvs_ops._cuda") is None:
        return None
    return importlib.import_module("lsic_prvs_ops._cuda")


@contextmanager
def using_instruction_set(name: str) -> Iterator[None]:
    """Makes the whole process run one build of the CPU kernels, to test or to time it."""
    previous = cpu_extension().instruction_set()
    cpu_extension().use_instruction_set(name)
    try:
        yield
    finally:
        cpu_extension().use_instruction_set(previous)


def has_passes(device: torch.device) -> bool:
    return device == CPU or (torch.version.hip is None and cuda_extension() is not None)


def passes_on(device: torch.device) -> tuple[Any, int | tuple[int, int]]:
    """The module with this device's passes, and the last argument that each of them takes."""
    if device == CPU:
        # Asked on every call: a count cached before a fork hangs the child.
        return cpu_extension(), torch.get_num_threads()
    return cuda_extension(), (device.index, torch.cuda.current_stream(device).cuda_stream)


def threads_for(values: int) -> int:
    """For a kernel that streams this many values. A few take less time than waking a thread."""
    return torch.get_num_threads() if values > 2**15 else 1


def shares_of_sample(batch: int, pixels: int) -> int:
    """How many tasks to divide each sample's pixels among, so that all the CPU's threads finish together."""
    threads = torch.get_num_threads()
    return max(1, min(threads // math.gcd(threads, batch), math.ceil(4 * threads / batch), pixels // 128))
