"""Each model's objective, with a random batch for it. VGG's weights are random too, as only time is measured."""

import numpy as np
import torch
from torch import Tensor

from lsic_prvs_ops.models import LSIC, PRVS
from lsic_prvs_ops.models.lsic.objective import LSICObjective
from lsic_prvs_ops.models.prvs.objective import PRVSObjective
from lsic_prvs_ops.models.vgg import VGGFeatures
from lsic_prvs_ops.train.data.holes import free_form_hole

WORDS = 20


def brush_masks(batch: int, size: int, seed: int = 0) -> Tensor:
    """Free-form masks whose holes cover a third of the picture."""
    holes = [free_form_hole(size, np.random.default_rng([seed, index]), 1 / 3) for index in range(batch)]
    return torch.from_numpy(~np.stack(holes)).float().unsqueeze(1)


def prvs_step(variant: str, batch: int, size: int) -> tuple[PRVSObjective, dict[str, Tensor]]:
    image, mask = torch.rand(batch, 3, size, size), brush_masks(batch, size)
    edges = (torch.rand(batch, 1, size, size) > 0.9).float()
    tensors = {
        "image": image,
        "mask": mask,
        "grey": image.mean(1, keepdim=True),
        "edges": edges,
        "known_edges": edges * mask,
    }
    return PRVSObjective(PRVS(variant), VGGFeatures()), tensors


def lsic_step(batch: int, size: int, ablation: str = "full") -> tuple[LSICObjective, dict[str, Tensor]]:
    objective = LSICObjective(LSIC([f"word{number}" for number in range(1000)], ablation))
    objective.enter_stage(objective.stage_at(1.0))
    tensors = {"image": torch.rand(batch, 3, size, size), "mask": brush_masks(batch, size)}
    for prefix in ("", "other_"):
        tensors |= {
            f"{prefix}words": torch.randint(2, 1000, (batch, WORDS)),
            f"{prefix}heads": torch.randint(WORDS, (batch, WORDS)),
        }
    return objective, tensors
