"""Tries on real machines what no document can promise."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from spotrl.api.client import Client, connect
from spotrl.api.run import Run
from spotrl.backends.targets import Stack
from spotrl.checks.doctor import isolation_probe
from spotrl.checks.doctor.findings import Finding, check
from spotrl_contract.errors import SpotrlError

QUESTION = "This starts a few small machines, for about one instance-hour at most. Go on?"

_SMALL = {"instance_type": ["ml.m5.large", "ml.c5.xlarge"], "capacity_wait": "5m"}
_LIMITS = {"instance_hours": 1, "wait": "20m", "retries": 0}
_CLUSTER = {
    "name": "doctor",
    "algorithm": "PPO",
    "env": "CartPole-v1",
    "config": {"train_batch_size_per_learner": 512, "num_epochs": 1},
    "stop": {"time": "30m"},
    "limits": _LIMITS,
    "primary": _SMALL,
    "secondary": _SMALL,
}
_LOG_PAUSES_S = (0, 5, 15, 40)


def try_live(stack_name: str | None, say: Callable[[str], None]) -> Iterator[Finding]:
    with connect(stack_name) as client:
        with _started(client, _CLUSTER) as run:
            finding = check("a primary and a secondary reach each other", partial(_join, run, say))
        yield check("a job's log arrives", partial(_find_log, run))
        yield finding
        if stack_name and Stack(stack_name).parameters.get("IsolateRuns") == "true":
            probe = partial(_probe_isolation, client, run.name)
            yield check("a job is kept out of other runs", probe)


@contextmanager
def _started(client: Client, spec: dict[str, Any]) -> Iterator[Run]:
    run = client.submit(spec)
    assert isinstance(run, Run)
    try:
        yield run
    finally:
        run.stop()
        run.wait()


def _join(run: Run, say: Callable[[str], None]) -> None:
    told = 0
    for status in run.watch():
        for event in run.events(told):
            if event.kind != "phase":
                say(f"      {event.text}")
            told = event.number
        if any(set(line["steps_by_node"]) - {"primary"} for line in run.metrics()):
            return
        if status.warnings:
            break
    why = next(iter(status.warnings.values()), status.reason)
    raise SpotrlError(f"no samples came from the secondary: {why}")


def _find_log(run: Run) -> None:
    for pause_s in _LOG_PAUSES_S:
        time.sleep(pause_s)
        if next(run.logs(), None):
            return
    raise SpotrlError("none came; if a machine started, its VPC may need an endpoint for `logs`")


def _probe_isolation(client: Client, other_run: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(isolation_probe.__file__, folder)
        spec = {
            "name": "doctor-isolation",
            "command": ["python", "isolation_probe.py", other_run],
            "source": folder,  # It and the input come by the session's tags.
            "inputs": {"own": folder},
            "limits": _LIMITS | {"instance_hours": 0.5},
            "primary": _SMALL,
        }
        with _started(client, spec) as run:
            ending = run.wait(lambda status: status.training_ending).training_ending
    if ending and ending.state != "succeeded":
        raise SpotrlError(ending.reason)
