"""What random play and a run's curves show, and when it is said."""

import numpy as np
import pytest
from support.in_process import set_up
from support.small_specs import spec_for

from benchmarks.planted import Aim
from spotrl_contract.protocol.node_files import Progress, Reference, Returns
from spotrl_contract.spec.schema.sections import Evaluation
from spotrl_trainer.errors import BaselineError
from spotrl_trainer.evaluate.survey import survey
from spotrl_trainer.train.diagnosis import Diagnosis, Survey
from spotrl_trainer.train.side_tasks import SurveyOrder


def surveyed(baselines=(), evaluation=None, env="benchmarks.planted:Aim", **env_config):
    spec = set_up(spec_for("PPO", env=env, **env_config)).task.env_spec
    return survey(SurveyOrder(spec, dict(baselines), evaluation, steps=1_200_000, longest_s=8))


@pytest.mark.parametrize(
    ("fault", "kinds", "evidence"),
    [
        ("", [], ""),
        ("constant_reward", ["reward"], "it was 1 at each of 2,000 random steps"),
        ("unreachable_goal", ["reward"], "it was 0 at each"),
        ("constant_observation", ["constant"], "all of it never changed"),
        ("wrong_units", ["outside"], "observation[0] ran from -99"),
        ("no_end", ["endless"], "none did in"),
        ("ignored_action", ["actions"], "the same reward at each of 500 steps"),
    ],
)
def test_random_play_shows_what_is_amiss(fault, kinds, evidence):
    findings = surveyed(fault=fault).findings
    assert list(findings) == kinds
    assert evidence in "".join(findings.values())


def test_baselines_are_scored_on_trainings_data_and_on_the_evaluations():
    found = surveyed({"rule": "rules:perfect"}, Evaluation(env_config={"split": "val"})).baselines
    assert found["rule"].training.mean == pytest.approx(0, abs=1e-5)
    assert found["rule"].evaluation.mean == pytest.approx(-20, abs=3)


def test_a_baseline_is_not_scored_by_the_episodes_that_happened_to_end(monkeypatch):
    step = Aim.step

    def ends_only_at_first(self, action):
        obs, reward, terminated, truncated, info = step(self, action)
        self.ended = getattr(self, "ended", 0) + truncated
        return obs, reward, terminated, truncated and self.ended <= 3, info

    monkeypatch.setattr(Aim, "step", ends_only_at_first)
    assert surveyed().baselines["random"].training is None


def test_random_play_keeps_to_the_mask():
    found = surveyed(env="toys:Guess", observations="masked")
    assert found.baselines["random"].training.episodes == 100


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("nowhere:rule", "there is no module nowhere"),
        ("rules:raises", "rules:raises raised IndexError"),
        ("rules:outside", "outside the action space"),
        ("rules:silent", "gave None"),
        ("rules:not_callable", "must be a function of the observation"),
    ],
)
def test_a_broken_baseline_is_refused_with_its_cause(rule, cause):
    with pytest.raises(BaselineError, match=f"baselines.mine: .*{cause}"):
        surveyed({"mine": rule})


RANDOM = Returns(mean=0, deviation=1, episodes=100)
SURVEY = Survey(
    baselines={"random": Reference(training=RANDOM, evaluation=RANDOM)}, findings={"constant": ""}
)


def findings(gain, share=1, evaluated=None, **learner):
    """After `share` of a run whose return grows to `gain`."""
    diagnosis, noise = Diagnosis(lambda: SURVEY), np.random.default_rng(0)
    for n in range(1, int(100 * share) + 1):
        progress = Progress(iteration=n, env_steps=1000 * n, episodes=100 * n)
        returns = noise.normal(gain * min(n / 10, 1), 1, 100).tolist()
        diagnosis.after_iteration(progress, n / 100, returns, learner)
        if evaluated is not None and n % 20 == 0:
            diagnosis.after_evaluation(noise.normal(evaluated, 1, 16).tolist())
    return set(diagnosis.findings)


def test_several_agents_are_diagnosed_too():
    assert findings(0, **{"a/explained_variance": 0, "b/explained_variance": 0}) >= {"critic"}
    assert "constant" in surveyed(env="batches:Duel").findings


def test_a_run_that_learns_is_left_alone_and_one_that_does_not_is_told_early():
    assert findings(5, evaluated=5, explained_variance=0, entropy=0.01, same_action=0.6) == set()
    assert [findings(0, share) for share in (0.05, 0.1, 0.25)] == [
        set(), {"constant"}, {"constant", "gain"},
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("kind", "gain", "signs"),
    [
        ("critic", 0, {"explained_variance": 0.01}),
        ("exploration", 0, {"entropy": 0.01}),
        ("exploration", 5, {"entropy": 0.01, "same_action": 1}),
        ("bound", 5, {"at_bound": 1}),
        ("gap", 5, {"evaluated": 0}),
    ],
)
def test_the_curves_show_the_cause(kind, gain, signs):
    assert findings(gain, **signs) - {"constant", "gain"} == {kind}


def test_each_environment_of_a_fixed_vector_keeps_to_its_own_mask():
    assert surveyed(env="batches:strict").baselines["random"].training.episodes == 100
