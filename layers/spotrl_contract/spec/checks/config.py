"""Reviews a spec's `config`. Each name takes effect, is refused, or is a hint about resources."""

import functools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError

from spotrl_contract.spec.parse.document import Fault, KeyPath, suggest
from spotrl_contract.spec.settings import rllib
from spotrl_contract.spec.settings.rllib import SETTINGS, Table

_IGNORED = "would be ignored"
_OF_DQN = ("double_q", "dueling", "epsilon")  # In `model_config`, the learner would not see them.
_NULL_IS_UNSET = ("image_channels", "num_env_runners", "seed")
_PER_POLICY = "algorithm_config_overrides_per_module"
_SYNONYMS = {"train_batch_size": "train_batch_size_per_learner", "lambda": "lambda_"}
_BATCH_NAMES = "train_batch_size_per_learner", "_train_batch_size_per_learner", "train_batch_size"
_CHOSEN_FROM = ("PPO", "SAC", "DQN", "TD3")
_MOST_SUGGESTIONS = 50  # Each takes a millisecond.
# RLlib's defaults for the batch, the minibatch and the fragment.
_SIZES = {"PPO": (4000, 128, "auto"), "APPO": (500, None, 50), "IMPALA": (500, None, 50)}


@dataclass
class Review:
    settled: dict[str, Any] = field(default_factory=dict)  # `1e6` steps as a whole number, say.
    idle: list[Fault] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)

    def check(
        self, given: dict[Any, Any], path: KeyPath, table: Table, known: Iterable[str], of: str
    ) -> dict[str, Any]:
        """Notes what is wrong or idle. A null that a setting cannot take leaves it unset."""
        settled, names = dict(given), {*known, *table}
        for name, value in given.items():
            if name in table:
                self._settle(settled, (*path, name), table[name])
            elif name not in names:
                choices = table if len(self.faults) < _MOST_SUGGESTIONS else ()
                hint = suggest(str(name), choices, "see RLlib's settings")
                self.faults.append(((*path, name), f"{of} has no such setting; {hint}"))
            elif not _is_already_so(name, value):
                if re.fullmatch(rllib.RESOURCE_HINTS, name):
                    self.idle.append(((*path, name), f"has no effect; {_instead(name, of)}"))
                else:
                    self.faults.append(((*path, name), f"{_IGNORED}; {_instead(name, of)}"))
        return settled

    def _settle(self, values: dict[Any, Any], path: KeyPath, annotation: Any) -> None:
        value = values.pop(path[-1])
        try:
            settled = _adapter(annotation).validate_python(value)
            if settled is not None or path[-1] not in _NULL_IS_UNSET:
                values[path[-1]] = settled
        except ValidationError as error:
            if value is not None:
                self.faults.append((path, str(error.errors()[0]["ctx"]["error"])))


_adapter = functools.cache(TypeAdapter)


def _is_already_so(name: str, value: Any) -> bool:
    is_switch = isinstance(value, bool | list | dict)  # 0 is equal to False, and is no switch.
    return value is None or (is_switch and value in rllib.ALREADY_SO.get(name, (False, [], {})))


def candidates(config: dict[str, Any]) -> list[str]:
    """The algorithms that spotrl may choose: those that honour all of these settings."""
    return [name for name in _CHOSEN_FROM if not review(name, config, is_tuned=True).faults]


def review(algorithm: str | None, config: dict[str, Any], is_tuned: bool = False) -> Review:
    config, names = _translated(algorithm, config), rllib.known()
    found = Review(settled=config)
    unchecked = {k: value for k, value in config.items() if _evaluates_for_callbacks(k, config)}
    checked = {name: value for name, value in config.items() if name not in unchecked}
    if algorithm not in SETTINGS:  # Its own settings are known only once its code is loaded.
        unread = set(names["*"]).difference(*SETTINGS.values())
        given = {name: value for name, value in checked.items() if name in unread}
        found.check(given, ("config",), {}, unread, "RLlib")
        return found
    known = names["*"] + names[algorithm]
    settled = found.check(checked, ("config",), SETTINGS[algorithm], known, algorithm) | unchecked
    found.settled = settled
    for name, table in _inner_tables(algorithm, settled).items():
        if name in settled:
            old = names["model_config"] if name == "model_config" else rllib.OLD_BUFFER_NAMES
            settled[name] = found.check(settled[name], ("config", name), table, old, algorithm)
    for policy, own in settled.get(_PER_POLICY, {}).items():
        given = own if isinstance(own, dict) else {}
        found.check(given, ("config", _PER_POLICY, policy), SETTINGS[algorithm], known, algorithm)
    for path, why in _overruled(algorithm, settled):
        found.faults.append((("config", *path), f"{_IGNORED} {why}"))
    if settled.get("num_env_runners") == 0:
        why = "has no effect at 0, and every core gets a runner; the least is 1"
        found.idle.append((("config", "num_env_runners"), why))
    if not found.faults:
        for name, why in _clashes(algorithm, settled, is_tuned):
            found.faults.append((("config", name), why))
    return found


def _translated(algorithm: str | None, config: dict[str, Any]) -> dict[str, Any]:
    """With the older names that have an equal today. One that clashes is left, to be refused."""
    config = dict(config)
    old, new = config.get("model"), config.get("model_config") or {}
    if isinstance(old, dict) and isinstance(new, dict) and (old | new) == (new | old):
        config["model_config"] = config.pop("model") | new
    if algorithm == "DQN" and isinstance(network := config.get("model_config"), dict):
        lifted = {k: network[k] for k in _OF_DQN if k in network and k not in config}
        config |= lifted | {"model_config": {k: network[k] for k in network if k not in lifted}}
    plain_returns = config.get("lambda_", config.get("lambda", 1)) == 1
    if algorithm == "PPO" and config.get("use_gae") is False and plain_returns:
        del config["use_gae"]
        config["lambda_"] = 1
    return config


def ignored(algorithm: str | None, config: dict[str, Any]) -> list[Fault]:
    return [fault for fault in review(algorithm, config).faults if fault[1].startswith(_IGNORED)]


def in_effect(algorithm: str | None, config: dict[str, Any]) -> dict[str, Any]:
    """Drops the unread settings that a stored run may have. A user's algorithm may read any."""
    if algorithm not in SETTINGS:
        return config
    names = rllib.known()
    idle = {*names["*"], *names[algorithm]} - SETTINGS[algorithm].keys()
    idle = {name for name in idle & config.keys() if not _evaluates_for_callbacks(name, config)}
    kept = {name: value for name, value in config.items() if name not in idle}
    for name, table in _inner_tables(algorithm, kept).items():
        with suppress(KeyError, AttributeError):
            kept[name] = {key: value for key, value in kept[name].items() if key in table}
    for (*group, name), _ in list(_overruled(algorithm, kept)):
        holder = kept[group[0]] if group else kept
        del holder[name]
    return kept


def _evaluates_for_callbacks(name: str, config: dict[str, Any]) -> bool:
    """RLlib's own evaluation settings take effect only if there are callbacks to see it."""
    has_callbacks = any(value for key, value in config.items() if str(key).startswith("callbacks"))
    return "evaluat" in str(name) and has_callbacks and bool(config.get("evaluation_interval"))


def _overruled(algorithm: str, config: dict[str, Any]) -> Iterator[tuple[tuple[str, ...], str]]:
    """The settings that have no effect because of another."""
    for name, other in _SYNONYMS.items():
        if config.keys() >= {name, other} and config[name] != config[other]:
            yield (name,), f"beside `{other}`; keep one"
    tables = _inner_tables(algorithm, config)
    groups = {name: dict(config.get(name) or {}) for name in tables}
    network, buffer = groups.get("model_config", {}), groups.get("replay_buffer_config", {})
    if not network.get("use_lstm"):
        for name in network:
            if name in tables["model_config"] and re.fullmatch("lstm_.*|max_seq_len", name):
                yield ("model_config", name), "without `use_lstm: true`"
    if algorithm == "DQN":
        for name in _OF_DQN:
            if name in network and name in config and network[name] != config[name]:
                yield ("model_config", name), f"beside `{name}`; keep one"
    usual = "EpisodeReplayBuffer" if algorithm in ("DDPG", "TD3") else ""
    if re.fullmatch("(MultiAgent)?EpisodeReplayBuffer", str(buffer.get("type", usual))):
        for name in sorted(buffer.keys() & {"alpha", "beta"}):
            yield ("replay_buffer_config", name), "without `type: PrioritizedEpisodeReplayBuffer`"


def _inner_tables(algorithm: str, config: dict[str, Any]) -> dict[str, Table]:
    """The user's own network or buffer has settings of its own."""
    tables = {}
    if not config.keys() & {"rl_module", "algo_class"}:
        tables["model_config"] = rllib.MODEL_CONFIG[algorithm]
    buffer = config.get("replay_buffer_config") or {}
    if "replay_buffer_config" in SETTINGS[algorithm] and "." not in str(buffer.get("type")):
        tables["replay_buffer_config"] = rllib.BUFFER
    return tables


def _instead(name: str, of: str) -> str:
    if of in ("DDPG", "TD3") and "fcnet_" in name:
        return "use `actor_hiddens` and `critic_hiddens`"
    hints = (hint for pattern, hint in rllib.INSTEAD.items() if re.fullmatch(pattern, name))
    return next(hints, f"{of} does not read it, so remove it")


def _clashes(algorithm: str, config: dict[str, Any], is_tuned: bool) -> Iterator[tuple[str, str]]:
    """Values that are valid alone, and that RLlib refuses together."""
    batch, minibatch, fragment = _SIZES.get(algorithm, (0, None, "auto"))
    batch_name = next((name for name in _BATCH_NAMES if name in config), _BATCH_NAMES[0])
    if is_tuned and algorithm == "PPO":  # Whichever is unset is chosen to fit.
        batch, minibatch = 0, None
    batch, minibatch = config.get(batch_name, batch), config.get("minibatch_size", minibatch)
    fragment = config.get("rollout_fragment_length", fragment)
    if algorithm in _SIZES and batch and minibatch and minibatch > batch:
        blamed = "minibatch_size" if "minibatch_size" in config else batch_name
        yield blamed, f"minibatch_size ({minibatch}) must be at most {batch_name} ({batch})"
    if algorithm == "DQN" and config.get("v_min", -10) >= config.get("v_max", 10):
        yield "v_min", "must be less than v_max"
    if fragment == "auto":
        return
    if algorithm in ("APPO", "IMPALA") and (minibatch or 0) % fragment:
        yield "minibatch_size", f"must be a multiple of rollout_fragment_length ({fragment})"
    at_once = fragment * config.get("num_envs_per_env_runner", 1)
    if algorithm == "PPO" and -batch % at_once > 0.1 * batch:
        why = f"{at_once} steps at once overshoot a batch of {batch}"
        yield "rollout_fragment_length", f"{why}; make them divide it, or remove this setting"
    n_step = config.get("n_step", 1)
    if isinstance(n_step, list) and algorithm != "SAC":
        yield "rollout_fragment_length", "RLlib takes it only where n_step is one number"
    elif fragment < (longest := n_step[1] if isinstance(n_step, list) else n_step):
        yield "rollout_fragment_length", f"must be at least n_step ({longest}), not {fragment}"
