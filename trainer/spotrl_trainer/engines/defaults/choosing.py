"""From a spec and a probe of its environment to `Choices`, and the words that explain them."""

import operator
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from spotrl_contract.spec import differences
from spotrl_contract.spec.checks import config as config_checks
from spotrl_contract.spec.choices import Choices, settled
from spotrl_contract.spec.overrides import merge
from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.spec.schema.sections import Evaluation, Stop
from spotrl_trainer.engines.arrays import converter
from spotrl_trainer.engines.defaults import recipes
from spotrl_trainer.engines.defaults.probe import Probe, probe_env
from spotrl_trainer.engines.defaults.recipes import UPDATE_S, Situation
from spotrl_trainer.engines.task import NETWORK, env_of
from spotrl_trainer.envs.spaces import encoding, leaves
from spotrl_trainer.envs.spaces.actions import Actions
from spotrl_trainer.envs.spaces.observations import LEAST_PICTURE, Observations
from spotrl_trainer.rollout import vectorising
from spotrl_trainer.session.checkpoints.files import State

_LEARNING_S = 1e-4  # PPO's, for each step.
_EVALUATED_EPISODES, _EVALUATED_GAMES = 16, 200
_EVALUATING_SHARE = 0.1  # Of the training time.
_ACTOR_CRITICS = {"PPO", "APPO", "IMPALA"}


def probe_and_choose(
    spec: Spec,
    cores: int,
    source: State | None = None,
    whole: Stop | None = None,
    where: Callable[..., Any] = operator.call,
) -> tuple[Choices, list[str]]:
    """`where` calls a function in a place where the environment can be made."""
    make_env = env_of(spec, encoding.version_of(source), screening=True)
    probed = where(partial(probe_env, make_env, spec.simulator is not None))
    return choose(spec, probed, vectorising.expected_runners(spec, cores), source, whole)


def choose(
    spec: Spec, probe: Probe, runners: int, source: State | None = None, whole: Stop | None = None
) -> tuple[Choices, list[str]]:
    """`source` is a warm start's checkpoint. A search's trial goes by the `whole` stop rule."""
    stop, step_s = whole or spec.stop, probe.step_s / runners
    assert stop
    for both in probe.spaces.values():
        encoding.require_fixed_size(*both)
    network = _network_of(source, spec) if source else None
    algorithm, why = _algorithm(spec, probe, step_s, network)
    situation = _situation(spec, probe, stop, runners, algorithm)
    config = recipes.settings(algorithm, situation)
    if source:
        config = _on_its_network(config, algorithm, network)
    evaluation = None if whole else _evaluation(spec, probe, situation)
    choices = Choices(
        algorithm=algorithm, config=config, evaluation=evaluation, env_steps=situation.steps
    )
    return choices, _explained(spec, choices, situation, why)


def _algorithm(
    spec: Spec, probe: Probe, step_s: float, network: dict[str, Any] | None
) -> tuple[str, str]:
    if spec.algorithm:
        return spec.algorithm, ""
    if network:
        return network["algorithm"], "the warm start's weights are of it"
    if None not in probe.spaces:
        wanted, why = ["PPO"], "there are several agents"
    elif step_s < UPDATE_S:
        wanted, why = ["PPO", *_off_policy(probe)], f"steps are cheap ({step_s * 1000:.2g} ms)"
    else:
        why = f"steps are dear ({step_s * 1000:.0f} ms), and it replays each many times"
        wanted = [*_off_policy(probe), "PPO"]
        why = why if wanted[1:] else "it alone takes these spaces at full speed"
    candidates = config_checks.candidates(spec.config) or ["PPO"]
    algorithm = next(name for name in [*wanted, *candidates] if name in candidates)
    return algorithm, why if algorithm == wanted[0] else "the settings in `config` are its"


def _off_policy(probe: Probe) -> list[str]:
    """The off-policy algorithms that the array engine has for these spaces."""
    observations, actions = Observations(probe.spaces[None][0]), Actions(probe.spaces[None][1])
    if isinstance(actions.space, spaces.Discrete):
        return ["DQN"]
    is_bounded = isinstance(actions.space, spaces.Box) and actions.space.is_bounded()
    return ["SAC", "TD3"] if is_bounded and not observations.images else []


def _situation(spec: Spec, probe: Probe, stop: Stop, runners: int, algorithm: str) -> Situation:
    channels = spec.config.get("image_channels")
    observations = [Observations(own, channels=channels) for own, _ in probe.spaces.values()]
    actions = [Actions(own).space for _, own in probe.spaces.values()]
    is_continuous = all(isinstance(space, spaces.Box) for space in actions)
    step_s, is_on_policy = probe.step_s / runners, algorithm in _ACTOR_CRITICS
    total_step_s = step_s + _LEARNING_S if is_on_policy else max(step_s, UPDATE_S)
    episode_steps = probe.episode_steps or probe.usual_steps
    limits = [
        stop.env_steps,
        stop.time.total_seconds() / total_step_s if stop.time else None,
        stop.episodes and episode_steps and stop.episodes * episode_steps,
    ]
    steps = min(filter(None, limits), default=0)
    if stop.episode_return is not None and steps > recipes.USUAL_STEPS:
        steps = 0  # The other rules are then only a bound.
    return Situation(
        config=spec.config,
        steps=int(steps if steps == stop.env_steps else float(f"{steps:.2g}")) or None,
        iterations=stop.iterations,
        step_s=step_s,
        runners=runners,
        cost=probe.cost,
        episode_steps=probe.episode_steps,
        is_sparse=probe.is_sparse,
        own_share=probe.own_share,
        action_dims=max(map(spaces.flatdim, actions)) if is_continuous else 0,
        has_numbers=any(map(_has_numbers, observations)),
        is_lone_image=all(bool(own.only and own.images) for own in observations),
        imitates=spec.imitation is not None,
        is_team=None not in probe.spaces,
        is_game=spec.self_play,
        vector_size=probe.vector_size,
    )


def _has_numbers(observations: Observations) -> bool:
    """Pictures are scaled by their bounds, and categories are one-hot. A small grid is neither."""
    return any(
        isinstance(part.space, spaces.Box)
        and not leaves.is_mask(path)
        and not (
            part.axes and part.space.dtype == np.uint8 and min(part.shape[:2]) >= LEAST_PICTURE
        )
        for path, part in observations.parts.items()
    )


def _network_of(source: State, spec: Spec) -> dict[str, Any]:
    """Without a note of it, it is read from the weights, unless the spec describes it."""
    if NETWORK in source:
        return dict(source[NETWORK])
    inferred = converter.network_of(source)
    return inferred | {"config": {}} if differences.network(spec.config) else inferred


def _on_its_network(config: dict[str, Any], algorithm: str, network: Any) -> dict[str, Any]:
    """A trained policy needs neither first weights nor help in finding a reward."""
    dropped = {*differences.network(config), "model_config", "held_noise_steps", "log_std_init"}
    kept = {key: value for key, value in config.items() if key not in dropped}
    pair = {algorithm, network["algorithm"]}
    is_alike = len(pair) == 1 or pair <= _ACTOR_CRITICS or pair == {"DDPG", "TD3"}
    return merge(kept, network["config"]) if is_alike else kept


def _evaluation(spec: Spec, probe: Probe, situation: Situation) -> Evaluation | None:
    """Training returns are of different episodes, so their best is partly the luckiest."""

    def costing(episodes: int, cost_s: float) -> Evaluation:
        every_s = max(round(cost_s / _EVALUATING_SHARE), 1)
        return Evaluation(episodes=episodes, every=timedelta(seconds=every_s))

    if spec.self_play and not spec.simulator:
        moves = _EVALUATED_GAMES * (probe.usual_steps or 100)
        return costing(_EVALUATED_GAMES, moves * (probe.step_s + 3 * _LEARNING_S))
    if spec.simulator or situation.is_team or not (probe.cost and probe.episode_steps):
        return None
    steps = _EVALUATED_EPISODES * probe.episode_steps
    # A clone must be scored, so that no worse policy is taken for the best.
    if steps > 2 * _EVALUATING_SHARE * situation.budget and not situation.imitates:
        return None
    return costing(_EVALUATED_EPISODES, steps * (probe.step_s + _LEARNING_S))


def _explained(spec: Spec, choices: Choices, situation: Situation, why: str) -> list[str]:
    config, reasons = settled(spec, choices).config, []

    def is_chosen(key: str) -> bool:
        return key in config and key in choices.config and key not in spec.config

    if is_chosen("gamma"):
        steps = situation.episode_steps
        episodes = f"episodes of up to {steps:,} steps" if steps else "episodes of unknown length"
        reasons.append(f"gamma {config['gamma']:g}, for {episodes}")
    if choices.algorithm == "PPO" and is_chosen("train_batch_size_per_learner"):
        budget = f"about {situation.steps:,} steps" if situation.steps else "an open budget"
        reasons.append(f"batches of {config['train_batch_size_per_learner']:,}, for {budget}")
    if is_chosen("lambda_") and situation.is_noisy:
        reasons.append(f"lambda {config['lambda_']:g}, since much of the reward is beyond control")
    if is_chosen("training_intensity"):
        reasons.append(f"{config['training_intensity']:g} replayed steps for each new one")
    if is_chosen("held_noise_steps"):
        reasons.append("exploration that holds its noise, since rewards are sparse")
    normalised = {"observations": "observation_filter", "rewards": "normalize_rewards"}
    if which := [name for name, key in normalised.items() if is_chosen(key)]:
        reasons.append(f"normalised {' and '.join(which)}")
    notes = [f"chose {choices.algorithm}, because {why}"] if why else []
    return [*notes, f"chose {'; '.join([*reasons, 'and the rest of `chosen` in status.json'])}"]
