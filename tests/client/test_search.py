"""What the client makes of a search, in a home that the simulator has filled."""

import csv
import io
import json
import shutil
from datetime import UTC, datetime

import pytest
from rich.console import Console
from support import homes
from support.browser import inspect
from support.processes import command, finish

import spotrl
from spotrl.cli import live, narration
from spotrl.cli.narration import View

HOSTILE = "=<script>alert(1)</script>\x1b]0;owned\x07"
SPACE = {"config.lr": {"uniform": [0.01, 1.2]}, "env_config.a": {"choice": [HOSTILE, "1e5"]}}
SPECS = {
    "hunt": {"stop": {"iterations": 10}, "seed": 1, "search": {"space": SPACE, "budget": 12}},
    "plain": {"stop": {"iterations": 3}},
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


def test_a_search_is_listed_and_compared_as_one_by_its_fresh_seeds(client):
    search, plain = client.runs()
    assert (repr(search), repr(plain)) == ("Search('hunt')", "Run('plain')")
    winner = search.trials()[0]
    assert (winner.state, len(winner.fresh_scores)) == ("won", 2)
    assert search.winner().name.startswith(winner.run)
    assert search.metrics() == search.winner().metrics()
    comparison = client.compare("hunt", "plain")
    for rows in (client.summaries(), comparison.summaries):
        assert [row.name for row in rows] == ["hunt", "plain"]
        assert rows[0].episode_return == sum(winner.fresh_scores) / 2
    assert comparison.settings["config.lr"][0] == str(winner.values["config.lr"])


def test_the_status_and_the_live_view_are_leaderboards(client):
    search = client.run("hunt")
    console = Console(file=io.StringIO(), width=160)
    console.print(live.picture([View(search, search.status(), 0)], datetime.now(UTC)))
    for text in (finish(command("status", "hunt"))[1], console.file.getvalue()):
        words = [line.strip("│ ").split() for line in text.splitlines()]
        first = next(n for n, line in enumerate(words) if line[:2] == ["trial", "state"]) + 1
        assert words[first][:3] == [search.trials()[0].label, "won", "100%"]
        assert "of 12 whole trainings spent" in text
        assert "\x1b" not in text
    assert json.loads(finish(command("status", "hunt", "--json"))[1])["state"] == "succeeded"


def test_the_results_hold_a_plain_spec_of_the_winner_and_every_trial(client, tmp_path):
    search = client.run("hunt")
    out, trials = search.fetch(tmp_path / "out"), search.trials()
    best, trained = spotrl.validate(out / "best.yaml"), search.winner().status().spec
    assert best == trained.model_copy(update={"name": "hunt-best"})
    assert (out / "model/model.onnx").exists()
    rows = list(csv.DictReader((out / "trials.csv").read_text().splitlines()))
    assert [(row["run"], float(row["config.lr"])) for row in rows] == [
        (trial.run, trial.values["config.lr"]) for trial in trials
    ]
    assert {row["env_config.a"][:2] for row in rows} == {"'=", "1e"}
    assert not {"\x1b", "\x07"} & set((out / "trials.csv").read_text())
    assert {row["state"] for row in rows} >= {"won", "finalist", "stopped early", "diverged"}


def test_the_report_shows_every_trial_and_parameter(client, tmp_path):
    search = client.run("hunt")
    seen, trials = inspect(search.report(), tmp_path), search.trials()
    assert (seen["tags"]["svg"], seen["loaded"], "script" in seen["tags"]) == (3, 0, False)
    assert all(trial.label in seen["text"]["trials"] for trial in trials)
    assert "<script>" in seen["text"]["trials"]
    scored = [trial for trial in trials if trial.score is not None]
    assert seen["text"]["returns"].count(", at ") >= len(scored)
    assert seen["text"]["parameters"].count(", at ") == 2 * len(scored)
    assert "of machine time" in seen["text"]["spent"]
    assert not seen["overflows"]


def test_news_is_told_in_the_order_in_which_it_happened(client):
    runs = [client.run("plain"), client.run("hunt")]
    told = [line.split("  ")[:2] for _, lines in narration.follow(runs, 0, True) for line in lines]
    assert [at for _, at in told] == sorted(at for _, at in told)
    assert {whose for whose, _ in told} == {"plain", "hunt"}


def test_an_out_that_cannot_be_written_is_refused_before_anything_starts(client, tmp_path):
    (tmp_path / "job.yaml").write_text("{algorithm: PPO, env: CartPole-v1, stop: {iterations: 1}}")
    (tmp_path / "gone").symlink_to(tmp_path / "nowhere")
    # Permissions do not stop root, but nobody can write in /proc.
    for out in (tmp_path / "job.yaml/out", tmp_path / "gone", "/proc/out"):
        code, output = finish(command("run", tmp_path / "job.yaml", "--out", out))
        assert (code, f"--out {out}" in output) == (2, True)
    assert len(client.runs()) == 2


def test_deleting_a_search_takes_its_trials(client, home):
    with pytest.raises(spotrl.RefusedError, match="delete hunt as a whole"):
        client.delete("hunt.trial1")
    assert client.delete("hunt").runs["hunt"] > 100_000
    assert [run.name for run in client.runs()] == ["plain"]
