"""Reinforcement learning on spot machines. docs/cli.md describes this API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spotrl.client import Client, connect
    from spotrl.models import evaluate
    from spotrl.run import Run
    from spotrl.specs import validate
    from spotrl_contract.files import RefusedError, SpotrlError

__all__ = ["Client", "RefusedError", "Run", "SpotrlError", "connect", "evaluate", "validate"]

# Loaded on first use, so that `spotrl --help` does not wait for boto3 and pydantic.
_HOMES = {
    "Client": "spotrl.client",
    "connect": "spotrl.client",
    "evaluate": "spotrl.models",
    "Run": "spotrl.run",
    "validate": "spotrl.specs",
    "RefusedError": "spotrl_contract.files",
    "SpotrlError": "spotrl_contract.files",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'spotrl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
