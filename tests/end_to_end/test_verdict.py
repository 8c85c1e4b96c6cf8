"""From a table and a rule to a verdict, as the tutorial goes."""

import json

import pytest
from support import ROOT
from support.processes import command, finish

import spotrl

pytestmark = pytest.mark.slow
SHOP = ROOT / "examples/shop.yaml"


def test_a_run_says_whether_it_beats_its_rule_and_an_earlier_run(tmp_path):
    with spotrl.connect() as client:
        brief = {"stop.env_steps": 30_000, "seed": 1, "record.videos": False}
        run = client.submit(SHOP, brief | {"warm_start.imitate": "shop:rule"})
        status = run.wait()
        assert "is better than rule by" in status.verdict, status.reason
        assert status.verdict in run.events()[-1].text
        assert status.baselines["rule"].evaluation.mean > status.baselines["random"].evaluation.mean
        card = json.loads((run.fetch(tmp_path / "out") / "model/card.json").read_text())
        assert card["test_env_config"] == {"split": "test"}
        page = run.report()
        assert all(part in page for part in ('id="verdict"', 'class="level"', 'id="episode"'))

        (tmp_path / "quiet").mkdir()
        (tmp_path / "quiet/sales.csv").write_text("weekday,rain,demand\n" + "0,0,0\n" * 400)
        options = "--input", f"data={tmp_path / 'quiet'}", "--against", "rule", "--against", "shop"
        found = json.loads(finish(command("evaluate", "shop", "--json", *options))[1])
        assert found["baselines"]["rule"]["episode_return"] == 0
        assert found["baselines"]["shop"]["interval"] == [0, 0]

        rivals = {"old": "shop", "broken": "shop:Shop"}
        later = client.submit(SHOP, brief | {"baselines": rivals}).wait()
        assert "baselines.broken: shop:Shop must be a function" in later.reason
        assert later.spec.baselines["old"].endswith("model.onnx")
