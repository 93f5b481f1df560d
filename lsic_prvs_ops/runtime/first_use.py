"""On a GPU, each kernel family must match the reference on a small case before it serves a caller."""

import threading
from concurrent.futures import ThreadPoolExecutor

import torch

_verified: set[tuple[str, str, torch.device, torch.dtype]] = set()
_lock = threading.Lock()
_checker = threading.local()


def verify(family: str, route: str, device: torch.device, dtype: torch.dtype) -> None:
    key = (family, route, device, dtype)
    if key in _verified or getattr(_checker, "is_checking", False):
        return
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            f"The {family} kernels check themselves on first use, which cannot be done while a CUDA graph is being "
            "captured. Run the step once before capturing it."
        )
    # A new thread is free of the caller's autocast, grad mode, dispatch modes and forced route.
    with _lock, ThreadPoolExecutor(1) as thread:
        thread.submit(_check, *key).result()
    _verified.add(key)


def _check(family: str, route: str, device: torch.device, dtype: torch.dtype) -> None:
    from lsic_prvs_ops import self_check  # It calls the operators, which import this module.

    _checker.is_checking = True
    # The caller may be autograd's own thread for this device, which is now waiting for us.
    with torch.autograd.set_multithreading_enabled(False):
        outcome = self_check.check(family, route, device, dtype)
    if not outcome.passed:
        other = "library" if route == "fused" else "reference"
        raise RuntimeError(
            f"The {route} {family} kernels give wrong {dtype} results on {device}: their error is {outcome.error:.1e} "
            f"and the limit is {outcome.limit:.0e}. Choose another route, with lsic_prvs_ops.use_route({other!r}) or "
            f"LSIC_PRVS_ROUTE={other}, and please report the output of `lsic-prvs check`."
        )
