"""DDPG (Lillicrap et al., 2016) and TD3 (Fujimoto et al., 2018), on DQN's replay loop."""

import copy
from typing import Any

import torch
from gymnasium import spaces
from ray.rllib.algorithms.dqn import DQN, DQNConfig
from ray.rllib.connectors.common import AddObservationsFromEpisodesToBatch
from ray.rllib.connectors.learner import AddNextObservationsFromEpisodesToTrainBatch
from ray.rllib.core.columns import Columns
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.apis import InferenceOnlyAPI
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.utils.metrics import TD_ERROR_KEY
from torch import nn

from spotrl_trainer.engines.arrays.algorithms.ddpg import relu_mlp

Batch = dict[str, Any]


class DDPGConfig(DQNConfig):
    """Actions, and so noise, are measured from -1 to 1 whatever the environment's bounds."""

    def __init__(self, algo_class: Any = None) -> None:
        super().__init__(algo_class or DDPG)
        self.actor_hiddens = [256, 256]
        self.critic_hiddens = [256, 256]
        self.actor_lr = 1e-3
        self.critic_lr = 1e-3
        self.exploration_noise = 0.1
        self.action_penalty = 0.0  # On the actor's output before tanh, to keep it off its bounds.
        self.reward_scale = 1.0
        self.clip_critic_targets: list[float] | None = None
        self.twin_q = False
        self.policy_delay = 1
        self.target_noise = 0.0
        self.target_noise_clip = 0.5
        self.num_steps_sampled_before_learning_starts = 1000  # Acts at random until then.
        self.train_batch_size_per_learner = 128
        self.gamma, self.tau, self.grad_clip = 0.98, 0.01, None
        self.replay_buffer_config = {"type": "EpisodeReplayBuffer", "capacity": 1_000_000}
        self.min_sample_timesteps_per_iteration = 200

    def get_default_rl_module_spec(self) -> Any:
        return RLModuleSpec(module_class=DDPGModule)

    def get_default_learner_class(self) -> Any:
        return DDPGLearner

    def build_learner_connector(self, *spaces_and_device: Any, **options: Any) -> Any:
        pipeline = super().build_learner_connector(*spaces_and_device, **options)
        next_obs = AddNextObservationsFromEpisodesToTrainBatch()
        pipeline.insert_after(AddObservationsFromEpisodesToBatch, next_obs)
        return pipeline

    @property
    def model_config(self) -> dict[str, Any]:
        names = ("actor_hiddens", "critic_hiddens", "twin_q", "exploration_noise")
        own = {name: getattr(self, name) for name in names}
        warm_up = {"warm_up_steps": self.num_steps_sampled_before_learning_starts}
        return own | warm_up | dict(super().model_config)


class TD3Config(DDPGConfig):
    def __init__(self, algo_class: Any = None) -> None:
        super().__init__(algo_class or TD3)
        self.twin_q, self.policy_delay, self.target_noise, self.tau = True, 2, 0.2, 0.02


class DDPG(DQN):
    @classmethod
    def get_default_config(cls) -> DDPGConfig:
        return DDPGConfig()


class TD3(DQN):
    @classmethod
    def get_default_config(cls) -> TD3Config:
        return TD3Config()


def _q_values(critics: nn.ModuleList, observations: Any, actions: Any) -> torch.Tensor:
    """A row for each critic."""
    both = torch.cat([observations.flatten(1), actions.flatten(1)], dim=1)
    return torch.stack([critic(both).squeeze(1) for critic in critics])


class DDPGModule(TorchRLModule, InferenceOnlyAPI):
    def setup(self) -> None:
        space, settings = self.action_space, self.model_config
        obs_size, action_size = spaces.flatdim(self.observation_space), spaces.flatdim(space)
        self.actor = relu_mlp([obs_size, *settings["actor_hiddens"]], action_size)
        self.critics = nn.ModuleList(
            relu_mlp([obs_size + action_size, *settings["critic_hiddens"]], 1)
            for _ in range(2 if settings["twin_q"] else 1)
        )
        self.target_actor = copy.deepcopy(self.actor).requires_grad_(False)
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)

    def get_non_inference_attributes(self) -> list[str]:
        return ["critics", "target_actor", "target_critics"]

    def _forward_inference(self, batch: Batch, **_: Any) -> Batch:
        actions = torch.tanh(self.actor(batch[Columns.OBS].flatten(1)))
        return {Columns.ACTIONS: actions.reshape(-1, *self.action_space.shape)}

    def _forward_exploration(self, batch: Batch, t: int = 0, **_: Any) -> Batch:
        actions = self._forward_inference(batch)[Columns.ACTIONS]
        if t < self.model_config["warm_up_steps"]:
            return {Columns.ACTIONS: 2 * torch.rand_like(actions) - 1}
        noise = self.model_config["exploration_noise"] * torch.randn_like(actions)
        return {Columns.ACTIONS: (actions + noise).clamp(-1, 1)}

    def _forward_train(self, batch: Batch, **_: Any) -> Batch:
        observations = batch[Columns.OBS].flatten(1)
        unsquashed = self.actor(observations)
        # The actor learns through the critic, but must not teach it.
        frozen = {name: value.detach() for name, value in self.critics[0].named_parameters()}
        inputs = torch.cat([observations, torch.tanh(unsquashed)], dim=1)
        return {
            "values": _q_values(self.critics, observations, batch[Columns.ACTIONS]),
            "unsquashed": unsquashed,
            "actor_values": torch.func.functional_call(self.critics[0], frozen, inputs),
        }


class DDPGLearner(TorchLearner):
    def build(self) -> None:
        super().build()
        self._updates = 0

    def get_state(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        return {**super().get_state(*arguments, **options), "updates": self._updates}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._updates = state.get("updates", self._updates)

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        module = self.module[module_id].unwrapped()
        for name, network, rate in (
            ("actor", module.actor, config.actor_lr),
            ("critic", module.critics, config.critic_lr),
        ):
            parameters = list(network.parameters())
            self.register_optimizer(
                module_id=module_id,
                optimizer_name=name,
                optimizer=torch.optim.Adam(parameters),
                params=parameters,
                lr_or_lr_schedule=rate,
            )

    def compute_loss_for_module(
        self, *, module_id: str, config: Any, batch: Batch, fwd_out: Batch
    ) -> Any:
        targets = self._targets(self.module[module_id].unwrapped(), config, batch)
        errors = fwd_out["values"] - targets
        critic_loss = (batch["weights"] * errors.square()).mean(1).sum()
        td_error = errors.detach().abs().mean(0)
        self.metrics.log_value((module_id, TD_ERROR_KEY), td_error, reduce="item_series")
        penalty = config.action_penalty * fwd_out["unsquashed"].square().mean()
        actor_loss = penalty - fwd_out["actor_values"].mean()
        self.metrics.log_dict(
            {"critic_loss": critic_loss, "actor_loss": actor_loss}, key=module_id, window=1
        )
        return critic_loss + actor_loss if self._updates_actor else critic_loss

    @property
    def _updates_actor(self) -> bool:
        return bool(self._updates % self.config.policy_delay == 0)

    @torch.no_grad()
    def _targets(self, module: Any, config: Any, batch: Batch) -> Any:
        next_obs = batch[Columns.NEXT_OBS].flatten(1)
        actions, bound = torch.tanh(module.target_actor(next_obs)), config.target_noise_clip
        actions += (config.target_noise * torch.randn_like(actions)).clamp(-bound, bound)
        values = _q_values(module.target_critics, next_obs, actions.clamp(-1, 1)).min(0).values
        discounts = config.gamma ** batch["n_step"] * ~batch[Columns.TERMINATEDS].bool()
        targets = (config.reward_scale * batch[Columns.REWARDS] + discounts * values).float()
        return targets.clamp(*config.clip_critic_targets) if config.clip_critic_targets else targets

    def compute_gradients(self, loss_per_module: Any, **options: Any) -> Any:
        gradients = super().compute_gradients(loss_per_module, **options)
        return {name: gradient for name, gradient in gradients.items() if gradient is not None}

    @torch.no_grad()
    def after_gradient_based_update(self, *, timesteps: Any) -> None:
        super().after_gradient_based_update(timesteps=timesteps)
        if self._updates_actor:
            for wrapped in self.module.values():
                module = wrapped.unwrapped()
                targets = [*module.target_actor.parameters(), *module.target_critics.parameters()]
                online = [*module.actor.parameters(), *module.critics.parameters()]
                for target, parameter in zip(targets, online, strict=True):
                    target.lerp_(parameter, self.config.tau)
        self._updates += 1
