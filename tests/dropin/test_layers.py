"""Every argument of nn.ConvNd, in one to three dimensions."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import lsic_prvs_ops as ops
from tests.dropin.hosts import Clamping
from tests.routes import laid_out, layouts, random_mask, relative_error

LAYERS = {1: (ops.PartialConv1d, nn.Conv1d), 2: (ops.PartialConv2d, nn.Conv2d), 3: (ops.PartialConv3d, nn.Conv3d)}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("axes", LAYERS)
@given(
    st.integers(1, 4),
    st.sampled_from([(1, "same"), (1, "valid"), (1, 1), (2, 2)]),
    st.integers(1, 2),
    st.integers(1, 2),
    st.sampled_from(["zeros", "reflect", "replicate", "circular"]),
    st.sampled_from(["soft", "bool", "absent"]),
    layouts,
)
def test_against_two_of_torchs_layers(axes, kernel, stride_and_padding, dilation, groups, mode, kind, layout):
    """One convolves the masked input and one, all ones, counts the mask."""
    arguments = (4, 6, kernel, *stride_and_padding, dilation, groups)
    layer = LAYERS[axes][0](*arguments, padding_mode=mode, multi_channel=True, return_mask=True)
    convolve, count = (LAYERS[axes][1](*arguments, bias=False, padding_mode=mode).double() for _ in range(2))
    convolve.weight.data.copy_(layer.weight)
    count.requires_grad_(False).weight.fill_(1)
    image = laid_out(torch.randn(2, 4, *[7, 8, 7][:axes]), layout).requires_grad_()
    mask = random_mask(kind, image.shape)
    values = torch.ones_like(image, dtype=torch.float64) if mask is None else mask.double()
    valid, bias = count(values), layer.bias.view(-1, *[1] * axes)
    expected = (convolve(image * values) * count.weight[0].numel() / valid.clamp(min=1) + bias) * valid.clamp(0, 1)

    output, new_mask = layer(image, mask)
    direction = torch.randn_like(output)
    ours = (output, new_mask, *torch.autograd.grad(output, [image, layer.weight, layer.bias], direction))
    exact = (
        expected,
        valid.clamp(0, 1),
        *torch.autograd.grad(expected, [image, convolve.weight, layer.bias], direction.double()),
    )
    assert max(relative_error(a, b.double()) for a, b in zip(ours, exact, strict=True)) < 2e-5


@pytest.mark.parametrize("multi_channel", [False, True])
@pytest.mark.parametrize("bias", [False, True])
def test_same_constructor_call_and_state_dict_as_the_usual_layer(multi_channel, bias):
    options = {"kernel_size": 3, "padding": 1, "bias": bias, "multi_channel": multi_channel, "return_mask": True}
    ours, usual = ops.PartialConv2d(3, 4, **options), Clamping(3, 4, **options)
    ours.load_state_dict(usual.state_dict())
    image, mask = torch.randn(1, 3, 8, 8), random_mask("soft", (1, 3 if multi_channel else 1, 8, 8)) / 8
    assert isinstance(ours, nn.Conv2d)
    torch.testing.assert_close(ours(image), copy.deepcopy(usual)(image))
    torch.testing.assert_close(ours(image, mask_in=mask), usual(image, mask_in=mask))


def test_soft_mask_gets_its_gradient_through_the_masked_input():
    layer, image = ops.PartialConv2d(3, 4, 3, padding=1), torch.randn(1, 3, 6, 6, requires_grad=True)
    mask = random_mask("soft", (1, 1, 6, 6))
    mask[..., 0, :2] = 0
    image.data[..., 0, 0] = float("nan")
    layer(image, mask.requires_grad_()).sum().backward()
    product = (image.nan_to_num() * mask).detach().requires_grad_()
    scale = 9 / nn.functional.avg_pool2d(mask.detach(), 3, 1, 1, divisor_override=1).clamp(min=1)
    gate = nn.functional.avg_pool2d(mask.detach(), 3, 1, 1, divisor_override=1).clamp(0, 1)
    (nn.functional.conv2d(product, layer.weight, padding=1) * scale * gate).sum().backward()
    torch.testing.assert_close(mask.grad, (product.grad * image.nan_to_num()).sum(1, keepdim=True))
    torch.testing.assert_close(image.grad, product.grad * mask)


@pytest.mark.parametrize("route", ["auto", "library"])
@pytest.mark.parametrize("axes", LAYERS)
def test_outputs_can_be_changed_in_place(axes, route):
    layer = LAYERS[axes][0](2, 3, 3, multi_channel=True, return_mask=True)
    image = torch.randn(2, 2, *[6] * axes, requires_grad=True)
    mask = random_mask("binary", image.shape)
    with ops.use_route(route):
        (expected,) = torch.autograd.grad(layer(image, mask)[0].relu().sum(), image)
        output, new_mask = layer(image, mask)
    new_mask.zero_()
    torch.testing.assert_close(torch.autograd.grad(output.relu_().view(2, -1).sum(), image)[0], expected)
