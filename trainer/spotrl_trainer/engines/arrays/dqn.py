"""DQN (Mnih et al., 2015), with double Q-learning and a duelling head as RLlib has them."""

from typing import Any

import torch
from torch import Tensor, nn

from spotrl_trainer.engines.arrays.layers import Fork
from spotrl_trainer.engines.arrays.method import Batch, Method, Weights
from spotrl_trainer.engines.arrays.parameters import Adam, Flat, scheduled
from spotrl_trainer.engines.arrays.steps import as_inputs


class DQN(Method):
    settings = frozenset({
        "double_q", "dueling", "epsilon", "lr", "target_network_update_freq", "tau",
        "td_error_loss_fn",
    })  # fmt: skip

    def __init__(self, config: Any, mask_size: int, device: str, like: Weights | None) -> None:
        super().__init__(config, mask_size, device, like)
        self.module.make_target_networks()
        learned, targets = zip(*self.module.get_target_network_pairs(), strict=True)
        self.acting, self._targets = Flat(*learned), Flat(*targets)
        self._network, self._target = _fork(*learned), _fork(*targets)
        self.optimizers = {"all": Adam(self.acting, config.lr, config.grad_clip)}
        self.adapted = {"followed_at": 0}

    def explore(self, inputs: Tensor, steps: int) -> Batch:
        values = self._values(self._network, inputs)
        random = self.allowed(inputs, torch.rand_like(values), -1).argmax(1, keepdim=True)
        explores = torch.rand(len(inputs), 1) < scheduled(self.config.epsilon, steps)
        return {"actions": torch.where(explores, random, values.argmax(1, keepdim=True))}

    def exploit(self, inputs: Tensor) -> Tensor:
        return self._values(self._network, inputs).argmax(1, keepdim=True)

    def update(self, batch: Batch, steps: float, report: bool) -> Batch:
        config, actions, size = self.config, batch["actions"], len(batch["actions"])
        inputs = as_inputs(batch["observations"])  # [2 * size, ...]: now, and then what followed.
        targeted = self._values(self._target, inputs[size:])
        values = self._values(self._network, inputs if config.double_q else inputs[:size], True)
        best = (values[size:] if config.double_q else targeted).argmax(1, keepdim=True)
        following = targeted.gather(1, best).nan_to_num_(neginf=0)[:, 0]
        targets = torch.addcmul(batch["rewards"], batch["discounts"], following)
        errors = values.gather(1, actions).nan_to_num_(neginf=0)[:, 0] - targets

        huber = config.td_error_loss_fn == "huber"
        slopes = (errors.clamp(-1, 1) if huber else 2 * errors).mul_(batch["weights"]).div_(size)
        slopes = slopes[:, None]
        of_actions = values.new_zeros(size, values.shape[1]).scatter_(1, actions, slopes)
        if config.dueling:
            self._network.backward(of_actions.sub_(slopes, alpha=1 / values.shape[1]), slopes)
        else:
            self._network.backward(of_actions)
        self.optimizers["all"].step()
        if steps - self.adapted["followed_at"] >= config.target_network_update_freq:
            self._targets.values.lerp_(self.acting.values, config.tau)
            self.adapted["followed_at"] = steps
        if not report:
            return {"errors": errors}
        loss = (batch["weights"] * (huber_loss(errors) if huber else errors.square())).mean()
        return {"errors": errors, "qf_loss": loss, "total_loss": loss}

    def _values(self, network: Fork, inputs: Tensor, trains: bool = False) -> Tensor:
        values, *of_state = network.forward(inputs, trains)
        if of_state:
            values = values + (of_state[0] - values.mean(1, keepdim=True))
        return self.allowed(inputs, values, -torch.inf)


def _fork(encoder: Any, *heads: Any) -> Fork:
    return Fork([encoder.net], *([head.net] for head in heads))


def huber_loss(errors: Tensor) -> Tensor:
    return nn.functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
