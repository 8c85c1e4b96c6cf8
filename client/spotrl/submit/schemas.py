"""The spec's JSON Schema, for editors."""

from typing import Annotated, Any, get_origin

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from spotrl_contract.spec.schema.model import ALGORITHMS, Spec
from spotrl_contract.spec.settings import algorithms, rllib, types
from spotrl_contract.spec.settings.algorithms import Group

_TYPES = {
    f"config.{name}": value
    for name, value in vars(types).items()
    if get_origin(value) is Annotated and not name.startswith("_")
}


def schema() -> dict[str, Any]:
    made = _loosened(Spec.model_json_schema())
    made["properties"]["algorithm"]["examples"] = list(ALGORITHMS)
    made["properties"]["deadline"]["anyOf"].append({"type": ["string", "number"]})
    made["properties"]["simulator"]["anyOf"].append({"type": ["string", "array"]})
    wrapper = {"type": ["string", "object"]}
    made["properties"]["env_wrappers"] = {"anyOf": [{"type": "array", "items": wrapper}, wrapper]}
    made["$defs"] |= {name: _nullable(annotation) for name, annotation in _TYPES.items()}
    ways = (["env", "stop"], ["command"], ["entry_point", "source"], ["extends"])
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **made,
        "anyOf": [{"required": way} for way in ways],
        "allOf": list(map(_config_of, ALGORITHMS)),
    }


def _config_of(algorithm: str) -> dict[str, Any]:
    """A name of RLlib's that no engine reads is left to submission, which says what to use."""
    fields = algorithms.fields_of(algorithms.BY_NAME.get(algorithm, Group))
    properties = _properties(rllib.SETTINGS[algorithm], fields)
    inner = {"model_config": rllib.MODEL_CONFIG[algorithm], "replay_buffer_config": rllib.BUFFER}
    for key in sorted(inner.keys() & properties.keys()):
        inner_fields = algorithms.fields_of(type(fields[key].default)) if key in fields else {}
        properties[key] = {"properties": _properties(inner[key], inner_fields)}
    others = "|".join(sorted(rllib.names(algorithm) - properties.keys()))
    config = {
        "properties": properties,
        "patternProperties": {f"^({others})$": {}},
        "additionalProperties": False,
    }
    named = {"required": ["algorithm"], "properties": {"algorithm": {"const": algorithm}}}
    return {"if": named, "then": {"properties": {"config": config}}}


def _properties(table: rllib.Table, fields: dict[str, FieldInfo]) -> dict[str, Any]:
    """Null leaves any of them unset."""
    properties = {}
    for key, annotation in table.items():
        name = next((name for name, t in _TYPES.items() if t | None == annotation | None), None)
        properties[key] = {"$ref": f"#/$defs/{name}"} if name else _nullable(annotation)
        if (field := fields.get(key)) and field.description:
            properties[key] |= {"description": field.description, "default": field.default}
    return properties


def _nullable(annotation: Any) -> Any:
    return _loosened(TypeAdapter(annotation | None).json_schema(), loosely=False)


def _loosened(node: Any, loosely: bool = True) -> Any:
    """One item may stand for a list of one, and a number or a switch for its text."""
    if isinstance(node, list):
        return [_loosened(item, loosely) for item in node]
    if not isinstance(node, dict):
        return node
    bounds = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
    node = {bounds.get(k, k): _loosened(v, loosely) for k, v in node.items() if k != "title"}
    if not loosely:
        return node
    if node.get("type") == "string":
        return node | {"type": ["string", "number", "boolean"]}
    return {"anyOf": [node, node["items"]]} if node.get("type") == "array" else node
