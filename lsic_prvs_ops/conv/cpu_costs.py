"""Which of the CPU's kernels suits a shape, and whether it beats torch's convolution."""

import functools
import math
from enum import IntEnum
from typing import NamedTuple

Size = tuple[int, ...]
Transform = tuple[int, int]

# The (points, taps) that winograd.cpp builds. A tile has points - taps + 1 outputs along each axis.
TRANSFORMS = ((3, 2), (4, 2), (5, 2), (6, 2), (4, 3), (6, 3), (6, 4), (8, 4), (6, 5), (8, 5), (8, 7))
DIRECT = (0, 0)
LARGEST_STRIDE = 4

# Eight points round most, and renormalisation magnifies that along a border, which is most of a small map.
_SMALLEST_GRID_FOR_EIGHT_POINTS = 12


class Unknown(IntEnum):
    """As in csrc/cpu/kernels.h. A convolution strides over its fine image to make its coarse one."""

    COARSE = 0
    FINE = 1
    WEIGHT = 2


class Plan(NamedTuple):
    transforms: tuple[Transform, ...]  # For each unknown.
    beats_torch: bool
    is_tiny: bool


class _Shape(NamedTuple):
    weight: Size
    stride: Size
    padding: Size
    batch: int
    fine: Size
    coarse: Size
    lanes: int

    def in_lanes(self, channels: int) -> int:
        return math.ceil(channels / self.lanes) * self.lanes


class _Work(NamedTuple):
    """What a kernel does, or what one of each costs."""

    products: float
    fine_values: float
    coarse_values: float
    weights: float
    calls: float = 1

    def priced(self, prices: "_Work") -> float:
        return sum(amount * price for amount, price in zip(self, prices, strict=True))


class _Prices(NamedTuple):
    """Least-squares fits to the times of some 700 random layers on two cores, in picoseconds for one unknown."""

    lanes: int
    winograd: _Work
    direct: _Work
    torch: _Work  # With the passes around it.
    worth_threads: float  # A shorter call is over before a thread wakes.


# From Zen 3 for AVX2, which also stands for the other instruction sets, and from Zen 5 for the rest.
# Torch's products are priced no lower than on the largest layers, where they run at the processor's peak.
_PRICES = {
    "avx2": _Prices(
        8, _Work(13, 285, 230, 145, 6e7), _Work(11.5, 173, 200, 800, 5e7), _Work(14, 1300, 760, 780, 1.6e8), 6.5e7
    ),
    "avx512": _Prices(
        16, _Work(6.4, 125, 101, 59, 2.1e7), _Work(4.4, 56, 67, 237, 1.5e7), _Work(4.3, 656, 302, 288, 6e7), 3.5e7
    ),
    "bfloat16": _Prices(
        16, _Work(6.2, 140, 106, 66, 2.3e7), _Work(2.7, 81, 63, 272, 1.6e7), _Work(2.1, 892, 436, 368, 8.4e7), 5e7
    ),
}


def _transforms_for(shape: _Shape) -> list[Transform]:
    needed = max(math.ceil(taps / step) for taps, step in zip(shape.weight[2:], shape.stride, strict=True))
    fewest = min((taps for _, taps in TRANSFORMS if taps >= needed > 1), default=None)
    options = [(points, taps) for points, taps in TRANSFORMS if taps == fewest]
    if min(shape.coarse) < _SMALLEST_GRID_FOR_EIGHT_POINTS:
        options = [(points, taps) for points, taps in options if points < 8]
    return options


def _winograd_work(shape: _Shape, unknown: Unknown, transform: Transform) -> _Work:
    (points, taps), (coarse, fine), phases = transform, shape.weight[:2], math.prod(shape.stride)
    grid = shape.coarse
    if unknown == Unknown.FINE:
        sides = zip(shape.fine, shape.stride, shape.padding, strict=True)
        grid = tuple(math.ceil((size + padding % stride) / stride) for size, stride, padding in sides)
    values = points**2 * shape.batch * math.prod(math.ceil(size / (points - taps + 1)) for size in grid)
    pairs = phases * (shape.in_lanes(fine) * coarse if unknown == Unknown.FINE else fine * shape.in_lanes(coarse))
    # A phase with a tap too few skips one of its points.
    axes = zip(shape.weight[2:], shape.stride, strict=True)
    computed = math.prod(1 - min(stride, taps * stride - size) / (stride * points) for size, stride in axes)
    return _Work(
        computed * values * pairs,
        values * phases * shape.in_lanes(fine),
        values * shape.in_lanes(coarse),
        points**2 * pairs,
    )


def _direct_work(shape: _Shape, unknown: Unknown) -> _Work:
    filters, channels, height, width = shape.weight
    pixels = shape.batch * math.prod(shape.coarse)
    if max(shape.stride) == 1 and filters < channels:  # The kernel takes its patches from the narrower image.
        filters, channels, pixels = channels, filters, shape.batch * math.prod(shape.fine)
    patch = height * width * channels
    pairs = max(shape.in_lanes(patch) * filters, patch * shape.in_lanes(filters))
    return _Work(
        pixels * pairs, pixels * height * shape.in_lanes(width * channels), pixels * shape.in_lanes(filters), pairs
    )


def _torch_work(shape: _Shape) -> _Work:
    coarse, fine, *kernel_size = shape.weight
    pixels = shape.batch * math.prod(shape.coarse)
    pairs = math.prod(kernel_size) * shape.in_lanes(fine) * shape.in_lanes(coarse)
    # It skips the taps that fall on padding.
    inside = math.prod(
        max(0.25, 1 - (taps // 2) ** 2 / (taps * size)) for taps, size in zip(kernel_size, shape.fine, strict=True)
    )
    return _Work(inside * pixels * pairs, shape.batch * math.prod(shape.fine) * fine, pixels * coarse, pairs)


@functools.lru_cache(4096)
def plan(
    weight: Size, stride: Size, padding: Size, fine: Size, coarse: Size, only_direct: bool, multiplier: str
) -> Plan:
    """From the shapes of the weight and the two images. `multiplier` is the instruction set, or "bfloat16"."""
    prices = _PRICES.get(multiplier, _PRICES["avx2"])
    shape, cheapest = _Shape(weight, stride, padding, fine[0], fine[2:], coarse[2:], prices.lanes), []
    for unknown in Unknown:
        options = [(_direct_work(shape, unknown).priced(prices.direct), DIRECT)]
        for transform in [] if only_direct else _transforms_for(shape):
            options.append((_winograd_work(shape, unknown, transform).priced(prices.winograd), transform))
        cheapest.append(min(options))
    costs, transforms = zip(*cheapest, strict=True)
    # Torch's strided 1×1 convolution can crash or hang on AVX2 with a few channels, stored channels-last.
    beats_torch = math.prod(weight[2:]) == 1 or sum(costs) / len(costs) < _torch_work(shape).priced(prices.torch)
    return Plan(transforms, beats_torch, max(costs) < prices.worth_threads)
