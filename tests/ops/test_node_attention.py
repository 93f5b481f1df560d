import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lsic_prvs_ops as ops
from tests.routes import assert_matches_reference, dtypes, every_route, layouts


def attend(module, *tensors):
    return module.node_attention(*tensors)


@every_route
def test_matches_reference(route):
    sides, nodes = st.integers(2, 9 if route.is_triton else 30), st.sampled_from([1, 2, 7, 20, 33, 70, 140])

    @route.examples()
    @given(
        st.integers(1, 3),
        st.sampled_from([3, 8, 17, 64, 70]),
        sides,
        sides,
        nodes,
        st.booleans(),
        st.integers(1, 7),
        dtypes,
        layouts,
    )
    def check(batch, channels, height, width, count, padded, needs, dtype, layout):
        torch.manual_seed(0)
        pixels, (keys, values) = torch.randn(batch, channels, height, width), torch.randn(2, batch, count, channels)
        keys, node_mask = 2 * keys / channels**0.5, torch.rand(batch, count) > 0.4 if padded else None
        if padded:
            keys[~node_mask], values[~node_mask] = float("nan"), float("inf")
        tensors = [
            tensor.clone().requires_grad_(bool(needs >> bit & 1)) for bit, tensor in enumerate((pixels, keys, values))
        ]
        assert_matches_reference(route, attend, [*tensors, node_mask], dtype, layout)

    check()


@every_route
def test_scores_far_outside_the_range_of_exp(route):
    pixels, keys = torch.randn(1, 8, 5, 5).abs().round() + 1, -(torch.rand(1, 6, 8) * 40 + 40).round()
    assert_matches_reference(route, attend, [pixels, keys, torch.randn(1, 6, 8, requires_grad=True), None])


@every_route
@pytest.mark.parametrize("count", [0, 3])
def test_sample_with_no_real_node_gets_its_pixels_back(route, count):
    pixels = torch.randn(2, 8, 3, 3, device=route.device, requires_grad=True)
    nodes = torch.full((2, count, 8), float("nan"), device=route.device, requires_grad=True)
    with route.forced():
        output = ops.functional.node_attention(
            pixels, nodes, nodes, torch.zeros(2, count, dtype=torch.bool, device=route.device)
        )
        output.sum().backward()
    assert torch.equal(output, pixels)
    assert (pixels.grad == 1).all()
    assert not nodes.grad.any()


def equations_5_to_9(fusion, c, v):
    """For one sample: pixels (regions, channels) and real nodes (nodes, node channels)."""
    w_a, w_r, w_g = fusion.gate.weight, fusion.from_image.weight, fusion.from_node.weight
    w_l, w_n, w_m = fusion.query.weight.T, fusion.key.weight, fusion.value.weight
    pooled = sum(c) / len(c)
    betas = [torch.sigmoid(w_a @ torch.cat([pooled, v_j])) for v_j in v]
    o = [beta * (w_r @ pooled) + (1 - beta) * (w_g @ v_j) for beta, v_j in zip(betas, v, strict=True)]
    f = torch.stack([torch.stack([(w_l @ c_i) @ (w_n @ o_j) for o_j in o]) for c_i in c])
    epsilon = f.exp() / f.exp().sum(1, keepdim=True)
    return torch.stack(
        [c_i + sum(e * (w_m @ o_j) for e, o_j in zip(row, o, strict=True)) for c_i, row in zip(c, epsilon, strict=True)]
    ), epsilon


@every_route
def test_layer_is_the_papers_equations(route):
    fusion = ops.NodeAttentionFusion(6, 5).to(route.device)
    pixels, nodes = 3 * torch.randn(2, 6, 3, 2, device=route.device), 3 * torch.randn(2, 4, 5, device=route.device)
    node_mask = torch.tensor([[True] * 4, [True, False, True, False]], device=route.device)
    nodes[~node_mask] = float("nan")
    leaves = [pixels.requires_grad_(), nodes.requires_grad_(), *fusion.parameters()]
    with route.forced():
        output, maps = fusion(pixels, nodes, node_mask, return_maps=True)
        gradients = torch.autograd.grad(output.square().sum(), leaves)
    literal = [equations_5_to_9(fusion, pixels[n].flatten(1).T, nodes[n][node_mask[n]]) for n in range(2)]
    expected = torch.stack([regions.T for regions, _ in literal]).view_as(pixels)
    torch.testing.assert_close(output, expected)
    torch.testing.assert_close(maps[1][node_mask[1]].flatten(1).T, literal[1][1])
    assert not maps[~node_mask].any()
    torch.testing.assert_close(gradients, torch.autograd.grad(expected.square().sum(), leaves), rtol=1e-4, atol=1e-4)
