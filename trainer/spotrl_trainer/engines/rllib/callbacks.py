"""What the user's callbacks see, and what they keep through a resume."""

import itertools
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils import force_list

from spotrl_contract.spec.schema.model import POLICY_RETURN
from spotrl_trainer import ray_private
from spotrl_trainer.engines.rllib.curriculum import Curriculum
from spotrl_trainer.envs.results import Result, means

_OF_SPOTRLS_PARTS = (
    "on_checkpoint_loaded on_env_runners_recreated on_evaluate_end on_evaluate_start"
)
_OF_THE_OLD_STACK = (
    "on_create_policy", "on_learn_on_batch", "on_postprocess_trajectory",
    "on_sub_environment_created",
)  # fmt: skip


class First(RLlibCallback):
    """The engine's own, which is called before any of the user's."""

    recent: Callable[[], list[Result]]

    def on_algorithm_init(self, *, algorithm: Any, **_: Any) -> None:
        self.curriculum = Curriculum(algorithm)

    def on_train_result(self, *, result: dict[str, Any], **_: Any) -> None:
        """RLlib's own means cover other episodes than those that spotrl reports."""
        if not (recent := self.recent()):
            return
        returns, found = [episode["episode_return"] for episode in recent], means(recent)
        reported = result.setdefault("env_runners", {})
        reported["episode_return_mean"] = found["episode_return"]
        reported["episode_return_min"], reported["episode_return_max"] = min(returns), max(returns)
        for name in (name for name in found if name.startswith(POLICY_RETURN)):
            by_policy = reported.setdefault("module_episode_returns_mean", {})
            by_policy[name.removeprefix(POLICY_RETURN)] = found[name]


def notes(config: Any) -> Iterator[str]:
    yield from (f"config.callbacks: {name} is never called here" for name in _never_called(config))


def ignored(config: Any) -> Iterator[str]:
    """Those that are there to change what is learnt."""
    for name in _never_called(config):
        if name.endswith(_OF_THE_OLD_STACK):
            yield f"config.callbacks: {name} is of RLlib's old stack, and would never be called"


def _never_called(config: Any) -> Iterator[str]:
    names = *_OF_THE_OLD_STACK, *_OF_SPOTRLS_PARTS.split()
    for kind, name in itertools.product(force_list(config.callbacks_class), names):
        usual = getattr(RLlibCallback, name, None)
        evaluates = "evaluate" in name and config.evaluation_interval
        if getattr(kind, name, usual) is not usual and not evaluates:
            yield f"{kind.__name__}.{name}"


def save(algorithm: Any) -> dict[str, Any]:
    """A curriculum keeps its level in a callback, or in the algorithm's counters."""
    return {
        "attributes": [_picklable(vars(callback)) for callback in algorithm.callbacks[1:]],
        "counters": dict(ray_private.counters(algorithm)),
    }


def restore(algorithm: Any, saved: dict[str, Any]) -> None:
    for callback, attributes in zip(algorithm.callbacks[1:], saved["attributes"], strict=False):
        vars(callback).update(
            {name: pickle.loads(attribute) for name, attribute in attributes.items()}
        )
    ray_private.counters(algorithm).update(saved["counters"])


def _picklable(attributes: dict[str, Any]) -> dict[str, bytes]:
    """An open file or a connection is left for the constructor to make again."""
    kept = {}
    for name, value in attributes.items():
        with suppress(Exception):
            if not isinstance(value, Algorithm):
                kept[name] = pickle.dumps(value)
    return kept
