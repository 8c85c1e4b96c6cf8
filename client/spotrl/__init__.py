"""Reinforcement learning on spot machines. docs/cli.md describes this API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spotrl.api.client import Client, connect
    from spotrl.api.group import Group
    from spotrl.api.run import Run
    from spotrl.api.search import Search
    from spotrl.artifacts.loading import load
    from spotrl.artifacts.models import evaluate
    from spotrl.checks.doctor import diagnose
    from spotrl.checks.dry_run import check
    from spotrl.submit.packaging.images import push_image
    from spotrl.submit.schemas import schema
    from spotrl.submit.specs import init, validate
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
    "load",
    "push_image",
    "schema",
    "validate",
]

# Loaded on first use, so that `spotrl --help` does not wait for boto3 and pydantic.
_HOMES = {
    "Client": "spotrl.api.client",
    "Group": "spotrl.api.group",
    "RefusedError": "spotrl_contract.errors",
    "Run": "spotrl.api.run",
    "Search": "spotrl.api.search",
    "SpotrlError": "spotrl_contract.errors",
    "check": "spotrl.checks.dry_run",
    "connect": "spotrl.api.client",
    "diagnose": "spotrl.checks.doctor",
    "evaluate": "spotrl.artifacts.models",
    "init": "spotrl.submit.specs",
    "load": "spotrl.artifacts.loading",
    "push_image": "spotrl.submit.packaging.images",
    "schema": "spotrl.submit.schemas",
    "validate": "spotrl.submit.specs",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'spotrl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
