"""Makes one of RLlib's networks honour `action_mask`, which `Encoding` puts last in a vector."""

from typing import Any

import torch
from ray.rllib.algorithms.appo.torch.default_appo_torch_rl_module import DefaultAPPOTorchRLModule
from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.core.columns import Columns

Batch = dict[str, Any]


def _masked(batch: Batch, outputs: Batch, fill: float) -> Batch:
    for key in outputs:
        if key in (Columns.ACTION_DIST_INPUTS, "target_action_dist_logits", "qf_preds"):
            allowed = batch[Columns.OBS][..., -outputs[key].shape[-1] :] > 0.5
            outputs[key] = torch.where(allowed, outputs[key], fill)
    return outputs


class MaskedPPO(DefaultPPOTorchRLModule):
    """Finite, because entropy and KL would be NaN with infinite logits."""

    def _forward(self, batch: Batch, **options: Any) -> Batch:
        return _masked(batch, super()._forward(batch, **options), -1e9)

    def _forward_train(self, batch: Batch, **options: Any) -> Batch:
        return _masked(batch, super()._forward_train(batch, **options), -1e9)


class MaskedAPPO(MaskedPPO, DefaultAPPOTorchRLModule):
    def forward_target(self, batch: Batch) -> Batch:
        return _masked(batch, super().forward_target(batch), -1e9)


class MaskedDQN(DefaultDQNTorchRLModule):
    """Infinite, which is what DQN's exploration and loss take to mean "not allowed"."""

    def compute_q_values(self, batch: Batch) -> Batch:
        return _masked(batch, super().compute_q_values(batch), -torch.inf)

    def forward_target(self, batch: Batch) -> Batch:
        return _masked(batch, super().forward_target(batch), -torch.inf)


MASKED = {
    DefaultPPOTorchRLModule: MaskedPPO,
    DefaultAPPOTorchRLModule: MaskedAPPO,
    DefaultDQNTorchRLModule: MaskedDQN,
}
