"""Answers a script that uses Tune's search spaces or schedulers with the nearest `search:`."""

import json
import math
from collections.abc import Iterator
from typing import Any

from ray.tune import schedulers
from ray.tune.search import sample

from spotrl_trainer import ray_private
from spotrl_trainer.errors import UserError

_STEERING = ("scheduler", "search_alg")
_SEED = "rl.training.config.seed"
_STOPS_EARLY = (
    schedulers.AsyncHyperBandScheduler,
    schedulers.HyperBandScheduler,
    schedulers.MedianStoppingRule,
)


def refuse_searches(experiment: dict[str, Any], stop: dict[str, Any]) -> None:
    """Names the keys to add to the spec. `stop` is the script's, if the spec has none."""
    scheduler, steering = experiment.get("scheduler"), [k for k in _STEERING if experiment.get(k)]
    mutations = {"config": ray_private.mutations(scheduler)}
    found = dict(_domains(mutations, "rl.training", _as_domain))
    found |= _domains(experiment, "rl.training")
    if not (found or steering):
        return
    nearest = {key: _nearest(domain) for key, domain in found.items()}
    space = {key: axis for key, (axis, _) in nearest.items() if axis}
    lacking = [f"{key}: {note}" for key, (_, note) in nearest.items() if note]
    lacking += _of_steering(experiment, space)
    space.pop(_SEED, None)
    lines = []
    if stop and space:
        lines.append(f"stop: {_flow(stop)}")
        if stop.keys() == {"episode_return"}:
            lines[-1] += "  # Add env_steps or time, or a bad trial would never end."
    if steering:
        off = {f"rl.training.{key}": None for key in steering}
        lines += [f"hyperparameters: {_flow(off)}"]
    if space:
        lines += ["search:", "  space:", *(f"    {k}: {_flow(v)}" for k, v in space.items())]
        lines += _extent(experiment, space)
    lines += [f"# No equivalent: {what}" for what in lacking]
    raise UserError("\n".join(["entry_point: Tune does not run here; add to the spec:", *lines]))


def _domains(value: Any, key: str, leaf: Any = lambda value: value) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and "grid_search" not in value:
        for name, inner in value.items():
            yield from _domains(inner, f"{key}.{name}", leaf)
    elif isinstance(value := leaf(value), dict | sample.Domain):
        yield key, value
    elif isinstance(value, list | tuple):
        yield from _domains(dict(enumerate(value)), key)


def _as_domain(mutation: Any) -> Any:
    """Population-based training also takes plain lists and functions."""
    if isinstance(mutation, list | tuple):
        return sample.choice(mutation)
    return sample.sample_from(mutation) if callable(mutation) else mutation


def _nearest(domain: Any) -> tuple[dict[str, Any] | None, str | None]:
    """A distribution, and what it leaves out."""
    if isinstance(domain, dict | sample.Categorical):
        kind = "grid_search" if isinstance(domain, dict) else "choice"
        values = list(domain[kind] if isinstance(domain, dict) else domain.categories)
        try:
            return {kind: json.loads(_flow(values))}, None
        except AttributeError:
            return None, "values that are not plain data; choose among them by a name"
    if not isinstance(domain, sample.Float | sample.Integer):
        return None, "a function; give its values as a range or a choice"
    sampler, note = domain.get_sampler(), None
    if isinstance(sampler, sample.Quantized):
        sampler, note = sampler.get_sampler(), f"steps of {sampler.q:g}; a choice would keep them"
    if isinstance(sampler, sample.Normal):
        bounds = [sampler.mean - 2 * sampler.sd, sampler.mean + 2 * sampler.sd]
        return {"uniform": bounds}, "a normal distribution; this spans two deviations each way"
    bounds, is_log = [domain.lower, domain.upper], isinstance(sampler, sample.LogUniform)
    if isinstance(domain, sample.Integer):
        return {"randint": bounds}, "whole numbers by their logarithm" if is_log else note
    return {"loguniform" if is_log else "uniform": bounds}, note


def _of_steering(experiment: dict[str, Any], space: dict[str, dict[str, Any]]) -> Iterator[str]:
    scheduler = experiment.get("scheduler")
    if scheduler and type(scheduler) is not schedulers.FIFOScheduler:
        stops_early = isinstance(scheduler, _STOPS_EARLY)
        why = "'s own rungs and metric" if stops_early else "; a trial keeps its settings"
        yield f"{type(scheduler).__name__}{why}"
    if _SEED in space:
        yield "a search over seeds; fix the script's, and give the spec's `seed` a list"
    if experiment.get("num_samples", 1) > 1 and all("grid_search" in v for v in space.values()):
        yield "num_samples, since a grid is tried once; its finalists are repeated"
    if searcher := experiment.get("search_alg"):
        yield f"{type(searcher).__name__}; trials are drawn at random"


def _extent(experiment: dict[str, Any], space: dict[str, dict[str, Any]]) -> Iterator[str]:
    grid = [len(axis["grid_search"]) for axis in space.values() if "grid_search" in axis]
    if len(grid) < len(space):
        samples = experiment.get("num_samples", 1)
        yield f"  trials: {samples * math.prod(grid)}" if samples > 0 else "  budget: 30"
    if parallel := experiment.get("max_concurrent_trials"):
        yield f"  parallel: {parallel}"
    if not isinstance(experiment.get("scheduler"), _STOPS_EARLY):
        yield "  early_stopping: false"


def _flow(value: Any) -> str:
    return json.dumps(value, default=lambda number: number.tolist())  # NumPy's own kinds.
