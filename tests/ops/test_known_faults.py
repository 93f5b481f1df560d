"""Inputs on which published partial-convolution layers go wrong."""

import pytest
import torch

import lsic_prvs_ops as ops
from tests.routes import every_route, random_mask


@pytest.fixture
def device(route):
    with route.forced():
        yield route.device


def layer_on(device, channels=4, **options):
    return ops.PartialConv2d(channels, 3, 3, padding=1, return_mask=True, **options).to(device)


@every_route
def test_hole_larger_than_the_kernel_in_float16(device):
    mask = torch.ones(1, 1, 9, 9, device=device).half()
    mask[..., 2:7, 2:7] = 0
    output, new_mask = layer_on(device).half()(torch.randn(1, 4, 9, 9, device=device).half(), mask)
    assert output.isfinite().all()
    assert not output[..., 3:6, 3:6].any()
    assert new_mask.sum() == 81 - 9


@every_route
@pytest.mark.parametrize(("dtype", "channels", "valid"), [(torch.bfloat16, 600, 577), (torch.float16, 2100, 2049)])
def test_count_is_not_rounded(device, dtype, channels, valid):
    mask = (torch.arange(channels, device=device) < valid).to(dtype).view(1, -1, 1, 1)
    weight = torch.zeros(64, channels, 1, 1, dtype=dtype, device=device)
    weight[:, 0, 0, 0] = torch.linspace(1, 2, 64)
    output, _ = ops.functional.partial_conv2d(torch.ones_like(mask), mask, weight)
    assert torch.equal(output.flatten(), (weight[:, 0].flatten().double() * channels / valid).to(dtype))


@every_route
@pytest.mark.parametrize("poison", [float("nan"), float("inf")])
@pytest.mark.parametrize(("channels", "planes"), [(4, 1), (4, 4), (32, 1)])
def test_hole_pixels_have_no_effect(device, poison, channels, planes):
    layer, mask = layer_on(device, channels), random_mask("binary", (2, planes, 6, 7)).to(device)
    image, results = torch.randn(2, channels, 6, 7, device=device), []
    for filling in (0.0, poison):
        given = torch.where(mask > 0, image, filling).contiguous(memory_format=torch.channels_last).requires_grad_()
        output = layer(given, mask)[0]
        results.append((output, *torch.autograd.grad(output.square().sum(), [given, *layer.parameters()])))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@every_route
@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.float64])
def test_mask_of_another_type(device, dtype):
    layer, image, mask = (
        layer_on(device),
        torch.randn(2, 4, 6, 6, device=device),
        random_mask("binary", (2, 1, 6, 6)).to(device),
    )
    torch.testing.assert_close(layer(image, mask.to(dtype)), layer(image, mask), rtol=0, atol=0)


@every_route
def test_no_memory_between_calls(device):
    layer, image = layer_on(device), torch.randn(2, 4, 6, 6, device=device)
    before = layer(image)
    layer(image, random_mask("binary", (2, 1, 6, 6)).to(device))
    torch.testing.assert_close(layer(image), before, rtol=0, atol=0)
    assert [len(result) for result in layer(image[:1])] == [1, 1]


@every_route
def test_one_plane_to_a_multi_channel_layer(device):
    layer, image = layer_on(device, multi_channel=True), torch.randn(2, 4, 6, 6, device=device)
    plane = random_mask("soft", (2, 1, 6, 6)).to(device) / 32
    expected = layer(image, plane.repeat(1, 4, 1, 1))
    torch.testing.assert_close(layer(image, plane), expected)
    torch.testing.assert_close(layer(image, plane.expand(-1, 4, -1, -1)), expected)
    expected[1][:, 0] = -1
    assert expected[1][:, 1:].min() >= 0


@every_route
def test_gram_under_float16_autocast(device):
    with torch.autocast(device, torch.float16):
        for dtype in (torch.float16, torch.float32):
            gram = ops.functional.gram_matrix(torch.full((1, 4, 64, 64), 5.0, dtype=dtype, device=device))
            assert gram.flatten().tolist() == [6.25] * 16


@every_route
def test_padding_does_not_leak_between_captions(device):
    fusion = ops.NodeAttentionFusion(8, 5).to(device)
    pixels, nodes = torch.randn(2, 8, 4, 4, device=device), torch.randn(2, 3, 5, device=device)
    together = fusion(pixels, nodes, torch.tensor([[True] * 3, [True, False, False]], device=device))
    torch.testing.assert_close(together, torch.cat([fusion(pixels[:1], nodes[:1]), fusion(pixels[1:], nodes[1:, :1])]))


@every_route
@pytest.mark.parametrize("axis", [0, 1, 3])
def test_gradient_that_arrives_as_a_slice(device, axis):
    layer, image = layer_on(device), torch.randn(2, 4, 6, 6, device=device, requires_grad=True)
    output, leaves = layer(image, random_mask("binary", (2, 1, 6, 6)).to(device))[0], [image, *layer.parameters()]
    joined = torch.cat([torch.zeros_like(output), output], axis)
    direction = torch.randn_like(joined)
    expected = torch.autograd.grad(output, leaves, direction.chunk(2, axis)[1].clone(), retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(joined, leaves, direction), expected)
