"""Draws convolution problems."""

from typing import NamedTuple

import torch
from hypothesis import strategies as st

from tests.routes import random_mask

MASK_KINDS = ["binary", "soft", "bool", "uint8", "absent"]


class Drawn(NamedTuple):
    batch: int
    widths: list
    out_channels: int
    size: tuple
    kernel: tuple
    masks: list  # (kind, has one for each channel) for each input.
    has_bias: bool
    needs: list  # Which of the weight and the inputs need gradients.
    settings: dict

    def call(self, module, *tensors):
        name = "partial_conv_transpose2d" if "output_padding" in self.settings else "partial_conv2d"
        return getattr(module, name)(*tensors, **self.settings)

    def tensors(self):
        torch.manual_seed(0)
        groups, transposed = self.settings.get("groups", 1), "output_padding" in self.settings
        inputs = [
            torch.randn(self.batch, width, *self.size).requires_grad_(need)
            for width, need in zip(self.widths, self.needs[1:], strict=True)
        ]
        masks = [
            random_mask(kind, (self.batch, width if dense else 1, *self.size))
            for width, (kind, dense) in zip(self.widths, self.masks, strict=True)
        ]
        first, second = (sum(self.widths), self.out_channels) if transposed else (self.out_channels, sum(self.widths))
        weight = (
            torch.randn(first, second // groups, *self.kernel)
            / (sum(self.widths) * self.kernel[0] * self.kernel[1]) ** 0.5
        )
        return [
            inputs,
            masks,
            weight.requires_grad_(self.needs[0]),
            torch.randn(self.out_channels, requires_grad=True) if self.has_bias else None,
        ]


@st.composite
def convolutions(draw, route, transposed=False):
    """Any problem that the route is able to serve."""

    def pair(strategy):
        first = draw(strategy)
        return first, draw(st.just(first) | strategy)

    groups = 1 if route.is_fused else draw(st.sampled_from([1, 1, 2, 3]))
    kernel, stride = pair(st.sampled_from([3, 3, 1, 2, 4, 5] + [7] * (not route.is_triton))), pair(st.integers(1, 3))
    can_dilate = not route.is_fused or route.is_triton
    dilation = pair(st.integers(1, 2)) if can_dilate else (1, 1)
    spans = [step * (taps - 1) + 1 for step, taps in zip(dilation, kernel, strict=True)]
    padding = tuple(draw(st.integers(0, (span - 1) // 2 if transposed else span)) for span in spans)
    extra = st.integers(1, 5) if route.is_triton else st.integers(1, 6) | st.integers(7, 40)
    size = tuple(
        max(1, 1 if transposed else span - 2 * pad) + draw(extra) for span, pad in zip(spans, padding, strict=True)
    )
    channels = st.sampled_from([1, 3, 8, 32, 33] if route.is_triton else [1, 2, 3, 7, 8, 16, 17, 32, 33, 64, 70])
    widths = [groups * width for width in draw(st.lists(channels, min_size=1, max_size=3))]
    settings = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if transposed:
        settings["output_padding"] = tuple(draw(st.integers(0, step - 1)) for step in stride)
    masks = [(draw(st.sampled_from(MASK_KINDS)), draw(st.booleans())) for _ in widths]
    needs = [draw(st.sampled_from([True, True, True, False])) for _ in range(1 + len(widths))]
    return Drawn(
        draw(st.integers(1, 3)),
        widths,
        groups * draw(channels),
        size,
        kernel,
        masks,
        draw(st.booleans()),
        needs,
        settings,
    )
