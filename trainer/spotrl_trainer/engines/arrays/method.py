"""What each algorithm on arrays provides. The same class acts in runners and learns on the head."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from spotrl_trainer.engines.arrays.parameters import Adam, Flat
from spotrl_trainer.engines.arrays.steps import Array, Steps

Batch = dict[str, Tensor]
Weights = dict[str, Array]


class Method(ABC):
    settings: ClassVar[frozenset[str]]  # Those of RLlib's that it honours, beside the common ones.

    acting: Flat  # What runners need.
    optimizers: dict[str, Adam]
    adapted: dict[str, Any]  # Plain numbers that change as it learns.

    def __init__(self, config: Any, mask_size: int, device: str, like: Weights | None) -> None:
        """Where there is a choice of networks, they are made `like` these weights."""
        self.config = config
        self.mask_size = mask_size
        self.module = config.get_rl_module_spec().build().to(device)

    @abstractmethod
    def explore(self, inputs: Tensor, steps: int) -> Batch:
        """The "actions", and whatever `digest` wants noted. The run has sampled `steps` so far."""

    @abstractmethod
    def exploit(self, inputs: Tensor) -> Tensor: ...

    def digest(self, steps: Steps) -> Any:
        """What a runner sends to the head."""
        return steps

    @abstractmethod
    def update(self, batch: Batch, steps: float, report: bool) -> Batch:
        """One step of its optimisers. Gives "errors" for priorities and, if asked, its measures."""

    def schedule(self, steps: int) -> None:
        for optimizer in self.optimizers.values():
            optimizer.schedule(steps)

    def allowed(self, inputs: Tensor, outputs: Tensor, otherwise: float) -> Tensor:
        if not self.mask_size:
            return outputs
        return torch.where(inputs[:, -self.mask_size :] > 0.5, outputs, otherwise)

    def numbers(self) -> dict[str, Any]:
        """What it has adapted, beside its weights and its optimisers."""
        return dict(self.adapted)

    def set_numbers(self, numbers: dict[str, Any]) -> None:
        self.adapted.update(numbers)

    def weights(self) -> Weights:
        return {
            name: values.cpu().numpy().copy() for name, values in self.module.state_dict().items()
        }

    def set_weights(self, weights: Weights) -> None:
        self.module.load_state_dict(
            {name: torch.tensor(np.array(w)) for name, w in weights.items()}
        )
