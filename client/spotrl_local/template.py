"""Reads template.yaml, the one source of the functions' wiring, variables and policies."""

import functools
import re
from dataclasses import dataclass
from importlib import resources
from typing import Any

import yaml

from spotrl_local import ACCOUNT, BUCKET, REGION

_NOTHING = object()
_NAMES = {
    "AWS::AccountId": ACCOUNT,
    "AWS::NoValue": _NOTHING,
    "AWS::Partition": "aws",
    "AWS::Region": REGION,
    "AWS::StackName": "local",
    "AWS::URLSuffix": "amazonaws.com",
    "Bucket": BUCKET,
    "Bucket.Arn": f"arn:aws:s3:::{BUCKET}",
    "Repository": "spotrl-local",
    "Repository.Arn": f"arn:aws:ecr:{REGION}:{ACCOUNT}:repository/spotrl-local",
    "Topic": f"arn:aws:sns:{REGION}:{ACCOUNT}:spotrl",
    "TrainerRole.Arn": f"arn:aws:iam::{ACCOUNT}:role/spotrl-trainer",
}


@dataclass(frozen=True)
class Function:
    name: str
    handler: str
    patterns: list[dict[str, Any]]
    scheduled: bool

    def wakes_on(self, event: dict[str, Any]) -> bool:
        return any(matches(pattern, event) for pattern in self.patterns)


@dataclass(frozen=True)
class _Call:
    name: str
    argument: Any


class _Loader(yaml.SafeLoader):
    def call(self, name: str, node: yaml.Node) -> _Call:
        if isinstance(node, yaml.SequenceNode):
            return _Call(name, self.construct_sequence(node, deep=True))
        return _Call(name, node.value)


_Loader.add_multi_constructor("!", _Loader.call)


@functools.cache
def _source() -> Any:
    return yaml.load(resources.files(__package__).joinpath("template.yaml").read_text(), _Loader)


class Template:
    def __init__(self, **parameters: object) -> None:
        self._names: dict[str, Any] = dict(_NAMES)
        for name, declared in _source()["Parameters"].items():
            value = str(parameters.pop(name, declared["Default"]))
            self._names[name] = value.split(",") if "List" in declared["Type"] else value
        if parameters:
            raise KeyError(f"the template has no parameter {', '.join(parameters)}")

    def part(self, *path: str) -> Any:
        return self._resolve(functools.reduce(lambda node, key: node[key], path, _source()))

    @property
    def environment(self) -> dict[str, str]:
        return dict(self.part("Globals", "Function", "Environment", "Variables"))

    @property
    def functions(self) -> list[Function]:
        found = []
        for name, resource in _source()["Resources"].items():
            if resource["Type"] == "AWS::Serverless::Function":
                properties = self.part("Resources", name, "Properties")
                rules = [event["Properties"] for event in properties["Events"].values()]
                patterns = [rule["Pattern"] for rule in rules if "Pattern" in rule]
                scheduled = any("Schedule" in rule for rule in rules)
                found.append(Function(name, properties["Handler"], patterns, scheduled))
        return found

    def _resolve(self, node: Any) -> Any:
        if isinstance(node, dict):
            return {key: self._resolve(value) for key, value in node.items()}
        if isinstance(node, list):
            return [item for item in map(self._resolve, node) if item is not _NOTHING]
        if not isinstance(node, _Call):
            return node
        match node.name, node.argument:
            case "Ref" | "GetAtt", name:
                return self._names.get(name, f"local-{name}")
            case "Sub", [text, names]:
                for name, value in self._resolve(names).items():
                    text = text.replace(f"${{{name}}}", value)
                return self._resolve(_Call("Sub", text))
            case "Split", [separator, text]:
                return self._resolve(text).split(separator)
            case "Sub", text:
                return re.sub(r"\$\{(.+?)}", lambda m: self._resolve(_Call("Ref", m[1])), text)
            case "If", [condition, then, otherwise]:
                return self._resolve(then if self.part("Conditions", condition) else otherwise)
            case "Join", [separator, items]:
                return separator.join(self._resolve(items))
            case "Equals", [left, right]:
                return self._resolve(left) == self._resolve(right)
            case "Not", [condition]:
                return not self._resolve(condition)
        raise NotImplementedError(f"!{node.name}")


def matches(pattern: Any, value: Any) -> bool:
    """EventBridge's matching, for the operators that the template uses. Others are an error."""
    if isinstance(pattern, dict):
        fields = value if isinstance(value, dict) else {}
        return all(key in fields and matches(rule, fields[key]) for key, rule in pattern.items())
    return any(_meets(rule, value) for rule in pattern)


def _meets(rule: Any, value: Any) -> bool:
    match rule:
        case {"prefix": prefix}:
            return str(value).startswith(prefix)
        case {"suffix": suffix}:
            return str(value).endswith(suffix)
        case dict():
            raise NotImplementedError(f"the pattern {rule}")
    return bool(rule == value)
