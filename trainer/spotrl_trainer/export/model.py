"""Writes the model folder, holds it to RLlib's play of the same weights, and plays it."""

import itertools
import json
import re
import shutil
import sys
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

import onnx
import torch

from spotrl_contract.protocol.node_files import CheckpointFacts, Evaluated, ModelManifest
from spotrl_contract.spec.parse import scalars
from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.storage import folders
from spotrl_trainer import patching
from spotrl_trainer.engines.rllib import configuration, env_runners
from spotrl_trainer.engines.rllib.configuration import Setup
from spotrl_trainer.envs import episode_limit, seeding
from spotrl_trainer.envs.external.simulator import Settings
from spotrl_trainer.envs.spaces import encoding
from spotrl_trainer.envs.spaces.encoding import Encoding
from spotrl_trainer.envs.trajectory import Trajectory
from spotrl_trainer.errors import ExportError
from spotrl_trainer.evaluate import playback
from spotrl_trainer.export import saved_model, shortfall
from spotrl_trainer.export.policy import Policy
from spotrl_trainer.export.verification import Steps, verify
from spotrl_trainer.node.redaction import redact

NO_SAVED_MODEL = "there will be ONNX but no SavedModel"

_MOST_COMPARED = 2000
_COMPARING_S = 30
_LIBRARIES = ("ray", "torch", "gymnasium", "onnx", "onnxruntime")


def write_model(
    spec: Spec,
    weights: dict[str, Any],
    folder: Path,
    origin: dict[str, Any],
    most_steps: int = episode_limit.MOST_STEPS,
    trained: CheckpointFacts | None = None,
    evaluated: Evaluated | None = None,
) -> ModelManifest:
    """With `trained`, the environment is a stand-in, and so says nothing of the return.

    Raises ExportError if the model plays far worse than was `evaluated`.
    """
    setup = configuration.configure(spec, 0, encoding.version_of(weights), screening=False)
    spec, notes = setup.spec, list[str]()
    described = ("algorithm", "env", "env_config", "config", "seed")
    with seeding.repeatable(0):
        env_runner, trajectory = _play(setup.config, weights, spec.export.episodes, most_steps)
    card: dict[str, Any] = {
        "format": 1,
        encoding.KEY: setup.encoding_version,
        **{key: scalars.tagged(getattr(spec, key)) for key in described},
        "env_wrappers": scalars.tagged(_applied(setup)),
        **origin,
        **({"simulator": vars(each)} if (each := Settings.of(spec)) else {}),
        "episode_limit_s": spec.limits.episode.total_seconds(),
        "policies": list(_write_policies(setup, env_runner, trajectory, folder, most_steps, notes)),
    }
    played = playback.play(folder, card, spec.export.episodes, most_steps, checking=True)
    notes += [episode_limit.note("the export")] * played.was_cut
    if not trained:
        _hold_to_its_checkpoint(folder, card, evaluated, trajectory.returns, played)
    notes += [f"it takes observations without {name}" for name in setup.taken_over if "Obs" in name]
    for entry in card["policies"]:
        entry["episode_return"] = None if trained else fmean(played.by_policy[entry["folder"]])
    own = fmean(played.returns), len(played.returns), "this model's own play"
    mean, episodes, source = _known_return(spec, trained) if trained else own
    notes += [f"it was checked on observations from training; its return is from {source}"] * bool(
        trained
    )
    card |= {
        "episode_return": mean,
        "episodes": episodes,
        "return_from": source,
        "versions": {name: metadata.version(name) for name in _LIBRARIES} | saved_model.VERSION,
        "notes": notes,
    }
    (folder / playback.CARD).write_text(json.dumps(card, indent=1, default=repr))
    _pack_for_serving(folder)
    return ModelManifest(files=folders.digests(folder), episode_return=mean, notes=notes[:20])


def _applied(setup: Setup) -> list[Any]:
    """The wrappers that a model's observations must have been through."""
    return [
        wrapper
        for wrapper in setup.spec.env_wrappers
        if next(iter(wrapper)).rpartition(":")[2] not in setup.taken_over
    ]


def _hold_to_its_checkpoint(
    folder: Path,
    card: dict[str, Any],
    evaluated: Evaluated | None,
    rllibs: list[float],
    played: playback.Played,
) -> None:
    """Without an evaluation from training, RLlib's play of the first episodes stands in."""

    def play(episodes: int, **layout: Any) -> list[float]:
        return playback.play(folder, card, episodes, **layout).returns

    if evaluated:
        returns = play(evaluated.episodes, seed=evaluated.seed, copies=evaluated.copies)
        shortfall.refuse(evaluated, returns, play)
    elif (rllibs := rllibs[: len(played.returns)]) and not played.was_cut:
        spread = {"episode_return": fmean(rllibs), "deviation": pstdev(rllibs)}
        evaluated = Evaluated(seed=0, episodes=len(rllibs), copies=1, **spread)
        shortfall.refuse(evaluated, played.returns[: len(rllibs)], play)


def _known_return(spec: Spec, facts: CheckpointFacts) -> tuple[float | None, int | None, str]:
    if spec.evaluation and facts.score is not None and spec.checkpoint.best_by == "episode_return":
        return facts.score, spec.evaluation.episodes, "its checkpoint's evaluation on a secondary"
    return facts.progress.episode_return, None, "the last training episodes, with exploration"


def _write_policies(
    setup: Setup,
    env_runner: Any,
    trajectory: Trajectory,
    folder: Path,
    most_steps: int,
    notes: list[str],
) -> Iterator[dict[str, Any]]:
    """Yields each one's entry in the card."""
    settings = setup.spec.export
    for name, encoded in sorted(setup.encodings.items()):
        agents = [agent for agent, policy in setup.policy_of.items() if policy == name]
        steps = [step for agent in agents for step in trajectory.steps[agent]]
        if not steps:  # Its agents join later than the play went, or only now and then.
            drawn = configuration.with_drawn_observations(setup)
            _, tried = _play(drawn, env_runner.get_state(), settings.episodes, most_steps)
            steps = [step for agent in agents for step in tried.steps[agent]]
            notes.append(f"{name} never acted, so it was checked on random observations")
        played = [observation for _, observation, _ in steps]
        policy = Policy(env_runner, name, encoded, settings.probabilities, played)
        if settings.probabilities and "probabilities" not in policy.outputs:
            notes.append(f"export.probabilities has no effect on the actions {encoded.actions.raw}")
        place = "." if agents == [None] else re.sub(r"\W", "_", name, flags=re.ASCII)
        errors, lacking = _write_formats(policy, encoded, steps, folder / place)
        notes += [redact(f"{NO_SAVED_MODEL}: {lacking}")] if lacking else []
        yield {
            "folder": place,
            "agents": agents,
            "observation_space": str(encoded.observations.raw),
            "action_space": str(encoded.actions.raw),
            "inputs": policy.inputs,
            "outputs": policy.outputs,
            "mask_is_added": agents[0] in setup.masked,
            "steps_compared": len(steps),
            "largest_error": errors,
        }


def _play(
    config: Any, weights: dict[str, Any], episodes: int, most_steps: int
) -> tuple[Any, Trajectory]:
    """RLlib's own play, which the files must repeat."""
    env_runner, trajectory = env_runners.greedy(config, weights, envs=1), Trajectory(_MOST_COMPARED)
    env_runner.env.unwrapped.envs[0].set_wrapper_attr("trajectory", trajectory)
    env_runner.env.unwrapped.envs[0].set_wrapper_attr("seeds", itertools.count())
    for _ in episode_limit.steps(_COMPARING_S, min(most_steps, _MOST_COMPARED) // 10):
        env_runner.sample(num_timesteps=10)
        env_runner.get_metrics()  # Lets go of the episodes.
        if len(trajectory.returns) >= episodes:
            break
    env_runner.stop()
    return env_runner, trajectory


def _write_formats(
    policy: Policy, encoded: Encoding, steps: Steps, folder: Path
) -> tuple[dict[str, float], str]:
    """Returns each format's largest error, and why there is no SavedModel, if there is none."""
    folder.mkdir(parents=True, exist_ok=True)
    _write_onnx(policy, path := folder / "model.onnx")
    errors = {"onnx": verify("ONNX", playback.load_onnx(path), policy.inputs, encoded, steps)}
    try:
        saved_model.write(onnx.load(path), folder / "1")
        reloaded = saved_model.load(folder / "1")
        errors["saved_model"] = verify("SavedModel", reloaded, policy.inputs, encoded, steps)
    except ExportError as error:
        shutil.rmtree(folder / "1", ignore_errors=True)
        return errors, str(error)
    return errors, ""


def _write_onnx(policy: Policy, path: Path) -> None:
    example = policy.example()
    try:
        with _any_length(policy):
            torch.onnx.export(
                policy.eval(),
                example,
                path,
                input_names=list(policy.inputs),
                output_names=policy.outputs,
                dynamic_shapes=(tuple({0: torch.export.Dim("batch")} for _ in example),),
                external_data=False,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise ExportError(f"no ONNX model can be made: {str(cause).splitlines()[0]}") from error
    if not all(
        graph_input.type.tensor_type.shape.dim[0].dim_param
        for graph_input in onnx.load(path).graph.input
    ):
        raise ExportError("the network's code fixes the batch size; take it from `tensor.shape[0]`")


def _any_length(policy: Policy) -> ExitStack:
    """Python's `len` would fix the batch size, and RLlib's `free_log_std` uses it."""

    def length(value: Any) -> Any:
        return value.shape[0] if isinstance(value, torch.Tensor) else len(value)

    stack = ExitStack()
    for name in {type(module).__module__ for module in policy.network.modules()}:
        if not name.startswith("torch."):
            stack.enter_context(patching.replaced(sys.modules[name], "len", length))
    return stack


def _pack_for_serving(folder: Path) -> None:
    """`<model>/<version>/saved_model.pb`, as SageMaker's TensorFlow Serving container wants it."""
    if versions := sorted(path.parent for path in folder.rglob("saved_model.pb")):
        with tarfile.open(folder / "model.tar.gz", "w:gz") as tar:
            for version in versions:
                tar.add(
                    version, f"{'model' if version.parent == folder else version.parent.name}/1"
                )
