"""The shipped search, made small, on real processes."""

import csv
import json

import pytest
from support import ROOT
from support.processes import command, finish, left_over

import spotrl

pytestmark = pytest.mark.slow

SMALL = {"budget": "null", "trials": 2, "finalists": 1, "seeds": 1}


def test_a_search_loses_a_machine_and_its_host_and_ends_with_a_model_and_its_spec(tmp_path):
    changes = [f"--set=search.{key}={value}" for key, value in SMALL.items()]
    example = ROOT / "examples/cartpole-search.yaml"
    host = command(
        "run",
        example,
        *changes,
        "--set=record.videos=false",
        "--set=export.episodes=3",
        "--interrupt=primary@1",
    )
    for awaited in ("lost a machine", "trials go on to 50%"):
        assert any(awaited in line for line in host.stdout)
    host.kill()
    host.wait()
    assert finish(command("resume", "cartpole-search", "--out", tmp_path))[0] == 0
    status = json.loads((tmp_path / "status.json").read_text())
    assert "on 1 fresh seed" in status["reason"]
    rows = list(csv.DictReader((tmp_path / "trials.csv").read_text().splitlines()))
    assert [row["state"] for row in rows] == ["won", "stopped early"]
    assert (tmp_path / "model/model.onnx").exists()
    best = spotrl.validate(tmp_path / "best.yaml")
    assert (best.search, best.adjust.horizon) == (None, float(rows[0]["adjust.horizon"]))
    assert not left_over()
