"""DDPG (Lillicrap et al., 2016) and TD3 (Fujimoto et al., 2018), as `rllib/ddpg.py` has them."""

from typing import Any

import torch
from torch import Tensor

from spotrl_trainer.engines.arrays import layers
from spotrl_trainer.engines.arrays.method import Batch, Method, Weights
from spotrl_trainer.engines.arrays.parameters import Adam, Flat


class DDPG(Method):
    settings = frozenset({
        "action_penalty", "actor_hiddens", "actor_lr", "clip_critic_targets", "critic_hiddens",
        "critic_lr", "exploration_noise", "policy_delay", "reward_scale", "target_noise",
        "target_noise_clip", "tau", "twin_q",
    })  # fmt: skip

    def __init__(self, config: Any, mask_size: int, device: str, like: Weights | None) -> None:
        super().__init__(config, mask_size, device, like)
        module = self.module
        self.acting, critics = Flat(module.actor), Flat(module.critics)
        self._pairs = (
            (self.acting, Flat(module.target_actor)),
            (critics, Flat(module.target_critics)),
        )
        self._actor = layers.of(module.actor)
        self._target_actor = layers.of(module.target_actor)
        self._critics = [layers.of(critic) for critic in module.critics]
        self._target_critics = [layers.of(critic) for critic in module.target_critics]
        self.optimizers = {
            "actor": Adam(self.acting, config.actor_lr, config.grad_clip),
            "critic": Adam(critics, config.critic_lr, config.grad_clip),
        }
        self.adapted = {"updates": 0}

    def explore(self, inputs: Tensor, steps: int) -> Batch:
        actions, settings = self.exploit(inputs), self.module.model_config
        if steps < settings["warm_up_steps"]:
            return {"actions": actions.uniform_(-1, 1)}
        actions.add_(torch.randn_like(actions), alpha=settings["exploration_noise"])
        return {"actions": actions.clamp_(-1, 1)}

    def exploit(self, inputs: Tensor) -> Tensor:
        return self._actor.forward(inputs).tanh_()

    def update(self, batch: Batch, steps: float, report: bool) -> Batch:
        config, size = self.config, len(batch["actions"])
        inputs, following = batch["observations"].split(size)
        actors_turn = self.adapted["updates"] % config.policy_delay == 0
        found = self._actors_gradients(inputs) if actors_turn or report else {}

        taken, targets = torch.cat([inputs, batch["actions"]], 1), self._targets(batch, following)
        errors, weights = [], batch["weights"][:, None]
        for critic in self._critics:
            errors.append(critic.forward(taken, trains=True) - targets)
            critic.backward(errors[-1] * weights.mul(2 / size))
        self.optimizers["critic"].step()
        self.adapted["updates"] += 1
        if actors_turn:
            self.optimizers["actor"].step()
            for learned, target in self._pairs:
                target.values.lerp_(learned.values, config.tau)
        sizes = {"errors": torch.cat(errors, 1).abs().mean(1)}
        if not report:
            return sizes
        actor_loss = config.action_penalty * found["raw"].square().mean() - found["values"].mean()
        critic_loss = (torch.cat(errors, 1).square() * weights).sum() / size
        total = critic_loss + actor_loss * actors_turn
        return sizes | {"critic_loss": critic_loss, "actor_loss": actor_loss, "total_loss": total}

    def _actors_gradients(self, inputs: Tensor) -> Batch:
        """Through the first critic, which it must not teach."""
        raw = self._actor.forward(inputs, trains=True)
        actions = raw.tanh()
        values = self._critics[0].forward(torch.cat([inputs, actions], 1), trains=True)
        of_values = torch.full_like(values, -1 / len(inputs))
        of_both = self._critics[0].backward(of_values, teaching=0, to_inputs=True)
        slopes = of_both[:, inputs.shape[1] :] * (1 - actions.square())
        self._actor.backward(slopes.add_(raw, alpha=2 * self.config.action_penalty / raw.numel()))
        return {"raw": raw, "values": values}

    def _targets(self, batch: Batch, following: Tensor) -> Tensor:
        config, bound = self.config, self.config.target_noise_clip
        actions = self._target_actor.forward(following).tanh_()
        actions += torch.randn_like(actions).mul_(config.target_noise).clamp_(-bound, bound)
        both = torch.cat([following, actions.clamp_(-1, 1)], 1)
        values = torch.cat([critic.forward(both) for critic in self._target_critics], 1).amin(1)
        targets = values.mul_(batch["discounts"]).add_(batch["rewards"], alpha=config.reward_scale)
        bounds = config.clip_critic_targets
        return (targets.clamp_(*bounds) if bounds else targets)[:, None]
