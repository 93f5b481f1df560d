"""Equations 5 to 9 are in tests/ops/test_node_attention.py."""

import pytest
import torch
import torch.nn.functional as F

from benchmarks.batches import lsic_step
from lsic_prvs_ops.models import LSIC, CaptionGraph
from lsic_prvs_ops.models.lsic.blocks import CoarseReasoning, Nodes
from lsic_prvs_ops.models.lsic.describer import Describer
from lsic_prvs_ops.models.lsic.generator import ABLATIONS

VOCABULARY = list("abcdefgh")
GRAPH = CaptionGraph(torch.tensor([[2, 3, 4, 5], [6, 7, 0, 0]]), torch.tensor([[1, 1, 3, 1], [1, 1, 0, 0]]))


def test_equations_1_to_4():
    block, image, nodes = CoarseReasoning(6, 5), torch.randn(2, 6, 2, 3), torch.randn(2, 4, 5)
    output, after = block(image, Nodes(nodes, GRAPH.adjacency(), GRAPH.node_mask()))
    by_hand = ([[1, 1, 0, 0], [1, 1, 0, 1], [0, 0, 1, 1], [0, 1, 1, 1]], [[1, 1], [1, 1]])
    w_a = torch.cat([block.gate_from_image.weight.flatten(1), block.gate_from_caption.weight], 1)
    for n, a in enumerate(torch.tensor(rows, dtype=torch.float32) for rows in by_hand):
        d = torch.diag(a.sum(1) ** -0.5)
        v = d @ a @ d @ nodes[n, : len(a)] @ block.graph.weight.T
        torch.testing.assert_close(after.features[n, : len(a)], v)
        pooled = sum(v) / len(v)
        for c, r in zip(block.residual(image)[n].flatten(1).T, output[n].flatten(1).T, strict=True):
            alpha = torch.sigmoid(w_a @ torch.cat([c, pooled]))
            torch.testing.assert_close(
                r, alpha * (block.from_image.weight.flatten(1) @ c) + (1 - alpha) * (block.from_caption.weight @ pooled)
            )


def test_equations_10_to_13():
    objective, batch = lsic_step(2, 32)
    _, losses = objective.eval()(batch)
    image, mask, generator = batch["image"], batch["mask"], objective.generator
    paired, other = (CaptionGraph(batch[f"{prefix}words"], batch[f"{prefix}heads"]) for prefix in ("", "other_"))
    rebuilt, created = generator(image, mask, paired), generator(image, mask, other).composite
    condition = generator.embedding(paired.words).mean(1)
    d_r = [objective.reconstruction_discriminator(x, condition).sigmoid() for x in (image, rebuilt.composite)]
    d_c = [objective.creation_discriminator(x).sigmoid() for x in (image, created)]
    expected = {
        "l1": sum(
            (F.avg_pool2d(image, step) - scale).abs().mean()
            for step, scale in zip((8, 4, 2, 1), rebuilt.scales, strict=True)
        ),
        "adversarial": -d_r[1].log().mean(),
        "discriminator": -d_r[0].log().mean() - (1 - d_r[1]).log().mean(),
        "creation_adversarial": -d_c[1].log().mean(),
        "creation_discriminator": -d_c[0].log().mean() - (1 - d_c[1]).log().mean(),
        "context": objective.describer(created, mask, other.words),
    }
    torch.testing.assert_close(losses, expected)


def test_context_loss_is_minus_the_log_of_a_distribution_over_sentences():
    describer, image, mask = Describer(3), torch.rand(1, 3, 32, 32), (torch.rand(1, 1, 32, 32) > 0.5).float()
    describer.is_learning = False
    describer.to_words.bias.data[0] = -1e4  # Padding is no word.
    losses = [describer(image, mask, torch.tensor([[first, second, 0]])) for first in (1, 2) for second in (1, 2)]
    assert torch.stack(losses).neg().exp().sum().item() == pytest.approx(1)


@pytest.mark.parametrize("ablation", ABLATIONS)
def test_result_depends_on_neither_padding_nor_batch_mates_nor_the_hole(ablation):
    model, image, mask = LSIC(VOCABULARY, ablation), torch.rand(2, 3, 21, 30), (torch.rand(2, 1, 21, 30) > 0.5).float()
    together = model(torch.where(mask > 0, image, float("nan")), mask, GRAPH, return_maps=True)
    alone = model(image[1:], mask[1:], CaptionGraph(GRAPH.words[1:, :2], GRAPH.heads[1:, :2]))
    torch.testing.assert_close(together.image[1:], alone.image)
    assert torch.equal(together.composite * mask, image * mask)
    assert len(together.attention) == {"baseline": 0, "0-fgr": 0, "1-fgr": 1}.get(ablation, 2)
    swapped = model(image, mask, CaptionGraph(GRAPH.words.flip(0), GRAPH.heads.flip(0)))
    assert torch.equal(swapped.image, together.image) == (ablation == "baseline")


def test_middle_of_a_full_size_hole_sees_known_pixels():
    image, mask = torch.rand(1, 3, 256, 256, requires_grad=True), torch.ones(1, 1, 256, 256)
    mask[..., 64:192, 64:192] = 0
    LSIC(VOCABULARY, "baseline").double()(image.double(), mask, None).image[..., 128, 128].sum().backward()
    assert image.grad[..., 60, 128].all()


@pytest.mark.parametrize(
    ("ablation", "progress", "trained"),
    [
        ("full", 0.0, {"describer"}),
        ("full", 0.4, {"generator", "reconstruction_discriminator"}),
        ("full", 0.9, {"generator", "reconstruction_discriminator", "creation_discriminator"}),
        ("creation", 0.0, {"generator", "reconstruction_discriminator"}),
        ("reasoning", 0.9, {"generator", "reconstruction_discriminator"}),
        ("baseline", 0.9, {"generator", "reconstruction_discriminator"}),
    ],
)
def test_networks_that_each_stage_trains(ablation, progress, trained):
    objective, batch = lsic_step(2, 32, ablation)
    objective.enter_stage(objective.stage_at(progress))
    objective(batch)[0].backward()
    assert {
        name.split(".")[0] for name, parameter in objective.named_parameters() if parameter.grad is not None
    } == trained
