"""SAC (Haarnoja et al., 2018), with RLlib's actor and losses.

RLlib's critic encodes observation and action apart and then joins them, with some ten times the
paper's parameters. Here the critic is the paper's, unless the spec or stored weights have RLlib's.
"""

import copy
import math
from dataclasses import replace
from functools import reduce
from typing import Any

import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.models.base import ENCODER_OUT
from ray.rllib.core.models.configs import MLPHeadConfig
from ray.rllib.utils.numpy import MAX_LOG_NN_OUTPUT, MIN_LOG_NN_OUTPUT
from torch import Tensor, nn

from spotrl_trainer.engines.arrays import layers
from spotrl_trainer.engines.arrays.dqn import huber_loss
from spotrl_trainer.engines.arrays.method import Batch, Method, Weights
from spotrl_trainer.engines.arrays.parameters import Adam, Flat
from spotrl_trainer.envs.spaces import versions

_EPS = 1e-7
_LOG_CONSTANT = 0.5 * math.log(2 * math.pi) + 2 * math.log(2)
_OF_THE_TRUNK = [
    "hidden_layer_use_layernorm",
    "hidden_layer_weights_initializer",
    "hidden_layer_weights_initializer_config",
    "hidden_layer_bias_initializer",
    "hidden_layer_bias_initializer_config",
]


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
        if fused:
            critics, targets = _rllibs_critics(module)
        else:
            critics, targets = _plain_critics(module, device, config.encoding_version)
        log_alpha = nn.ParameterList(
            [torch.tensor([math.log(config.initial_alpha)], device=device)]
        )
        self.acting = Flat(module.pi_encoder, module.pi)
        self._flats = [
            (Flat(critic), Flat(target)) for critic, target in zip(critics, targets, strict=True)
        ]
        self._alpha = Flat(log_alpha)
        self._actor = layers.of(module.pi_encoder.net, module.pi.net)
        self._critics = [layers.of(critic) for critic in critics]
        self._targets = [layers.of(target) for target in targets]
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
        entropy = -self._actions if automatic else config.target_entropy
        self._most_logs = self._alpha.values.new_tensor([-entropy])
        self._log_constant = self._alpha.values.new_tensor(-_LOG_CONSTANT * self._actions)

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
        alpha, share = self._alpha.values.exp(), 1 / size

        # The actor's actions for both, and their log chances: [2 * size, actions], [2 * size].
        mean, raw_log_std = self._actor.forward(inputs, trains=True).chunk(2, 1)
        log_std = raw_log_std.clamp(MIN_LOG_NN_OUTPUT, MAX_LOG_NN_OUTPUT)
        noise = torch.randn_like(mean)
        offsets = log_std.exp().mul_(noise)
        unsquashed = mean + offsets
        logs, next_logs = self._log_chances(unsquashed, noise, log_std).chunk(2)
        actions = unsquashed.tanh_()
        chosen, next_chosen = torch.cat([inputs, actions], 1).chunk(2)

        following = reduce(torch.minimum, [target.forward(next_chosen) for target in self._targets])
        soft = following.view(-1).addcmul_(alpha, next_logs, value=-1)
        targets = torch.addcmul(batch["rewards"], batch["discounts"], soft)

        # One pass of each critic, over the actions that were taken and then the actor's own.
        both = torch.cat([chosen, chosen])
        both[:size, -self._actions :] = batch["actions"]
        values = torch.cat([critic.forward(both, trains=True) for critic in self._critics], 1)
        taken, own = values.t().chunk(2, 1)  # [critics, size]
        errors = taken - targets
        least, which = own.min(0, keepdim=True)  # The actor learns through the lesser.
        slopes = values.new_zeros(len(self._critics), 2 * size)
        of_taken, of_own = slopes.chunk(2, 1)
        of_taken.addcmul_(errors.clamp(-1, 1), batch["weights"], value=share)
        of_own.scatter_(0, which, -share)
        pairs = zip(self._critics, slopes.unsqueeze(2).unbind(), strict=True)
        through = reduce(
            torch.add, [c.backward(s, teaching=size, to_inputs=True) for c, s in pairs]
        )

        # Back through tanh and the noise, with the slopes of alpha * log chance on the way.
        squashed, of_actions = actions[:size], through[:, -self._actions :]
        inner = (of_actions * squashed).sub_(alpha, alpha=2 * share)
        of_mean = torch.addcmul(of_actions, squashed, inner, value=-1)
        of_log_std = (of_mean * offsets[:size]).sub_(alpha, alpha=share)
        of_log_std.mul_((log_std == raw_log_std)[:size])
        self._actor.backward(torch.cat([of_mean, of_log_std], 1))
        surplus = torch.sub(self._most_logs, logs.sum(), alpha=share, out=self._alpha.gradients)

        found = {"errors": errors.abs().sum(0).div_(len(errors))}
        if report:
            names = zip(("qf_loss", "qf_twin_loss"), errors, strict=False)
            losses = {name: (batch["weights"] * huber_loss(each)).mean() for name, each in names}
            losses["policy_loss"] = (alpha * logs - least).mean()
            losses["alpha_loss"] = self._alpha.values @ surplus
            found |= losses | {"total_loss": torch.stack(list(losses.values())).sum()}
            found["entropy"] = -logs.mean()
        self._step(steps)
        return found

    def _log_chances(self, unsquashed: Tensor, noise: Tensor, log_std: Tensor) -> Tensor:
        """The Gaussian's, less log(1 - tanh²) in a form that cannot overflow."""
        halves = unsquashed.sub(nn.functional.softplus(unsquashed, beta=-2), alpha=2)
        halves.sub_(log_std, alpha=0.5).addcmul_(noise, noise, value=-0.25)
        return torch.add(self._log_constant, halves.sum(1), alpha=2)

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


def _plain_critics(
    module: Any, device: str, version: int
) -> tuple[list[nn.Module], list[nn.Module]]:
    """They take the place of RLlib's in the module, and so in its weights."""
    for name, _ in list(module.named_children()):
        if name.startswith("qf"):
            delattr(module, name)
    module.critics = nn.ModuleList(_critic(module, version) for _ in range(1 + module.twin_q))
    module.target_critics = copy.deepcopy(module.critics.to(device))
    return list(module.critics), list(module.target_critics)


def _critic(module: Any, version: int) -> Any:
    """Its layers are made as the actor's are."""
    trunk, head = module.pi_encoder.config, module.pi.config
    widths = [*trunk.hidden_layer_dims, *trunk.output_dims]
    critic = MLPHeadConfig(
        input_dims=[module.observation_space.shape[0] + module.action_space.shape[0]],
        hidden_layer_dims=widths,
        hidden_layer_activation=trunk.hidden_layer_activation,
        output_layer_dim=1,
    )
    if version <= versions.SECOND:
        return critic.build("torch").net
    critic = replace(critic, **{name: getattr(trunk, name) for name in _OF_THE_TRUNK})
    if not head.hidden_layer_dims:
        return critic.build("torch").net
    last = MLPHeadConfig(
        input_dims=widths[-1:],
        hidden_layer_dims=head.hidden_layer_dims,
        hidden_layer_activation=head.hidden_layer_activation,
        output_layer_dim=1,
    )
    parts = replace(critic, output_layer_dim=None), last
    return nn.Sequential(*(part.build("torch").net for part in parts))
