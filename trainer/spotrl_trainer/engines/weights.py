"""Weights in the form that both engines can take, and the checks on taking them.

They are listed by network, in the order of its layers. RLlib's have a name for each tensor, which
begins with that of the part it belongs to.
"""

import math
from collections.abc import Callable, Set
from typing import Any

import numpy as np
import tree

from spotrl_contract.protocol.node_files import DIVERGED
from spotrl_contract.spec import differences
from spotrl_trainer.errors import UserError
from spotrl_trainer.session.checkpoints.files import State

Weights = dict[str, list[np.ndarray[Any, Any]]]
Refusal = Callable[[str], UserError]

ONLY_POLICY = "default_policy"  # As RLlib names a single agent's.
ACTING = "acting"  # In a checkpoint: the settings by which its weights act.
# By setting: what each engine calls the value that begins there, and is then adapted.
_STARTS_FROM = {
    "config.kl_coeff": ("kl_coeff", "curr_kl_coeffs_per_module"),
    "config.initial_alpha": ("log_alpha", "curr_log_alpha"),
}
_SAC_CRITICS = "critics qf_encoder qf qf_twin_encoder qf_twin"
# By a part that identifies the algorithm: each of our networks, and its parts there.
_PARTS = {
    "af": {
        "q_network": "encoder af vf",
        "target_network": "_target_encoder _target_af _target_vf",
    },
    "pi_encoder": {
        "actor": "pi_encoder pi",
        "critics": _SAC_CRITICS,
        "target_critics": " ".join(f"target_{part}" for part in _SAC_CRITICS.split()),
    },
    "pi": {
        "encoder": "encoder.actor_encoder encoder.encoder",
        "value_encoder": "encoder.critic_encoder",
        "policy_head": "pi",
        "value_head": "vf",
    },
}


def rllib_modules(saved: State) -> Any:
    """Each policy's named tensors, in a checkpoint of RLlib's layout."""
    return saved["rllib"]["learner_group"]["learner"]["rl_module"]


def rllib_filters(saved: State) -> Any:
    return saved["rllib"]["env_runner"]["env_to_module_connector"]


def rllib_names(named: dict[str, Any]) -> dict[str, list[str]]:
    """RLlib's names for the tensors of each network. Any other part keeps its own name."""
    left = [name for name in named if not name.endswith("_const")]
    parts = {name.partition(".")[0] for name in left}
    grouped = {}
    for network, members in next((_PARTS[part] for part in _PARTS if part in parts), {}).items():
        names = [name for part in members.split() for name in left if name.startswith(f"{part}.")]
        if names:
            grouped[network] = names
            left = [name for name in left if name not in names]
    for name in left:
        grouped.setdefault(name.partition(".")[0], []).append(name)
    return grouped


def from_rllib(named: dict[str, Any]) -> Weights:
    return {
        network: [named[name] for name in names] for network, names in rllib_names(named).items()
    }


def has_fused_critics(weights: Weights) -> bool:
    """RLlib's critic for SAC begins with a layer that takes the action alone."""
    if not weights.keys() >= {"actor", "critics"}:
        return False
    return bool(2 * weights["critics"][0].shape[1] == len(weights["actor"][-1]))


def acting_of(saved: State) -> dict[str, Any]:
    """Format 1 does not note them, and only its filter can be told."""
    if "rllib" not in saved:
        return dict(saved[ACTING])
    is_filtered = rllib_filters(saved).keys() & {"Normalize", "NormalizeEach"}
    known = {"observation_filter": "MeanStdFilter" if is_filtered else "NoFilter"}
    return known | dict(saved.get(ACTING, {}))


def require_same_acting(saved: State, ours: dict[str, Any], refusal: Refusal) -> None:
    for problem in differences.of_acting(acting_of(saved), ours):
        raise refusal(problem)


def require_same_networks(theirs: Any, ours: Any, refusal: Refusal) -> None:
    flat = map(tree.flatten_with_path, (theirs, ours))
    shapes = [{(tuple(map(str, path)), np.shape(value)) for path, value in own} for own in flat]
    if different := sorted(shapes[0] ^ shapes[1]):
        raise refusal(f"the networks differ at {'/'.join(different[0][0])}")


def unfit_warm_start(what: str) -> UserError:
    return UserError(f"warm_start: {what}; give it that run's algorithm and networks")


def still_adapted(values: dict[str, Any], changed: Set[str]) -> dict[str, Any]:
    """Drops each adapted value whose initial setting has changed, so that it starts anew."""
    anew = {name for key in changed for name in _STARTS_FROM.get(key, ())}
    return {name: value for name, value in values.items() if name not in anew}


def require_finite(weights: Any) -> None:
    if not all(np.isfinite(values).all() for values in tree.flatten(weights)):
        raise UserError(f"the network's weights are NaN or infinite; {DIVERGED} or `grad_clip`")


def finite_loss(name: str, loss: float) -> float:
    if not math.isfinite(loss):
        raise UserError(f"{name} is {loss}; {DIVERGED}, `grad_clip`, or smaller rewards")
    return loss
