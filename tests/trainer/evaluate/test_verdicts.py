"""The export's verdict, and `spotrl.evaluate` on its folder."""

import csv
import json
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from support.in_process import set_up
from support.small_specs import spec_for

import spotrl
from benchmarks import verdicts as benchmark
from benchmarks.planted import Aim
from spotrl_contract.spec.schema.sections import Evaluation, Imitation, Recording
from spotrl_trainer.envs import episodes
from spotrl_trainer.envs.players import Rule
from spotrl_trainer.errors import BaselineError
from spotrl_trainer.evaluate import baselines, intervals, verdicts
from spotrl_trainer.export import testing
from spotrl_trainer.export.model import HERE, write_model

AIM = "benchmarks.planted:Aim"
RULES = {"perfect": "rules:perfect", "late": "rules:Late", "broken": "rules:raises"}


def test_the_intervals_are_students_and_welchs():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 9)).tolist()
    expected = stats.ttest_rel(ours, theirs).confidence_interval()
    assert intervals.paired(ours, theirs).interval == pytest.approx(expected)
    expected = stats.ttest_ind(ours, theirs[:4], equal_var=False).confidence_interval(0.975)
    assert intervals.unpaired(ours, theirs[:4], tests=2).interval == pytest.approx(expected)


def test_equal_policies_and_groups_are_seldom_told_apart():
    lines = list(benchmark.equal(trials=300))
    assert np.mean([line["wrong"] for line in lines]) < 0.05
    assert intervals.paired([1] * 5, [0] * 5).verdict() == "unclear"
    assert intervals.paired([1] * 6, [0] * 6).verdict() == "better"
    assert intervals.paired([1] * 6, [1] * 6).verdict() == "unclear"
    assert intervals.unpaired([9, 9.1], [0, 0.1]).verdict() == "unclear"


def test_no_episode_that_chose_the_checkpoint_judges_it():
    spec = spec_for("PPO")
    assert testing.first_seed(spec.model_copy(update={"evaluation": Evaluation()})) == 0
    overlapping = Evaluation(seed=3, episodes=10)
    assert testing.first_seed(spec.model_copy(update={"evaluation": overlapping})) == 13


@pytest.mark.parametrize("engine", ["auto", "rllib"])
def test_an_evaluation_is_on_its_own_data(trainer, tmp_path, engine):
    def score(**env_config):
        own = {"seed": 1, "evaluation": Evaluation(env_config=env_config)}
        spec = spec_for("PPO", engine=engine, reward=1).model_copy(update=own)
        return trainer(spec, tmp_path).score(2)

    assert (score(), score(reward=5)) == (6, 30)


@pytest.fixture(scope="module")
def model(trainer, tmp_path_factory):
    """It does half of what would be best."""
    folder = tmp_path_factory.mktemp("model")
    spec = spotrl.validate(
        {
            "env": AIM,
            "seed": 1,
            "stop": {"env_steps": 5000},
            "baselines": RULES,
            "warm_start": {"imitate": "rules:timid"},
            "record": {"info": "-missed"},
        }
    )
    policy = trainer(spec, folder).engine.policy()
    return folder, write_model(spec, policy, folder, {}, players=HERE)


def test_the_card_holds_the_model_against_each_baseline(model):
    folder, manifest = model
    card = json.loads((folder / "card.json").read_text())
    perfect, late, random = (card["baselines"][name] for name in ("perfect", "late", "random"))
    assert card["episode_return"] == pytest.approx(-5, abs=0.5)
    assert (perfect["episode_return"], perfect["verdict"]) == (pytest.approx(0, abs=1e-5), "worse")
    assert perfect["interval"][0] < perfect["difference"] < perfect["interval"][1] < 0
    assert late["verdict"] == random["verdict"] == "better"
    assert random["episode_return"] == pytest.approx(-13.3, abs=1.5)
    missed = late["info"]["missed"]
    assert (missed["difference"], missed["verdict"]) == (
        pytest.approx(-late["difference"]),
        "better",
    )
    assert manifest.worse_than == ["perfect"]
    assert "is worse than perfect by" in manifest.verdict
    assert "has no verdict against broken, which failed" in manifest.verdict
    assert any("rules:raises raised IndexError" in note for note in manifest.notes)
    assert len(json.loads((folder / "episode.json").read_text())["late"]["returns"]) == 20


def test_evaluating_repeats_the_exports_test_or_plays_another(model, tmp_path):
    folder, manifest = model
    with pytest.warns(UserWarning, match="broken could not be played"):
        assert spotrl.evaluate(folder).verdict == manifest.verdict
    (rule := tmp_path / "new.py").write_text("def zero(observation):\n    return 0")
    found = spotrl.evaluate(folder, 8, seed=5, against=[f"{rule}:zero", folder, "perfect"])
    assert found[:3] == spotrl.evaluate(folder, 8, against="random")[5:]
    assert [own["verdict"] for own in found.baselines.values()] == ["better", "unclear", "worse"]
    assert found.info == {"missed": pytest.approx(-np.mean(found))}
    assert "± is their standard deviation" in next(found.lines)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"against": "rules:outside"}, r"gave \[3\], which is outside the action space"),
        ({"against": "nobody"}, "must be random, a baseline's name"),
        ({"inputs": {"data": "/nowhere"}}, "is not a folder"),
        ({"trace": "steps.txt"}, "ends in .csv"),
    ],
)
def test_a_bad_option_is_refused_and_costs_no_file(model, tmp_path, options, cause):
    (trace := tmp_path / "kept.csv").write_text("kept")
    with pytest.raises(spotrl.RefusedError, match=cause):
        spotrl.evaluate(model[0], 2, **{"trace": trace} | options)
    assert trace.read_text() == "kept"


def test_a_trace_has_every_step_and_can_be_learnt_from(model, trainer, tmp_path):
    returns = spotrl.evaluate(model[0], 10, against="late", trace=tmp_path / "steps.csv")
    rows = list(csv.DictReader((tmp_path / "steps.csv").open()))
    assert list(rows[0]) == [
        "policy", "episode", "step", "observation.0", "observation.1", "action",
        "reward", "terminated", "truncated", "info.missed",
    ]  # fmt: skip
    assert [row["policy"] for row in rows] == ["policy"] * 200 + ["late"] * 200
    assert sum(float(row["reward"]) for row in rows[:20]) == pytest.approx(returns[0])
    assert rows[201]["action"] == rows[200]["observation.0"] == rows[0]["observation.0"]
    lines = (tmp_path / "steps.csv").read_text().splitlines(keepends=True)
    (tmp_path / "own.csv").write_text("".join(lines[:201]))
    start = Imitation(demonstrations=str(tmp_path / "own.csv"))
    spec = spec_for("TD3", env=AIM).model_copy(update={"warm_start": start})
    assert trainer(spec, tmp_path).score(20) == pytest.approx(-5, abs=0.7)


def test_a_video_is_of_the_models_first_episode_alone(model, tmp_path, monkeypatch):
    options = {"against": "late", "video": tmp_path / "a.mp4"}
    with pytest.warns(UserWarning, match="there is no video"):
        spotrl.evaluate(model[0], 2, **options)
    frames = []
    monkeypatch.setattr(Aim, "render", lambda _: frames.append(1) or np.zeros((16, 16, 3)))
    spotrl.evaluate(model[0], 2, **options)
    assert len(frames) == 20
    assert options["video"].stat().st_size


def test_an_episode_in_which_the_policy_is_stuck_is_not_left_out():
    ours, theirs = (
        [episodes.Episode(n, {None: own, "rival": 0}, was_cut=False) for n in range(8)]
        for own in (-10, -15)
    )
    assert verdicts.entry(ours, theirs, {})["verdict"] == "better"
    ours[-1].was_cut = True
    assert "did not end" in verdicts.entry(ours, theirs, {})
    assert "did not end" in verdicts.match(ours)


def test_a_baselines_cut_episode_is_not_left_out():
    ours, theirs = (
        [episodes.Episode(n, {None: own}, was_cut=False) for n in range(8)] for own in (15, 10)
    )
    theirs[-1] = episodes.Episode(7, {None: 200_000}, was_cut=True)  # It never fell.
    entries = {"rule": verdicts.entry(ours, theirs, {})}
    assert "no verdict against rule, which did not finish" in verdicts.sentence(15, 8, entries)
    assert verdicts.entry(ours, theirs[:-1], {})["episodes"] == 7


@pytest.mark.parametrize(
    ("fault", "lengths", "was_cut"), [("", [20] * 7, False), ("no_end", [251], True)]
)
def test_a_baseline_that_is_short_of_time_may_finish_the_episode_that_it_has_begun(
    monkeypatch, fault, lengths, was_cut
):
    env = set_up(spec_for("PPO", env=AIM, fault=fault)).task.env_spec
    env.make().close()  # The first one is probed, which takes steps.
    steps, step = [], Aim.step
    monkeypatch.setattr(Aim, "step", lambda self, action: steps.append(1) or step(self, action))
    monkeypatch.setattr(baselines, "time", SimpleNamespace(monotonic=lambda: len(steps)))
    theirs, _ = baselines.play(env, "random", "random", 20, 0, limit_s=250, most_steps=1000)
    assert ([episode.steps for episode in theirs], theirs[-1].was_cut) == (lengths, was_cut)


def played(env, rule, **options):
    spec = set_up(spec_for("PPO", env=env).model_copy(update=options.pop("keys", {}))).task.env_spec
    return list(episodes.play(spec, Rule("rule", rule), 4, **options))


def test_a_rules_own_draws_do_not_change_its_episodes():
    steady, drawing = (played("batches:Weather", f"rules:{name}") for name in ("zero", "drawing"))
    assert [own.total for own in steady] == [own.total for own in drawing]


def test_a_game_is_recorded_from_the_players_seat():
    keys = {"self_play": True, "record": Recording(info=["score"])}
    first = baselines.FirstEpisode()
    rival = lambda _: lambda _: 1  # noqa: E731
    games = played("batches:Duel", "rules:zero", keys=keys, opponents=[rival], watchers=[first])
    assert ([game.info for game in games], first.returns) == ([{"score": 0}] * 4, [-1])


def test_a_rule_that_breaks_the_mask_is_refused():
    with pytest.raises(BaselineError, match="gave 0, which the mask forbids"):
        played("batches:strict", "rules:zero")
