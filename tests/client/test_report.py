"""The report and the live view, of runs that the simulator has put through their paces."""

import json
import re

import numpy as np
import pytest
from rich.console import Console
from support.browser import inspect
from support.scenes import RUN, job, start

from simulator.world import World
from spotrl import report
from spotrl.artifacts import results
from spotrl.cli import live, narration
from spotrl.report import charts, timeline
from spotrl_contract.errors import SpotrlError
from spotrl_contract.protocol.node_files import Termination
from spotrl_contract.storage import metrics, record_store

HOSTILE = "</pre><img src=x onerror=alert(1)><script>alert(1)</script>[bold]\x1b]0;owned\x07"


def material(world):
    """The head is lost once, with three iterations unsaved."""
    bucket, record, lines = world.bucket, world.record(), []
    events = record_store.events(bucket, record)
    starts = [e.at.timestamp() for e in events if e.text == "training"]
    for n in range(1, record.progress.iteration + 1):
        time = starts[0] + 20 * n if n <= 10 else starts[1] + 20 * (n - 10)
        progress = {"iteration": n, "env_steps": 1000 * n, "episodes": 10 * n, "training_s": 20 * n}
        lines.append(progress | {"time": time, "episode_return": n, "losses": {HOSTILE: 1 / n}})
    world.s3.write(metrics.chunk_key("run", 1, 1), "\n".join(map(json.dumps, lines)).encode())
    return report.gather(bucket, record, metrics.Reader("run").read(bucket), 4)


def interrupted(world, **spec):
    schedule = {"every": "5 iterations"}
    start(
        world,
        stop={"iterations": 30},
        checkpoint=schedule,
        secondary={},
        env_config={"a": HOSTILE},
        **spec,
    )
    world.run_until(lambda: world.head().work.progress.iteration == 13)
    world.sagemaker.interrupt(job(world).name)
    world.until(lambda record: record.epoch == 2 and record.progress.iteration > 15)


def test_the_time_is_all_accounted_for(world):
    interrupted(world)
    world.finish()
    found, record = material(world), world.record()
    spent = timeline.spent(found.events, found.curve, record.state_since)
    assert sum(spent.values()) == pytest.approx(
        (record.state_since - record.created_at).total_seconds()
    )
    expected = {"training": 600, "lost": 60, "waiting": 70, "starting": 25, "recovering": 25}
    assert {key: spent[key] for key in expected} == pytest.approx(expected, abs=15)
    lanes = timeline.lanes(found.events, record.created_at, record.state_since)
    assert list(lanes) == ["primary", "secondary.0.0", "export"]
    in_order = sorted(lanes["primary"], key=lambda span: span.start_s)
    assert [span.doing for span in in_order] == ["waiting", "starting", "training"] * 2


@pytest.mark.parametrize("prices", [{}, {"c5.xlarge": 36}])
def test_dollars_come_only_from_the_users_prices(prices):
    with World() as world:
        interrupted(world, prices=prices)
        world.finish()
        page = report.of_run(material(world), local=False)
    billed_s = sum(
        j["BillableTimeInSeconds"]
        for j in world.sagemaker.jobs.values()
        if j["EnableManagedSpotTraining"]
    )
    assert set(re.findall(r"\$([\d.]+)", page)) == ({f"{billed_s / 100:.2f}"} if prices else set())
    assert "70%" in page
    assert ("without ml.m5.large" in page) == bool(prices)


def test_the_live_view_says_how_things_stand(world):
    interrupted(world)
    world.sagemaker.conditions.has_capacity = lambda *_: False
    world.sagemaker.interrupt(job(world, "secondary.0.0").name)
    world.run_for(10)
    found, console = material(world), Console(width=120, record=True)
    record = found.record.model_copy(update={"warnings": {"a": HOSTILE}})
    console.print(live.picture([narration.View(None, record, 0, found.curve)], world.clock.now()))
    text, done = console.export_text(), record.progress.iteration
    for expected in (
        rf"stop.iterations .* {done} of 30, {narration.length(20 * (30 - done))} left",
        rf"return +▁.*█  {done}",
        r"speed +50 steps a second",
        r"waiting +for a spot ml.c5.xlarge for secondary.0.0, since [\d:]+ \(\d+s\)",
        r"checkpoint +iteration 15, 1m0\ds ago",
        r"primary +training, 1 spot ml.c5.xlarge",
        r"secondary.0.0 +waiting",
        r"\[bold\]\?\]0;owned\?",
    ):
        assert re.search(expected, text), text


def test_the_band_is_around_the_interquartile_mean():
    def curve(score, steps):
        return [{"env_steps": n, "episode_return": score * n} for n in range(1, steps + 1)]

    chart = charts.over_seeds([curve(1, 10), curve(2, 10), curve(8, 5), curve(1000, 10), []])
    assert (chart.line[0], chart.line[-1]) == ((1, 5), (10, 30))
    lows, highs = np.array(chart.band[:101]), np.array(chart.band[:100:-1])
    assert (lows[:, 1] < np.array(chart.line)[:, 1]).all()
    assert (highs[:, 1] > np.array(chart.line)[:, 1]).all()


def test_fetching_replaces_only_what_an_earlier_fetch_brought(world, tmp_path):
    record, bucket = start(world), world.bucket
    (tmp_path / "out/output").mkdir(parents=True)
    (tmp_path / "out/output/mine").write_text("mine")
    for name in ("old", "../../../escaped"):
        world.s3.write(RUN.output + name, b"1")
    results.fetch_files(record, tmp_path / "out", bucket)
    world.s3.remove(RUN.output + "old")
    world.s3.write(RUN.videos + "new", b"2")
    results.fetch_files(record, tmp_path / "out", bucket)
    assert {p.name for p in tmp_path.rglob("[!.]*") if p.is_file()} == {"mine", "new"}
    world.s3.write(RUN.output + "mine", b"3")
    with pytest.raises(SpotrlError, match="not from spotrl"):
        results.fetch_files(record, tmp_path / "out", bucket)


@pytest.mark.slow
def test_in_a_browser_it_is_whole_and_hostile_text_stays_text(world, tmp_path):
    interrupted(world)
    world.head().work.script.ending = Termination(
        outcome="user_error", reason=HOSTILE, traceback=HOSTILE
    )
    world.finish()
    found = material(world)
    seen = inspect(report.of_run(found, local=False), tmp_path)
    assert seen["tags"].keys().isdisjoint({"script", "img", "link", "a"})
    assert "<script>alert(1)</script>" in seen["text"]["error"]
    assert json.loads(seen["text"]["settings"])["env_config"] == {"a": HOSTILE}
    assert (seen["tags"]["svg"], seen["tags"]["circle"], seen["marks"]) == (3, 2, 2)
    assert (seen["loaded"], seen["overflows"]) == (0, False)
    assert all(width > 100 for width in seen["curves"])
    group = inspect(report.of_group("both", [found, found], local=False), tmp_path)
    assert (group["tags"]["polygon"], "script" in group["tags"]) == (1, False)
