"""What a spec with a `command` may say, and what its source must show."""

import subprocess
import warnings

import pytest
from support import ROOT

import spotrl
from spotrl.checks import command_check
from spotrl_contract.spec.checks import commands
from spotrl_contract.spec.checks.validation import NODES_OWN, check_spec
from spotrl_contract.spec.parse.document import Document
from spotrl_trainer.node import env_vars


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"algorithm": "PPO"}, "algorithm: the command chooses this"),
        ({"command": ""}, "must name a program"),
        ({"command": [{"a": "b"}]}, "a list of words"),
        ({"command": "python nowhere.py"}, "there is no nowhere.py in `source`"),
        ({"secondary": {"command": "python rol.py"}}, "secondary.0.command: there is no rol.py"),
        ({"command": "conftest.py", "source": ROOT / "tests"}, "write `python conftest.py`"),
        ({"secrets": {"MY_KEY": "pasted"}}, "is the secret itself"),
        ({"command": "train \u2013lr 1"}, "long dash"),
        ({"command": "train | tee log", "hyperparameters": {"a": 1}}, 'write "\\$@" where'),
        ({"command": "train # fast", "hyperparameters": {"a": 1}}, 'write "\\$@" where'),
        ({"command": "train || true", "hyperparameters": {"a": 1}}, 'write "\\$@" where'),
        ({"command": "train |& tee", "hyperparameters": {"a": 1}}, 'write "\\$@" where'),
        ({"checkpoint": {"path": "../up"}}, "must be a folder inside"),
        ({"checkpoint": {"path": "."}}, "must be a folder inside"),
        ({"checkpoint": {"every": "5 iterations"}}, "give a time"),
        ({"deadline": "5h"}, "needs a stop rule that can be counted"),
        ({"warm_start": "other"}, "give it their folder in `inputs`"),
    ],
)
def test_refusals(changes, problem, monkeypatch):
    monkeypatch.setenv("MY_KEY", "pasted")
    with pytest.raises(spotrl.RefusedError, match=problem):
        spotrl.validate({"command": "train"} | changes)


def test_a_commands_keys_need_one():
    spec = {"extends": "cartpole", "checkpoint": {"path": "logs"}, "secondary": {"command": "x"}}
    with pytest.raises(spotrl.RefusedError) as refusal:
        spotrl.validate(spec)
    assert [problem.partition(":")[0] for problem in refusal.value.problems] == [
        "checkpoint.path",
        "secondary.0.command",
    ]


def test_what_will_have_no_effect_is_told_before_anything_runs(tmp_path):
    (tmp_path / "train.py").write_text("import stable_baselines3")
    spec = {"command": "python train.py", "source": tmp_path, "seed": [1, 2], "evaluation": {}}
    with warnings.catch_warnings(record=True, action="always") as caught:
        spotrl.validate(spec)
    evaluation, saving, seed = (str(warning.message) for warning in caught)
    assert evaluation == "evaluation: has no effect with a `command`"
    assert ("start it from zero" in saving, "$SPOTRL_SEED" in seed) == (True, True)


@pytest.mark.parametrize("line", ["true && printf '%s|'", "printf '%s|' \"$@\" | cat"])
def test_the_shell_never_reads_hyperparameters(line):
    arguments = commands.arguments({"a": "`x` *", "-b": -1e-5, "c": False, "d": "007", "e": None})
    output = subprocess.check_output(commands.as_argv(line, arguments), text=True)
    assert output == "--a|`x` *|-b|-0.00001|--c|false|--d|007|"


def test_an_entry_point_must_lead_to_a_launcher(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/old.py").write_text("Launcher().train_main()")
    (tmp_path / "through.py").write_text("import sys; sys.path.append('lib'); import old")
    (tmp_path / "plain.py").write_text("import json, yaml, not_installed")
    assert spotrl.validate({"entry_point": "through.py", "source": tmp_path})
    with pytest.raises(spotrl.RefusedError, match=r"write `command: python plain\.py`"):
        spotrl.validate({"entry_point": "plain.py", "source": tmp_path})


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"command": "train && echo done"}, "only the last of its commands gets"),
        ({"command": "train\necho done"}, "only the last of its commands gets"),
        ({"command": "train; echo done"}, "only the last of its commands gets"),
        ({"command": 'train "$@" && echo done'}, ""),
        ({"command": "train \\\n --note 'a && b'"}, ""),
        ({"environment": {"HOME": "/root", "PYTHONPATH": "lib"}}, "environment.HOME: has no"),
    ],
)
def test_what_may_go_astray_is_told(changes, told):
    _, said = check_spec(Document({"command": "train", "hyperparameters": {"a": 1}} | changes))
    assert [told in message for message in said] == [True] * bool(told)


def test_the_variables_that_keep_ray_at_home_are_among_those_told_of(tmp_path):
    assert env_vars.isolation(tmp_path, "127.0.0.1").keys() <= NODES_OWN


def test_only_a_command_is_scored_by_any_tag():
    scored = {"checkpoint": {"best_by": "-eval/Mean cost-2.0"}}
    assert spotrl.validate({"command": "train"} | scored).checkpoint.best_by[1:5] == "eval"
    with pytest.raises(spotrl.RefusedError, match="or a key of info"):
        spotrl.validate({"extends": "cartpole"} | scored)


def test_a_check_starts_no_more_secondaries_than_it_must():
    groups = [{"count": 12}, {"count": 12, "min_count": 2}]
    changes = command_check.changes(spotrl.validate({"command": "train", "secondary": groups}))
    assert (changes["secondary.0.count"], changes["secondary.1.count"]) == (1, 2)


def test_a_price_is_set_by_its_types_dotted_name():
    assert spotrl.validate({"command": "a"}, {"prices.ml.m5.large": 2}).prices == {"ml.m5.large": 2}
