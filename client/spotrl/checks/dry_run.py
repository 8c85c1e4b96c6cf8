"""`spotrl check`: a short run, on a local cloud that is then thrown away."""

import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from spotrl.api.client import connect
from spotrl.api.run import Run
from spotrl.checks import command_check
from spotrl.submit import specs
from spotrl_contract.errors import NoEffectWarning, RefusedError, SpotrlError
from spotrl_contract.spec.checks.validation import varied
from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.spec.schema.sections import CODE
from spotrl_contract.spec.search_plan import proposals

_SMALLEST: dict[str, Any] = {
    "stop.iterations": 1,  # The other rules stay, since settings are chosen by them.
    "secondary": [],
    "primary.count": 1,
    "primary.ray": None,
    "primary.runners": None,
    "seed": None,
    "deadline": None,
    "checkpoint": None,
    "limits.retries": 0,
    "limits.dollars": None,
    "export.trial": False,
    "export.episodes": 1,
    "record.videos": False,
}


@dataclass(frozen=True)
class Checked:
    steps: int
    steps_per_s: float  # Of one runner, which has one core.
    learning_s: float
    formats: list[str]
    notes: list[str]
    warnings: list[str]  # What may keep it from learning.

    @property
    def lines(self) -> Iterator[str]:
        yield from self.notes
        yield from (f"warning: {text}" for text in self.warnings)
        yield f"sampled {self.steps:,} steps, at {self.steps_per_s:,.0f} a second on one core"
        yield f"learnt from them in {self.learning_s:.1f} s"
        yield f"exported and verified: {', '.join(self.formats)}"


def check(
    spec: specs.SpecLike, overrides: Mapping[str, Any] | None = None
) -> Checked | command_check.CheckedCommand:
    """Raises SpotrlError, with the traceback, if the spec would fail on a machine."""
    whole, idle = specs.resolve(spec, overrides)
    specs.warn(idle)
    table = (whole.imitation and whole.imitation.demonstrations) or ""
    if remote := [
        path for path in [*whole.source, *whole.inputs.values(), table] if path.startswith("s3://")
    ]:
        raise RefusedError(
            f"a check cannot read {remote[0]}; name a local folder for it with --set"
        )
    if whole.search:  # As one of its trials.
        whole = varied(whole, whole.search.values(next(proposals(whole.search, seed=0))))[0]
    changes = command_check.changes(whole) if whole.command else _changes(whole)
    has_warm_up = not whole.is_tuned or "num_steps_sampled_before_learning_starts" in whole.config
    if has_warm_up and whole.algorithm in ("DQN", "SAC", "DDPG", "TD3"):  # Or it learns nothing.
        changes["config.num_steps_sampled_before_learning_starts"] = 100
        changes["config.min_sample_timesteps_per_iteration"] = 150
    with tempfile.TemporaryDirectory() as home, connect(home=home) as client:
        with warnings.catch_warnings(action="ignore", category=NoEffectWarning):
            run = client.submit(whole.model_dump(mode="json"), changes)
        assert isinstance(run, Run)
        if whole.command:
            return command_check.check(run)
        if (status := run.wait()).state != "succeeded":
            raise SpotrlError(f"{status.reason}\n{status.traceback or ''}".strip())
        (line,), model = run.metrics(), run.fetch(f"{home}/out") / "model"
        return Checked(
            steps=line["env_steps"],
            steps_per_s=line["env_steps"] / line["runner_s"],
            learning_s=line["training_s"] - line["sampling_s"],
            formats=["ONNX", "SavedModel"] if any(model.rglob("saved_model.pb")) else ["ONNX"],
            notes=[event.text for event in run.events() if event.kind == "note"],
            warnings=list(status.warnings.values()),
        )


def _changes(spec: Spec) -> dict[str, Any]:
    """Other runs are not in a check's own cloud. Held-out data is tried, for one episode."""
    held_out = spec.evaluation and spec.evaluation.env_config
    return _SMALLEST | {
        "warm_start": spec.imitation and spec.imitation.model_dump(),
        "baselines": {n: own for n, own in spec.baselines.items() if re.fullmatch(CODE, own)},
        "evaluation": {"episodes": 1, "env_config": held_out} if held_out else None,
    }
