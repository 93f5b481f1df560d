import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import lsic_prvs_ops as ops
from tests.routes import assert_matches_reference, dtypes, every_route, layouts


def shapes(route):
    sides = st.integers(1, 12 if route.is_triton else 40)
    return st.tuples(st.integers(1, 3), st.sampled_from([1, 3, 16, 17, 33, 64, 70, 130]), sides, sides)


@every_route
def test_matrix_matches_reference(route):
    @route.examples()
    @given(shapes(route), dtypes, layouts)
    def check(shape, dtype, layout):
        torch.manual_seed(0)
        features = torch.randn(shape, requires_grad=True)
        gram, _ = assert_matches_reference(
            route, lambda module, f: 256 * module.gram_matrix(f), [features], dtype, layout
        )
        assert gram.dtype == torch.float32

    check()


@every_route
def test_loss_matches_reference(route):
    @route.examples()
    @given(shapes(route), st.integers(1, 2), st.booleans(), st.sampled_from(["l1", "squared"]), dtypes, layouts)
    def check(shape, predictions, target_learns, distance, dtype, layout):
        def call(module, *tensors):  # Scaled up as a float16 run's loss is, or its gradients would underflow.
            return 2**10 * module.gram_style_loss(*tensors, distance=distance)

        torch.manual_seed(0)
        # Far enough from the predictions that rounding flips no sign.
        target = (torch.rand(1, shape[1], 5, 4) + 2).requires_grad_(target_learns)
        assert_matches_reference(
            route, call, [[torch.rand(shape, requires_grad=True) for _ in range(predictions)], target], dtype, layout
        )

    check()


def usual_gram(features):
    flat = features.flatten(2)
    return flat @ flat.mT / features[0].numel()


@pytest.mark.parametrize(("distance", "usual"), [("l1", F.l1_loss), ("squared", F.mse_loss)])
def test_layer_sums_weighted_layers_and_predictions(distance, usual):
    first, second, targets = ([torch.randn(2, channels, 6, 6) for channels in (4, 9)] for _ in range(3))
    pairs = list(zip(first, second, strict=True))
    expected = sum(
        w * usual(usual_gram(p), usual_gram(t))
        for w, layer, t in zip((2, 3), pairs, targets, strict=True)
        for p in layer
    )
    loss = ops.GramStyleLoss([2, 3], distance)
    torch.testing.assert_close(loss(pairs, targets), expected)
    torch.testing.assert_close(loss(pairs, [ops.functional.gram_matrix(target) for target in targets]), expected)


def test_target_matrix_is_computed_once():
    assert len(ops.explain(ops.GramStyleLoss(), [torch.randn(1, 4, 6, 6)] * 3, torch.randn(1, 4, 6, 6))) == 4


@pytest.mark.parametrize("shape", [(2, 8, 16, 16), (2, 64, 2, 2)])
def test_nothing_saved_for_backward_is_larger_than_the_inputs(shape):
    features, saved = torch.randn(shape, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: saved.append(tensor.nbytes) or tensor, lambda tensor: tensor
    ):
        ops.functional.gram_style_loss(features, torch.randn(shape))
        assert max(saved) <= features.nbytes
        nodes = torch.randn(2, 40, shape[1])
        ops.functional.node_attention(features, nodes, nodes)
        assert max(saved) <= max(features.nbytes, nodes.nbytes)
