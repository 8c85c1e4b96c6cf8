"""A script's experiment as a spec, and its environment."""

from typing import Any

import gymnasium as gym
from gymnasium.envs import registration

from spotrl_contract.errors import RefusedError
from spotrl_contract.spec.checks.validation import check
from spotrl_contract.spec.overrides import merge
from spotrl_contract.spec.parse.document import Document
from spotrl_contract.spec.schema.model import ALGORITHMS, Spec
from spotrl_contract.spec.schema.sections import Checkpointing, Evaluation, Stop
from spotrl_trainer.envs import making
from spotrl_trainer.envs.compat.adapter import Adapter
from spotrl_trainer.errors import UserError
from spotrl_trainer.sagemaker_rl import script, settings, tuning

_STOP = {
    "episode_reward_mean": "episode_return",
    "training_iteration": "iterations",
    "timesteps_total": "env_steps",
    "episodes_total": "episodes",
    "time_total_s": "time",
}
_READ = ("env", "run", "stop", "config", "checkpoint_freq")

own_algorithm: Any = None  # For a spec to name, when the script brings a class.


def as_spec(spec: Spec, screening: bool) -> tuple[Spec, str]:
    """Also returns the table of what was translated. Whatever the spec itself says wins."""
    assert spec.entry_point
    loaded = script.load(spec.entry_point, spec.hyperparameters)
    experiment, rows = loaded.experiment, dict(loaded.methods)
    old = dict(experiment.get("config") or {})
    tuning.refuse_searches(experiment, {} if spec.stop else _renamed(experiment.get("stop")))
    algorithm = _algorithm(loaded)
    rows |= _beside_config(experiment)
    rows |= {name: "no effect: see `secondary`" for name in spec.hyperparameters if _is_stray(name)}
    if (name := _env_name(loaded)) != (current := _current(loaded, name)):
        rows[f"env {name}"] = current
    seed, evaluation = old.pop("seed", None), _evaluation(old, rows)
    if screening:
        settings.refuse_lost(old)
    config, translated = settings.translate(algorithm, old)
    given = {key: getattr(spec, key) for key in ("entry_point", "hyperparameters", "env_config")}
    changes = {
        "algorithm": algorithm,
        "env": f"{__name__}:environment",
        "env_config": given,
        "config": merge(config, spec.config),
        "seed": seed if spec.seed is None else spec.seed,
        "evaluation": spec.evaluation or evaluation,
        "stop": _stop(spec, experiment.get("stop"), rows),
        "checkpoint": _checkpointing(spec, experiment.get("checkpoint_freq"), rows),
    }
    return spec.model_copy(update=changes), _table(spec.entry_point, rows | translated)


def environment(config: making.Config) -> Any:
    loaded = script.load(config["entry_point"], config["hyperparameters"])
    old, name = loaded.experiment.get("config") or {}, _env_name(loaded)
    own = making.Config(merge(old.get("env_config") or {}, config["env_config"]))
    vars(own).update(vars(config))
    try:
        if creator := loaded.envs.get(name) or (name if callable(name) else None):
            env = making.call(creator, own) if isinstance(creator, type) else creator(own)
        else:
            env = making.create_as_written(_current(loaded, name), own)
    except ImportError as error:
        raise script.explained(error) from error
    return gym.wrappers.TimeLimit(Adapter(env), int(old["horizon"])) if old.get("horizon") else env


def _env_name(loaded: script.Script) -> Any:
    experiment = loaded.experiment
    name = experiment.get("env") or (experiment.get("config") or {}).get("env")
    if not name:
        raise UserError("entry_point: the experiment names no `env`")
    if str(name).startswith("Roboschool"):
        raise UserError(f"entry_point: {script.ROBOSCHOOL}")
    return name


def _current(loaded: script.Script, name: Any) -> Any:
    """Gymnasium has dropped some versions, such as Pendulum-v0."""
    if not isinstance(name, str) or name in loaded.envs or name in gym.registry:
        return name
    namespace, base, _ = registration.parse_env_id(name)
    newest = registration.find_highest_version(namespace, base)
    return name if newest is None else registration.get_env_id(namespace, base, newest)


def _algorithm(loaded: script.Script) -> str:
    global own_algorithm
    run = loaded.experiment.get("run")
    if isinstance(own_algorithm := loaded.algorithms.get(str(run), run), type):
        return f"{__name__}:own_algorithm"
    if str(run).upper() not in ALGORITHMS:
        nearest = {"APEX": "DQN", "APEX_DDPG": "DDPG"}.get(str(run), "PPO")
        raise UserError(
            f"entry_point: RLlib no longer has {run}; the nearest is {nearest}, which the "
            f"hyperparameter `rl.training.run: {nearest}` selects"
        )
    return str(run).upper()


def _is_stray(hyperparameter: str) -> bool:
    return hyperparameter.startswith("rl.") and not hyperparameter.startswith("rl.training.")


def _beside_config(experiment: dict[str, Any]) -> dict[str, str]:
    if experiment.get("restore"):
        raise UserError("entry_point: `restore`: old checkpoints cannot be read; see `warm_start`")
    unread = (key for key, value in experiment.items() if key not in _READ and value is not None)
    hints = {"num_samples": "no effect: give `seed` a list, or see `search`"}
    return {key: hints.get(key, "no effect") for key in unread}


def _evaluation(old: dict[str, Any], rows: dict[str, str]) -> Evaluation | None:
    episodes = old.pop("evaluation_num_episodes", 10)
    if not old.pop("evaluation_interval", None):
        return None
    rows["evaluation_interval"] = f"evaluation: {episodes} episodes at each checkpoint"
    return Evaluation(episodes=episodes)


def _stop(spec: Spec, old: Any, rows: dict[str, str]) -> Stop:
    if spec.stop:
        if old:
            rows["stop"] = "no effect: the spec's stop wins"
        return spec.stop
    if not isinstance(old, dict) or not old or not old.keys() <= _STOP.keys():
        known = ", ".join(_STOP)
        raise UserError(
            f"entry_point: its stop ({old!r}) must use {known}; or give the spec a `stop`"
        )
    if spec.deadline and old.keys() == {"episode_reward_mean"}:
        raise UserError("deadline: the script's stop cannot be counted; give the spec a `stop`")
    rows |= {f"stop.{key}": f"stop.{_STOP[key]}" for key in old}
    try:
        return check(Stop, Document(_renamed(old)))
    except RefusedError as refusal:
        raise UserError(f"entry_point: stop: {refusal}") from None


def _renamed(stop: Any) -> dict[str, Any]:
    return {_STOP[key]: stop[key] for key in stop if key in _STOP} if isinstance(stop, dict) else {}


def _checkpointing(spec: Spec, frequency: Any, rows: dict[str, str]) -> Checkpointing:
    if not frequency:
        return spec.checkpoint
    every = spec.checkpoint.every or f"{int(frequency)} iterations"
    rows["checkpoint_freq"] = f"checkpoint.every: {every}"
    return spec.checkpoint.model_copy(update={"every": every})


def _table(entry_point: str, rows: dict[str, str]) -> str:
    rows = rows or {"everything": "as it is"}
    width = max(map(len, rows))
    lines = [f"  {old:{width}}  {new}" for old, new in rows.items()]
    title = f"{entry_point} was written for an older Ray, and is read like this:"
    return "\n".join([title, *lines])
