"""Replays a step as one CUDA graph, since at small batches a step is bound by kernel launches."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from lsic_prvs_ops.models.objective import Batch

Step = Callable[[Sequence[Batch]], dict[str, Tensor]]

# These are real steps. They compile the kernels, run their self-checks and create the optimiser's state.
_STEPS_BEFORE_CAPTURE = 3


class GraphedStep:
    """Make a new one whenever the stage changes, as a graph holds its learning rates and its branches."""

    def __init__(self, step: Step) -> None:
        self._step, self._calls, self._stream = step, 0, torch.cuda.Stream()
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: list[dict[str, Tensor]] = []
        self._losses: dict[str, Tensor] = {}

    def __call__(self, batches: Sequence[Batch]) -> dict[str, Tensor]:
        self._calls += 1
        if self._calls <= _STEPS_BEFORE_CAPTURE:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                losses = self._step(batches)
            torch.cuda.current_stream().wait_stream(self._stream)
            return losses
        if self._graph is None:
            self._inputs = [{name: tensor.clone() for name, tensor in batch.items()} for batch in batches]
            self._graph = torch.cuda.CUDAGraph()
            # "thread_local" lets the loader's thread go on pinning memory meanwhile.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._losses = self._step(self._inputs)
        for inputs, batch in zip(self._inputs, batches, strict=True):
            for name, tensor in batch.items():
                inputs[name].copy_(tensor, non_blocking=True)
        self._graph.replay()
        return self._losses
