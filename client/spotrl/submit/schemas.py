"""The spec's JSON Schema, for editors."""

from typing import Any

from spotrl_contract.spec.schema.model import ALGORITHMS, Spec


def schema() -> dict[str, Any]:
    made = _loosened(Spec.model_json_schema())
    made["properties"]["algorithm"]["examples"] = list(ALGORITHMS)
    made["properties"]["deadline"]["anyOf"].append({"type": ["string", "number"]})
    made["properties"]["simulator"]["anyOf"].append({"type": ["string", "array"]})
    wrapper = {"type": ["string", "object"]}
    made["properties"]["env_wrappers"] = {"anyOf": [{"type": "array", "items": wrapper}, wrapper]}
    ways = (["algorithm", "env", "stop"], ["command"], ["entry_point", "source"], ["extends"])
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **made,
        "anyOf": [{"required": way} for way in ways],
    }


def _loosened(node: Any) -> Any:
    """One item may stand for a list of one, and a number or a switch for its text."""
    if isinstance(node, list):
        return [_loosened(each) for each in node]
    if not isinstance(node, dict):
        return node
    bounds = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
    node = {bounds.get(key, key): _loosened(v) for key, v in node.items() if key != "title"}
    if node.get("type") == "string":
        return node | {"type": ["string", "number", "boolean"]}
    return {"anyOf": [node, node["items"]]} if node.get("type") == "array" else node
