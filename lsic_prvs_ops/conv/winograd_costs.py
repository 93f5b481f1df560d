"""Which Winograd transform suits a shape, and whether it beats a direct convolution. Costs are in multiplications."""

import functools
import math

Size = tuple[int, ...]

# The (points, taps) that winograd.cpp builds. A tile has points - taps + 1 outputs along each axis.
TRANSFORMS = ((1, 1), (3, 2), (4, 2), (5, 2), (6, 2), (4, 3), (6, 3), (6, 4), (8, 4), (6, 5), (8, 5), (8, 7))
LARGEST_STRIDE = 4

# Eight points round most, and renormalisation magnifies that along a border, which is most of a small map.
_SMALLEST_GRID_FOR_EIGHT_POINTS = 12

# Rough fits to timings on one AVX2 processor.
_CHANNELS_PER_VECTOR = 8
_WEIGHT_TRANSFORM = 4  # For each transformed weight.
_IMAGE_TRANSFORM = 14  # For each transformed value.
_DIRECT_MULTIPLICATION = 1.15  # torch's convolution, with both gradients, is further from the processor's peak.
_DIRECT_WEIGHT_REORDER = 30  # For each weight.
_DIRECT_PASSES = 35  # For each value of either image.


def _taps_per_phase(kernel_size: Size, stride: Size) -> int:
    return max(math.ceil(taps / step) for taps, step in zip(kernel_size, stride, strict=True))


@functools.lru_cache(1024)
def has_transform(kernel_size: Size, stride: Size) -> bool:
    return max(stride) <= LARGEST_STRIDE and _taps_per_phase(kernel_size, stride) <= TRANSFORMS[-1][1]


@functools.lru_cache(4096)
def cheapest_transform(kernel_size: Size, stride: Size, batch: int, grid: Size) -> tuple[int, tuple[int, int]]:
    """How many values one channel of one phase becomes, and the transform."""
    taps = min(taps for _, taps in TRANSFORMS if taps >= _taps_per_phase(kernel_size, stride))

    def values(points: int) -> int:
        return points**2 * batch * math.prod(math.ceil(size / (points - taps + 1)) for size in grid)

    options = [points for points, built in TRANSFORMS if built == taps]
    if min(grid) < _SMALLEST_GRID_FOR_EIGHT_POINTS:
        options = [points for points in options if points < 8] or options
    best = min(options, key=lambda points: values(points) + _WEIGHT_TRANSFORM * points**2)
    return values(best), (best, taps)


@functools.lru_cache(4096)
def beats_direct(weight_shape: Size, stride: Size, batch: int, grid: Size) -> bool:
    coarse, fine, *kernel_size = weight_shape
    values, (points, _) = cheapest_transform(tuple(kernel_size), stride, batch, grid)
    phases, pixels = math.prod(stride), batch * math.prod(grid)
    coarse_lanes, fine_lanes = (
        math.ceil(count / _CHANNELS_PER_VECTOR) * _CHANNELS_PER_VECTOR for count in (coarse, fine)
    )
    ours = (values + _WEIGHT_TRANSFORM * points**2) * phases * fine * coarse_lanes
    ours += _IMAGE_TRANSFORM * values * (phases * fine_lanes + coarse_lanes)
    # The input's gradient fills whole vectors of the fine channels, however few those are.
    pairs = (fine + fine_lanes) / 2 * coarse_lanes
    direct = _DIRECT_MULTIPLICATION * (pixels + _DIRECT_WEIGHT_REORDER) * math.prod(kernel_size) * pairs
    return ours < direct + _DIRECT_PASSES * pixels * (phases * fine + coarse)
