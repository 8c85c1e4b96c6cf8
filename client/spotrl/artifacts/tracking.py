"""Copies a run to MLflow from this machine, so that jobs need no way out and no key."""

import math
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from spotrl.artifacts import results
from spotrl.backends.targets import Target
from spotrl_contract.errors import RefusedError, SpotrlError
from spotrl_contract.protocol.record import Record
from spotrl_contract.spec import differences
from spotrl_contract.storage import metrics
from spotrl_contract.storage.metrics import Line

_MEASURES = ("episode_return", "iteration", "episodes", "training_s", "env_crashes")
_STATUSES = {"succeeded": "FINISHED", "failed": "FAILED", "stopped": "KILLED"}
_LINES_AT_ONCE = 200


@dataclass(frozen=True)
class Synced:
    """What was new."""

    run_id: str  # MLflow's.
    address: str
    settings: int
    iterations: int
    model: bool


def sync(to: str, target: Target, record: Record, curve: list[Line]) -> Synced:
    if to.lower() != "mlflow":
        raise RefusedError(f"--to {to}: must be mlflow; other trackers read the TensorBoard files")
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    try:
        import mlflow
    except ModuleNotFoundError:
        remedy = "install spotrl again with [mlflow] after its name"
        raise SpotrlError(f"syncing needs the `mlflow` extra: {remedy}") from None
    try:
        copy = _Copy(mlflow.MlflowClient(), record)
        found = copy.settings(), copy.curve(curve), copy.model(target)
        copy.state()
    except mlflow.MlflowException as error:
        raise SpotrlError(f"MLflow: {error.message}; check MLFLOW_TRACKING_URI") from None
    return Synced(copy.id, mlflow.get_tracking_uri(), *found)


class _Copy:
    """Tags on MLflow's run say how far it has come, so any machine can go on from there."""

    def __init__(self, client: Any, record: Record) -> None:
        self._client = client
        self._record = record
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "spotrl"
        known = client.get_experiment_by_name(name)
        experiment = known.experiment_id if known else client.create_experiment(name)
        earlier = client.search_runs([experiment], f"tags.`spotrl.id` = '{record.id}'")
        tags = {_name(key): value for key, value in record.spec.tags.items()}
        tags |= {"spotrl.id": record.id} | ({"spotrl.group": record.group} if record.group else {})
        began_ms = _ms(record.created_at.timestamp())
        run = earlier[0] if earlier else client.create_run(experiment, began_ms, tags, record.name)
        self._held = run.data
        self.id: str = run.info.run_id

    def settings(self) -> int:
        """MLflow never changes a parameter, so a resume's change is one more."""
        from mlflow.entities import Param

        record, wanted = self._record, dict[str, str]()
        for change in reversed(record.changes):
            for key, (old, new) in change.values.items():
                wanted |= {key: old, f"{key} from step {change.env_steps}": new}
        # After a resume that adjusts them, the record lacks the choices that the run began with.
        is_adjusted = any(key.startswith("adjust.") for key in wanted)
        flat = differences.flat(record.spec if is_adjusted else record.with_choices)
        wanted = {k: shown for k, (_, shown) in differences.between({}, flat).items()} | wanted
        named = {_name(key): value for key, value in wanted.items()}
        params = [Param(k, value) for k, value in named.items() if k not in self._held.params]
        self._client.log_batch(self.id, params=params)
        return len(params)

    def curve(self, curve: list[Line]) -> int:
        """Up to the last checkpoint, since what came after it may be lost and trained again."""
        from mlflow.entities import Metric

        latest, after = self._record.checkpoint("latest"), self._held.tags.get("spotrl.synced", 0)
        kept = latest.progress.iteration if latest else 0
        new = [line for line in curve if line["iteration"] <= kept and line["time"] > float(after)]
        for start in range(0, len(new), _LINES_AT_ONCE):
            lines = new[start : start + _LINES_AT_ONCE]
            points = [
                Metric(_name(name), value, _ms(line["time"]), line["env_steps"])
                for line in lines
                for name, value in _numbers(line)
            ]
            self._client.log_batch(self.id, points)
            self._client.set_tag(self.id, "spotrl.synced", repr(lines[-1]["time"]))
        return len(new)

    def model(self, target: Target) -> bool:
        model = self._record.model
        if model is None or self._held.tags.get("spotrl.model") == model.prefix:
            return False
        with tempfile.TemporaryDirectory() as scratch:
            target.read(partial(results.fetch_model, self._record, Path(scratch)))
            self._client.log_artifacts(self.id, f"{scratch}/model", "model")
        if model.episode_return is not None:
            self._client.log_metric(self.id, "model/episode_return", model.episode_return)
        self._client.set_tag(self.id, "spotrl.model", model.prefix)
        return True

    def state(self) -> None:
        if status := _STATUSES.get(self._record.state):
            self._client.set_terminated(self.id, status, _ms(self._record.state_since.timestamp()))
        else:
            self._client.update_run(self.id, "RUNNING")


def _numbers(line: Line) -> Iterator[tuple[str, float]]:
    values = {name: line.get(name) for name in _MEASURES}
    for group in metrics.GROUPS:
        values |= {f"{group}/{name}": value for name, value in line.get(group, {}).items()}
    return ((name, v) for name, v in values.items() if v is not None and math.isfinite(v))


def _name(text: str) -> str:
    """MLflow takes few signs, and nothing that looks like a way out of a folder."""
    return re.sub(r"[^\w. /-]|(?<=[./])[./]+|^[./]|[./]$", "_", text)[:250]


def _ms(seconds: float) -> int:
    return round(seconds * 1000)
