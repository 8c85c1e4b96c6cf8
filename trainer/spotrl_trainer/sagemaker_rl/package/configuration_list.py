"""Overrides with dotted names."""

from typing import Any

from spotrl_trainer.errors import UserError


class ConfigurationList:
    def __init__(self) -> None:
        self.hp_dict: dict[str, Any] = {}

    def store(self, name: str, value: Any) -> None:
        self.hp_dict[name] = value

    def apply_subset(self, config_object: Any, prefix: str) -> None:
        for name in [name for name in self.hp_dict if name.startswith(prefix)]:
            *parents, last = name.removeprefix(prefix).split(".")
            node = config_object
            try:
                for part in parents:
                    node = node[int(part)] if isinstance(node, list) else node.setdefault(part, {})
                node[int(last) if isinstance(node, list) else last] = self.hp_dict.pop(name)
            except (AttributeError, IndexError, TypeError, ValueError):
                raise UserError(f"hyperparameters.{name}: {node!r} has no such part") from None
