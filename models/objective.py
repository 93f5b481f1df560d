"""What a trainer needs of a model."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor, nn

Batch = Mapping[str, Tensor]


class Stage(NamedTuple):
    name: str
    learning_rates: Mapping[str, float]  # For each of the objective's trained networks, by attribute name.


class Objective(nn.Module):
    """A generator with the networks that train it.

    Each loss reaches only the network that it trains, so one backward pass through their total serves
    them all. That equals updating the generator and then the discriminator from the same fakes.
    """

    generator: nn.Module
    betas: tuple[float, float]
    leaves_networks_out = False  # Whether some stage gives some of the weights no gradient.

    def stage_at(self, progress: float) -> Stage:
        """`progress` is the share of the run that is done, from 0 to 1."""
        raise NotImplementedError

    def enter_stage(self, stage: Stage) -> None:
        """Puts each network in the mode that the stage needs."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """The weighted total, and each loss unweighted."""
        raise NotImplementedError
