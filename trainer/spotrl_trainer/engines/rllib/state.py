"""An algorithm's state: RLlib's own, and what RLlib leaves out of it. All of it on the CPU."""

import copy
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.algorithms.impala import IMPALA
from ray.rllib.algorithms.sac import SAC
from ray.rllib.core import DEFAULT_MODULE_ID

from spotrl_contract.protocol.node_files import DIVERGED
from spotrl_contract.spec import differences
from spotrl_trainer import ray_private
from spotrl_trainer.errors import MisfitError, UserError
from spotrl_trainer.session.checkpoints.files import State

ACTING = "acting"  # In a checkpoint: the settings by which its weights act.
# By setting: what each engine calls the value that begins there, and is then adapted.
_STARTS_FROM = {
    "config.kl_coeff": ("kl", "curr_kl_coeffs_per_module"),
    "config.initial_alpha": ("log_alpha", "curr_log_alpha"),
}


def prepare(algorithm: Any) -> None:
    """Before training, so that a learner's thread can later be paused."""
    if isinstance(algorithm, IMPALA):
        _on_learners(
            algorithm, lambda each: setattr(each, "thread", ray_private.LearnerThread(each))
        )


def capture(algorithm: Any) -> State:
    with _paused(algorithm):
        state = {"rllib": algorithm.get_state(), "adapted": _on_learners(algorithm, _adapted)[0]}
        if isinstance(algorithm, IMPALA):  # RLlib's arrays are views of the live tensors.
            state = copy.deepcopy(state)
    _require_finite(weights_of(state))
    return state


def portable(weights: dict[str, Any], filters: dict[str, Any]) -> State:
    """Another engine's weights and filters, where a warm start looks for them in any release."""
    _require_finite(weights)
    learner, runner = {"learner": {"rl_module": weights}}, {"env_to_module_connector": filters}
    return {"rllib": {"learner_group": learner, "env_runner": runner}}


def restore(algorithm: Any, saved: State, changed: Set[str]) -> None:
    """Only into a fresh build: a runner that has trained keeps its own, newer weights."""
    if changed:
        require_same_networks(weights_of(saved), weights_of(capture(algorithm)), MisfitError)
    # It would overrule `policies_to_train`.
    saved["rllib"]["learner_group"]["learner"].pop("should_module_be_updated", None)
    algorithm.set_state(saved["rllib"])
    # RLlib has just zeroed the runner's count of steps, which exploration is scheduled by.
    algorithm.env_runner.set_state(saved["rllib"]["env_runner"])
    adapted = still_adapted(saved["adapted"], changed)
    _on_learners(algorithm, lambda learner: _adapt(learner, adapted))
    steps = algorithm.env_runner.num_env_steps_sampled_lifetime
    _on_learners(algorithm, lambda learner: _advance_schedules(learner, steps))
    if changed:  # An optimiser's state has brought its old rate along.
        _on_learners(algorithm, lambda learner: ray_private.schedule_rates(learner, steps))


def still_adapted(values: dict[str, Any], changed: Set[str]) -> dict[str, Any]:
    """Without those whose first value has been changed, which start from there again."""
    anew = {name for key in changed for name in _STARTS_FROM.get(key, ())}
    return {name: value for name, value in values.items() if name not in anew}


def warm_start(algorithm: Any, saved: State) -> list[str]:
    """Returns notes for the user."""
    theirs, ours, notes = weights_of(saved), weights_of(capture(algorithm)), []
    names = theirs.get(DEFAULT_MODULE_ID, ())
    if isinstance(algorithm, SAC) and any(name.startswith("critics.") for name in names):
        actor = {name: w for name, w in theirs[DEFAULT_MODULE_ID].items() if name.startswith("pi")}
        theirs = {DEFAULT_MODULE_ID: ours[DEFAULT_MODULE_ID] | actor}
        notes.append("warm_start: the critics start anew, since that run's are the array engine's")
    require_same_networks(theirs, ours, unfit_warm_start)
    algorithm.set_state({"learner_group": {"learner": {"rl_module": theirs}}})
    algorithm.env_runner.set_state({"env_to_module_connector": filters_of(saved)})
    return notes


def weights_of(state: State) -> Any:
    return state["rllib"]["learner_group"]["learner"]["rl_module"]


def filters_of(state: State) -> Any:
    return state["rllib"]["env_runner"]["env_to_module_connector"]


def require_same_networks(theirs: Any, ours: Any, refusal: Callable[[str], UserError]) -> None:
    flat = map(tree.flatten_with_path, (theirs, ours))
    shapes = [{(place, np.shape(value)) for place, value in each} for each in flat]
    if different := sorted(shapes[0] ^ shapes[1]):
        raise refusal(f"the networks differ at {'/'.join(different[0][0])}")


def require_same_acting(
    saved: State, ours: dict[str, Any], refusal: Callable[[str], UserError]
) -> None:
    is_filtered = filters_of(saved).keys() & {"Normalize", "NormalizeEach"}
    theirs = {"observation_filter": "MeanStdFilter" if is_filtered else "NoFilter"}
    for problem in differences.of_acting(theirs | saved.get(ACTING, {}), ours):
        raise refusal(problem)


def unfit_warm_start(what: str) -> UserError:
    return UserError(f"warm_start: {what}; give it that run's algorithm and networks")


def _require_finite(weights: Any) -> None:
    if not all(np.isfinite(each).all() for each in tree.flatten(weights)):
        remedy = f"{DIVERGED} or `grad_clip`"
        raise UserError(f"the network's weights are NaN or infinite; {remedy}")


def _on_learners(algorithm: Any, action: Callable[[Any], Any]) -> list[Any]:
    return [result.get() for result in algorithm.learner_group.foreach_learner(action)]


@contextmanager
def _paused(algorithm: Any) -> Iterator[None]:
    if not isinstance(algorithm, IMPALA):
        yield
        return
    _on_learners(algorithm, lambda learner: learner.thread.pause())
    try:
        yield
    finally:
        _on_learners(algorithm, lambda learner: learner.thread.resume())


def _adapted(learner: Any) -> dict[str, dict[str, Any]]:
    def plain(value: Any) -> Any:
        return value.detach().cpu().numpy().copy() if torch.is_tensor(value) else value

    return {
        name: {policy: plain(value) for policy, value in values.items()}
        for name, values in ray_private.adapted_values(learner).items()
    }


def _adapt(learner: Any, adapted: dict[str, dict[str, Any]]) -> None:
    for name, live in ray_private.adapted_values(learner).items():
        for policy, value in adapted.get(name, {}).items():
            if torch.is_tensor(live[policy]):  # In place, since an optimiser may hold the tensor.
                live[policy].data.copy_(torch.as_tensor(value))
            else:
                live[policy] = value


def _advance_schedules(learner: Any, steps: int) -> None:
    """PPO moves its entropy's schedule only after an update, and RLlib does not save it."""
    if (schedules := getattr(learner, "entropy_coeff_schedulers_per_module", None)) is not None:
        for policy in learner.module.keys():  # noqa: SIM118 - It is no mapping.
            schedules[policy].update(steps)
