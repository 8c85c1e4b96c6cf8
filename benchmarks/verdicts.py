"""`python -m benchmarks.verdicts [PART...]`: how often verdicts and diagnoses are right.

docs/performance.md gives the method. Each result is printed as a line of JSON.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import spotrl
from benchmarks.planted import FAULTS
from spotrl_trainer.engines import choice
from spotrl_trainer.envs import episode_limit
from spotrl_trainer.evaluate import baselines, intervals
from spotrl_trainer.evaluate.survey import survey
from spotrl_trainer.export import testing
from spotrl_trainer.train.side_tasks import SurveyOrder

Line = dict[str, Any]

_SHOP = Path(__file__).parents[1] / "examples/shop.yaml"
_TRIALS = 20_000
_RETURNS: dict[str, Callable[[np.random.Generator, int], Any]] = {
    "normal": lambda draw, count: draw.normal(size=count),
    "skewed": lambda draw, count: draw.lognormal(size=count),
    "solved or not": lambda draw, count: draw.integers(2, size=count).astype(float),
}


def equal(trials: int = _TRIALS) -> Iterator[Line]:
    """The share of verdicts other than `unclear`, where both sides are drawn alike."""
    draw = np.random.default_rng(0)
    tests: list[tuple[Any, str, int]] = [(intervals.paired, "episodes", n) for n in (6, 20)]
    tests += [(intervals.unpaired, "seeds", n) for n in (3, 5)]
    for name, returns in _RETURNS.items():
        for test, unit, count in tests:
            pairs = ([returns(draw, count).tolist() for _ in range(2)] for _ in range(trials))
            wrong = sum(test(*pair).verdict() != "unclear" for pair in pairs)
            yield {"returns": name, unit: count, "wrong": wrong / trials}


def _run(spec: Any, overrides: Line) -> tuple[Any, list[Line]]:
    with tempfile.TemporaryDirectory() as home, spotrl.connect(home=home) as client:
        run = client.submit(spec, overrides | {"record.videos": False})
        assert isinstance(run, spotrl.Run)
        return run.wait(), run.metrics()


def causes() -> Iterator[Line]:
    base = {"env": "planted:Aim", "source": str(Path(__file__).parent), "seed": 1}
    for fault, kind in ({"": None} | FAULTS).items():
        own: Line = {"env_config.fault": fault, "stop.env_steps": 40_000, "limits.episode": "2s"}
        own |= {"evaluation.env_config.split": "val"} if fault == "other_data" else {}
        found = [key.removeprefix("head.") for key in _run(base, own)[0].warnings]
        yield {"fault": fault, "named": kind in found if kind else not found, "findings": found}


def imitation() -> Iterator[Line]:
    """A score is 0 for random play and 1 for the rule, on the evaluation's episodes."""
    for seed in (1, 2, 3):
        for start in (None, {"imitate": "shop:rule"}):
            own = {"seed": seed, "warm_start": start, "checkpoint.every": "2 iterations"}
            status, curve = _run(_SHOP, own)
            low, rule = (status.baselines[name].evaluation.mean for name in ("random", "rule"))
            scores = {
                line["env_steps"]: (line["evaluation"]["episode_return"] - low) / (rule - low)
                for line in curve
                if "evaluation" in line
            }
            passed = next((steps for steps, score in scores.items() if score > 1), None)
            found = {"lowest": round(min(scores.values()), 3), "above_the_rule_at": passed}
            yield {"seed": seed, "imitates": bool(start), **found, "verdict": status.verdict}


def cost() -> Iterator[Line]:
    """The seconds that baselines play, before training and in the export, over the run's own."""
    os.environ["SM_CHANNEL_DATA"] = str(_SHOP.with_name("shop") / "data")
    sys.path.append(str(_SHOP.with_name("shop") / "src"))
    short = {"env": "Pendulum-v1", "stop": {"env_steps": 100_000}}
    for given in (_SHOP, short):
        started, (status, _) = time.monotonic(), _run(given, {})
        whole_s, spec = time.monotonic() - started, status.spec
        chosen, env = spotrl.validate(status.chosen), choice.describe(status.with_choices).env_spec
        started = time.monotonic()
        survey(SurveyOrder(env, spec.baselines, chosen.evaluation, status.progress.env_steps, 20))
        for name, own in baselines.of(spec).items():
            test = env.changed(testing.env_config(spec))
            baselines.play(test, name, own, spec.test_episodes, 0, 10, episode_limit.MOST_STEPS)
        played_s = time.monotonic() - started
        yield {"env": spec.env, "whole_s": whole_s, "share": played_s / whole_s}


if __name__ == "__main__":
    parts: dict[str, Any] = {part.__name__: part for part in (equal, causes, imitation, cost)}
    for name in sys.argv[1:] or parts:
        for line in parts[name]():
            print(json.dumps(line), flush=True)
