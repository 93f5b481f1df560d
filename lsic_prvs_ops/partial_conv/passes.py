"""Launches the window count of csrc/common/window.h, on a CPU or a GPU."""

from torch import Tensor

from lsic_prvs_ops.partial_conv.window import Window
from lsic_prvs_ops.runtime.extensions import passes_on
from lsic_prvs_ops.runtime.pointers import Pointer, pointer


def count_windows(scale: Tensor, gate: Tensor, coverage: Tensor, coverage_weight: int, window: Window) -> None:
    geometry, missing_axes = window.geometry, 5 - scale.dim()
    module, context = passes_on(scale.device)

    def in_3d(planes: Tensor) -> Pointer | None:
        size = (*[1] * missing_axes, *planes.shape[2:])
        return pointer(planes.view(*planes.shape[:2], *size), (*scale.shape[:2], *size), scale.device)

    axes = zip(window.kernel_size, geometry.stride, geometry.padding, geometry.dilation, strict=True)
    module.window_count(
        in_3d(scale),
        in_3d(gate),
        in_3d(coverage),
        [(1, 1, 0, 1)] * missing_axes + list(axes),
        coverage_weight,
        window.channels(),
        geometry.transposed,
        window.rule,
        context,
    )
