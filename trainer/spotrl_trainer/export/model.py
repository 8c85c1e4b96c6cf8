"""Writes the model folder, holds it to the engine's play of the same weights, and plays it."""

import itertools
import json
import re
import shutil
import tarfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib import metadata
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.node_files import CheckpointFacts, Evaluated, ModelManifest, Scores
from spotrl_contract.spec.choices import settled
from spotrl_contract.spec.parse import scalars
from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.storage import folders
from spotrl_trainer.engines import choice
from spotrl_trainer.engines.inference import Actor
from spotrl_trainer.engines.setup import Setup
from spotrl_trainer.envs import episode_limit, episodes, seeding
from spotrl_trainer.envs.env_spec import EnvSpec
from spotrl_trainer.envs.external.simulator import Settings
from spotrl_trainer.envs.spaces import encoding
from spotrl_trainer.envs.trajectory import Trajectory
from spotrl_trainer.errors import ExportError
from spotrl_trainer.evaluate import baselines
from spotrl_trainer.evaluate.playback import Agent, ModelPlayer, Onnx
from spotrl_trainer.export import onnx_model, ranges, shortfall, tensorflow_process, testing
from spotrl_trainer.export.policy import Policy
from spotrl_trainer.export.verification import Verification
from spotrl_trainer.node.redaction import redact

NO_SAVED_MODEL = "there will be ONNX but no SavedModel"

_VERSION_FOLDER = "1"  # Of a SavedModel, as TensorFlow Serving wants it.
_LONGEST_NOTE = 300
_MOST_COMPARED = 2000
_COMPARING_S = 30
# A model travels, so its card says nothing of machines, addresses or variables.
_REPEATS = {
    "algorithm", "config", "defaults", "engine", "env", "env_config", "env_wrappers", "evaluation",
    "seed", "self_play", "simulator", "stop",
}  # fmt: skip
_LIBRARIES = ("ray", "torch", "gymnasium", "onnx", "onnxruntime")


class _Here(Executor):
    def submit(self, work: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future[Any]:
        future = Future[Any]()
        try:
            future.set_result(work(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


HERE = _Here()


def write_model(
    spec: Spec,
    weights: dict[str, Any],
    folder: Path,
    origin: dict[str, Any],
    most_steps: int = episode_limit.MOST_STEPS,
    trained: CheckpointFacts | None = None,
    evaluated: Evaluated | None = None,
    tensorflow: Executor = HERE,
    players: Executor | None = None,
) -> ModelManifest:
    """With `trained`, the environment is a stand-in, and so says nothing of the return.

    SavedModels are written by `tensorflow`, and there is a verdict only if `players` can play
    the baselines. Raises ExportError if the model plays far worse than was `evaluated`.
    """
    setup = choice.for_policy(spec, weights)
    card = _card(setup, settled(spec, setup.task.choices), origin)
    spec, notes = setup.spec, list[str]()
    env = replace(setup.task.env_spec, wrappers=_applied(setup))
    test = testing.Test(spec, env.changed(testing.env_config(spec)), most_steps)
    with seeding.repeatable(0):
        actor, started = setup.actor(weights), time.monotonic()
        trajectory = _play(actor, spec.test_episodes, most_steps)
    if players:
        episode_s = (time.monotonic() - started) / max(len(trajectory.returns), 1)
        test.start_baselines(players, episode_s * spec.test_episodes)
    policies = list(_write_policies(setup, actor, trajectory, folder, notes, tensorflow))
    card["policies"] = [entry for entry, _ in policies]
    test.play(model := ModelPlayer.of_card(folder, card, checking=True))
    if was_cut := test.played[-1].was_cut:
        notes.append(episode_limit.note("the export"))
    if trained:
        mean, count, source = _known_return(spec, trained)
        scores = Scores(episode_return=mean)
        notes.append(f"it was checked on observations from training; its return is from {source}")
    else:
        _hold_to_its_checkpoint(test, env, model, evaluated, [] if was_cut else trajectory.returns)
        (scores, judged), count = test.judge(folder, notes), len(test.played)
        card, source = card | judged, "this model's own play"
    taken_over = setup.task.taken_over
    notes += [f"it takes observations without {name}" for name in taken_over if "Obs" in name]
    for entry, saved_model_error in policies:
        own = (sum(e.returns[agent] for agent in entry["agents"]) for e in test.played)
        entry["episode_return"] = (
            None if trained else scores.episode_return if env.is_game else fmean(own)
        )
        try:
            entry["largest_error"]["saved_model"] = saved_model_error()
        except ExportError as failure:
            shutil.rmtree(folder / entry["folder"] / _VERSION_FOLDER, ignore_errors=True)
            notes.append(redact(f"{NO_SAVED_MODEL}: {failure}")[:_LONGEST_NOTE])
    if test.env.config != env.config:
        card["test_env_config"] = scalars.tagged(test.env.config)
    versions = {name: metadata.version(name) for name in _LIBRARIES}
    versions["tensorflow"] = tensorflow.submit(tensorflow_process.version).result()
    card |= {
        "episode_return": scores.episode_return,
        "episodes": count,
        "first_seed": test.seed,
        "test_episodes": test.spec.test_episodes,
        "return_from": source,
        "versions": versions,
        "notes": notes,
    }
    (folder / keys.CARD).write_text(json.dumps(card, indent=1, default=repr))
    _pack_for_serving(folder)
    return ModelManifest(files=folders.digests(folder), notes=notes[:20], **dict(scores))


def _card(setup: Setup, chosen: Spec, origin: dict[str, Any]) -> dict[str, Any]:
    """Its part that is known before anything is played."""
    spec, described = setup.spec, ("algorithm", "env", "env_config", "config", "seed")
    repeated = chosen.model_dump(mode="json", include=_REPEATS, exclude_defaults=True)
    return {
        "format": 1,
        encoding.KEY: setup.task.version,
        **{key: scalars.tagged(getattr(spec, key)) for key in described},
        "env_wrappers": scalars.tagged(_applied(setup)),
        **({"chosen": repeated} if setup.task.choices else {}),
        **origin,
        **({"simulator": vars(each)} if (each := Settings.of(spec)) else {}),
        "episode_limit_s": spec.limits.episode.total_seconds(),
        "info_signs": spec.info_signs,
        "self_play": spec.self_play,
        "rules": {name: rule for name, rule in spec.baselines.items() if "://" not in rule},
    }


def _applied(setup: Setup) -> list[Any]:
    """The wrappers that a model's observations must have been through."""
    return [
        wrapper
        for wrapper in setup.spec.env_wrappers
        if next(iter(wrapper)).rpartition(":")[2] not in setup.task.taken_over
    ]


def _hold_to_its_checkpoint(
    test: testing.Test,
    env: EnvSpec,
    model: ModelPlayer,
    evaluated: Evaluated | None,
    engines_own: list[float],
) -> None:
    """Without an evaluation from training, the engine's play of the first episodes stands in."""
    if evaluated and test.spec.evaluation:
        env = env.changed(test.spec.evaluation.env_config)

    if env.is_game and not (evaluated and test.has_met_all):
        return
    opponents = baselines.players(test.spec.baselines) if env.is_game else []

    def play(count: int, seed: int, copies: int) -> list[float]:
        played = episodes.play(env, model, count, seed, opponents=opponents, copies=copies)
        return [episode.total for episode in played]

    if not evaluated and (engines_own := engines_own[: len(test.played)]):
        spread = {"episode_return": fmean(engines_own), "deviation": pstdev(engines_own)}
        evaluated = Evaluated(seed=0, episodes=len(engines_own), copies=1, **spread)
    if evaluated:
        is_played = (env.config, evaluated.seed, evaluated.copies) == (
            test.env.config,
            test.seed,
            1,
        )
        known = [
            episode.total
            for episode in test.played[: evaluated.episodes]
            if is_played and not env.is_game
        ]
        layout = evaluated.episodes, evaluated.seed, evaluated.copies
        shortfall.refuse(evaluated, known or play(*layout), play)


def _known_return(spec: Spec, facts: CheckpointFacts) -> tuple[float | None, int | None, str]:
    if spec.evaluation and facts.score is not None and spec.checkpoint.best_by == "episode_return":
        return facts.score, spec.evaluation.episodes, "its checkpoint's evaluation on a secondary"
    return facts.progress.episode_return, None, "the last training episodes, with exploration"


def _write_policies(
    setup: Setup,
    actor: Actor,
    trajectory: Trajectory,
    folder: Path,
    notes: list[str],
    tensorflow: Executor,
) -> Iterator[tuple[dict[str, Any], Callable[[], float]]]:
    """Yields each one's entry in the card, and a call that verifies its SavedModel once written."""
    settings, is_game = setup.spec.export, setup.spec.self_play
    for name, encoded in sorted(setup.encodings.items()):
        agents = [agent for agent, policy in setup.policy_of.items() if policy == name]
        steps = [step for agent in agents for step in trajectory.steps[agent]]
        if not steps:  # Its agents join later than the play went, or only now and then.
            tried = _play(actor.with_drawn_observations(), setup.spec.test_episodes, _MOST_COMPARED)
            steps = [step for agent in agents for step in tried.steps[agent]]
            notes.append(f"{name} never acted, so it was checked on random observations")
        played = [observation for _, observation, _ in steps]
        policy = Policy(
            actor.inference_module(name), encoded, settings.probabilities or is_game, played
        )
        if settings.probabilities and "probabilities" not in policy.outputs:
            notes.append(f"export.probabilities has no effect on the actions {encoded.actions.raw}")
        place = "." if agents == [None] or is_game else re.sub(r"\W", "_", name, flags=re.ASCII)
        (folder / place).mkdir(parents=True, exist_ok=True)
        onnx_model.write(policy, path := folder / place / keys.ONNX_MODEL)
        first = Agent(
            model := Onnx(path), policy.inputs, encoded.observations.raw, encoded.actions.raw
        )
        verification = Verification(model, policy.inputs, encoded, steps)
        order = path, path.with_name(_VERSION_FOLDER), verification.calls
        replies = tensorflow.submit(tensorflow_process.write_and_call, *order)
        entry = {
            "folder": place,
            "agents": agents,
            "observation_space": str(encoded.observations.raw),
            "action_space": str(encoded.actions.raw),
            "inputs": policy.inputs,
            "outputs": policy.outputs,
            "ranges": ranges.of_inputs(encoded, policy.network.extremes, played),
            "sample_request": ranges.sample_request(first.batch_for(played[0])),
            "mask_is_added": agents[0] in setup.task.masked,
            "steps_compared": len(steps),
            "largest_error": {"onnx": verification.onnx_error},
        }
        yield entry, partial(_saved_model_error, verification, replies)


def _saved_model_error(verification: Verification, replies: Future[Any]) -> float:
    return verification.largest_error("SavedModel", replies.result())


def _play(actor: Actor, count: int, most_steps: int) -> Trajectory:
    """The engine's own play, which the files must repeat."""
    trajectory = Trajectory(_MOST_COMPARED)
    with closing(actor.play(trajectory, itertools.count())) as steps:
        for _ in episode_limit.steps(_COMPARING_S, min(most_steps, _MOST_COMPARED)):
            next(steps)
            if len(trajectory.returns) >= count:
                break
    return trajectory


def _pack_for_serving(folder: Path) -> None:
    """As SageMaker's TensorFlow Serving container wants it. Of several, it would pick any."""
    for version in (path.parent for path in folder.rglob("saved_model.pb")):
        with tarfile.open(version.with_name("model.tar.gz"), "w:gz") as tar:
            tar.add(version, "model/1")
