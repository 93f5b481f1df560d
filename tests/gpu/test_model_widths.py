"""The tiles of real layers, which the drawn cases are too narrow to reach and the interpreter too slow for."""

import pytest
import torch

from tests.routes import NEEDS_GPU, Route, assert_matches_reference, random_mask

pytestmark = NEEDS_GPU
FUSED = Route("fused", "cuda")
every_layout = pytest.mark.parametrize(
    ("layout", "size"),
    [("channels_last", (37, 41)), ("contiguous", (36, 42)), ("contiguous", (37, 41))],
    ids=["channels-last", "aligned planes", "ragged planes"],
)


def leaf(*shape, scale=1.0):
    return (scale * torch.randn(shape)).requires_grad_()


@every_layout
@pytest.mark.parametrize("channels", [64, 128, 256, 512])
def test_node_attention(channels, layout, size):
    nodes = [leaf(3, 20, channels, scale=channels**-0.5), leaf(3, 20, channels), torch.rand(3, 20) > 0.3]
    tensors = [leaf(3, channels, *size), *nodes]
    assert_matches_reference(FUSED, lambda ops, *given: ops.node_attention(*given), tensors, torch.bfloat16, layout)


@every_layout
@pytest.mark.parametrize("channels", [64, 128, 256])
def test_gram(channels, layout, size):
    def call(ops, features, target):
        loss = ops.gram_style_loss(features, target.to(torch.promote_types(target.dtype, torch.float32)))
        return (ops.gram_matrix(features) + loss * channels**2).to(features.dtype)

    tensors = [leaf(3, channels, *size), torch.randn(3, channels, channels).sign() / 8]
    assert_matches_reference(FUSED, call, tensors, torch.bfloat16, layout)


@every_layout
@pytest.mark.parametrize(
    ("widths", "filters", "taps", "stride"),
    [([3, 1], 64, 7, 1), ([64, 1], 64, 5, 1), ([16], 16, 3, 1), ([64], 64, 3, 1), ([128], 256, 5, 2)],
    ids=str,
)
def test_partial_convolution(widths, filters, taps, stride, layout, size):
    def call(ops, *given):
        return ops.partial_conv2d(*given, stride, taps // 2)

    masks = [random_mask("binary", (3, width if layout == "contiguous" else 1, *size)) for width in widths]
    weight = leaf(filters, sum(widths), taps, taps, scale=0.05)
    tensors = [[leaf(3, width, *size) for width in widths], masks, weight, leaf(filters)]
    assert_matches_reference(FUSED, call, tensors, torch.bfloat16, layout)
