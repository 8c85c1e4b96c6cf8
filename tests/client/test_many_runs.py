"""Listing, comparing, syncing and deleting, in a home that the simulator has filled."""

import json
import os
import re
import shutil
from datetime import timedelta

import pytest
from support import homes
from support.browser import inspect
from support.processes import command, finish
from typer.testing import CliRunner

import spotrl
from spotrl.cli import app
from spotrl_contract.storage import metrics
from spotrl_local.disk import Disk

HOSTILE = "<script>alert(1)</script>\x1b]0;owned\x07"
SPECS = {
    "long": {"stop": {"iterations": 12}, "tags": {"team": "a"}, "environment": {"KEY": "hush"}},
    "short": {
        "stop": {"iterations": 4},
        "algorithm": "DQN",
        "env_config": {"a": HOSTILE},
        "config": {"gamma": 0.5},
    },
    "seeds": {"stop": {"iterations": 3}, "seed": [1, 2], "tags": {"team": "b"}},
    "capped": {"stop": {"iterations": 999}, "limits": {"instance_hours": 0.05}},
}


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    homes.fill(folder := tmp_path_factory.mktemp("home"), SPECS)
    return folder


@pytest.fixture
def client(filled, home):
    shutil.copytree(filled, home)
    with spotrl.connect() as connected:
        yield connected


def names(client, **choice):
    return [summary.name for summary in client.summaries(**choice)]


def test_runs_are_chosen_and_sorted_without_starting_the_cloud(client, home):
    assert names(client) == list(SPECS)
    assert names(client, state="Stopped") == ["capped"]
    assert names(client, tag="team", sort="steps") == ["seeds", "long"]
    assert names(client, tag=["team=a"], state=["failed,succeeded"]) == ["long"]
    ended_at = client.run("short").status().state_since
    assert names(client, since=ended_at + timedelta(seconds=1)) == ["seeds", "capped"]
    assert names(client, since="2001-01-01", sort="name") == sorted(SPECS)
    first = finish(command("list"))[1].splitlines()[0]
    assert re.match(
        r"long .* succeeded +PPO +CartPole-v1 +12,000 steps +return \S+ +machines \d", first
    )
    assert not (home / "logs").exists()


def test_an_iterator_chooses_what_a_list_would(client, monkeypatch):
    assert list(client.delete(state=iter(["stopped"]), dry_run=True).runs) == ["capped"]
    with pytest.raises(spotrl.RefusedError, match="name a run"):
        client.delete(state=iter([]))
    assert names(client, tag=iter(["team=b"])) == ["seeds"]
    monkeypatch.setattr(spotrl.Run, "evaluate", lambda *_, against: list(against))
    assert client.run("seeds").evaluate(against=iter(["random"])) == [["random"], ["random"]]


@pytest.mark.parametrize(
    ("choice", "cause"),
    [({"since": "30"}, "like 7d"), ({"state": "done"}, "succeeded"), ({"sort": "x"}, "return")],
)
def test_a_bad_choice_is_refused(client, choice, cause):
    with pytest.raises(spotrl.RefusedError, match=cause):
        client.summaries(**choice)


@pytest.mark.slow
def test_a_comparison_has_curves_results_and_the_settings_that_differ(client, tmp_path):
    code, output = finish(command("compare", "long", "short", "seeds", "--out", tmp_path, "--json"))
    found = json.loads(output)
    assert (code, [run["env_steps"] for run in found["runs"]]) == (0, [12_000, 4000, 6000])
    assert found["settings"]["algorithm"] == ["PPO", "DQN", "PPO"]
    assert found["settings"]["config.gamma"] == ["0.9", "0.5", "0.9"]
    assert found["settings"]["seed"] == ["unset", "unset", "[1, 2]"]
    assert found["settings"]["environment.KEY"] == ["(hidden)", "unset", "unset"]
    assert not found["settings"].keys() & {"name", "env"}
    page = (tmp_path / "comparison.html").read_text()
    seen = inspect(page, tmp_path)
    assert (seen["tags"]["svg"], seen["tags"]["g"], "script" in seen["tags"]) == (3, 9, False)
    assert "<script>" in seen["text"]["settings"]
    assert "hush" not in page + client.run("long").report()
    assert "&#34;KEY&#34;: &#34;(hidden)&#34;" in client.run("long").report()
    assert "\x1b" not in finish(command("compare", "long", "short", "--out", tmp_path))[1]


def test_a_long_curve_is_outlined_without_what_was_lost(home):
    home.mkdir()
    disk = Disk(home / "bucket")
    for epoch, first, last in ((1, 1, 30_150), (2, 30_001, 50_000)):
        for start in range(first, last, 100):
            numbers = range(start, min(start + 100, last + 1))
            lines = "\n".join(json.dumps({"iteration": n, "epoch": epoch}) for n in numbers)
            disk.place(metrics.chunk_key("run", epoch, start), disk.stage([lines.encode()]))
    whole, outline = metrics.Reader("run").read(disk), metrics.outline(disk, "run")
    assert 400 < len(outline) < 1500
    assert all(line == whole[line["iteration"] - 1] for line in outline)
    assert {1, 30_000, 50_000} <= {line["iteration"] for line in outline}


@pytest.mark.slow
def test_mlflow_gets_only_what_is_new(client, home, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.chdir(tmp_path)
    run, chunk = client.run("long"), home / "bucket" / metrics.chunk_key("long", 1, 1)
    lines = chunk.read_text().splitlines()
    chunk.write_text("\n".join(lines[:5]))
    first = run.sync("mlflow")
    chunk.write_text("\n".join(lines))
    second, third = run.sync("mlflow"), run.sync("mlflow")
    assert [(n.iterations, n.model, bool(n.settings)) for n in (first, second, third)] == [
        (5, True, True), (7, False, False), (0, False, False),
    ]  # fmt: skip
    import mlflow

    store = mlflow.MlflowClient()
    (copy,) = store.search_runs([store.get_experiment_by_name("spotrl").experiment_id])
    assert (copy.info.run_name, copy.info.status, copy.data.tags["team"]) == (
        "long",
        "FINISHED",
        "a",
    )
    assert (copy.data.params["algorithm"], copy.data.params["environment.KEY"]) == (
        "PPO",
        "(hidden)",
    )
    assert copy.data.params["config.gamma"] == "0.9"  # It was chosen.
    history = store.get_metric_history(third.run_id, "losses/a_b")
    assert [(metric.step, metric.value) for metric in history] == [
        (1000 * n, 1 / n) for n in range(1, 13)
    ]
    member = client.run("seeds.seed1").sync("mlflow")
    assert store.get_run(member.run_id).data.tags["spotrl.group"] == "seeds"
    assert "model/model.onnx" in [
        artifact.path for artifact in store.list_artifacts(third.run_id, "model")
    ]


def test_deleting_says_what_it_frees_and_leaves_sources_unless_asked(client, home):
    source = home / "bucket/sources/old.zip"
    source.parent.mkdir()
    source.write_bytes(b"12345")
    os.utime(source, (0, 0))
    for asked, cause in [
        (("long", "nobody"), "no run nobody"),
        (("long", "seeds.seed1"), "a whole"),
    ]:
        with pytest.raises(spotrl.RefusedError, match=cause):
            client.delete(*asked)
    with pytest.raises(spotrl.RefusedError, match="like 7d"):
        client.delete(older_than="", state="stopped")
    ended_at = client.run("seeds").status()[0].state_since
    would = client.delete(older_than=ended_at - timedelta(seconds=60), unused=True, dry_run=True)
    files = [path for path in (home / "bucket/runs/long").rglob("*") if path.is_file()]
    assert (list(would.runs), would.unused_bytes) == (["long", "short"], 5)
    assert would.runs["long"] == sum(path.stat().st_size for path in files)
    assert names(client) == list(SPECS)
    assert list(client.delete(state="stopped").runs) == ["capped"]
    assert list(client.delete("short", "seeds").runs) == ["short", "seeds"]
    assert "for good, with every" in CliRunner().invoke(app, ["delete", "long"], input="n").output
    assert (names(client), source.exists()) == (["long"], True)
    assert finish(command("delete", "--unused", "--yes")) == (
        0, "unused sources and inputs: 5 bytes\ndeleted unused sources and inputs\n",
    )  # fmt: skip
    assert (names(client), source.exists()) == (["long"], False)
