"""What every algorithm provides. The same class acts in runners and learns on the head."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

import torch
from torch import Tensor, nn

from spotrl_contract.spec.settings.algorithms import LAST_LR, Settings
from spotrl_trainer.engines.arrays.buffers.rollout import Rollout
from spotrl_trainer.engines.arrays.noise import HeldNoise
from spotrl_trainer.engines.arrays.optim import Adam, FlatParameters
from spotrl_trainer.engines.inference import Inference
from spotrl_trainer.engines.weights import Weights
from spotrl_trainer.envs.spaces.encoding import Encoding

INSIDE = 0.98  # Imitated actions are scaled by this, since tanh has no gradient left at ±1.

Batch = dict[str, Tensor]
OwnSettings = TypeVar("OwnSettings", bound=Settings)


class Algorithm(nn.Module, ABC, Generic[OwnSettings]):
    """The constructor builds the networks, which is enough to export. `prepare` is for the rest."""

    on_policy: ClassVar[bool] = False
    acting_networks: ClassVar[tuple[str, ...]]  # Those that a model needs.

    optimizers: dict[str, Adam]
    runner_weights: FlatParameters  # What is sent to runners.
    target_pairs: Sequence[tuple[FlatParameters, FlatParameters]] = ()  # Target, and online.

    def __init__(self, settings: OwnSettings, encoding: Encoding, like: Weights | None) -> None:
        """`like` are weights that will be loaded. SAC picks its kind of critic to fit them."""
        super().__init__()
        self.settings = settings
        self.mask_size = encoding.observations.mask_size
        self.scalars: dict[str, float] = {}  # What checkpoints hold beside the tensors.
        self.state_size = 0  # Of a recurrent policy.
        # For a while after behaviour cloning, this adds that loss's gradient to each update.
        self.imitation_backward: Callable[[float], None] | None = None
        self.held_noise = HeldNoise(settings.held_noise_steps)

    @abstractmethod
    def prepare(self) -> Self:
        """Makes the optimisers and `runner_weights`, once the networks are on their device."""

    @abstractmethod
    def explore(self, obs: Tensor, steps: int) -> Batch:
        """The fields of a `Rollout` that the policy gives. The run has sampled `steps` so far."""

    @abstractmethod
    def predict(self, obs: Tensor) -> Tensor:
        """Actions without exploration."""

    def act(self, obs: Tensor, states: Tensor, steps: int | None) -> tuple[Batch, Tensor]:
        """As `explore` or, without `steps`, as `predict`; and the next states."""
        return {"actions": self.predict(obs)} if steps is None else self.explore(obs, steps), states

    @abstractmethod
    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        """The loss, and stats to log. Off-policy, these include each step's "td_error"."""

    @abstractmethod
    def imitation_loss(self, obs: Tensor, actions: Tensor) -> Tensor:
        """The behaviour cloning loss."""

    def update(self, batch: Batch, steps: float, report: bool) -> Batch:
        """One gradient step. Without `report`, the stats may hold nothing but "td_error"."""
        stats = self.backward(batch) if report else self.fast_backward(batch)
        if self.imitation_backward:
            self.imitation_backward(steps)
        self.step(steps)
        return stats

    def backward(self, batch: Batch) -> Batch:
        """Computes the gradients of `loss`, and returns its stats."""
        for optimizer in self.optimizers.values():
            optimizer.flat.grad.zero_()
        with torch.enable_grad():
            loss, stats = self.loss(batch)
            loss.backward()
        return {name: value.detach() for name, value in (stats | {"total_loss": loss}).items()}

    def fast_backward(self, batch: Batch) -> Batch:
        """For dense networks, `fast/` overrides this with the same gradients, derived by hand."""
        return self.backward(batch)

    def step(self, steps: float) -> None:
        """Applies the gradients. `steps` is how many the run has sampled."""
        for optimizer in self.optimizers.values():
            optimizer.step()

    def polyak_update(self, tau: float) -> None:
        for target, online in self.target_pairs:
            target.values.lerp_(online.values, tau)

    def postprocess(self, rollout: Rollout) -> Any:
        """What a runner sends to the head."""
        return rollout.without_skipped()

    def schedule(self, steps: int, share_done: float = 0) -> None:
        """`share_done` is the run's progress towards its stop rule, from 0 to 1."""
        lr_factor = 1 - (1 - LAST_LR) * share_done if self.settings.anneal_lr else 1
        for optimizer in self.optimizers.values():
            optimizer.schedule(steps, lr_factor)

    def infer(self, obs: Tensor, *states: Tensor) -> Inference:
        """What an exported model computes."""
        return Inference(actions=[self.predict(obs)])

    def masked(self, obs: Tensor, outputs: Tensor, otherwise: float) -> Tensor:
        """An action mask is the end of the observation."""
        if not self.mask_size:
            return outputs
        return torch.where(obs[:, -self.mask_size :] > 0.5, outputs, otherwise)

    def get_scalars(self) -> dict[str, float]:
        return dict(self.scalars)

    def set_scalars(self, scalars: dict[str, float]) -> None:
        self.scalars.update(scalars)

    def get_weights(self) -> Weights:
        return {
            name: [values.detach().cpu().numpy().copy() for values in network.parameters()]
            for name, network in self.named_children()
        }

    @torch.no_grad()
    def set_weights(self, weights: Weights) -> None:
        for name, arrays in weights.items():
            for parameter, values in zip(getattr(self, name).parameters(), arrays, strict=True):
                parameter.copy_(torch.tensor(values))


def regression_loss(predicted: Tensor, actions: Tensor) -> Tensor:
    """Nearly L1, since a squared error would blur a rule's thresholds."""
    return nn.functional.smooth_l1_loss(predicted, actions, beta=0.1)
