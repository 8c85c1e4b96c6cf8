"""What each release stored opens under today's code. make.py writes the archives."""

import json
import os
import pickle
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tree
from support.in_process import weights_in
from support.processes import command, finish

import spotrl
from spotrl_contract.protocol.record import Record
from spotrl_trainer.node import source

pytestmark = pytest.mark.slow

FIRST = ["filtered", "replaying", "seeds.seed2", "launcher"]
LATER = ["scaled", "scaled-rllib", "planes", "critics", "ignored"]
RUNS = {"59073aa": FIRST, "d243e2d": FIRST + LATER}
WITHOUT_A_POLICY = {"59073aa": [], "d243e2d": ["search", "command"]}
RENAMED = {"kl": "kl_coeff", "followed_at": "target_updated_at"}
EVERY_RELEASE = pytest.mark.parametrize("release", RUNS)


@pytest.fixture
def stored(release, home):
    shutil.unpack_archive(Path(__file__).with_name(f"{release}.tar.xz"), home)
    return home / "bucket"


def test_every_archive_is_opened():
    assert {path.name[:7] for path in Path(__file__).parent.glob("*.tar.xz")} == RUNS.keys()


@pytest.mark.parametrize("module", ["algorithm", "rllib.configuration"], ids=list(RUNS))
def test_the_policy_mapping_that_a_release_logged_with_its_episodes_opens(module):
    from spotrl_trainer.serialization import PICKLE

    assert PICKLE.loads(f"cspotrl_trainer.{module}\n_own_policy\n.".encode())(7, None) == "7"


def status(stored, run):
    return Record.model_validate_json((stored / "runs" / run / "status.json").read_bytes())


@EVERY_RELEASE
def test_every_run_lists_reports_fetches_and_can_be_warm_started_from(stored, release, tmp_path):
    before = {path: path.read_bytes() for path in stored.glob("runs/**/*") if path.is_file()}
    with spotrl.connect() as client:
        listed = finish(command("list"))[1].splitlines()
        names = {name.partition(".")[0] for name in RUNS[release] + WITHOUT_A_POLICY[release]}
        assert sorted(line.split()[0] for line in listed) == sorted(names)
        for run in map(client.run, WITHOUT_A_POLICY[release]):
            out = run.fetch(tmp_path / run.name)
            assert "succeeded" in (out / "report.html").read_text()
            assert (out / "model/model.json").exists()
        assert "Interquartile mean of 2 runs" in client.run("seeds").report()
        for run in map(client.run, RUNS[release]):
            record, out = run.status(), run.fetch(tmp_path / run.name)
            assert len(run.metrics()) == record.checkpoint("latest").progress.iteration
            assert record.reason in (out / "report.html").read_text()
            assert json.loads((out / "model/card.json").read_text())["run"] == run.name
            assert any("iteration=1 " in line for _, line in run.logs("primary"))
            spec = {"algorithm": "PPO", "env": "CartPole-v1", "stop": {"iterations": 1}}
            warm = client.submit(spec | {"name": "warm", "warm_start": f"{run.name}@latest"})
            warm.stop()
            copy = stored / warm.wait().spec.warm_start.removeprefix("s3://spotrl/")
            original = stored / f"runs/{run.name}/checkpoints/{record.latest}/training.pkl"
            assert copy.read_bytes() == before[original]
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize(("release", "run"), [(r, run) for r in RUNS for run in RUNS[r]])
def test_every_run_resumes_exports_warm_starts_and_evaluates(
    trainer, stored, tmp_path, monkeypatch, run
):
    from spotrl_trainer.evaluate.playback import Onnx
    from spotrl_trainer.export.model import write_model
    from spotrl_trainer.session.checkpoints import files

    record, code = status(stored, run), tmp_path / "code"
    for address in record.spec.source:
        source.unpack(stored / address.removeprefix("s3://spotrl/"), code)
    monkeypatch.setattr(sys, "path", [str(code), *sys.path])
    folder, old_model = stored / "runs" / run, stored / record.model.prefix
    latest = folder / "checkpoints" / record.latest
    was = pickle.loads((latest / "training.pkl").read_bytes())
    weights = weights_in(was)
    filters = was["rllib"]["env_runner"]["env_to_module_connector"]

    with mock.patch.dict(os.environ):  # A launcher script's hyperparameters go there.
        assert len(spotrl.evaluate(old_model, 2, [code])) == 2

        policy = files.read_policy(folder / "checkpoints" / record.model.checkpoint)
        write_model(record.spec, policy, tmp_path / "model", {})
        (card,) = json.loads((old_model / "card.json").read_text())["policies"]
        shape, dtype = card["inputs"]["observation"].values()
        noise = np.random.default_rng(0).standard_normal((50, *shape))
        values = 1000 + 50 * noise if "scaled" in run else noise > 0 if run == "planes" else noise
        seen = {"observation": values.astype(dtype)}
        old, new = (Onnx(m / "model.onnx")(seen) for m in (old_model, tmp_path / "model"))
        np.testing.assert_allclose(new["action"], old["action"], atol=1e-6)

        specs = (record.spec.model_copy(update={"engine": name}) for name in ("auto", "rllib"))
        specs = list(specs)[: 1 if run == "critics" else 2]  # RLlib's has critics of its own.
        warm = [trainer(spec, tmp_path, warm_start=latest).state() for spec in specs]
        if run in ("filtered", "scaled", "scaled-rllib"):  # A spec that names no network takes it.
            unset = {"algorithm": None, "config": {}, "defaults": "auto"}
            untuned = trainer(record.spec.model_copy(update=unset), tmp_path, warm_start=latest)
            warm.append(untuned.state())
        resumed = trainer(record.spec, folder / "replay", restore=latest)
        assert (record.spec.defaults, resumed.setup.task.choices) == ("rllib", None)
        for state in (*warm, resumed.state()):
            np.testing.assert_equal(state["weights"], weights)
            if "observation_filter" in record.spec.config:
                known = filters["Normalize"]["known"] | {"epsilon": 1e-6, "extremes": None}
                np.testing.assert_equal(state["obs_rms"], known)
        if "arrays" in was:
            np.testing.assert_equal(resumed.state()["optimizers"], was["arrays"]["optimizers"])
            numbers = {RENAMED.get(k, k): v for k, v in was["arrays"]["numbers"].items()}
            numbers.pop("entropy", None)  # It follows from its schedule.
            assert resumed.state()["scalars"] == numbers
        else:
            adapted = {name: values for name, values in was["adapted"].items() if values}
            np.testing.assert_equal(resumed.state()["adapted"], adapted)
        if was["replay_segments"]:
            observations, rewards = resumed.stored()
            assert len(rewards) == record.checkpoint("latest").progress.env_steps
        if "scaled" in run:  # They were logged as they were scaled, and are raw again.
            assert np.median(observations) == pytest.approx(1000, abs=30)
            assert np.median(rewards[rewards > 0]) == pytest.approx(100, rel=0.3)
        assert resumed.train(1).losses
        assert not resumed.algorithm or resumed.algorithm.iteration > was["progress"]["iteration"]


@pytest.mark.parametrize("release", ["d243e2d"])
@pytest.mark.parametrize("run", ["filtered", "planes", "scaled", "replaying", "critics"])
def test_a_converted_run_makes_the_update_that_its_release_made(trainer, stored, monkeypatch, run):
    """The figures are the size of each tensor's change, by that release, on these same batches."""
    import torch

    monkeypatch.syspath_prepend(Path(__file__).with_name("source"))
    record, folder = status(stored, run), stored / "runs" / run
    resumed = trainer(record.spec, folder / "replay", folder / "checkpoints" / record.latest)
    algorithm, encoding = resumed.engine.algorithm, resumed.setup.recipe.encoding
    before, random = algorithm.get_weights(), np.random.default_rng(0)

    def drawn(*shape):
        return torch.tensor(random.standard_normal((16, *shape)), dtype=torch.float32)

    batch = {name: drawn(*encoding.observations.space.shape) for name in ("obs", "next_obs")}
    batch |= {name: drawn() for name in ("advantages", "returns", "rewards")}
    batch |= {name: drawn().abs() for name in ("discounts", "weights")}
    if run in ("replaying", "critics"):
        batch["actions"] = drawn(1).tanh()
    else:
        batch["actions"], batch["dist_inputs"] = (drawn(1) > 0).long(), drawn(2)
        batch["log_prob"] = batch["dist_inputs"].log_softmax(1).gather(1, batch["actions"])[:, 0]
    with torch.no_grad(), mock.patch.object(torch, "randn_like", lambda t: torch.full_like(t, 0.5)):
        algorithm.update(batch, resumed.engine.steps + 1000, report=False)
    pairs = zip(*map(tree.flatten, (before, algorithm.get_weights())), strict=True)
    expected = json.loads(Path(__file__).with_name("d243e2d-updates.json").read_text())[run]
    assert sorted(np.linalg.norm(new - old) for old, new in pairs) == pytest.approx(expected, 1e-2)


@EVERY_RELEASE
def test_a_run_that_was_stopped_trains_on_and_exports(stored, tmp_path):
    stopped = status(stored, "filtered")
    goal = stopped.checkpoint("latest").progress.iteration + 3
    arguments = "--set", f"stop.iterations={goal}", "--out", tmp_path
    assert finish(command("resume", "filtered", *arguments))[0] == 0
    record, text = status(stored, "filtered"), (tmp_path / "metrics.jsonl").read_text()
    assert (stopped.state, record.state, record.model.prefix > stopped.model.prefix) == (
        "stopped", "succeeded", True,
    )  # fmt: skip
    curve = [(line["iteration"], line["epoch"]) for line in map(json.loads, text.splitlines())]
    assert curve == [(n, 1 if n <= goal - 3 else 2) for n in range(1, goal + 1)]


@pytest.mark.parametrize("release", ["d243e2d"])
def test_a_command_and_a_search_go_on(stored, tmp_path):
    with spotrl.connect() as client:
        script, search = client.run("command"), client.run("search")
        earlier = {row.run: row.score for row in search.trials()}
        script.resume(overrides={"hyperparameters.steps": 5})
        assert script.wait().state == "succeeded"
        assert any("counted on from 3" in line for _, line in script.logs())
        assert (script.fetch(tmp_path) / "model/count").read_text() == "5"
        search.resume(overrides={"search.trials": 3})
        assert search.wait().state == "succeeded"
        scores = {row.run: row.score for row in search.trials()}
        assert (len(scores), earlier.items() < scores.items()) == (3, True)
