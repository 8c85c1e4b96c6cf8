"""`extends`, aliases, hyperparameters and the schema."""

import json
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT
from support.scenes import receipt

import spotrl
from spotrl.submit.specs import parse_overrides
from spotrl_contract.spec.presets import read_file

LEAST = {"algorithm": "PPO", "env": "CartPole-v1", "stop": {"iterations": 5}}


def test_a_spec_extends_a_file_that_extends_an_example(tmp_path):
    (tmp_path / "team/src").mkdir(parents=True)
    base = (
        "extends: cartpole\nname: base\nsource: src\naliases: {lr: config.lr}\nconfig: {gamma: 0.5}"
    )
    (tmp_path / "team/base.yaml").write_text(base)
    (tmp_path / "mine.yaml").write_text("extends: team/base.yaml\nstop: {episode_return: null}")
    spec = spotrl.validate(tmp_path / "mine.yaml", {"lr": 0.25})
    assert (spec.name, spec.env, spec.source) == (
        "mine",
        "CartPole-v1",
        [str(tmp_path / "team/src")],
    )
    assert (spec.config, spec.seed) == ({"lr": 0.25, "gamma": 0.5}, 1)
    assert spec.stop.model_dump(exclude_none=True) == {"env_steps": 100_000}
    assert Path(spotrl.validate({"extends": "pricing"}).source[0], "tickets.py").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "extends: cartpol",
            "line 1: extends: cartpol: there is no such example; did you mean cartpole",
        ),
        ("extends: gone.yaml", "line 1: extends: gone.yaml: cannot read"),
        ("extends: job.yaml", "in a circle"),
        ("entry_point: train.py", "source: is required with entry_point"),
        ("entry_point: train.py\nsource: .", "line 1: entry_point: there is no train.py in"),
        ("entry_point: ../train.py\nsource: .", "must be a script in `source`"),
        ("entry_point: a.py\nsource: .\nenv: x", "line 3: env: the script in entry_point chooses"),
        (
            "extends: cartpole\nhyperparameters: {a: 1}",
            "line 2: hyperparameters: are for a `command`",
        ),
        ("extends: cartpole\ninputs: {a: gone}", "line 2: inputs.a: .* neither a folder"),
    ],
)
def test_faults_are_named(tmp_path, text, cause):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(spotrl.RefusedError, match=cause):
        spotrl.validate(tmp_path / "job.yaml")


def test_an_override_reaches_into_a_deadlines_short_form():
    deadline = spotrl.validate(LEAST | {"deadline": "8h"}, {"deadline.reserve": "1h"}).deadline
    assert deadline.within == 8 * deadline.reserve


def test_a_plain_upload_may_extend_an_example_but_not_a_file(world):
    world.submit("shipped", extends="cartpole")
    world.submit("own", extends="base.yaml")
    assert "submit with `spotrl run`" in receipt(world, "jobs/own.json")["errors"][0]
    assert world.until(bool, "shipped").spec.stop.episode_return == 475


@pytest.mark.parametrize(
    ("address", "cause"),
    [("s3://spotrl/inputs/none", "there is nothing at"), ("s3://spotrl/runs/", "InputBuckets")],
)
def test_inputs_that_a_job_could_not_read_are_refused(world, address, cause):
    world.submit(inputs={"data": address})
    assert cause in receipt(world, "jobs/run.json")["errors"][0]


def test_hyperparameters_keep_their_types_as_text_too():
    meant = {"0.0003": 3e-4, "3e-4": 3e-4, "False": False, "None": None, "null": None,
             "[64, 64]": [64, 64], "{'a': 1}": {"a": 1}, "007": "007",
             "1+1": "1+1", "[": "["}  # fmt: skip
    script = {"entry_point": "a.py", "source": "s3://bucket/sources/a.zip"}
    given = {f"rl.{text}": text for text in meant} | {"version": "1.10"}
    found = spotrl.validate(script | {"hyperparameters": given}).hyperparameters
    assert list(found.values()) == [*meant.values(), "1.10"]


WORDS = st.text("abcxyz_", min_size=1, max_size=4)


@settings(derandomize=True, deadline=None)
@given(
    st.lists(WORDS, min_size=1, max_size=4),
    st.booleans() | st.integers(-(10**9), 10**9) | st.text() | st.lists(st.floats(-1e9, 1e9)),
)
def test_an_override_changes_its_own_path_to_its_own_value_and_nothing_else(path, value):
    spec = LEAST | {
        "env_config": {"kept": 1},
        "aliases": {"short": ".".join(["env_config", *path])},
    }
    changed = spotrl.validate(spec, parse_overrides([f"short={json.dumps(value)}"]))
    for key in reversed(path):
        value = {key: value}
    assert changed == spotrl.validate(spec | {"env_config": {"kept": 1, **value}})


def test_the_published_schema_is_current_takes_the_examples_and_refuses_faults():
    schema = json.loads((ROOT / "docs/spec.schema.json").read_text())
    assert schema == spotrl.schema()
    editor = jsonschema.Draft202012Validator(schema)
    for spec in [
        *(read_file(p).value for p in ROOT.glob("examples/*.yaml")),
        LEAST | {"secondary": {}},
    ]:
        editor.validate(spec)
    for fault in ({"secondry": []}, {"primary": {"count": 0}}, {"stop": {"steps": 1}}):
        assert not editor.is_valid(LEAST | fault)
    assert not editor.is_valid({"algorithm": "PPO"})


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.yaml")), ids=lambda path: path.stem)
def test_every_example_is_a_valid_spec(path):
    assert spotrl.validate(path).name == path.stem


@pytest.mark.parametrize(
    ("algorithm", "config", "is_valid"),
    [
        ("PPO", {"lr": [[0, 0.1], [9, 0]], "lambda": 0.9, "minibatch_size": None}, True),
        ("PPO", {"clip_parm": 0.2}, False),
        ("PPO", {"tau": 0.1}, False),
        ("SAC", {"tau": 0.1}, True),
        ("SAC", {"tau": 2}, False),
        ("DQN", {"model_config": {"fcnet_hiddens": 64}}, False),
        ("TD3", {"replay_buffer_config": {"capacity": 0}}, False),
        ("APPO", {"lr": "fast"}, False),
    ],
)
def test_the_schema_checks_each_algorithms_settings(algorithm, config, is_valid):
    spec = LEAST | {"algorithm": algorithm, "config": config}
    assert jsonschema.Draft202012Validator(spotrl.schema()).is_valid(spec) == is_valid
