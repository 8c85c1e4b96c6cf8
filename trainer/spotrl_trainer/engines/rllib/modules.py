"""Chooses the RLModule for a task."""

from typing import Any

from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from spotrl_contract.spec.schema.model import ALGORITHMS, Spec
from spotrl_trainer.engines import fitting
from spotrl_trainer.engines.rllib import names, networks
from spotrl_trainer.engines.rllib.masking import MASKED
from spotrl_trainer.engines.task import Task
from spotrl_trainer.envs import making
from spotrl_trainer.envs.spaces import versions
from spotrl_trainer.envs.spaces.encoding import Encoding


def _default_module(algorithm: str) -> Any:
    return names.default_config(algorithm).get_default_rl_module_spec().module_class


def _module_class(spec: Spec) -> Any:
    assert spec.algorithm
    if (own := spec.config.get("rl_module")) is None:
        return _default_module(spec.algorithm)
    return making.resolve("config.rl_module", own) if isinstance(own, str) else own


def family_of(spec: Spec) -> fitting.Family:
    """A user's algorithm may well have one of the built-in networks."""
    built_in = {_default_module(name): fitting.FAMILIES[name] for name in ALGORITHMS}
    return built_in.get(_module_class(spec), fitting.Family())


def module_spec(task: Task, encoding: Encoding) -> Any:
    module, obs = _module_class(task.spec), encoding.observations
    images = [] if obs.only else [part.shape for part in obs.images.values()]
    has_rllibs_catalog = task.fitter.is_own or task.version == versions.FIRST
    return RLModuleSpec(
        MASKED[module] if obs.mask_size else module,
        obs.space,
        encoding.actions.space,
        model_config={networks.IMAGES: images} if images else None,
        catalog_class=None if has_rllibs_catalog else networks.CATALOGS.get(module),
    )
