"""What spotrl has chosen for a run, and how that combines with what the user has set."""

import copy
import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, JsonValue

from spotrl_contract.spec.overrides import merge
from spotrl_contract.spec.parse.document import Fault
from spotrl_contract.spec.schema.model import ALGORITHMS, Spec
from spotrl_contract.spec.schema.sections import Adjustments, Evaluation

_MOST_BYTES = 8000
_RATES = "lr actor_lr critic_lr"
# If the user sets the key, these choices are dropped: they would overrule it or change its meaning.
_SUPERSEDES = {
    **dict.fromkeys(_RATES.split(), "anneal_lr"),
    **dict.fromkeys(["kl_coeff", "kl_target"], "use_kl_loss"),
    **dict.fromkeys(["clip_critic_targets", "reward_scale"], "normalize_rewards"),
    "train_batch_size": "train_batch_size_per_learner",
    "_train_batch_size_per_learner": "train_batch_size_per_learner",
    "replay_buffer_config.alpha": "replay_buffer_config.type",
    "replay_buffer_config.beta": "replay_buffer_config.type",
    "lambda": "lambda_ final_lambda",
    "lambda_": "final_lambda",
    "model_config.free_log_std": "log_std_init",
    "normalize_actions": "action_penalty",
    "model_config.fcnet_kernel_initializer": "model_config.fcnet_kernel_initializer_kwargs",
}
_ADJUSTED = {
    "learning_rate": _RATES,
    "horizon": "gamma",
    "exploration": "entropy_coeff epsilon exploration_noise initial_alpha",
}


def _small(config: dict[str, Any]) -> dict[str, Any]:
    if len(json.dumps(config)) > _MOST_BYTES:
        raise ValueError("is too large")
    return config


class Choices(BaseModel):
    """Made once, and kept in every checkpoint. It may have keys that the user has set too."""

    algorithm: Literal[ALGORITHMS]  # type: ignore[valid-type]
    config: Annotated[dict[str, JsonValue], AfterValidator(_small)]
    evaluation: Evaluation | None = None
    env_steps: int | None = None  # That the stop rule was expected to allow.


def settled(spec: Spec, choices: Choices | None) -> Spec:
    """The spec that trains, which leaves nothing more to choose."""
    if choices is None:
        return spec
    chosen = copy.deepcopy(choices.config)
    for given, others in _SUPERSEDES.items():
        if _last(given) in _holder(spec.config, given):
            for other in others.split():
                _holder(chosen, other).pop(_last(other), None)
    for name, factor in spec.adjust:
        for key in chosen.keys() & _ADJUSTED[name].split():
            chosen[key] = _adjusted(key, chosen[key], factor)
    changes = {
        "algorithm": choices.algorithm,
        "config": merge(chosen, spec.config),
        "evaluation": spec.evaluation or choices.evaluation,
        "defaults": "rllib",
        "adjust": Adjustments(),
    }
    return spec.model_copy(update=changes)


def _holder(config: dict[str, Any], dotted: str) -> dict[str, Any]:
    group = dotted.rpartition(".")[0]
    return (config.get(group) or {}) if group else config


def _last(dotted: str) -> str:
    return dotted.rpartition(".")[2]


def _adjusted(key: str, value: Any, factor: float) -> Any:
    if isinstance(value, list):
        return [[steps, _adjusted(key, point, factor)] for steps, point in value]
    if key == "gamma":
        return round(max(1 - (1 - value) / factor, 0), 7)
    if key == "epsilon":
        return value if value == 1 else min(float(f"{value * factor:.3g}"), 1)
    return float(f"{value * factor:.3g}")


def unadjustable(spec: Spec) -> Iterator[tuple[str, str]]:
    """The adjustments that would have no effect, and why."""
    for name, keys in _ADJUSTED.items():
        if not spec.is_tuned:
            yield name, "spotrl chooses no settings here"
        elif given := [key for key in keys.split() if key in spec.config]:
            yield name, f"config.{given[0]} is set"


def faults(spec: Spec) -> Iterator[Fault]:
    for name, why in unadjustable(spec):
        if getattr(spec.adjust, name) != 1:
            yield ("adjust", name), f"would be ignored, since {why}; remove it"
