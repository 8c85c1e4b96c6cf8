"""PPO (Schulman et al., 2017), with RLlib's loss: a clipped ratio, and an adaptive KL penalty."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from spotrl_trainer.engines.arrays.distributions import Categorical, Gaussian
from spotrl_trainer.engines.arrays.layers import Fork
from spotrl_trainer.engines.arrays.method import Batch, Method, Weights
from spotrl_trainer.engines.arrays.parameters import Adam, Flat, scheduled
from spotrl_trainer.engines.arrays.steps import Array, Steps, as_inputs, rows

_UNLIKELY = -1e9  # Finite, because entropy and KL would be NaN with infinite logits.
_VALUES_AT_ONCE = 2**22  # Of observations, in one pass of the critic.


class PPO(Method):
    settings = frozenset({
        "clip_param", "entropy_coeff", "kl_coeff", "kl_target", "lambda", "lambda_", "lr",
        "minibatch_size", "num_epochs", "use_kl_loss", "vf_clip_param", "vf_loss_coeff",
    })  # fmt: skip

    def __init__(self, config: Any, mask_size: int, device: str, like: Weights | None) -> None:
        super().__init__(config, mask_size, device, like)
        module, space = self.module, self.module.action_space
        self.acting = Flat(module)  # The critic too: advantages are found where the steps are.
        self.optimizers = {"all": Adam(self.acting, config.lr, config.grad_clip)}
        self.adapted = {"kl": config.kl_coeff, "entropy": scheduled(config.entropy_coeff, 0)}
        encoder, actor, critic = module.encoder, module.pi.net, module.vf.net
        if hasattr(encoder, "critic_encoder"):
            self._network = Fork(
                [], [encoder.actor_encoder.net, actor], [encoder.critic_encoder.net, critic]
            )
        else:
            self._network = Fork([encoder.encoder.net], [actor], [critic])
        self._free_log_std = getattr(module.pi, "log_std", None)
        self._log_std_bound = float(module.pi.log_std_clip_param)
        self._choices = _choices(space)

    def explore(self, inputs: Tensor, steps: int) -> Batch:
        outputs = self._outputs(inputs, self._network.head(inputs, 0))
        return {"actions": self._distribution(outputs).sample(), "outputs": outputs}

    def exploit(self, inputs: Tensor) -> Tensor:
        outputs = self._outputs(inputs, self._network.head(inputs, 0))
        actions: Tensor = self._distribution(outputs).mode()
        return actions

    def digest(self, steps: Steps) -> dict[str, Array]:
        observations = rows(steps.observations)
        values = self._values(observations).reshape(steps.rewards.shape)
        config, finals = self.config, self._values(steps.finals)
        found = advantages(steps, values, finals, config.gamma, config.lambda_)
        actions, outputs = (rows(steps.chosen[name]) for name in ("actions", "outputs"))
        chances = self._distribution(torch.from_numpy(outputs)).log_chance(
            torch.from_numpy(actions)
        )
        return {
            "observations": observations,
            "actions": actions,
            "outputs": outputs,
            "log_chances": chances.numpy(),
            "advantages": rows(found),
            "targets": rows(found + values),
        }

    def update(self, batch: Batch, steps: float, report: bool) -> Batch:
        config, inputs, actions = self.config, as_inputs(batch["observations"]), batch["actions"]
        kl, bonus, size = (
            self.adapted["kl"] * config.use_kl_loss,
            self.adapted["entropy"],
            len(inputs),
        )
        raw, values = self._network.forward(inputs, trains=True)  # [size, outputs], [size, 1]
        now, old = (
            self._distribution(self._outputs(inputs, raw)),
            self._distribution(batch["outputs"]),
        )

        ratios = now.log_chance(actions).sub_(batch["log_chances"]).exp_()
        gains = batch["advantages"] * ratios
        clipped = batch["advantages"] * ratios.clamp(1 - config.clip_param, 1 + config.clip_param)
        weights = torch.where(gains <= clipped, gains, 0).mul_(-1 / size)
        of_outputs = now.slopes(actions, weights, old, kl / size, bonus / size)

        errors = values - batch["targets"][:, None]
        squares = errors.square()
        of_values = torch.where(squares <= config.vf_clip_param, errors, 0)

        self._network.backward(
            self._to_raw(raw, of_outputs), of_values.mul_(2 * config.vf_loss_coeff / size)
        )
        self.optimizers["all"].step()
        if not report:
            return {}
        losses = {
            "policy_loss": -torch.minimum(gains, clipped).mean(),
            "vf_loss": squares.clamp(max=config.vf_clip_param).mean(),
            "mean_kl_loss": now.divergence_from(old).mean() * config.use_kl_loss,
        }
        total = losses["policy_loss"] + config.vf_loss_coeff * losses["vf_loss"]
        entropy = now.entropy().mean()
        total += kl * losses["mean_kl_loss"] - bonus * entropy
        self._adapt(float(losses["mean_kl_loss"]))
        explained = (1 - errors.var() / (batch["targets"].var() + 1e-6)).clamp(min=-1)
        return losses | {"total_loss": total, "entropy": entropy, "explained_variance": explained}

    def _adapt(self, divergence: float) -> None:
        """After a batch's last update, which is the one that reports."""
        if divergence > 2 * self.config.kl_target:
            self.adapted["kl"] *= 1.5
        elif divergence < 0.5 * self.config.kl_target:
            self.adapted["kl"] *= 0.5

    def schedule(self, steps: int) -> None:
        super().schedule(steps)
        self.adapted["entropy"] = scheduled(self.config.entropy_coeff, steps)

    def _distribution(self, outputs: Tensor) -> Any:
        return Categorical(outputs, self._choices) if self._choices else Gaussian(outputs)

    def _outputs(self, inputs: Tensor, raw: Tensor) -> Tensor:
        """What the RLModule's head makes of its last layer."""
        if self._choices:
            return self.allowed(inputs, raw, _UNLIKELY)
        mean, log_std = self._split(raw)
        return torch.cat([mean, log_std.clamp(-self._log_std_bound, self._log_std_bound)], 1)

    def _to_raw(self, raw: Tensor, slopes: Tensor) -> Tensor:
        """Backward through `_outputs`. A masked action has no chance, and so no slope."""
        if self._choices:
            return slopes
        of_mean, of_log_std = slopes.chunk(2, 1)
        of_log_std.mul_(self._split(raw)[1].abs() <= self._log_std_bound)
        if self._free_log_std is None:
            return slopes
        torch.sum(of_log_std, 0, out=self._free_log_std.grad)
        return of_mean

    def _split(self, raw: Tensor) -> tuple[Tensor, ...]:
        free = self._free_log_std
        return raw.chunk(2, 1) if free is None else (raw, free.expand_as(raw))

    def _values(self, observations: Array) -> Array:
        parts = torch.from_numpy(observations).split(
            max(_VALUES_AT_ONCE // observations[0].size, 1)
        )
        return torch.cat([self._network.head(as_inputs(part), 1) for part in parts])[:, 0].numpy()


def _choices(space: Any) -> list[int]:
    """How many there are for each discrete part of an action. A continuous one has none."""
    if isinstance(space, spaces.Box):
        return []
    return [int(space.n)] if isinstance(space, spaces.Discrete) else list(map(int, space.nvec))


def advantages(steps: Steps, values: Array, finals: Array, gamma: float, lambda_: float) -> Array:
    """GAE. A time limit or the fragment's end takes the value of what came next, unlike an end."""
    last, following = steps.last, np.roll(values, -1, 1)
    following[last] = finals
    found: Array = steps.rewards + np.float32(gamma) * following * ~steps.terminated - values
    carried = np.float32(gamma * lambda_) * ~last
    for time in reversed(range(found.shape[1] - 1)):
        found[:, time] += carried[:, time] * found[:, time + 1]
    return found
