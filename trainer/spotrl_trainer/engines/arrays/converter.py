"""Opens what RLlib's engine saves, and what this engine saved in formats 1 and 2.

Both are pickles in the layout of RLlib's state. Anything newer passes through unchanged.
"""

from collections.abc import Callable
from typing import Any

from spotrl_contract.spec import differences
from spotrl_trainer.engines import weights
from spotrl_trainer.engines.arrays.buffers.rollout import Rollout
from spotrl_trainer.envs.normalize import rewards
from spotrl_trainer.envs.spaces import encoding
from spotrl_trainer.session.checkpoints.files import State

_SCALARS = {
    "kl": "kl_coeff", "followed_at": "target_updated_at", "log_alpha": "log_alpha",
    "updates": "updates",
}  # fmt: skip


def training_state(saved: State) -> State:
    if "rllib" not in saved:
        return saved
    filters = weights.rllib_filters(saved)
    named = weights.rllib_modules(saved).get(weights.ONLY_POLICY, {})
    state = policy(saved | {"rl_module": named, "env_to_module_connector": filters})
    state |= {rewards.KEY: saved.get(rewards.KEY, {}), weights.ACTING: weights.acting_of(saved)}
    if arrays := saved.get("arrays"):
        state |= {
            "steps": arrays["steps"],
            "optimizers": arrays["optimizers"],
            "scalars": {_SCALARS[k]: v for k, v in arrays["numbers"].items() if k in _SCALARS},
            "loop": arrays["feed"],
        }
    return state


def policy(saved: State) -> State:
    if "rl_module" not in saved:
        return saved
    return {
        encoding.KEY: encoding.version_of(saved),
        "weights": weights.from_rllib(saved["rl_module"]),
        "obs_rms": saved["env_to_module_connector"].get("Normalize", {}).get("known", {}),
    }


def replay_chunk(chunk: Any, unnormalized: Callable[[Rollout], Rollout]) -> tuple[Rollout, int]:
    """A rollout, and its first step's serial. Format 2 logged normalised steps."""
    if isinstance(chunk, dict):
        return Rollout(**chunk["rollout"]), chunk["first_serial"]
    steps, first_serial = chunk
    rollout = Rollout(
        obs=steps["observations"],
        actions=steps["chosen"]["actions"],
        rewards=steps["rewards"],
        terminated=steps["terminated"],
        done=steps["ended"],
        final_obs=steps["finals"],
        source=steps["source"],
    )
    return unnormalized(rollout), first_serial


def network_of(saved: State) -> dict[str, Any]:
    """The algorithm and its dense layers, read from the weights, where they were not noted."""
    networks = weights.from_rllib(next(iter(weights.rllib_modules(saved).values())))
    config: dict[str, Any] = {"model_config": {}}
    for key, value in weights.acting_of(saved).items():
        group, _, name = key.rpartition(".")
        if value != differences.acting({}).get(key, "NoFilter"):
            (config[group] if group else config)[name] = value

    def sizes(network: str) -> list[int]:
        return [len(values) for values in networks[network] if values.ndim == 2]

    if "target_actor" in networks:
        critics = sizes("critics")
        config |= {"actor_hiddens": sizes("actor")[:-1], "twin_q": critics.count(1) > 1}
        return {
            "algorithm": "TD3",
            "config": config | {"critic_hiddens": critics[: critics.index(1)]},
        }
    if "q_network" in networks:
        layers = sizes("q_network")
        config["dueling"] = layers[-1] == 1
        algorithm, hiddens = "DQN", layers[:-2] if config["dueling"] else layers[:-1]
    elif "actor" in networks:
        algorithm, hiddens = "SAC", sizes("actor")[:-1]
    else:
        algorithm, hiddens = "PPO", sizes("encoder") if "encoder" in networks else []
        config["model_config"]["vf_share_layers"] = "value_encoder" not in networks
        if networks.get("policy_head") and networks["policy_head"][0].ndim == 1:
            config["model_config"]["free_log_std"] = True
    if hiddens and not any(values.ndim > 2 for network in networks.values() for values in network):
        config["model_config"]["fcnet_hiddens"] = hiddens
    return {"algorithm": algorithm, "config": config}
