"""The array engine's settings, with RLlib's names and defaults.

The checks at submission, the JSON Schema and docs/settings.md are all made from these models.
"""

import math
from typing import Any, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field
from pydantic.fields import FieldInfo

from spotrl_contract.spec.settings import types as t

LAST_LR = 0.05  # With `anneal_lr`. Above zero, so that a finished run can be trained on.


def setting(default: Any, meaning: str, *keys: str) -> Any:
    """`keys` are its names in a spec, if the attribute cannot be the only one."""
    return Field(
        default, description=meaning, validation_alias=AliasChoices(*keys) if keys else None
    )


def keys_of(name: str, field: FieldInfo) -> list[str]:
    alias = field.validation_alias
    return list(map(str, alias.choices)) if isinstance(alias, AliasChoices) else [name]


class Group(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    @classmethod
    def of(cls, config: dict[str, Any]) -> Self:
        """Without checks: those were made at submission, perhaps by a more lenient release."""
        values: dict[str, Any] = {}
        for name, field in cls.model_fields.items():
            given = [config[key] for key in keys_of(name, field) if key in config]
            if isinstance(usual := field.default, Group):
                values[name] = usual.of(given[0] if given and given[0] else {})
            elif given:
                values[name] = given[0]
        return cls.model_construct(**values)


def fields_of(group: type[Group]) -> dict[str, FieldInfo]:
    """By each key that a spec may use."""
    return {key: own for name, own in group.model_fields.items() for key in keys_of(name, own)}


def types_of(group: type[Group]) -> dict[str, Any]:
    """An inner group is a mapping here, since its keys are checked one by one."""
    return {
        key: t.Mapping if isinstance(field.default, Group) else field.rebuild_annotation()
        for key, field in fields_of(group).items()
    }


def _initializer(what: str) -> Any:
    return setting(None, f"A function in `torch.nn.init` for {what}")


def _arguments() -> Any:
    return setting(None, "That function's arguments")


class Network(Group):
    fcnet_hiddens: t.SomeLayers = setting([256, 256], "The sizes of the encoder's dense layers")
    fcnet_activation: t.Activation = setting("tanh", "Their activation")
    fcnet_use_layernorm: t.Switch = setting(False, "Layer normalisation before each activation")
    fcnet_kernel_initializer: t.Initializer = _initializer("the dense layers' weights")
    fcnet_kernel_initializer_kwargs: t.Mapping | None = _arguments()
    fcnet_bias_initializer: t.Initializer = _initializer("their biases")
    fcnet_bias_initializer_kwargs: t.Mapping | None = _arguments()
    conv_filters: t.Filters = setting(
        None, "[channels, kernel, stride] of each convolution. Unset, they are fitted to the image"
    )
    conv_activation: t.Activation = setting("relu", "The convolutions' activation")
    conv_kernel_initializer: t.Initializer = _initializer("the convolutions' weights")
    conv_kernel_initializer_kwargs: t.Mapping | None = _arguments()
    conv_bias_initializer: t.Initializer = _initializer("their biases")
    conv_bias_initializer_kwargs: t.Mapping | None = _arguments()
    head_fcnet_hiddens: t.Layers = setting([], "The sizes of the hidden layers in each head")
    head_fcnet_activation: t.Activation = setting("relu", "Their activation")


class PPONetwork(Network):
    head_fcnet_use_layernorm: t.Switch = setting(False, "Layer normalisation in the heads")
    vf_share_layers: t.Switch = setting(False, "One encoder for the policy and the value function")
    free_log_std: t.Switch = setting(False, "A deviation that does not depend on the observation")
    log_std_clip_param: t.Positive = setting(20.0, "The bound on the deviation's logarithm")
    use_lstm: t.Switch = setting(False, "An LSTM after the encoder, to remember what was observed")
    lstm_cell_size: t.Count = setting(256, "Its size")
    max_seq_len: t.Count = setting(20, "The steps that its gradient goes back through")


class DQNNetwork(Network):
    head_fcnet_kernel_initializer: t.Initializer = _initializer("the heads' weights")
    head_fcnet_kernel_initializer_kwargs: t.Mapping | None = _arguments()
    head_fcnet_bias_initializer: t.Initializer = _initializer("their biases")
    head_fcnet_bias_initializer_kwargs: t.Mapping | None = _arguments()


class SACNetwork(Network):
    fusionnet_hiddens: t.Layers = setting(
        [256, 256],
        "Any `fusionnet_` key gives RLlib's larger critic, which encodes observation and action "
        "apart and joins them in layers of these sizes",
    )
    fusionnet_activation: t.Activation = setting("tanh", "Those layers' activation")
    fusionnet_kernel_initializer: t.Initializer = _initializer("those layers' weights")
    fusionnet_kernel_initializer_kwargs: t.Mapping | None = _arguments()
    fusionnet_bias_initializer: t.Initializer = _initializer("their biases")
    fusionnet_bias_initializer_kwargs: t.Mapping | None = _arguments()


class Buffer(Group):
    type: t.BufferType = setting(
        "PrioritizedEpisodeReplayBuffer",
        "Prioritised by TD error, or `EpisodeReplayBuffer`: uniform",
    )
    capacity: t.Count = setting(1_000_000, "In steps")
    alpha: t.Amount = setting(0.6, "The exponent of priorities; 0 is uniform")
    beta: t.Amount = setting(0.4, "The exponent of importance weights; 1 corrects in full")


def _changed(group: type[Group], name: str, default: Any) -> Any:
    """An inherited setting, with another default."""
    field = group.model_fields[name]
    return Field(default, description=field.description, validation_alias=field.validation_alias)


class DQNBuffer(Buffer):
    capacity: t.Count = _changed(Buffer, "capacity", 50_000)


class DDPGBuffer(Buffer):
    type: t.BufferType = _changed(Buffer, "type", "EpisodeReplayBuffer")


def _group(group: type[Group], *keys: str) -> Any:
    return setting(group.model_construct(), "", *keys)


class Settings(Group):
    gamma: t.Share = setting(0.99, "The discount")
    train_batch_size_per_learner: t.Count = setting(
        4000,
        "PPO: the steps sampled before each round of updates. Others: the steps in each update",
        "train_batch_size_per_learner",
        "train_batch_size",
    )
    grad_clip: t.Positive | None = setting(None, "The bound on the gradient's norm")
    anneal_lr: t.Switch = setting(
        False, "Learning rates fall to a twentieth on the way to the stop rule, be it steps or time"
    )
    observation_filter: t.ObservationFilter = setting(
        "NoFilter", "`MeanStdFilter` standardises observations, in the exported model too"
    )
    normalize_rewards: t.Switch = setting(
        False, "Divides rewards by the deviation of the discounted return"
    )
    clip_rewards: t.RewardBound = setting(False, "A bound on each reward, or `true` for its sign")
    normalize_actions: t.Switch = setting(
        True, "The network acts from -1 to 1, which is scaled to the actions' bounds"
    )
    held_noise_steps: t.Steps = setting(
        0, "Until so many steps, exploration holds its noise for a while, to find sparse rewards"
    )
    image_channels: t.ImageChannels | None = setting(
        None, "`first` or `last`. Unset, it is read from the image's shape"
    )
    seed: t.Steps | None = setting(None, "As the spec's own `seed`")
    num_envs_per_env_runner: t.Count = setting(
        1, "Environments that a runner steps together. Unset with PPO, it is chosen by their speed"
    )
    stagger_steps: t.Steps = setting(
        0, "Cuts each environment's first episode within so many steps, to put them out of step"
    )
    num_env_runners: t.Steps | None = setting(None, "The most runners. Unset, each core gets one")
    num_cpus_per_env_runner: t.Amount = setting(1, "Cores for each runner")
    rollout_fragment_length: t.CountOrAuto = setting(
        "auto", "Steps of each environment that are sampled at a time"
    )
    min_sample_timesteps_per_iteration: t.Steps = setting(0, "The fewest steps in an iteration")
    min_time_s_per_iteration: t.Amount | None = setting(None, "The fewest seconds in an iteration")
    metrics_num_episodes_for_smoothing: t.Count = setting(
        100, "How many episodes the reported return is the mean of"
    )

    @property
    def fragment_length(self) -> int:
        length = self.rollout_fragment_length
        return self._auto_fragment_length() if length == "auto" else length

    def _auto_fragment_length(self) -> int:
        return math.ceil(self.train_batch_size_per_learner / self.num_envs_per_env_runner)


class PPOSettings(Settings):
    lr: t.Rate = setting(5e-5, "The learning rate")
    num_epochs: t.Count = setting(30, "Passes over each batch")
    minibatch_size: t.Count | None = setting(128, "The steps in each update; `null` is the batch")
    lambda_: t.Share = setting(1.0, "GAE's λ", "lambda_", "lambda")
    final_lambda: t.Share | None = setting(None, "λ moves to this on the way to the stop rule")
    clip_param: t.Amount = setting(0.3, "How far the probability ratio may move from 1")
    entropy_coeff: t.Coefficient = setting(0.0, "The weight of the entropy bonus")
    vf_loss_coeff: t.Amount = setting(1.0, "The weight of the value loss")
    vf_clip_param: t.Positive = setting(10.0, "A squared value error above this has no gradient")
    use_kl_loss: t.Switch = setting(True, "Adds an adaptive KL penalty")
    kl_coeff: t.Amount = setting(0.2, "That penalty's first weight")
    kl_target: t.Amount = setting(0.01, "The KL that the weight is adapted towards")
    normalize_values: t.Switch = setting(
        False, "The critic learns standardised returns, and `vf_clip_param` is in those units"
    )
    action_penalty: t.Amount = setting(0.0, "Penalises a mean action beyond its bounds, squared")
    log_std_init: t.Number = setting(0.0, "With `free_log_std`, the deviation's first logarithm")
    policy_init_gain: t.Positive = setting(1.0, "Multiplies the last layers' first weights")
    network: PPONetwork = _group(PPONetwork, "model_config")


class OffPolicySettings(Settings):
    n_step: t.NStep = setting(1, "Steps in each TD target, or a range [from, below] to draw from")
    num_steps_sampled_before_learning_starts: t.Steps = setting(
        1000, "Steps before the first update"
    )
    training_intensity: t.Amount | None = setting(
        None, "Steps replayed for each step sampled. Unset, each fragment earns one update"
    )
    tau: t.Share = setting(1.0, "How far a target network moves to its online network at a time")
    replay_buffer_config: Buffer = _group(Buffer)

    @classmethod
    def of(cls, config: dict[str, Any]) -> Self:
        """RLlib also reads some of these from `model_config`, which then wins."""
        return super().of(config | (config.get("model_config") or {}))

    def _auto_fragment_length(self) -> int:
        return self.n_step if isinstance(self.n_step, int) else self.n_step[1]


_BATCH, _LEAST_STEPS = "train_batch_size_per_learner", "min_sample_timesteps_per_iteration"
_TARGET_FREQUENCY = "Sampled steps between moves of the target network"
_TWINS = "Two critics, of which the lesser counts"


class DQNSettings(OffPolicySettings):
    lr: t.Rate = setting(5e-4, "The learning rate")
    epsilon: t.Epsilon = setting([[0, 1.0], [10000, 0.05]], "The probability of a random action")
    target_network_update_freq: t.Amount = setting(500, _TARGET_FREQUENCY)
    double_q: t.Switch = setting(True, "Double Q-learning")
    dueling: t.Switch = setting(True, "Separate heads for the state's value and the advantages")
    td_error_loss_fn: t.TdLoss = setting("huber", "`huber` or `mse`")
    train_batch_size_per_learner: t.Count = _changed(Settings, _BATCH, 32)
    grad_clip: t.Positive | None = _changed(Settings, "grad_clip", 40.0)
    min_sample_timesteps_per_iteration: t.Steps = _changed(Settings, _LEAST_STEPS, 1000)
    network: DQNNetwork = _group(DQNNetwork, "model_config")
    replay_buffer_config: Buffer = _group(DQNBuffer)


class SACSettings(OffPolicySettings):
    actor_lr: t.Rate = setting(3e-5, "The actor's learning rate")
    critic_lr: t.Rate = setting(3e-4, "The critics' learning rate")
    alpha_lr: t.Rate = setting(3e-4, "The temperature's learning rate")
    initial_alpha: t.Positive = setting(1.0, "The first temperature")
    target_entropy: t.NumberOrAuto = setting("auto", "`auto` is minus the number of actions")
    twin_q: t.Switch = setting(True, _TWINS)
    target_network_update_freq: t.Amount = setting(0, _TARGET_FREQUENCY)
    tau: t.Share = _changed(OffPolicySettings, "tau", 0.005)
    train_batch_size_per_learner: t.Count = _changed(Settings, _BATCH, 256)
    num_steps_sampled_before_learning_starts: t.Steps = _changed(
        OffPolicySettings, "num_steps_sampled_before_learning_starts", 1500
    )
    min_sample_timesteps_per_iteration: t.Steps = _changed(Settings, _LEAST_STEPS, 100)
    min_time_s_per_iteration: t.Amount | None = _changed(Settings, "min_time_s_per_iteration", 1)
    network: SACNetwork = _group(SACNetwork, "model_config")


class DDPGSettings(OffPolicySettings):
    actor_lr: t.Rate = setting(1e-3, "The actor's learning rate")
    critic_lr: t.Rate = setting(1e-3, "The critics' learning rate")
    actor_hiddens: t.Layers = setting([256, 256], "The sizes of the actor's layers")
    critic_hiddens: t.Layers = setting([256, 256], "The sizes of each critic's layers")
    exploration_noise: t.Amount = setting(0.1, "The noise's deviation, with actions from -1 to 1")
    action_penalty: t.Amount = setting(0.0, "Penalises the actor's squared output before tanh")
    reward_scale: t.Positive = setting(1.0, "Multiplies rewards")
    clip_critic_targets: t.Bounds | None = setting(None, "[low, high] for TD targets")
    twin_q: t.Switch = setting(False, _TWINS)
    policy_delay: t.Count = setting(1, "Critic updates for each update of the actor")
    target_noise: t.Amount = setting(0.0, "The deviation of the noise on a target's action")
    target_noise_clip: t.Amount = setting(0.5, "The bound on that noise")
    gamma: t.Share = _changed(Settings, "gamma", 0.98)
    tau: t.Share = _changed(OffPolicySettings, "tau", 0.01)
    train_batch_size_per_learner: t.Count = _changed(Settings, _BATCH, 128)
    min_sample_timesteps_per_iteration: t.Steps = _changed(Settings, _LEAST_STEPS, 200)
    network: Group = _group(Group, "model_config")
    replay_buffer_config: Buffer = _group(DDPGBuffer)


class TD3Settings(DDPGSettings):
    twin_q: t.Switch = _changed(DDPGSettings, "twin_q", True)
    policy_delay: t.Count = _changed(DDPGSettings, "policy_delay", 2)
    target_noise: t.Amount = _changed(DDPGSettings, "target_noise", 0.2)
    tau: t.Share = _changed(DDPGSettings, "tau", 0.02)


BY_NAME: dict[str, type[Settings]] = {
    "PPO": PPOSettings,
    "DQN": DQNSettings,
    "SAC": SACSettings,
    "DDPG": DDPGSettings,
    "TD3": TD3Settings,
}
