"""Reads template.yaml, the one source of the functions' wiring, variables and policies."""

import functools
import re
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import yaml

from spotrl_local import ACCOUNT, BUCKET, REGION

_NOTHING = object()
_NAMES = {
    "AWS::AccountId": ACCOUNT,
    "AWS::NoValue": _NOTHING,
    "AWS::Partition": "aws",
    "AWS::Region": REGION,
    "AWS::StackId": f"arn:aws:cloudformation:{REGION}:{ACCOUNT}:stack/local/local-0",
    "AWS::StackName": "local",
    "AWS::URLSuffix": "amazonaws.com",
    "Bucket": BUCKET,
    "Bucket.Arn": f"arn:aws:s3:::{BUCKET}",
    "LauncherRole.Arn": f"arn:aws:iam::{ACCOUNT}:role/spotrl-launcher",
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
def _parse(text: str) -> Any:
    return yaml.load(text, _Loader)


class Template:
    def __init__(self, text: str = "", /, **parameters: object) -> None:
        """Without `text`, it is this release's."""
        own = files(__package__).joinpath("template.yaml")
        self._source = _parse(text or own.read_text())
        self._names: dict[str, Any] = dict(_NAMES)
        for name, declared in self._source["Parameters"].items():
            value = str(parameters.pop(name, declared["Default"]))
            self._names[name] = value.split(",") if "List" in declared["Type"] else value
        if parameters:
            raise KeyError(f"the template has no parameter {', '.join(parameters)}")

    def part(self, *path: str) -> Any:
        return self._resolve(functools.reduce(lambda node, key: node[key], path, self._source))

    @functools.cached_property
    def resources(self) -> dict[str, Any]:
        """Those that these parameters make."""
        return {
            name: self.part("Resources", name)
            for name, resource in self._source["Resources"].items()
            if "Condition" not in resource or self.part("Conditions", resource["Condition"])
        }

    @property
    def environment(self) -> dict[str, str]:
        return dict(self.part("Globals", "Function", "Environment", "Variables"))

    @property
    def functions(self) -> list[Function]:
        """The coordinator's."""
        found = []
        for name, resource in self._source["Resources"].items():
            if (
                resource["Type"] == "AWS::Serverless::Function"
                and "Events" in resource["Properties"]
            ):
                properties = self.part("Resources", name, "Properties")
                rules = [event["Properties"] for event in properties["Events"].values()]
                patterns = [rule["Pattern"] for rule in rules if "Pattern" in rule]
                scheduled = any("Schedule" in rule for rule in rules)
                found.append(Function(name, properties["Handler"], patterns, scheduled))
        return found

    def _resolve(self, node: Any) -> Any:
        if isinstance(node, dict):
            resolved = {key: self._resolve(value) for key, value in node.items()}
            return {key: value for key, value in resolved.items() if value is not _NOTHING}
        if isinstance(node, list):
            return [item for item in map(self._resolve, node) if item is not _NOTHING]
        if not isinstance(node, _Call):
            return node
        match node.name, node.argument:
            case "Ref" | "GetAtt", name:
                return self._names.get(name, f"local-{name}")
            case "Sub", [text, own]:
                names = self._names | self._resolve(own)
                text = re.sub(r"\$\{([^!]+?)}", lambda m: names.get(m[1], f"local-{m[1]}"), text)
                return text.replace("${!", "${")
            case "Sub", text:
                return self._resolve(_Call("Sub", [text, {}]))
            case "Split", [separator, text]:
                return self._resolve(text).split(separator)
            case "Select", [place, items]:
                return self._resolve(items)[place]
            case "GetAZs", _:
                return [f"{REGION}{letter}" for letter in "abc"]
            case "Condition", name:
                return self.part("Conditions", name)
            case "And", conditions:
                return all(self._resolve(conditions))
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
