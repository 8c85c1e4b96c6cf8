"""Reinforcement learning on spot machines. docs/cli.md describes this API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spotrl.client import Client, connect
    from spotrl.doctor import diagnose
    from spotrl.dry_run import check
    from spotrl.group import Group
    from spotrl.models import evaluate
    from spotrl.packaging.images import push_image
    from spotrl.run import Run
    from spotrl.schemas import schema
    from spotrl.search import Search
    from spotrl.specs import init, validate
    from spotrl_contract.errors import RefusedError, SpotrlError

__all__ = [
    "Client",
    "Group",
    "RefusedError",
    "Run",
    "Search",
    "SpotrlError",
    "check",
    "connect",
    "diagnose",
    "evaluate",
    "init",
    "push_image",
    "schema",
    "validate",
]

# Loaded on first use, so that `spotrl --help` does not wait for boto3 and pydantic.
_HOMES = {
    "Client": "spotrl.client",
    "Group": "spotrl.group",
    "RefusedError": "spotrl_contract.errors",
    "Run": "spotrl.run",
    "Search": "spotrl.search",
    "SpotrlError": "spotrl_contract.errors",
    "check": "spotrl.dry_run",
    "connect": "spotrl.client",
    "diagnose": "spotrl.doctor",
    "evaluate": "spotrl.models",
    "init": "spotrl.specs",
    "push_image": "spotrl.packaging.images",
    "schema": "spotrl.schemas",
    "validate": "spotrl.specs",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'spotrl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
