"""Every built-in algorithm can start from a rule, or from a table."""

import numpy as np
import pytest
from support.small_specs import spec_for

import spotrl
from spotrl_contract.spec.schema.sections import Imitation
from spotrl_trainer.engines.arrays import imitation
from spotrl_trainer.errors import UserError

AIM = "benchmarks.planted:Aim"


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(imitation, "_UPDATES", 400)


@pytest.mark.parametrize("algorithm", ["PPO", "APPO", "IMPALA", "DQN", "SAC", "DDPG", "TD3"])
def test_it_begins_as_its_rule_and_its_first_updates_do_not_undo_that(trainer, tmp_path, algorithm):
    is_choice = algorithm in ("DQN", "APPO")
    config = {"min_time_s_per_iteration": 0, "min_sample_timesteps_per_iteration": 150}
    spec = spotrl.validate(
        {
            "algorithm": algorithm,
            "env": AIM,
            "env_config": {"is_choice": is_choice},
            "seed": 1,
            "config": config,
            "stop": {"env_steps": 5000},
            "warm_start": {"imitate": "rules:choice" if is_choice else "rules:perfect"},
        }
    )
    trained, least = trainer(spec, tmp_path), 15 if is_choice else -3  # Random: 4, and -13.
    assert trained.score(8) > least
    assert trained.train(3).score(8) > least


def test_the_anchor_survives_a_resume_but_not_a_warm_start(trainer, tmp_path):
    plain = spec_for("PPO", env=AIM)
    spec = plain.model_copy(update={"warm_start": Imitation(imitate="rules:perfect")})
    saved = trainer(spec, tmp_path).train(1).save(tmp_path / "saved")
    assert trainer(spec, tmp_path, restore=saved).train(1).engine.algorithm.imitation_backward
    assert not trainer(plain, tmp_path, warm_start=saved).engine.algorithm.imitation_backward


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("observation.0,action\n1,0", "there is no column observation.1"),
        (
            "observation.0,observation.1,observation.2,action\n1,1,1,0",
            "column observation.2 is not",
        ),
        ("observation.0,observation.1,action.0\n1,1,0\n\n1,1,7", "row 4, column action: must be a"),
    ],
)
def test_a_table_that_does_not_fit_the_spaces_is_refused(trainer, tmp_path, table, cause):
    (path := tmp_path / "logs.csv").write_text(table)
    start = Imitation(demonstrations=str(path))
    with pytest.raises(UserError, match=cause):
        trainer(spec_for("PPO", env=AIM).model_copy(update={"warm_start": start}), tmp_path)


def test_actions_are_encoded_as_they_are_decoded():
    from toys import Echo

    from spotrl_trainer.envs.spaces.actions import Actions

    for name in ("offset", "switches", "whole", "matrix", "amounts", "choices"):
        actions, action = Actions(Echo.SPACES[name]), Echo.SPACES[name].sample()
        np.testing.assert_equal(actions.decode(actions.encode(action)), action)


@pytest.mark.parametrize(
    ("algorithm", "config", "cause"),
    [
        ("DQN", {"num_atoms": 5}, "by DQN with config.num_atoms"),
        ("APPO", {"model_config": {"use_lstm": True}}, "with config.model_config.use_lstm"),
    ],
)
def test_what_cannot_be_imitated_is_refused(trainer, tmp_path, algorithm, config, cause):
    start = {"warm_start": Imitation(imitate="rules:choice")}
    with pytest.raises(UserError, match=f"cannot be imitated {cause}"):
        trainer(spec_for(algorithm, config).model_copy(update=start), tmp_path)
