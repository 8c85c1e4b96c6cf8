"""Runs a launcher script until it hands over, and keeps what it registered on the way."""

import functools
import importlib
import json
import os
import re
import runpy
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spotrl_trainer import patching
from spotrl_trainer.envs.compat import old_libraries
from spotrl_trainer.errors import UserError
from spotrl_trainer.node import launchers, ml_root

_COACH = (
    "Coach is retired; write a spec with `algorithm` and `env` (docs/migrating.md maps presets)"
)
ROBOSCHOOL = "Roboschool is retired; use its MuJoCo counterpart, such as Reacher-v5 or Hopper-v5"
CUSTOM_MODEL = (
    "custom models and preprocessors of the old RLlib cannot be trained; write the network as a "
    "torch RLModule and name it in `config.rl_module`, or use the built-in `model` settings"
)
_GONE = {
    r"rl_coach|sagemaker_rl\.coach_launcher": _COACH,
    r"roboschool": ROBOSCHOOL,
    r"ray\.rllib\.models|tensorflow\.|keras": CUSTOM_MODEL,
    r"ray\.tune\.(suggest|schedulers)": "this part of Tune is gone, and has no equivalent; "
    "remove it, and you will be shown the nearest `search:` block for the rest",
    r"ray\.rllib\.agents": "RLlib's old agents are gone; remove the import, and name the "
    "algorithm as text in `run`",
}


class Handover(BaseException):
    """Ends the script at the point where it would train. Not an Exception, which it might catch."""

    def __init__(self, experiments: Any, methods: dict[str, str]) -> None:
        self.experiments, self.methods = experiments, methods


@dataclass
class Script:
    experiment: dict[str, Any] = field(default_factory=dict)
    methods: dict[str, str] = field(default_factory=dict)  # What became of each override.
    envs: dict[str, Any] = field(default_factory=dict)
    algorithms: dict[str, Any] = field(default_factory=dict)


def load(entry_point: str, hyperparameters: dict[str, Any]) -> Script:
    return _load(entry_point, json.dumps(ml_root.relocated(hyperparameters)))


@functools.cache
def _load(entry_point: str, hyperparameters: str) -> Script:
    path, script = _find(entry_point), Script()
    not_a_launcher = UserError(f"entry_point: {launchers.refusal(entry_point)}")
    if not launchers.may_launch(path, [path.parents[entry_point.count("/")]]):
        raise not_a_launcher
    old_libraries.offer()
    _offer_sagemaker_rl(path.parent)
    sys.path.insert(0, str(path.parent))
    arguments = _hand_over_hyperparameters(entry_point, json.loads(hyperparameters))

    def refuse(*_: Any, **__: Any) -> None:
        raise not_a_launcher

    registers = {
        "register_env": _keeper(script.envs),
        "register_trainable": _keeper(script.algorithms),
    }
    stand_ins: dict[str, dict[str, Any]] = {
        "sys": {"argv": [str(path), *arguments]},
        "ray": {"init": lambda *_, **__: None},
        "ray.tune": registers | {"run": refuse, "run_experiments": refuse, "function": lambda f: f},
        "ray.tune.registry": registers,
    }
    with ExitStack() as stack:
        for module, names in stand_ins.items():
            for name, value in names.items():
                stack.enter_context(patching.replaced(importlib.import_module(module), name, value))
        try:
            runpy.run_path(str(path), run_name="__main__")
        except Handover as handover:
            script.experiment, script.methods = _only(handover.experiments), handover.methods
            return script
        except ImportError as error:
            raise explained(error) from error
    raise not_a_launcher


def explained(error: ImportError) -> UserError:
    general = "add its package to the source's requirements.txt"
    way = next((way for name, way in _GONE.items() if re.match(name, error.name or "")), general)
    return UserError(f"entry_point: cannot import {error.name or error}: {way}")


def _keeper(registry: dict[str, Any]) -> Any:
    return lambda name, value, *_, **__: registry.update({name: value})


def _find(entry_point: str) -> Path:
    for folder in sys.path:
        if (path := Path(folder) / entry_point).is_file():
            return path
    raise UserError(f"entry_point: there is no {entry_point} in `source`")


def _offer_sagemaker_rl(beside: Path) -> None:
    """Ours comes first. A copy in the source supplies only the modules that ours lacks."""
    ours = importlib.import_module("spotrl_trainer.sagemaker_rl.package")
    copies = [str(Path(folder) / "sagemaker_rl") for folder in [str(beside), *sys.path]]
    ours.__path__ = [ours.__path__[0], *filter(os.path.isdir, copies)]
    sys.modules["sagemaker_rl"] = ours
    sys.modules["sagemaker_rl.coach_launcher"] = None  # type: ignore[assignment]


def _hand_over_hyperparameters(entry_point: str, values: dict[str, Any]) -> list[str]:
    """As SageMaker's toolkit does: in variables and, those for the script itself, as arguments."""
    texts = {name: v if isinstance(v, str) else json.dumps(v) for name, v in values.items()}
    arguments = []
    for name, text in texts.items():
        os.environ["SM_HP_" + re.sub(r"\W", "_", name.upper())] = text
        if not name.startswith("rl."):
            arguments += [f"--{name}", text]
    os.environ.update(
        SM_HPS=json.dumps(values),
        SM_USER_ARGS=json.dumps(arguments),
        SM_USER_ENTRY_POINT=entry_point,
    )
    return arguments


def _only(experiments: Any) -> dict[str, Any]:
    if not isinstance(experiments, dict) or not isinstance(experiments.get("training"), dict):
        raise UserError('entry_point: get_experiment_config must return {"training": {...}}')
    return dict(experiments["training"])
