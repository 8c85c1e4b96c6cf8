"""Specs as dotted keys, to say how one differs from another and what that means for a run."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from spotrl_contract.spec.checks.config import in_effect
from spotrl_contract.spec.schema.model import Spec

HIDDEN = "(hidden)"

_LONGEST_VALUE = 200
_FREE = {"config", "env_config", "hyperparameters"}
# So that spelling one of these out is not taken for a change.
_DEFAULTS = {
    "config.model_config.use_lstm": False,
    "config.normalize_actions": True,
    "config.observation_filter": "NoFilter",
    "export.checkpoint": "best",
    "export.episodes": 20,
}
# They decide what a score means.
_SCORING = re.compile(
    r"(source|inputs|env|env_config|env_wrappers|environment|entry_point|hyperparameters"
    r"|(secondary\.\d+\.)?command|metrics|simulator\.command"
    r"|evaluation|images|primary\.image|checkpoint\.best_by|config\.env_config)(\..*)?"
)
# They decide what a step in the replay buffer means.
_STEPS = re.compile(
    r"(source|inputs|env|env_config|env_wrappers|environment|entry_point|simulator\.command"
    r"|images|(primary|secondary\.\d+)\.image|config\.(env_config|clip_rewards|horizon))(\..*)?"
    r"|hyperparameters\.(?!rl\.training\.stop).*"
)
# They change how weights act, and leave their shapes alone. Each is given with its default.
_ACTING = {
    "normalize_actions": True,
    "model_config.conv_activation": "relu",
    "model_config.fcnet_activation": "tanh",
    "model_config.head_fcnet_activation": "relu",
    "image_channels": None,
    "v_max": 10,
    "v_min": -10,
}
# They decide what the weights mean. Anything else that does so is found by the head.
_NETWORKS = re.compile(
    r"algorithm|defaults|engine|self_play|config\.(image_channels|normalize_actions|observation_filter"
    r"|(model_config\.)?(\w+_(activation|hiddens|use_layernorm)|conv_filters|dueling|free_log_std"
    r"|lstm_cell_size|num_atoms|twin_q|use_lstm|v_max|v_min|vf_share_layers))"
)


def as_trained(spec: Spec, **options: Any) -> dict[str, Any]:
    """The spec as plain data, without the settings that a stored run's release ignored."""
    read = in_effect(spec.algorithm, spec.config)
    return spec.model_copy(update={"config": read}).model_dump(mode="json", **options)


def flat(spec: Spec) -> dict[str, Any]:
    return dict(_leaves(as_trained(spec), ()))


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    is_users = not _FREE.isdisjoint(path[:-1])  # There, null and nothing are values too.
    if (isinstance(value, dict) and value) or path == ("secondary",):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, (*path, str(key)))
    elif is_users or value not in (None, [], {}):
        yield ".".join(path), value


def between(*settings: dict[str, Any]) -> dict[str, list[str]]:
    """The keys on which these flat specs disagree, with each one's value as it may be shown."""
    names = sorted({key for spec in settings for key in spec})
    values = {key: [spec.get(key, _DEFAULTS.get(key, ...)) for spec in settings] for key in names}
    return {
        key: [_shown(key, value) for value in own]
        for key, own in values.items()
        if any(value != own[0] for value in own)
    }


def _shown(key: str, value: Any) -> str:
    if value is ...:
        return "unset"
    if key.startswith("environment."):
        return HIDDEN
    if key == "source":  # By the name of the copy, which is made from its content.
        value = ", ".join(path.rpartition("/")[2][:8] for path in value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"


def of_scoring(keys: Iterable[str]) -> list[str]:
    return list(filter(_SCORING.fullmatch, keys))


def of_steps(keys: Iterable[str]) -> list[str]:
    return [key for key in keys if _STEPS.fullmatch(as_setting(key))]


def acting(config: dict[str, Any]) -> dict[str, Any]:
    given = dict(_leaves(config, ("config",)))
    return {name: given.get(f"config.{name}", usual) for name, usual in _ACTING.items()}


def of_acting(theirs: dict[str, Any], ours: dict[str, Any]) -> Iterator[str]:
    """From two runs' `acting`: why the first one's weights would act otherwise in the second."""
    for name in sorted(theirs.keys() & ours.keys()):
        if theirs[name] != ours[name]:
            setting = f"config.{name}: {_shown(name, theirs[name])}"
            yield f"its weights act as they did only with `{setting}`"


def of_networks(keys: Iterable[str]) -> list[str]:
    return [key for key in keys if _NETWORKS.fullmatch(as_setting(key))]


def as_setting(key: str) -> str:
    """A launcher script's hyperparameter, under the name that a spec has for it."""
    key = re.sub(r"^hyperparameters\.rl\.training\.config\.", "config.", key)
    return key.replace("config.model.", "config.model_config.")


def network(config: dict[str, Any]) -> dict[str, Any]:
    """The settings that another run needs, to take these weights."""
    kept = {key: value for key, value in config.items() if _NETWORKS.fullmatch(f"config.{key}")}
    inner = (config.get("model_config") or {}).items()
    layers = {k: value for k, value in inner if _NETWORKS.fullmatch(f"config.model_config.{k}")}
    return kept | {"model_config": layers} if layers else kept
