"""What a checkpoint holds: RLlib's state, and what RLlib leaves out of it. All of it on the CPU."""

import pickle
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tree

from spotrl_contract.node_files import Progress
from spotrl_trainer.tasks import UserError

_POLICY_FILE = "policy.pkl"
_TRAINING_FILE = "training.pkl"

# Learners adapt these as they train, and RLlib does not save them.
_TENSORS = ("curr_kl_coeffs_per_module", "curr_log_alpha")
_COUNTERS = ("last_update_ts_by_mid",)


@dataclass
class Tally:
    """What the stop rules and the replay buffer go by."""

    progress: Progress = field(default_factory=Progress)
    recent_results: deque[dict[str, float]] = field(default_factory=deque)
    replay_segments: dict[str, int] = field(default_factory=dict)


def capture(algorithm: Any) -> dict[str, Any]:
    adapted = next(iter(algorithm.learner_group.foreach_learner(_adapted))).get()
    return {"rllib": algorithm.get_state(), "adapted": adapted}


def save(algorithm: Any, tally: Tally, folder: Path) -> None:
    policy = algorithm.env_runner.get_state()
    if not all(np.isfinite(weights).all() for weights in tree.flatten(policy["rl_module"])):
        raise UserError("the policy's weights are NaN or infinite; try a lower `lr` or `grad_clip`")
    tallied = {
        "progress": tally.progress.model_dump(),
        "recent_results": list(tally.recent_results),
        "replay_segments": tally.replay_segments,
    }
    (folder / _POLICY_FILE).write_bytes(pickle.dumps(policy))
    (folder / _TRAINING_FILE).write_bytes(pickle.dumps(capture(algorithm) | tallied))


def read_policy(folder: Path) -> dict[str, Any]:
    """The weights and filters that act, which is all that an export needs."""
    return dict(pickle.loads((folder / _POLICY_FILE).read_bytes()))


def restore(algorithm: Any, folder: Path) -> Tally:
    """Only into a fresh build: a runner that has trained keeps its own, newer weights."""
    saved = pickle.loads((folder / _TRAINING_FILE).read_bytes())
    algorithm.set_state(saved["rllib"])
    adapted = saved["adapted"]
    for result in algorithm.learner_group.foreach_learner(lambda each: _adapt(each, adapted)):
        result.get()
    return Tally(
        Progress(**saved["progress"]), deque(saved["recent_results"]), saved["replay_segments"]
    )


def _adapted(learner: Any) -> dict[str, dict[str, Any]]:
    tensors = {name: getattr(learner, name, {}) for name in _TENSORS}
    return {
        name: {module: value.detach().cpu().numpy().copy() for module, value in values.items()}
        for name, values in tensors.items()
    } | {name: dict(getattr(learner, name, {})) for name in _COUNTERS}


def _adapt(learner: Any, adapted: dict[str, dict[str, Any]]) -> None:
    for name, values in adapted.items():
        for module, value in values.items():
            if name in _TENSORS:  # In place, since an optimiser may hold the tensor.
                getattr(learner, name)[module].data.copy_(torch.as_tensor(value))
            else:
                getattr(learner, name)[module] = value
