"""From what a command writes to the lines of a run's metrics."""

import time

import pytest
from tensorboardX import SummaryWriter

from spotrl_contract.protocol.listing import Position
from spotrl_contract.spec.schema.model import Spec
from spotrl_trainer.command.curve import Curve
from spotrl_trainer.command.reports import Report, Reports


class Lines(list):
    log = list.append

    def amend(self, values):
        self[-1].update(values)


class Reader:
    def __init__(self, folder, **spec):
        self.folder, self.file, self.lines = folder, folder / "metrics", Lines()
        self.reports = Reports(self.file, [folder])
        self.curve = Curve(Spec(command="train", **spec), self.lines, Position())

    def read(self, final=True):
        for report in [*self.reports.lines(time.time(), final), *self.reports.board(final)]:
            self.curve.add(report)
        return [(line["env_steps"], line["episode_return"]) for line in self.lines]


def write_events(folder, *scalars):
    with SummaryWriter(str(folder)) as writer:
        for scalar in scalars:
            writer.add_scalar(*scalar)
    return next(folder.iterdir())


def test_cleanrls_episodes_are_averaged_and_an_earlier_runs_files_are_not_read(tmp_path):
    write_events(tmp_path / "old", ("charts/episodic_return", 500, 9000))
    reader = Reader(tmp_path)
    episodes = [("charts/episodic_return", n, 10 * (n // 2 + 1)) for n in range(4)]
    write_events(tmp_path / "runs/new", *episodes, ("losses/value_loss", 2, 5))
    assert reader.read() == [(10, 0.5), (20, 1.5)]
    progress = reader.curve.progress
    assert (progress.episodes, progress.settled_return) == (4, None)
    assert reader.lines[-1]["custom"]["losses/value_loss"] == 2


@pytest.mark.parametrize(("tag", "value"), [(None, 1), ("eval/mean_reward", 2), ("eval/x", None)])
def test_the_return_is_stable_baselines_or_the_named_tag(tmp_path, tag, value):
    reader = Reader(tmp_path, metrics={"episode_return": tag})
    write_events(tmp_path / "tb", ("rollout/ep_rew_mean", 1, 10), ("eval/mean_reward", 2, 10))
    assert reader.read() == [(10, value)]
    assert reader.curve.progress.settled_return == value
    assert ("it has eval/mean_reward" in (reader.curve.lacking() or "")) == (value is None)


def test_half_an_event_waits_and_a_damaged_file_is_counted(tmp_path):
    (tmp_path / "work").mkdir()
    reader, growing = Reader(tmp_path / "work"), tmp_path / "work/events.out.tfevents.1"
    body = write_events(tmp_path / "whole", ("rollout/ep_rew_mean", 1, 10)).read_bytes()
    for end, expected in ((-5, []), (None, [(10, 1)])):
        growing.write_bytes(body[:end])
        assert (reader.read(), reader.reports.bad) == (expected, 0)
    growing.write_bytes(body + b"x" * 50)
    assert (reader.read(), reader.read(), reader.reports.bad) == ([(10, 1)], [(10, 1)], 1)


def test_bad_lines_are_counted_and_half_a_line_waits(tmp_path):
    reader = Reader(tmp_path)
    bad = ["nonsense", "[1]", '{"env_steps": -1}', '{"env_steps": 5, "episode_return": "x"}']
    bad += ["[" * 5000, '{"env_steps": true}', '{"a": "%s"}' % ("x" * 200_000)]
    good = '\ufeff{"env_steps": 1e3, "episode_return": 2, "loss": NaN, "name": "x"}\r\n\n'
    reader.file.write_text(good + "\n".join([*bad, '{"env_steps": 2000}']), "utf-8")
    assert (reader.read(final=False), reader.reports.bad) == ([(1000, 2)], len(bad))
    assert reader.read() == [(1000, 2), (2000, 2)]


def test_a_flood_of_reports_is_thinned_and_ends_on_the_last(tmp_path):
    reader = Reader(tmp_path)
    reader.file.write_text("".join(f'{{"env_steps": {n}}}\n' for n in range(1, 5001)))
    reader.read()
    reader.curve.flush()
    assert len(reader.lines) < 1100
    assert (reader.lines[-1]["env_steps"], reader.lines[-1]["iteration"]) == (5000, 5000)


@pytest.mark.parametrize(("name", "is_told"), [("reward", True), ("episode_return", False)])
def test_metrics_under_other_names_are_told_of_at_once(tmp_path, name, is_told):
    reader = Reader(tmp_path)
    reader.file.write_text(f'{{"step": 1, "{name}": 2}}\n' * 3)
    reader.read()
    assert ("reports reward, step, but" in (reader.curve.misnamed() or "")) == is_told


def test_steps_are_those_of_the_returns_tag(tmp_path):
    reader = Reader(tmp_path, metrics={"episode_return": "reward"}, stop={"env_steps": 400})
    write_events(tmp_path / "a", ("hp_metric", -1, 0), ("loss", 1, 1000))
    reader.read()
    assert reader.curve.rule_met is None
    write_events(tmp_path / "b", ("reward", 1, 50), ("loss", 1, 2000), ("reward", 2, 100))
    assert (reader.read()[-1], reader.curve.first_steps, reader.curve.rule_met) == (
        (100, 2),
        50,
        None,
    )


def curve_of(name, *values):
    curve = Curve(Spec(command="train"), Lines(), Position())
    for step, value in enumerate(values, 1):
        curve.add(Report(step, {name: float(value)}, time=10 * step, in_file=True))
    return curve


@pytest.mark.parametrize(
    ("name", "values", "has_diverged", "is_lost"),
    [
        ("episode_return", "1 nan nan nan", True, True),
        ("episode_return", "1 -inf", True, False),
        ("episode_return", "nan nan nan nan", True, False),
        ("episode_return", "nan nan nan 1 nan 2", False, False),
        ("train/value_loss", "1 nan nan nan", True, True),
        ("train/explained_variance", "1 nan nan nan", False, False),
    ],
)
def test_nan_is_a_divergence_and_its_steps_count(name, values, has_diverged, is_lost):
    curve = curve_of(name, *values.split())
    assert (bool(curve.divergence), curve.is_lost) == (has_diverged, is_lost)
    assert curve.progress.env_steps == len(values.split())


@pytest.mark.parametrize(
    ("at", "first_at", "expected"),
    [(19.9, 19.9, 1), (19.9, 9.9, 2), (20.1, 10.1, 2), (31, 11, None)],
)
def test_a_save_has_the_figures_at_which_it_was_made(at, first_at, expected):
    position = curve_of("episode_return", 1, 2, "nan").position_of(at, at, first_at)
    assert (position and position.progress.episode_return) == expected
