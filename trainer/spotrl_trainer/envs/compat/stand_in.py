"""For a class that takes an environment's place, where users' code expects the environment."""

from typing import Any


class StandIn:
    """Once `_core` is set, a public name that it lacks is read from, and set on, that object."""

    _core: Any

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "_core" not in vars(self):
            raise AttributeError(name)
        return getattr(self._core, name)

    def __setattr__(self, name: str, value: Any) -> None:
        own = name.startswith("_") or name in vars(self) or hasattr(type(self), name)
        if own or "_core" not in vars(self):
            super().__setattr__(name, value)
        else:
            setattr(self._core, name, value)
