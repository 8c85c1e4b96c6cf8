"""Turns a document into a spec, or names every faulty key and what would be right."""

import difflib
import functools
import json
import re
import typing
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import botocore.session
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from spotrl_contract.errors import RefusedError
from spotrl_contract.spec.document import Document, KeyPath
from spotrl_contract.spec.model import ALGORITHMS, Spec

Model = TypeVar("Model", bound=BaseModel)
Fault = tuple[KeyPath, str]

_MOST_PROBLEMS = 50
_EXAMPLES = {"algorithm": "PPO", "env": "CartPole-v1", "stop": "{env_steps: 100000}"}


def check_spec(document: Document) -> Spec:
    raw = document.value if isinstance(document.value, dict) else {}
    return check(Spec, document, [*_missing(raw), *_unknown_names(raw)])


def check(model: type[Model], document: Document, more: Iterable[Fault] = ()) -> Model:
    if not isinstance(document.value, dict):
        raise RefusedError("the file must hold keys and values, like `algorithm: PPO`")
    faults = list(more)
    try:
        checked = model.model_validate(document.value, extra="forbid")
    except ValidationError as error:
        faults = [_explain(model, detail) for detail in error.errors()[:_MOST_PROBLEMS]] + faults
    if faults:
        raise RefusedError(*(document.problem(*fault)[:500] for fault in faults[:_MOST_PROBLEMS]))
    return checked


def suggest(word: str, choices: Iterable[str], otherwise: str) -> str:
    close = difflib.get_close_matches(word.lower()[:100], list(choices), n=1)
    return f"did you mean {close[0]}?" if close else otherwise


def merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Mappings merge key by key; anything else is replaced."""
    merged = dict(base)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both else value
    return merged


def _explain(model: type[BaseModel], detail: ErrorDetails) -> Fault:
    path = tuple(part for part in detail["loc"] if part != "[key]")
    key = str(path[-1]) if path else ""
    match detail["type"]:
        case "extra_forbidden":
            known = _keys_at(model, path[:-1])
            return path, f"unknown key; {suggest(key, known, 'use ' + ', '.join(known))}"
        case "value_error":
            return path, detail["msg"].removeprefix("Value error, ")
        case "model_type":
            known = _keys_at(model, path)
            return path, f"must hold keys ({', '.join(known)}), not {detail['input']!r}"
    expected = re.sub(
        r"^\w+ should|, unable to .*|, got a .*| after validation.*", "", detail["msg"]
    )
    return path, f"must{expected}, not {detail['input']!r}"


def _keys_at(model: type[BaseModel], path: KeyPath) -> list[str]:
    for part in path:
        if isinstance(part, str):
            model = next(_models_in(model.model_fields[part].annotation))
    return list(model.model_fields)


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)


def _missing(raw: dict[str, Any]) -> Iterator[Fault]:
    """A spec names either what to train, or a launcher script that does."""
    given = {key for key, value in raw.items() if value not in (None, {}, [])}
    if "entry_point" in given:
        for key in sorted(given & {"algorithm", "env"}):
            yield (key,), "the script in entry_point chooses this; remove one of the two"
        if "source" not in given:
            yield ("source",), "is required with entry_point, like `source: ./src`"
        return
    for key, example in _EXAMPLES.items():
        if raw.get(key) is None:
            yield (key,), f"is required, like `{key}: {example}`"
    if "hyperparameters" in given:
        yield ("hyperparameters",), "are for a script in entry_point; use config or env_config"


def _unknown_names(raw: Any) -> Iterator[Fault]:
    """Checked at submission only: a stored run must still open when these lists have changed."""
    yield from _unknown_settings(str(raw.get("algorithm")).strip().upper(), raw.get("config"))
    for key in ("primary", "secondary", "export"):
        for path, group in _each(raw.get(key), (key,)):
            names = group.get("instance_type") if isinstance(group, dict) else None
            for place, name in _each(names, (*path, "instance_type")):
                full = "ml." + str(name).strip().lower().removeprefix("ml.")
                if isinstance(name, str) and full not in _instance_types():
                    hint = suggest(full, _instance_types(), "write it like ml.c5.xlarge")
                    yield place, f"SageMaker has no instance type {name!r}; {hint}"


def _unknown_settings(algorithm: str, config: Any) -> Iterator[Fault]:
    if algorithm in ALGORITHMS and isinstance(config, dict):
        known = rllib_settings()["*"] + rllib_settings()[algorithm]
        for name in [name for name in config if name not in known][:_MOST_PROBLEMS]:
            hint = suggest(name, known, "see RLlib's AlgorithmConfig")
            yield ("config", name), f"{algorithm} has no such setting; {hint}"


@functools.cache
def rllib_settings() -> dict[str, list[str]]:
    """From `python -m spotrl_trainer.rllib.configuration`. Those under `*` are shared by all."""
    return dict(json.loads(Path(__file__).with_name("rllib_settings.json").read_bytes()))


def _each(value: Any, path: KeyPath) -> list[tuple[KeyPath, Any]]:
    if isinstance(value, list):
        return [((*path, n), item) for n, item in enumerate(value[:_MOST_PROBLEMS])]
    return [(path, value)]


@functools.cache
def _instance_types() -> frozenset[str]:
    model = botocore.session.get_session().get_service_model("sagemaker")
    return frozenset(model.shape_for("TrainingInstanceType").metadata["enum"])
