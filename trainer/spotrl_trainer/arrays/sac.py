"""SAC (Haarnoja et al., 2018), with RLlib's actor and losses.

RLlib's critic encodes observation and action apart and then joins them, with some ten times the
paper's parameters. Here the critic is the paper's, unless the spec or stored weights have RLlib's.
"""

import copy
import itertools
import math
from typing import Any

import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.models.base import ENCODER_OUT
from ray.rllib.core.models.configs import MLPHeadConfig
from ray.rllib.utils.numpy import MAX_LOG_NN_OUTPUT, MIN_LOG_NN_OUTPUT
from torch import Tensor, nn

from spotrl_trainer.arrays import layers
from spotrl_trainer.arrays.dqn import huber_loss
from spotrl_trainer.arrays.method import Batch, Method, Weights
from spotrl_trainer.arrays.parameters import Adam, Flat

_EPS = 1e-7
_LOG_CONSTANT = 0.5 * math.log(2 * math.pi) + 2 * math.log(2)


class SAC(Method):
    settings = frozenset({
        "actor_lr", "alpha_lr", "critic_lr", "initial_alpha", "target_entropy",
        "target_network_update_freq", "tau", "twin_q",
    })  # fmt: skip

    def __init__(self, config: Any, mask_size: int, device: str, like: Weights | None) -> None:
        super().__init__(config, mask_size, device, like)
        module, clip = self.module, config.grad_clip
        asked = any(name.startswith("fusionnet_") for name in config.model_config)
        fused = any(name.startswith("qf_encoder") for name in like) if like else asked
        critics, targets = _rllibs_critics(module) if fused else _plain_critics(module, device)
        log_alpha = nn.ParameterList(
            [torch.tensor([math.log(config.initial_alpha)], device=device)]
        )
        self.acting = Flat(module.pi_encoder, module.pi)
        self._flats = [
            (Flat(critic), Flat(target)) for critic, target in zip(critics, targets, strict=True)
        ]
        self._alpha = Flat(log_alpha)
        self._actor = layers.of(module.pi_encoder.net, module.pi.net)
        self._critics = [layers.of(each) for each in critics]
        self._targets = [layers.of(each) for each in targets]
        self.optimizers = {
            "actor": Adam(self.acting, config.actor_lr, clip, _EPS),
            "alpha": Adam(self._alpha, config.alpha_lr, clip, _EPS),
        } | {
            f"critic{n}": Adam(flat, config.critic_lr, clip, _EPS)
            for n, (flat, _) in enumerate(self._flats)
        }
        self.adapted = {"followed_at": 0}
        self._actions = module.action_space.shape[0]
        automatic = config.target_entropy in (None, "auto")
        self._target_entropy = -self._actions if automatic else config.target_entropy

    def numbers(self) -> dict[str, Any]:
        return self.adapted | {"log_alpha": float(self._alpha.values)}

    def set_numbers(self, numbers: dict[str, Any]) -> None:
        self.adapted["followed_at"] = numbers["followed_at"]
        self._alpha.values.fill_(numbers["log_alpha"])

    def explore(self, inputs: Tensor, steps: int) -> Batch:
        mean, log_std = self._actor.forward(inputs).chunk(2, 1)
        deviation = log_std.clamp(MIN_LOG_NN_OUTPUT, MAX_LOG_NN_OUTPUT).exp_()
        return {"actions": torch.addcmul(mean, deviation, torch.randn_like(mean)).tanh_()}

    def exploit(self, inputs: Tensor) -> Tensor:
        return self._actor.forward(inputs)[:, : self._actions].tanh()

    def update(self, batch: Batch, steps: float, report: bool) -> Batch:
        inputs, size = batch["observations"], len(batch["actions"])  # Now, and then what followed.
        alpha = self._alpha.values.exp()

        # The actor's actions for both, and their log chances: [2 * size, actions], [2 * size].
        mean, raw_log_std = self._actor.forward(inputs, trains=True).chunk(2, 1)
        log_std = raw_log_std.clamp(MIN_LOG_NN_OUTPUT, MAX_LOG_NN_OUTPUT)
        noise = torch.cat([torch.randn_like(batch["actions"]) for _ in range(2)])
        offsets = log_std.exp().mul_(noise)
        unsquashed = mean + offsets
        actions = unsquashed.tanh()
        parts = nn.functional.softplus(-2 * unsquashed).add_(unsquashed).mul_(2).sub_(log_std)
        logs = parts.addcmul_(noise, noise, value=-0.5).sum(1).sub_(_LOG_CONSTANT * self._actions)
        chosen = torch.cat([inputs, actions], 1)

        following = torch.cat([target.forward(chosen[size:]) for target in self._targets], 1)
        soft = following.amin(1).addcmul_(alpha, logs[size:], value=-1)
        targets = torch.addcmul(batch["rewards"], batch["discounts"], soft)[:, None]

        # The actor learns through whichever critic thinks less of each action.
        values = torch.cat([each.forward(chosen[:size], trains=True) for each in self._critics], 1)
        least, which = values.min(1, keepdim=True)
        shares = torch.zeros_like(values).scatter_(1, which, -1 / size).split(1, 1)
        through = [
            critic.backward(share, to_inputs=True, to_weights=False)
            for critic, share in zip(self._critics, shares, strict=True)
        ]
        own, of_actions = actions[:size], sum(through[1:], through[0])[:, -self._actions :]
        of_mean = torch.addcmul(of_actions, own, 2 / size * alpha - of_actions * own)
        of_log_std = (of_mean * offsets[:size]).sub_(alpha, alpha=1 / size)
        of_log_std.mul_((log_std == raw_log_std)[:size])
        self._actor.backward(torch.cat([of_mean, of_log_std], 1))

        taken, weights = torch.cat([inputs[:size], batch["actions"]], 1), batch["weights"][:, None]
        errors = []
        for critic in self._critics:
            errors.append(critic.forward(taken, trains=True) - targets)
            critic.backward(errors[-1].clamp(-1, 1).mul_(weights).div_(size))
        surplus = -logs[:size].mean() - self._target_entropy
        self._alpha.gradients.copy_(surplus)

        found = {"errors": torch.cat(errors, 1).abs_().mean(1)}
        if report:
            names = zip(("qf_loss", "qf_twin_loss"), errors, strict=False)
            losses = {name: (weights * huber_loss(each)).mean() for name, each in names}
            losses["policy_loss"] = (alpha * logs[:size] - least[:, 0]).mean()
            losses["alpha_loss"] = self._alpha.values[0] * surplus
            found |= losses | {"total_loss": torch.stack(list(losses.values())).sum()}
        self._step(steps)
        return found

    def _step(self, steps: float) -> None:
        for optimizer in self.optimizers.values():
            optimizer.step()
        if steps - self.adapted["followed_at"] >= self.config.target_network_update_freq:
            self.adapted["followed_at"] = steps
            for critic, target in self._flats:
                target.values.lerp_(critic.values, self.config.tau)


class _Fused(nn.Module):
    """One of RLlib's critics, taking observation and action as one vector."""

    def __init__(self, encoder: nn.Module, head: nn.Module, actions: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head
        self._actions = actions

    def forward(self, both: Tensor) -> Any:
        apart = {Columns.OBS: both[:, : -self._actions], Columns.ACTIONS: both[:, -self._actions :]}
        return self.head(self.encoder(apart)[ENCODER_OUT])


def _rllibs_critics(module: Any) -> tuple[list[nn.Module], list[nn.Module]]:
    module.make_target_networks()

    def critics(prefix: str) -> list[nn.Module]:
        names = [prefix + name for name in ("qf", "qf_twin")[: 1 + module.twin_q]]
        parts = [(getattr(module, f"{name}_encoder"), getattr(module, name)) for name in names]
        return [_Fused(encoder, head, module.action_space.shape[0]) for encoder, head in parts]

    return critics(""), critics("target_")


def _plain_critics(module: Any, device: str) -> tuple[list[nn.Module], list[nn.Module]]:
    """They take the place of RLlib's in the module, and so in its weights."""
    for name, _ in list(module.named_children()):
        if name.startswith("qf"):
            delattr(module, name)
    actor = module.pi_encoder.config
    critic = MLPHeadConfig(
        input_dims=[module.observation_space.shape[0] + module.action_space.shape[0]],
        hidden_layer_dims=list(itertools.chain(actor.hidden_layer_dims, actor.output_dims)),
        hidden_layer_activation=actor.hidden_layer_activation,
        output_layer_dim=1,
    )
    module.critics = nn.ModuleList(critic.build("torch").net for _ in range(1 + module.twin_q))
    module.target_critics = copy.deepcopy(module.critics.to(device))
    return list(module.critics), list(module.target_critics)
