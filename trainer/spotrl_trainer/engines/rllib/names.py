"""RLlib's algorithms and the names of their settings. `python -m` prints those for the contract."""

import json
from dataclasses import fields
from typing import Any

from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.models.catalog import MODEL_DEFAULTS

from spotrl_contract.spec.schema.model import ALGORITHMS
from spotrl_contract.spec.settings import algorithms, rllib
from spotrl_trainer.envs import making
from spotrl_trainer.errors import UserError

_BUILT_IN = {name: f"ray.rllib.algorithms.{name.lower()}:{name}" for name in ALGORITHMS} | {
    "DDPG": "spotrl_trainer.engines.rllib.ddpg:DDPG",
    "TD3": "spotrl_trainer.engines.rllib.ddpg:TD3",
}
_ALSO_KNOWN = {"callbacks", "framework", "lambda", "model_config", "rl_module", *rllib.OWN}


def default_config(algorithm: str) -> Any:
    kind = making.resolve("algorithm", _BUILT_IN.get(algorithm, algorithm))
    if not hasattr(kind, "get_default_config"):
        raise UserError(f"algorithm: {algorithm} is not a subclass of RLlib's Algorithm")
    config = kind.get_default_config()
    config.algo_class = kind
    return config


def of(config: Any) -> set[str]:
    properties = {name[1:] for name in vars(config) if _is_settable(config, name[1:])}
    return set(vars(config)) | properties | _ALSO_KNOWN


def _is_settable(config: Any, name: str) -> bool:
    return getattr(getattr(type(config), name, None), "fset", None) is not None


def by_algorithm() -> dict[str, Any]:
    """The names under `*` are shared by all algorithms."""
    names = {name: of(default_config(name)) for name in ALGORITHMS}
    shared = set.intersection(*names.values())
    network = {*MODEL_DEFAULTS, *(field.name for field in fields(DefaultModelConfig))}
    own = {name: sorted(settings - shared) for name, settings in names.items()}
    defaults = {name: _defaults(name) for name in algorithms.BY_NAME}
    return {"*": sorted(shared), **own, "model_config": sorted(network), "defaults": defaults}


def _defaults(algorithm: str) -> dict[str, Any]:
    """Of what only RLlib reads. A spec that spells one of these out still trains on arrays."""
    config, honoured = default_config(algorithm), algorithms.types_of(algorithms.BY_NAME[algorithm])
    names = sorted(rllib.SETTINGS[algorithm].keys() - honoured.keys())
    values = {name: getattr(config, name, None) for name in names} | {"framework": "torch"}
    return {k: v for k, v in values.items() if type(v) in (bool, int, float, str) or v == {}}


if __name__ == "__main__":
    print(json.dumps(by_algorithm(), indent=0))
