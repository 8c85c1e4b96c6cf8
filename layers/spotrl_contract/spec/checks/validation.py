"""Turns a document into a spec, or names every faulty key and what would be right."""

import copy
import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import botocore.session
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from spotrl_contract.errors import RefusedError
from spotrl_contract.spec import choices
from spotrl_contract.spec.checks import commands, config, search_checks, simulators
from spotrl_contract.spec.differences import as_trained
from spotrl_contract.spec.overrides import override, resolved
from spotrl_contract.spec.parse.document import Document, Fault, KeyPath, suggest
from spotrl_contract.spec.schema import paths
from spotrl_contract.spec.schema.model import BY_KEYS, BY_NAME, POLICY_RETURN, Spec
from spotrl_contract.spec.schema.search import Search
from spotrl_contract.spec.schema.sections import Evaluation
from spotrl_contract.spec.schema.values import (
    CHECKPOINT_ID,
    RUN_NAME,
    full_instance_type,
    unquoted_settings,
)

Model = TypeVar("Model", bound=BaseModel)

NODES_OWN = {
    "HOME", "ORT_DISABLE_TELEMETRY", "RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_TMPDIR",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USAGE_STATS_ENABLED", "RAY_USAGE_STATS_REPORT_URL",
    "SPOTRL_CHECKPOINT_DIR", "SPOTRL_CPUS", "SPOTRL_EPOCH", "SPOTRL_HEAD_ADDRESS", "SPOTRL_NODE",
    "SPOTRL_METRICS_FILE", "SPOTRL_RUN_ID", "SPOTRL_SAVED", "SPOTRL_SEED",
}  # fmt: skip
_MOST_PROBLEMS = 50
_WARM_START = (
    rf"((s3://[^/\s]+/)?runs/)?{RUN_NAME}/?(@(best|latest|{CHECKPOINT_ID}))?"
    rf"|(s3://[^/\s]+/)?runs/[^/]+/checkpoints/{CHECKPOINT_ID}/?"
    r"|s3://[^/\s]+/(?!runs/)[^/]+/.+"
)
_PLACES = "an algorithm's would be config.{key}, and a command's hyperparameters.{key}; or "
_ONE_POLICY = "`self_play` trains one policy for all seats; remove this"
_EXAMPLES = {"env": "CartPole-v1", "stop": "{env_steps: 100000}"}


def check_spec(document: Document) -> tuple[Spec, list[str]]:
    """A new submission, and a warning for each thing in it that will have no effect."""
    raw = document.value if isinstance(document.value, dict) else {}
    try:
        given = unquoted_settings(raw["config"]) if isinstance(raw.get("config"), dict) else {}
    except ValueError:  # The model meets the same value, and refuses it with its line.
        given = {}
    algorithm = str(raw.get("algorithm")).strip().upper()
    if not any(raw.get(key) for key in ("algorithm", "command", "entry_point")):
        algorithm = next(iter(config.candidates(given)), "PPO")
    review = config.review(algorithm, given, is_tuned=raw.get("defaults") != "rllib")
    spec = check_changed(
        document,
        [*review.faults, *_stray_comma(raw), *_no_warm_start(raw), *_two_seeds(raw, given)],
    )
    spec = spec.model_copy(update={"config": review.settled})
    if spec.search and not raw["search"].get("space"):
        spec = _with_adjustments(spec, spec.search)
    if spec.search:
        _refuse(document, list(search_checks.faults(spec, spec.search, varied)))
    idle = [
        *review.idle,
        *commands.idle(spec),
        *_overruled(spec),
        *_search_warnings(spec, document),
    ]
    return spec, _problems(document, idle)


def _with_adjustments(spec: Spec, search: Search) -> Spec:
    """Gives a search the default space, and an evaluation: exploring lowers training returns."""
    fixed = {f"adjust.{name}": why for name, why in choices.unadjustable(spec)}
    if not (space := {key: values for key, values in search.space.items() if key not in fixed}):
        why = "; ".join(dict.fromkeys(fixed.values()))
        raise RefusedError(f"search.space: is required, since {why}")
    own = {"search": search.model_copy(update={"space": space})}
    return spec.model_copy(update=own | {"evaluation": spec.evaluation or Evaluation()})


def varied(spec: Spec, values: dict[str, Any]) -> tuple[Spec, list[str]]:
    """A search's spec as a plain one, with these values set."""
    plain = Document(as_trained(spec, exclude={"search"}, exclude_defaults=True))
    if "seed" in values:
        plain.value.get("config", {}).pop("seed", None)
    for key, value in values.items():
        override(plain, key, copy.deepcopy(value))
    return check_spec(plain)


def check_changed(document: Document, more: Iterable[Fault] = ()) -> Spec:
    """A stored run's spec keeps its `config`, even one that would be refused today."""
    raw = document.value if isinstance(document.value, dict) else {}
    spec = check(Spec, document, [*_missing(raw), *_unknown_machines(raw), *more])
    checks = commands.faults, simulators.faults, _self_play_faults, choices.faults
    _refuse(document, [fault for faults in checks for fault in faults(spec)])
    return spec


def check(model: type[Model], document: Document, more: Iterable[Fault] = ()) -> Model:
    if not isinstance(document.value, dict):
        raise RefusedError("the file must hold keys and values, like `env: CartPole-v1`")
    faults = list(more)
    try:
        checked = model.model_validate(document.value, extra="forbid")
    except ValidationError as error:
        faults = [_explain(model, detail) for detail in error.errors()[:_MOST_PROBLEMS]] + faults
    _refuse(document, faults)
    return checked


def _refuse(document: Document, faults: list[Fault]) -> None:
    if faults:
        raise RefusedError(*_problems(document, faults))


def _problems(document: Document, faults: list[Fault]) -> list[str]:
    return [document.problem(*fault)[:500] for fault in faults[:_MOST_PROBLEMS]]


def _explain(model: type[BaseModel], detail: ErrorDetails) -> Fault:
    path = tuple(part for part in detail["loc"] if part not in ("[key]", BY_NAME, BY_KEYS))
    # Refusals are logged, so these two must not repeat the value.
    if path[:1] == ("environment",) and detail["type"] != "value_error":
        return path, "must be names with text, like `environment: {LEVEL: hard}`"
    if path[:1] == ("secrets",) and detail["type"] != "value_error":
        return path, "must be up to 20 variables with names, like `secrets: {TOKEN: rl/token}`"
    match detail["type"]:
        case "extra_forbidden":
            key, known = str(path[-1]), paths.keys_at(model, path[:-1])
            places = _PLACES.format(key=key) if model is Spec and len(path) == 1 else ""
            return path, f"unknown key; {suggest(key, known, places + 'use ' + ', '.join(known))}"
        case "value_error":
            return path, detail["msg"].removeprefix("Value error, ")
        case "missing":
            return path, "is required"
        case "model_type":
            known = paths.keys_at(model, path)
            return path, f"must hold keys ({', '.join(known)}), not {detail['input']!r}"
    if not re.match(r"\w+ should", message := detail["msg"]):
        return path, f"cannot be {detail['input']!r}: {message.lower()}"
    expected = re.sub(r"^\w+ should|, unable to .*|, got a .*| after validation.*", "", message)
    return path, f"must{expected}, not {detail['input']!r}"


def _missing(raw: dict[str, Any]) -> Iterator[Fault]:
    """A spec names either what to train, or a command or a launcher script that does."""
    given = {key for key, value in raw.items() if value not in (None, {}, [])}
    if raw.get("command") is not None:
        return
    if "entry_point" in given:
        for key in sorted(given & {"algorithm", "env"}):
            yield (key,), "the script in entry_point chooses this; remove one of the two"
        if "source" not in given:
            yield ("source",), "is required with entry_point, like `source: ./src`"
        return
    for key, example in _EXAMPLES.items():
        if raw.get(key) is None:
            yield (key,), f"is required, like `{key}: {example}`"
    if raw.get("defaults") == "rllib" and "algorithm" not in given:
        yield ("algorithm",), "is required with `defaults: rllib`, like `algorithm: PPO`"
    if "hyperparameters" in given:
        why = "are for a `command` or an entry_point; use config or env_config"
        yield ("hyperparameters",), why


def _stray_comma(raw: dict[str, Any]) -> Iterator[Fault]:
    if str(raw.get("env")).endswith(","):
        yield ("env",), "ends in a comma; remove it"


def _no_warm_start(raw: dict[str, Any]) -> Iterator[Fault]:
    if isinstance(raw.get("warm_start"), dict):
        return
    source = str(raw.get("warm_start") or "").strip()
    is_a_file = re.search(r"\.(ckpt|h5|onnx|pt|pth|safetensors|tar\.gz|zip)$", source)
    if source and (is_a_file or not re.fullmatch(_WARM_START, source)):
        forms = (
            "RUN, RUN@latest, RUN@ID, the s3:// address of a run or a checkpoint of spotrl, "
            "{imitate: module:function} or {demonstrations: FILE}"
        )
        yield ("warm_start",), f"must be {forms}, not {source!r}"


def _self_play_faults(spec: Spec) -> Iterator[Fault]:
    if not spec.self_play or spec.command:
        return
    if spec.algorithm not in (None, "PPO") or spec.engine == "rllib" or spec.entry_point:
        yield ("self_play",), "needs PPO on the array engine"
    for name in sorted(spec.config.keys() & {"policy_mapping_fn", "policies_to_train"}):
        yield ("config", name), _ONE_POLICY
    if spec.stop and spec.stop.policy_return:
        yield ("stop", "policy_return"), _ONE_POLICY
    if POLICY_RETURN in spec.checkpoint.best_by:
        yield ("checkpoint", "best_by"), _ONE_POLICY
    if spec.stop and spec.stop.episodes:
        yield ("stop", "episodes"), "with `self_play` only scored games are counted; use env_steps"


def _overruled(spec: Spec) -> Iterator[Fault]:
    for key in filter(str.isdecimal, spec.env_config):
        yield ("env_config", key), "is a name, and so text; a key can be a number one level down"
    for name in sorted(spec.environment.keys() & NODES_OWN):
        yield ("environment", name), "has no effect, since each node sets it for itself"
    for name in spec.prices:
        if name not in _instance_types():
            yield ("prices", name), f"has no effect, since {_no_such_type(name)}"


def _two_seeds(raw: dict[str, Any], settings: dict[str, Any]) -> Iterator[Fault]:
    if len({str(keys["seed"]) for keys in (raw, settings) if keys.get("seed") is not None}) > 1:
        yield ("config", "seed"), "would be ignored beside the spec's own `seed`; keep one"


def _search_warnings(spec: Spec, document: Document) -> Iterator[Fault]:
    if spec.search is None:
        return
    yield from search_checks.idle(spec, spec.search, varied)
    for key in (resolved(name, spec.aliases) for name in spec.search.space):
        if (path := tuple(key.split("."))) in document.lines and key not in ("algorithm", "env"):
            yield path, "has no effect, since search.space gives its values"


def _unknown_machines(raw: Any) -> Iterator[Fault]:
    """Not in the model: a stored run must still open when this list has changed."""
    for key in ("primary", "secondary", "export"):
        for path, group in _items(raw.get(key), (key,)):
            names = group.get("instance_type") if isinstance(group, dict) else None
            for place, name in _items(names, (*path, "instance_type")):
                if isinstance(name, str) and full_instance_type(name) not in _instance_types():
                    yield place, _no_such_type(name)


def _no_such_type(written: str) -> str:
    hint = suggest(full_instance_type(written), _instance_types(), "write it like ml.c5.xlarge")
    return f"SageMaker has no instance type {written!r}; {hint}"


def _items(value: Any, path: KeyPath) -> list[tuple[KeyPath, Any]]:
    if isinstance(value, list):
        return [((*path, n), item) for n, item in enumerate(value[:_MOST_PROBLEMS])]
    return [(path, value)]


@functools.cache
def _instance_types() -> frozenset[str]:
    model = botocore.session.get_session().get_service_model("sagemaker")
    return frozenset(model.shape_for("TrainingInstanceType").metadata["enum"])
